"""Decoding and filtering the boxes of all images at once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from roi_ops import _nms


def upload(values: Sequence[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    """``torch.tensor(values, device=device)`` would wait for a GPU."""
    on_host = torch.tensor(values, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")
    return on_host.to(device, non_blocking=True)


def decode(coder: Any, deltas: Tensor, proposals: Tensor) -> Tensor:
    """Moves (K, 4) proposals by (K, classes, 4) deltas. It rounds where the coder does, which shows in 16 bits."""
    weights = upload(coder.weights, torch.promote_types(deltas.dtype, torch.float32), deltas.device)
    shifts, log_scales = (deltas / weights).to(deltas.dtype).chunk(2, 2)
    starts, ends = proposals.to(deltas.dtype).unsqueeze(1).chunk(2, 2)
    sides = ends - starts
    centres = shifts * sides + (starts + 0.5 * sides)
    halves = 0.5 * (log_scales.clamp(max=coder.bbox_xform_clip).exp() * sides)
    return torch.cat([centres - halves, centres + halves], 2)


def pick(boxes: Tensor, scores: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Of (B, K, 4) boxes and (B, K) scores, those at (B, L) indices."""
    return boxes.gather(1, indices.unsqueeze(2).expand(-1, -1, 4)), scores.gather(1, indices)


def select(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    eligible: Tensor,
    image_shapes: list[tuple[int, int]],
    *,
    min_size: float,
    iou_threshold: float,
    max_kept: int,
) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """Clips (B, K, 4) boxes to their images, drops the small and the ineligible, and runs NMS within the groups.

    Returns each image's boxes, scores and groups, after one wait for their lengths.
    """
    if len(image_shapes) != len(boxes):
        raise ValueError(f"image_shapes must list {len(boxes)} images, but lists {len(image_shapes)}")
    limits = upload([[(width, height) * 2] for height, width in image_shapes], boxes.dtype, boxes.device)
    boxes = boxes.clamp(min=0).clamp(max=limits)
    starts, ends = boxes.chunk(2, 2)
    wide, tall = (ends - starts >= min_size).unbind(2)
    candidates = scores.masked_fill(~(eligible & wide & tall), -math.inf)
    kept, counts = _nms.padded_nms(boxes, candidates, iou_threshold, min(max_kept, boxes.shape[1]), groups=groups)
    kept = kept.clamp(min=0)
    padded = (*pick(boxes, scores, kept), groups.gather(1, kept))
    lengths = counts.tolist()
    kept_boxes, kept_scores, kept_groups = (
        [batch[image, :length] for image, length in enumerate(lengths)] for batch in padded
    )
    return kept_boxes, kept_scores, kept_groups
