"""Intersection over union of upright or rotated boxes."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import is_scripting
from roi_ops._module import OverlapModule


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
    """How much each box of one set overlaps each of another. It has no gradient: a backward pass through it raises.

    Args:
        boxes1: (M, 4) rows of (x1, y1, x2, y2), or (M, 5) rows of (centre x, centre y, width, height, angle).
        boxes2: (N, 4) or (N, 5), as boxes1.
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
