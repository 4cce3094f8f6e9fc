"""What the region modules of mmcv and detectron2 share."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from roi_ops import _fallback, _trial
from roi_ops._module import OperatorModule


class RegionModule(OperatorModule):
    """A module on one map, which falls back if `accelerate` made it from another."""

    def _check_settings(self, pool: Callable[..., Tensor], boxes: _trial.Shape = _trial.BOXES) -> None:
        _trial.check_settings(self, pool, _trial.MAP, boxes, allow=_trial.PAST_OUR_LIMITS)

    def _serve(self, pool: Callable[..., Tensor], input: Tensor, rois: Tensor, *others: Any) -> Tensor:
        if not self._original:
            return pool(input, rois, *others)
        ratio = self.sampling_ratio if "sampling_ratio" in self._settings else 0
        cause = _fallback.region_obstacle(input, rois, self.output_size, self.spatial_scale, ratio)
        return _fallback.serve_swapped(self, pool, cause, input, rois, *others)
