"""NMS and IoU of ``mmcv.ops``. Angles are radians, and clockwise by default."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import roi_ops
from roi_ops import _arguments as check
from roi_ops.compat import _boxes, _names
from roi_ops.compat._settings import whole

_grouped_nms = _names.renaming(roi_ops.nms, groups="idxs", max_kept="max_num")
_labelled_nms = _names.renaming(roi_ops.nms, boxes="dets", groups="labels")
_soft_nms = _names.renaming(roi_ops.soft_nms, groups="idxs", max_kept="max_num")
_aligned_iou = _names.renaming(roi_ops.box_iou, boxes1="box1", boxes2="box2")
_box_iou = _names.renaming(roi_ops.box_iou, boxes1="bboxes1", boxes2="bboxes2")
_with_old_keywords = _names.with_old_keywords(iou_thr="iou_threshold")


def _is_numpy(value: object) -> bool:
    return type(value).__module__ == "numpy"


def _limit(max_num: int) -> int | None:
    count = check.integer(whole(max_num), "max_num")
    return count if count > 0 else None


def _with_column(rows: Tensor, scores: Tensor) -> Tensor:
    return torch.cat([rows if rows.is_floating_point() else _boxes.lossless(rows), scores.unsqueeze(1)], 1)


def _scored(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return _with_column(boxes[kept], scores[kept]), kept


def _grown(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes its last row and column of pixels."""
    if check.number(offset, "offset") not in (0, 1):
        raise ValueError(f"offset must be 0 or 1, but is {offset}")
    if not offset:
        return boxes
    corners, far_corners = (_boxes.widened(boxes) if boxes.is_floating_point() else boxes.long()).chunk(2, 1)
    return torch.cat([corners, far_corners + 1], 1)


