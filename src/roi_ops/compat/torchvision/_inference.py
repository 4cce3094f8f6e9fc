"""Proposals and detections of torchvision's detectors, for a whole batch and in shapes that do not depend on data.

`PaddedDetector` returns them as they are, and the swapped classes trim them. Each function takes the module that has
its settings. Boxes are decoded, and scores computed, in the dtype that `cast` gives to the network's results.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from roi_ops.compat.torchvision._selection import ImageShapes, Selection, constant, decode, rows_at, select

Cast = Callable[[Tensor], Tensor]

_MIN_SIZE = 1e-2  # of an R-CNN's detections; torchvision has no setting for it


def unchanged(values: Tensor) -> Tensor:
    return values


def proposals(
    rpn: Any,
    logits: Tensor,
    level_sizes: list[int],
    boxes_at: Callable[[Tensor], Tensor],
    image_shapes: ImageShapes,
    cast: Cast = unchanged,
) -> Selection:
    """From the (B, anchors) logits of all levels. `boxes_at` gives the boxes of the best anchors, by their indices."""
    best = rpn._get_top_n_idx(logits, level_sizes)
    levels = (best.unsqueeze(2) >= constant(list(itertools.accumulate(level_sizes)), best.dtype, best.device)).sum(2)
    scores = cast(logits.gather(1, best)).sigmoid()
    eligible, most = scores >= rpn.score_thresh, min(rpn.post_nms_top_n(), best.shape[1])
    return select(boxes_at(best), scores, levels, eligible, image_shapes, rpn.nms_thresh, most, rpn.min_size)


def box_head_detections(
    heads: Any, logits: Tensor, deltas: Tensor, rois: Tensor, image_shapes: ImageShapes, most: int
) -> Selection:
    """From (B, K, classes) logits and (B, K, classes, 4) deltas. A row of zeros in `rois` is too small to be kept."""
    scores = logits.softmax(2)[:, :, 1:]  # class 0 is the background
    labels = torch.arange(1, logits.shape[2], device=scores.device).expand_as(scores).flatten(1)
    boxes, scores = decode(heads.box_coder, deltas[:, :, 1:], rois.unsqueeze(2)).flatten(1, 2), scores.flatten(1)
    return select(boxes, scores, labels, scores > heads.score_thresh, image_shapes, heads.nms_thresh, most, _MIN_SIZE)


def _best_of_level(logits: Tensor, centreness: Tensor | None, count: int, cast: Cast) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, anchors and classes of the best pairs in (B, anchors, classes) logits.

    Those pairs all belong to the `count` anchors whose best classes score highest, so only these are searched.
    """

    def scores(own: Tensor, factors: Tensor | None) -> Tensor:
        chances = cast(own).sigmoid()
        return chances if factors is None else (chances * cast(factors).sigmoid()).sqrt()

    def top(values: Tensor) -> tuple[Tensor, Tensor]:
        return values.nan_to_num(-math.inf).topk(min(count, values.shape[1]))  # topk would put NaN first

    classes = logits.shape[2]
    _, anchors = top(scores(logits.nan_to_num(-math.inf).amax(2, keepdim=True), centreness).squeeze(2))
    own_centreness = None if centreness is None else rows_at(centreness, anchors)
    best, pairs = top(scores(rows_at(logits, anchors), own_centreness).flatten(1))
    return best, anchors.gather(1, pairs // classes), pairs % classes


def level_detections(
    model: Any,
    outputs: dict[str, Sequence[Tensor]],
    anchors: Tensor,
    image_shapes: ImageShapes,
    *,
    is_fcos: bool,
    cast: Cast = unchanged,
    pads: bool = False,
) -> Selection:
    """Of RetinaNet and FCOS, from the head's outputs for each level, and the (B, anchors, 4) anchors of all."""
    found, first = [], 0
    for level, logits in enumerate(outputs["cls_logits"]):
        centreness = outputs["bbox_ctrness"][level] if is_fcos else None
        own_scores, own_anchors, own_labels = _best_of_level(logits, centreness, model.topk_candidates, cast)
        found.append((own_scores, own_anchors + first, own_labels))
        first += logits.shape[1]
    scores, best, labels = (torch.cat([own[field] for own in found], 1) for field in range(3))
    deltas, anchors = cast(rows_at(torch.cat(list(outputs["bbox_regression"]), 1), best)), rows_at(anchors, best)
    boxes = _from_distances(model.box_coder, deltas, anchors) if is_fcos else decode(model.box_coder, deltas, anchors)
    return _by_class(model, boxes, scores, labels, image_shapes, pads)


def _from_distances(coder: Any, distances: Tensor, anchors: Tensor) -> Tensor:
    """FCOS predicts how far each side lies from the centre of the anchor."""
    starts, ends = anchors.to(distances.dtype).chunk(2, 2)
    centres, (before, after) = 0.5 * (starts + ends), distances.chunk(2, 2)
    if coder.normalize_by_size:
        before, after = before * (ends - starts), after * (ends - starts)
    return torch.cat([centres - before, centres + after], 2)


def ssd_detections(
    model: Any, logits: Tensor, deltas: Tensor, anchors: Tensor, image_shapes: ImageShapes, *, pads: bool = False
) -> Selection:
    """From (B, anchors, classes) logits, of which each class but the background gives its best."""
    by_class = logits.softmax(2)[:, :, 1:].transpose(1, 2).nan_to_num(-math.inf)
    scores, best = by_class.topk(min(model.topk_candidates, logits.shape[1]))
    labels = torch.arange(1, logits.shape[2], device=best.device).unsqueeze(1).expand_as(best)
    boxes = rows_at(decode(model.box_coder, deltas, anchors), best.flatten(1))
    return _by_class(model, boxes, scores.flatten(1), labels.flatten(1), image_shapes, pads)


def _by_class(
    model: Any, boxes: Tensor, scores: Tensor, labels: Tensor, image_shapes: ImageShapes, pads: bool
) -> Selection:
    """With `pads`, the result has ``detections_per_img`` rows even if there are fewer candidates."""
    most = model.detections_per_img if pads else min(model.detections_per_img, scores.shape[1])
    return select(boxes, scores, labels, scores > model.score_thresh, image_shapes, model.nms_thresh, most)
