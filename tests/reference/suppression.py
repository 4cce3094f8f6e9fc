import math

import torch

from .iou import box_iou


def nms(boxes, scores, iou_threshold, *, groups=None, score_threshold=None, max_kept=None, iou=box_iou, **angles):
    """`iou` may be a faster twin of `box_iou`."""
    present = boxes.isfinite().all(1) & (scores > (-math.inf if score_threshold is None else score_threshold))
    order = scores.argsort(descending=True, stable=True)
    order = order[present[order]]
    groups = torch.zeros(len(boxes)) if groups is None else groups.long()
    kept = torch.zeros(len(boxes), dtype=torch.bool)
    for group in groups.unique():
        waiting = order[groups[order] == group]
        while len(waiting):
            best, waiting = waiting[:1], waiting[1:]
            kept[best] = True
            waiting = waiting[~(iou(boxes[best], boxes[waiting], **angles)[0] > iou_threshold)]
    return order[kept[order]][:max_kept]


def padded_nms(boxes, scores, iou_threshold, max_kept, *, groups=None, **options):
    indices = torch.full((len(boxes), max_kept), -1)
    for image, row in enumerate(indices):
        own = None if groups is None else groups[image]
        kept = nms(boxes[image], scores[image], iou_threshold, groups=own, max_kept=max_kept, **options)
        row[: len(kept)] = kept
    return indices, (indices >= 0).sum(1)


def soft_nms(
    boxes,
    scores,
    iou_threshold=0.3,
    *,
    method="linear",
    sigma=0.5,
    min_score=1e-3,
    groups=None,
    max_kept=None,
    iou=box_iou,
    **angles,
):
    scores, kept = scores.clone(), []
    groups = torch.zeros(len(boxes)) if groups is None else groups.long()
    waiting = boxes.isfinite().all(1) & (scores >= min_score)
    while waiting.any() and len(kept) != max_kept:
        kept.append(best := int(scores.where(waiting, -1).argmax()))
        waiting[best] = False
        rivals = waiting & (groups == groups[best])
        overlaps = iou(boxes[best, None], boxes[rivals], **angles)[0].to(scores.dtype)
        if method == "gaussian":
            scores[rivals] *= (-(overlaps**2) / sigma).exp()
        else:
            lowered = (overlaps >= iou_threshold) & (overlaps > 0)
            scores[rivals] *= torch.where(lowered, (1 - overlaps) * (method == "linear"), 1)
        waiting &= scores >= min_score
    kept = torch.tensor(kept, dtype=torch.int64)
    return kept, scores[kept]
