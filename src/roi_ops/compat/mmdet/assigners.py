"""The IoU of mmdet's assigners, which `accelerate` swaps. They are no modules, but attributes of the heads."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

import roi_ops
from roi_ops.compat import _fallback

_ORIGINAL = "mmdet.models.task_modules.assigners.iou2d_calculator.BboxOverlaps2D"
# A decoded box can be infinite. mmdet gives it an IoU of 0, which it gets here by becoming finite and huge.
_HUGE = 1e18


class BboxOverlaps2D:
    """mmdet's class of this name, which itself takes GIoU, 16-bit boxes and other widths than four or five."""

    _original = _ORIGINAL
    dtype: str | None

    def __call__(self, bboxes1: Any, bboxes2: Any, mode: str = "iou", is_aligned: bool = False) -> Tensor:
        sides = [own if isinstance(own, Tensor) else getattr(own, "tensor", own) for own in (bboxes1, bboxes2)]
        served = self.dtype != "fp16" and mode in ("iou", "iof") and all(map(_is_table, sides))
        if served and (cause := _fallback.patch_of(self, "__call__") or _fallback.obstacle(sides[0])):
            served = not _fallback.report(_ORIGINAL, cause)
        if not served:
            overlaps: Tensor = _fallback.unswapped(self)(bboxes1, bboxes2, mode, is_aligned)
            return overlaps
        first, second = (own[:, :4].clamp(-_HUGE, _HUGE) for own in sides)
        return roi_ops.box_iou(first, second, mode=mode, aligned=is_aligned)


def _is_table(boxes: Any) -> bool:
    is_wide = isinstance(boxes, Tensor) and boxes.dtype in (torch.float32, torch.float64)
    return is_wide and boxes.dim() == 2 and boxes.shape[1] in (4, 5)


def calculators(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """The stock ones of a module's assigners, by their paths. A cascade has a list of assigners."""
    for name, value in vars(module).items():
        for index, assigner in enumerate(value if isinstance(value, (list, tuple)) else [value]):
            calculator = getattr(assigner, "__dict__", {}).get("iou_calculator")
            if _fallback.full_name(type(calculator)) == _ORIGINAL:
                yield f"{name}{'' if assigner is value else [index]}.iou_calculator", calculator


def swap(calculator: Any) -> bool:
    """Unless a trial shows other results, since mmdet is mostly run from a checkout, which has no record of edits."""
    twin = copy.copy(calculator)
    twin.__class__ = BboxOverlaps2D
    boxes = torch.tensor([[0, 0, 9, 7], [2, 1, 12, 5], [20, 1, 25, 3]], dtype=torch.float32, device="cpu")
    if not all(_fallback.agree(twin, calculator, boxes, boxes[1:], mode) for mode in ("iou", "iof")):
        return False
    calculator.__class__ = BboxOverlaps2D
    return True
