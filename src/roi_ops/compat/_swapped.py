"""What the region modules of mmcv and detectron2 share."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._module import OperatorModule
from roi_ops.compat import _fallback, _rows


class RegionModule(OperatorModule, _fallback.Swappable):
    """A module on one map, which falls back if `accelerate` made it from another."""

    def _check_settings(self, pool: Callable[..., Tensor], boxes: _trial.Shape = _trial.BOXES) -> None:
        if not _fallback.is_past_limits(self.output_size, self.spatial_scale, getattr(self, "sampling_ratio", 0)):
            _trial.check_settings(self, pool, _trial.MAP, boxes)

    def _serve(self, pool: Callable[..., Tensor], input: Tensor, rois: Tensor, *others: Any) -> Tensor:
        if not self._original:
            return pool(input, rois, *others)
        return _fallback.serve_swapped(
            self, pool, self._obstacle(input, rois), input, rois, *others, guard=_rows.guarded
        )

    def _obstacle(self, maps: object, rois: Tensor) -> str | None:
        ratio = getattr(self, "sampling_ratio", 0)
        return _fallback.region_obstacle(maps, rois, self.output_size, self.spatial_scale, ratio)


def is_customised(level: nn.Module) -> bool:
    """Whether a program would notice that a level of a pyramid is not called."""
    hooks = level._forward_pre_hooks, level._forward_hooks, level._backward_pre_hooks, level._backward_hooks
    return any(hooks) or "forward" in vars(level) or _fallback.patch_of(level) is not None


def differ_only_in_scale(levels: Sequence[OperatorModule]) -> bool:
    """Whether one call can serve these levels of a pyramid."""
    first = levels[0]
    shared = [name for name in first._settings if name != "spatial_scale"]
    return all(
        type(level) is type(first) and all(_equal(getattr(level, name), getattr(first, name)) for name in shared)
        for level in levels[1:]
    )


def _equal(first: object, second: object) -> bool:
    return first is second or bool(check.plain(first) == check.plain(second))
