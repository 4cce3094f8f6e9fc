"""Greedy and soft non-maximum suppression, and the overlap of boxes."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import is_scripting
from roi_ops._module import OverlapModule


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    groups: Tensor | None = None,
    score_threshold: float | None = None,
    max_kept: int | None = None,
    rotated: bool = False,
    degrees: bool | None = None,
    clockwise: bool | None = None,
) -> Tensor:
    """Goes through the boxes by falling score, and drops each that overlaps a kept one too much.

    A CUDA stream waits once, for the length of the result. :func:`padded_nms` never waits.

    Args:
        boxes: (K, 4) rows of (x1, y1, x2, y2), or (K, 5) rows of (centre x, centre y, width, height, angle).
        scores: (K,). A score of NaN or -inf, or a non-finite box, marks a candidate as absent.
        iou_threshold: A box is dropped if its :func:`box_iou` with a kept one is greater than this.
        groups: (K,) integers of any value, such as classes. Boxes suppress only those of their own group.
        score_threshold: Only greater scores take part.
        max_kept: The most indices to return, over all groups together.
        rotated: Says that a fifth column is an angle, and not a score. Giving ``degrees`` or ``clockwise`` does too.
        degrees: Angles are in degrees, as detectron2's, rather than in radians, as mmcv's.
        clockwise: A positive angle turns a box clockwise on screen, rather than counter-clockwise.

    Returns:
        The int64 indices of the kept boxes by falling score, with the lower index first on a tie.
    """
    indices: Tensor = torch.ops.roi_ops.nms.default(
        check.tensor(boxes, "boxes"),
        check.tensor(scores, "scores"),
        check.number(iou_threshold, "iou_threshold"),
        check.optional(check.tensor, groups, "groups"),
        check.optional(check.number, score_threshold, "score_threshold"),
        check.optional(check.integer, max_kept, "max_kept"),
        *check.angle_options(boxes, "boxes", rotated, degrees, clockwise),
    )
    return indices


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_kept: int,
    *,
    groups: Tensor | None = None,
    score_threshold: float | None = None,
    rotated: bool = False,
    degrees: bool | None = None,
    clockwise: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """:func:`nms` for each image of a batch, with results of a fixed shape and no wait for the device.

    Args:
        boxes: (B, K, 4) or (B, K, 5).
        scores: (B, K). Pad an image that has fewer candidates with -inf.
        max_kept: Room for each image. It may exceed K.
        groups: (B, K).

    The other arguments are those of :func:`nms`.

    Returns:
        Indices (B, max_kept), each row ending in -1 where it has room left, and how many each holds (B,). Both int64.
    """
    indices, counts = torch.ops.roi_ops.padded_nms.default(
        check.tensor(boxes, "boxes"),
        check.tensor(scores, "scores"),
        check.number(iou_threshold, "iou_threshold"),
        check.integer(max_kept, "max_kept"),
        check.optional(check.tensor, groups, "groups"),
        check.optional(check.number, score_threshold, "score_threshold"),
        *check.angle_options(boxes, "boxes", rotated, degrees, clockwise),
    )
    return indices, counts


class NMS(OverlapModule):
    """:func:`nms` as a module, called with ``(boxes, scores)`` and optionally ``groups``."""

    _operator = "nms"
    _settings = ("iou_threshold", "score_threshold", "max_kept", "rotated", "degrees", "clockwise")

    def __init__(
        self,
        iou_threshold: float,
        *,
        score_threshold: float | None = None,
        max_kept: int | None = None,
        rotated: bool = False,
        degrees: bool | None = None,
        clockwise: bool | None = None,
    ) -> None:
        super().__init__(rotated, degrees, clockwise)
        self.iou_threshold = iou_threshold
        self.score_threshold = score_threshold
        self.max_kept = max_kept
        _trial.check_settings(
            self,
            self.forward,
            (0, self._columns()),
            (0,),
            optional=("score_threshold", "max_kept", "degrees", "clockwise"),
        )

    def forward(self, boxes: Tensor, scores: Tensor, groups: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._call(nms, boxes, scores, groups=groups)
        check.box_columns(boxes, "boxes", *self._rotation)
        indices: Tensor = torch.ops.roi_ops.nms(boxes, scores, self._operands[0], groups, *self._operands[1:])
        return indices


class PaddedNMS(OverlapModule):
    """:func:`padded_nms` as a module, called with ``(boxes, scores)`` and optionally ``groups``."""

    _operator = "padded_nms"
    _settings = ("iou_threshold", "max_kept", "score_threshold", "rotated", "degrees", "clockwise")

    def __init__(
        self,
        iou_threshold: float,
        max_kept: int,
        *,
        score_threshold: float | None = None,
        rotated: bool = False,
        degrees: bool | None = None,
        clockwise: bool | None = None,
    ) -> None:
        super().__init__(rotated, degrees, clockwise)
        self.iou_threshold = iou_threshold
        self.max_kept = max_kept
        self.score_threshold = score_threshold
        _trial.check_settings(
            self, self.forward, (0, 0, self._columns()), (0, 0), optional=("score_threshold", "degrees", "clockwise")
        )

    def forward(self, boxes: Tensor, scores: Tensor, groups: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if not is_scripting():
            return self._call(padded_nms, boxes, scores, groups=groups)
        check.box_columns(boxes, "boxes", *self._rotation)
        indices, counts = torch.ops.roi_ops.padded_nms(boxes, scores, *self._operands[:2], groups, *self._operands[2:])
        return indices, counts


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    *,
    method: str = "linear",
    sigma: float = 0.5,
    min_score: float = 1e-3,
    groups: Tensor | None = None,
    max_kept: int | None = None,
    rotated: bool = False,
    degrees: bool | None = None,
    clockwise: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """Keeps the box with the greatest score, lowers the scores of those that overlap it, and repeats.

    A CUDA stream waits once, for the length of the result.

    Args:
        iou_threshold: The least IoU that lowers a score. ``"gaussian"`` ignores it.
        method: A score is multiplied by 1 − IoU (``"linear"``), exp(−IoU² / sigma) (``"gaussian"``) or 0 (``"naive"``).
        min_score: A box leaves when its score is under this. At most 65,536 boxes of a group may start at or over it.

    The other arguments are those of :func:`nms`.

    Returns:
        The int64 indices of the kept boxes by falling new score, and those scores, which have no gradient.
    """
    indices, new_scores = torch.ops.roi_ops.soft_nms.default(
        check.tensor(boxes, "boxes"),
        check.tensor(scores, "scores"),
        check.number(iou_threshold, "iou_threshold"),
        check.optional(check.tensor, groups, "groups"),
        check.instance(method, str, "method"),
        check.number(sigma, "sigma"),
        check.number(min_score, "min_score"),
        check.optional(check.integer, max_kept, "max_kept"),
        *check.angle_options(boxes, "boxes", rotated, degrees, clockwise),
    )
    return indices, new_scores


class SoftNMS(OverlapModule):
    """:func:`soft_nms` as a module, called with ``(boxes, scores)`` and optionally ``groups``."""

    _operator = "soft_nms"
    _settings = ("iou_threshold", "method", "sigma", "min_score", "max_kept", "rotated", "degrees", "clockwise")

    def __init__(
        self,
        iou_threshold: float = 0.3,
        *,
        method: str = "linear",
        sigma: float = 0.5,
        min_score: float = 1e-3,
        max_kept: int | None = None,
        rotated: bool = False,
        degrees: bool | None = None,
        clockwise: bool | None = None,
    ) -> None:
        super().__init__(rotated, degrees, clockwise)
        self.iou_threshold = iou_threshold
        self.method = method
        self.sigma = sigma
        self.min_score = min_score
        self.max_kept = max_kept
        _trial.check_settings(
            self, self.forward, (0, self._columns()), (0,), optional=("max_kept", "degrees", "clockwise")
        )

    def forward(self, boxes: Tensor, scores: Tensor, groups: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if not is_scripting():
            return self._call(soft_nms, boxes, scores, groups=groups)
        check.box_columns(boxes, "boxes", *self._rotation)
        indices, new_scores = torch.ops.roi_ops.soft_nms(boxes, scores, self._operands[0], groups, *self._operands[1:])
        return indices, new_scores


def box_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    *,
    mode: str = "iou",
    aligned: bool = False,
    rotated: bool = False,
    degrees: bool | None = None,
    clockwise: bool | None = None,
) -> Tensor:
    """How much each box of one set overlaps each of another. Both sets get a gradient, of the first order.

    Args:
        boxes1: (M, 4) rows of (x1, y1, x2, y2), or (M, 5) rows of (centre x, centre y, width, height, angle).
        boxes2: (N, 4) or (N, 5), as boxes1. Both may have a batch axis in front, which the result then has too.
        mode: ``"iou"`` divides the intersection by the union, and ``"iof"`` by the area of the first box.
        aligned: Compares each box only with the one in the same row. N must be M.
        rotated: Says that a fifth column is an angle, and not a score. Giving ``degrees`` or ``clockwise`` does too.
        degrees: Angles are in degrees, as detectron2's, rather than in radians, as mmcv's.
        clockwise: A positive angle turns a box clockwise on screen, rather than counter-clockwise.

    Returns:
        (M, N), or (M,) if aligned; float64 if either set is, else float32. An empty or inverted box gives 0, and a
        non-finite one NaN.
    """
    overlaps: Tensor = torch.ops.roi_ops.box_iou.default(
        check.tensor(boxes1, "boxes1"),
        check.tensor(boxes2, "boxes2"),
        check.instance(mode, str, "mode"),
        check.flag(aligned, "aligned"),
        *check.angle_options(boxes1, "boxes1", rotated, degrees, clockwise),
    )
    return overlaps


class BoxIoU(OverlapModule):
    """:func:`box_iou` as a module, called with ``(boxes1, boxes2)``."""

    _operator = "box_iou"
    _settings = ("mode", "aligned", "rotated", "degrees", "clockwise")

    def __init__(
        self,
        *,
        mode: str = "iou",
        aligned: bool = False,
        rotated: bool = False,
        degrees: bool | None = None,
        clockwise: bool | None = None,
    ) -> None:
        super().__init__(rotated, degrees, clockwise)
        self.mode = mode
        self.aligned = aligned
        _trial.check_settings(self, self.forward, *[(0, self._columns())] * 2, optional=("degrees", "clockwise"))

    def forward(self, boxes1: Tensor, boxes2: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(box_iou, boxes1, boxes2)
        check.box_columns(boxes1, "boxes1", *self._rotation)
        overlaps: Tensor = torch.ops.roi_ops.box_iou(boxes1, boxes2, *self._operands)
        return overlaps
