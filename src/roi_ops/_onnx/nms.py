"""Non-maximum suppression of upright boxes, on ONNX's NonMaxSuppression with a class for each group."""

import struct

import torch
from torch import Tensor
from torch.nn.functional import pad

from roi_ops._onnx.iou import proper_boxes, refuse_rotated
from roi_ops._onnx.refusal import refusal
from roi_ops._onnx.rows import all_finite, compute_dtype, coordinate_dtype, threshold_for

_LARGEST_KEY = 2**30  # OpenVINO has 32-bit integers


def _just_above(threshold: float) -> float:
    """The next normal float32, because OpenVINO also drops a box whose IoU equals the threshold."""
    (bits,) = struct.unpack("I", struct.pack("f", abs(threshold)))
    above: float = struct.unpack("f", struct.pack("I", bits + 1))[0]
    return max(above, torch.finfo(torch.float32).tiny)


def _sorted(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Falling scores and their indices, the lower first on a tie. ONNX promises that, but OpenVINO does not."""
    count = scores.shape[1]
    scores, order = scores.topk(count, 1)
    distinct_before = (scores < pad(scores, [1, 0])[:, :-1]).long().cumsum(1)
    room = _LARGEST_KEY // count
    keys = distinct_before * room + torch.minimum(order, order.new_full((1,), room - 1))
    return scores, order.gather(1, keys.topk(count, 1, largest=False)[1])


def _distinct(values: Tensor) -> Tensor:
    """As `unique`, which TensorRT lacks."""
    falling = values.topk(values.shape[0])[0]
    is_first = pad((falling[1:] != falling[:-1]).long(), [1, 0], value=1)
    return falling.index_select(0, is_first.nonzero()[:, 0])


def _selected(boxes: Tensor, priorities: Tensor, iou_threshold: float, most: int) -> Tensor:
    """Rows of (image, class, box), from (B, K, 4) boxes and (B, classes, K) priorities, of which 0 means absent."""
    threshold = _just_above(min(iou_threshold, 1))
    if threshold > 1:  # which onnxruntime refuses
        boxes, threshold = torch.zeros_like(boxes), 1
    inputs = (
        boxes,
        priorities,
        boxes.new_full((1,), most, dtype=torch.int64),
        boxes.new_full((1,), threshold),
        boxes.new_full((1,), 0.5),
    )
    # This only gives the unknown length a name. Nothing reads its value, so it does not reach the ONNX graph.
    length: int = priorities.long().sum().item()  # type: ignore[assignment]
    torch._check(length >= 0)
    return torch.onnx.ops.symbolic("::NonMaxSuppression", inputs, dtype=torch.int64, shape=(length, 3)).to(boxes.device)


def _suppress(
    name: str,
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_kept: int | None,
) -> tuple[Tensor, Tensor]:
    """The candidates of each image by falling score, and in that order 1 for those that are kept."""
    refuse_rotated(name, boxes)
    if coordinate_dtype(boxes) == torch.float64:
        dtype = str(boxes.dtype).removeprefix("torch.")
        raise refusal(f"{name} of {dtype} boxes", "ONNX's NonMaxSuppression works in float32, which could round them")
    boxes, wide = boxes.float(), scores.to(compute_dtype(scores))
    least = threshold_for(-torch.inf if score_threshold is None else score_threshold, scores)
    scores = torch.where((least < wide) & all_finite(boxes, 2), wide, -torch.inf)  # in OpenVINO, NaN > anything

    # One absent candidate more, since runtimes cannot sort nothing.
    images, count = scores.shape[0], scores.shape[1] + 1
    scores, order = _sorted(pad(scores, [0, 1], value=-torch.inf))
    boxes = pad(proper_boxes(boxes)[0], [0, 0, 0, 1]).gather(1, order[:, :, None].expand(images, count, 4))
    # Ranks stand in for the scores, as NonMaxSuppression has no rule for ties.
    ranks = (count - torch.arange(count, device=boxes.device)).float()
    priorities = torch.where(scores > -torch.inf, ranks, 0)[:, None]
    if groups is not None:
        groups = pad(groups.long(), [0, 1]).gather(1, order)
        priorities = torch.where(groups[:, None] == _distinct(groups.flatten())[:, None], priorities, 0)

    selected = _selected(boxes, priorities, iou_threshold, count if max_kept is None else max_kept)
    places = selected[:, 0] * count + selected[:, 2]
    return order, order.new_zeros(images * count).scatter(0, places, 1).view(images, count)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    groups: Tensor | None = None,
    score_threshold: float | None = None,
    max_kept: int | None = None,
    degrees: bool = False,
    clockwise: bool = False,
) -> Tensor:
    groups = None if groups is None else groups[None]
    order, kept = _suppress("nms", boxes[None], scores[None], groups, iou_threshold, score_threshold, max_kept)
    if max_kept is not None:
        kept = torch.where(kept.cumsum(1) <= max_kept, kept, 0)
    return order[0].index_select(0, kept[0].nonzero()[:, 0])


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_kept: int,
    groups: Tensor | None = None,
    score_threshold: float | None = None,
    degrees: bool = False,
    clockwise: bool = False,
) -> tuple[Tensor, Tensor]:
    order, kept = _suppress("padded_nms", boxes, scores, groups, iou_threshold, score_threshold, max_kept)
    slots = kept.cumsum(1)
    kept = torch.where(slots <= max_kept, kept, 0)
    # Slot 0 takes all that are dropped.
    indices = order.new_full((order.shape[0], max_kept + 1), -1).scatter(1, slots * kept, order)
    return indices[:, 1:], kept.sum(1)
