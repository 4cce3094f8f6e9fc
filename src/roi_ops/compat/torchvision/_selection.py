"""Decoding and filtering the boxes of all images at once."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import roi_ops

ImageShapes = Sequence[tuple[int, int]]  # of each image, or one for all


class Selection(NamedTuple):
    """What each image keeps, best first. Its rows from its count on are padding, and hold any values."""

    counts: Tensor
    boxes: Tensor
    scores: Tensor
    groups: Tensor


def constant(values: Sequence[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A few numbers on a device. Outside a compiler, ``torch.tensor(values, device=device)`` would wait for a GPU."""
    if device.type != "cuda" or torch.compiler.is_compiling() or (isinstance(values, Tensor) and not values.is_cpu):
        return torch.as_tensor(values, dtype=dtype, device=device)
    on_host = torch.as_tensor(values, dtype=dtype, device="cpu")
    if torch.cuda.is_current_stream_capturing():  # a graph would copy from host memory that is long reused
        filled = [torch.full((), value, dtype=dtype, device=device) for value in on_host.flatten().tolist()]
        return torch.stack(filled).view(on_host.shape)
    return on_host.pin_memory().to(device, non_blocking=True)


def decode(coder: Any, deltas: Tensor, boxes: Tensor) -> Tensor:
    """Moves (..., 4) boxes by (..., 4) deltas. It rounds where the coder does, which shows in 16 bits."""
    weights = constant(coder.weights, torch.promote_types(deltas.dtype, torch.float32), deltas.device)
    shifts, log_scales = (deltas / weights).to(deltas.dtype).chunk(2, -1)
    starts, ends = boxes.to(deltas.dtype).chunk(2, -1)
    sides = ends - starts
    centres = shifts * sides + (starts + 0.5 * sides)
    halves = 0.5 * (log_scales.clamp(max=coder.bbox_xform_clip).exp() * sides)
    return torch.cat([centres - halves, centres + halves], -1)


def rows_at(values: Tensor, indices: Tensor) -> Tensor:
    """Of (B, K, columns) values, the rows at (B, L) indices."""
    return values.gather(1, indices.unsqueeze(2).expand(-1, -1, values.shape[2]))


def check_image_count(image_shapes: ImageShapes, images: int) -> None:
    if len(image_shapes) != images:
        raise ValueError(f"image_shapes must list {images} images, but lists {len(image_shapes)}")


def select(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    eligible: Tensor,
    image_shapes: ImageShapes,
    iou_threshold: float,
    max_kept: int,
    min_size: float | None = None,
) -> Selection:
    """Clips (B, K, 4) boxes to their images, drops the small and the ineligible, and runs NMS within the groups."""
    limits = constant([[(width, height) * 2] for height, width in image_shapes], boxes.dtype, boxes.device)
    boxes = boxes.clamp(min=0).minimum(limits)
    if min_size is not None:
        starts, ends = boxes.chunk(2, 2)
        eligible = eligible & (ends - starts >= min_size).all(2)
    kept, counts = roi_ops.padded_nms(
        boxes, scores.masked_fill(~eligible, -math.inf), iou_threshold, max_kept, groups=groups
    )
    kept = kept.clamp(min=0)
    return Selection(counts, rows_at(boxes, kept), scores.gather(1, kept), groups.gather(1, kept))


def trimmed(selections: Sequence[tuple[Sequence[int], Selection]], fields: int) -> list[list[Tensor]]:
    """Cuts the padding off the first `fields` padded tensors of selections, each given with the numbers of its images.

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
