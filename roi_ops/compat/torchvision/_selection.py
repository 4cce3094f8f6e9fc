"""Decoding and filtering the boxes of all images at once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import roi_ops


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
) -> tuple[Tensor, ...]:
    """Clips (B, K, 4) boxes to their images, drops the small and the ineligible, and runs NMS within the groups.

    Returns how many each image keeps, and their padded boxes, scores and groups.
    """
    if len(image_shapes) != len(boxes):
        raise ValueError(f"image_shapes must list {len(boxes)} images, but lists {len(image_shapes)}")
    limits = upload([[(width, height) * 2] for height, width in image_shapes], boxes.dtype, boxes.device)
    boxes = boxes.clamp(min=0).clamp(max=limits)
    starts, ends = boxes.chunk(2, 2)
    wide, tall = (ends - starts >= min_size).unbind(2)
    candidates = scores.masked_fill(~(eligible & wide & tall), -math.inf)
    kept, counts = roi_ops.padded_nms(boxes, candidates, iou_threshold, min(max_kept, boxes.shape[1]), groups=groups)
    kept = kept.clamp(min=0)
    return counts, *pick(boxes, scores, kept), groups.gather(1, kept)


def trimmed(selections: Sequence[tuple[Sequence[int], tuple[Tensor, ...]]], fields: int) -> list[list[Tensor]]:
    """Cuts the padding off the first `fields` results of `select`, each given with the numbers of its images.

    It waits once, for all lengths. The results are copies, since a view would keep its whole batch alive.
    """
    lengths = iter(torch.cat([counts for _, (counts, *_) in selections]).tolist())
    found = {}
    for images, (_, *padded) in selections:
        for row, (image, length) in enumerate(zip(images, lengths, strict=False)):
            found[image] = [batch[row, :length].clone() for batch in padded[:fields]]
    return [[found[image][field] for image in sorted(found)] for field in range(fields)]


def of_similar_length(lengths: list[int]) -> list[list[int]]:
    """Splits images into batches that padding lengthens by a quarter at most."""
    batches: list[list[int]] = []
    total = 0
    for image in sorted(range(len(lengths)), key=lambda image: -lengths[image]):
        total += lengths[image]
        if not batches or 4 * lengths[batches[-1][0]] * (len(batches[-1]) + 1) > 5 * total:
            batches.append([])
            total = lengths[image]
        batches[-1].append(image)
    return batches