@_with_old_keywords
def _keep_upright(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> Tensor:
    boxes = _grown(_boxes.checked(boxes, 4, "boxes"), offset)
    least = None if check.number(score_threshold, "score_threshold") <= 0 else score_threshold
    return _grouped_nms(boxes, scores, iou_threshold, groups=groups, score_threshold=least, max_kept=_limit(max_num))


@_with_old_keywords
def _keep_rotated(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    clockwise: bool = True,
    max_num: int = -1,
) -> Tensor:
    boxes = _boxes.rotated(boxes, "boxes")
    return _grouped_nms(
        boxes, scores, iou_threshold, groups=groups, max_kept=_limit(max_num), rotated=True, clockwise=clockwise
    )


@_with_old_keywords
def _decayed(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
    max_num: int = -1,
) -> tuple[Tensor, Tensor]:
    grown, scores = _grown(_boxes.checked(boxes, 4, "boxes").detach(), offset), check.tensor(scores, "scores").detach()
    settings: dict[str, Any] = {"method": method, "sigma": sigma, "groups": groups, "max_kept": _limit(max_num)}
    raised = scores
    if scores.dim() == 1 and len(scores) > 0 and scores.is_floating_point():  # mmcv never drops the best box
        best = scores.nan_to_num(-torch.inf).argmax(0, keepdim=True)
        raised = scores.index_copy(0, best, scores[best].clamp(min=check.number(min_score, "min_score")))
    kept, new_scores = _soft_nms(grown, raised, iou_threshold, min_score=min_score, **settings)
    return _with_column(boxes[kept], new_scores.minimum(scores[kept])), kept


def soft_nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> tuple[Any, Any]:
    """``mmcv.ops.soft_nms``: the kept boxes with their new scores, and their indices. Arrays if ``boxes`` is one."""
    table, values = (torch.as_tensor(given) if _is_numpy(given) else given for given in (boxes, scores))
    dets, kept = _decayed(table, values, None, iou_threshold, sigma, min_score, method, offset)
    return (dets.numpy(force=True), kept.numpy(force=True)) if _is_numpy(boxes) else (dets.detach(), kept)


soft_nms = _with_old_keywords(soft_nms)


def nms(
    boxes: Any, scores: Any, iou_threshold: float, offset: int = 0, score_threshold: float = 0, max_num: int = -1
) -> tuple[Any, Any]:
    """``mmcv.ops.nms``: the kept boxes with a column of scores, and their indices. Arrays if ``boxes`` is one.

    ``offset`` is added to each width and height. ``score_threshold`` and ``max_num`` count only if they are positive.
    """
    table, values = (torch.as_tensor(given) if _is_numpy(given) else given for given in (boxes, scores))
    kept = _keep_upright(table, values, None, iou_threshold, offset, score_threshold, max_num)
    dets, kept = _scored(table, values, kept)
    return (dets.numpy(force=True), kept.numpy(force=True)) if _is_numpy(boxes) else (dets, kept)


nms = _with_old_keywords(nms)


def nms_rotated(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, clockwise: bool = True
) -> tuple[Tensor, Tensor | None]:
    """``mmcv.ops.nms_rotated``, for rows of (cx, cy, w, h, angle). As there, no boxes give ``(dets, None)``."""
    if check.tensor(dets, "dets").shape[:1] == (0,):
        return dets, None
    groups = None if labels is None else _boxes.groups(labels, dets, "labels")
    kept = _labelled_nms(
        _boxes.rotated(dets, "dets"), scores, iou_threshold, groups=groups, rotated=True, clockwise=clockwise
    )
    return _scored(dets, scores, kept)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, nms_cfg: Mapping[str, Any] | None, class_agnostic: bool = False
) -> tuple[Tensor, Tensor]:
    """``mmcv.ops.batched_nms``, of the types "nms", "soft_nms" and "nms_rotated". Without ``nms_cfg`` it only sorts."""
    if nms_cfg is None:
        if check.tensor(boxes, "boxes").dim() != 2 or check.tensor(scores, "scores").shape != boxes.shape[:1]:
            shapes = f"{check.shape_text(boxes)} and {check.shape_text(scores)}"
            raise ValueError(f"boxes and scores must have shapes (K, columns) and (K,), but have {shapes}")
        return _scored(boxes, scores, scores.argsort(descending=True, stable=True))

    settings = dict(check.instance(nms_cfg, Mapping, "nms_cfg"))
    settings.pop("split_thr", None)  # which bounds mmcv's quadratic memory
    kind = settings.pop("type", "nms")
    kind = (
        getattr(kind, "__name__", kind) if getattr(kind, "__module__", "").startswith(("mmcv.", "roi_ops.")) else kind
    )
    if kind not in ("nms", "soft_nms", "nms_rotated"):
        raise ValueError(f"the type in nms_cfg must be 'nms', 'soft_nms' or 'nms_rotated', but is {kind!r}")
    agnostic = check.flag(settings.pop("class_agnostic", class_agnostic), "class_agnostic")
    groups = None if agnostic else _boxes.groups(idxs, check.tensor(boxes, "boxes"), "idxs")

    if kind == "soft_nms":
        known = {"iou_threshold", "iou_thr", "sigma", "min_score", "method", "offset", "max_num"}
        if settings.keys() - known:
            raise ValueError(f"nms_cfg of the type 'soft_nms' may hold {sorted(known)}, but holds {list(settings)}")
        return _decayed(boxes, scores, groups, **settings)
    keep = _keep_upright if kind == "nms" else _keep_rotated
    optional = {"offset", "score_threshold", "max_num"} if kind == "nms" else {"clockwise", "max_num"}
    if settings.keys() - optional not in ({"iou_threshold"}, {"iou_thr"}):
        raise ValueError(
            f"nms_cfg of the type {kind!r} must hold iou_threshold, and may hold {sorted(optional)}, "
            f"but holds {list(settings)}"
        )
    return _scored(boxes, scores, keep(boxes, scores, groups, **settings))


def box_iou_rotated(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """``mmcv.ops.box_iou_rotated``, for rows of (cx, cy, w, h, angle). As there, the result is a constant."""
    first, second = _boxes.rotated(bboxes1, "bboxes1"), _boxes.rotated(bboxes2, "bboxes2")
    return _box_iou(first.detach(), second.detach(), mode=mode, aligned=aligned, rotated=True, clockwise=clockwise)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """``mmcv.ops.diff_iou_rotated_2d``: the differentiable IoU (B, N) of two (B, N, 5), pair by pair."""
    if check.tensor(box1, "box1").dim() != 3 or box1.shape[2] != 5:
        raise ValueError(f"box1 must have shape (B, N, 5), but has shape {check.shape_text(box1)}")
    return _aligned_iou(box1, box2, aligned=True, clockwise=True)


def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, offset: int = 0
) -> Tensor:
    """``mmcv.ops.bbox_overlaps``. As there, the result is a constant, in the float dtype of ``bboxes1``."""
    first, second = (
        _grown(_boxes.checked(own.new_empty(0, 4) if own.shape[:1] == (0,) else own.detach(), 4, name), offset)
        for own, name in ((check.tensor(bboxes1, "bboxes1"), "bboxes1"), (check.tensor(bboxes2, "bboxes2"), "bboxes2"))
    )
    overlaps = _box_iou(first, second, mode=mode, aligned=aligned)
    return overlaps.to(bboxes1.dtype) if bboxes1.is_floating_point() else overlaps
