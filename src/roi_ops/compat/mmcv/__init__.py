"""The RoI operators, NMS and IoU of ``mmcv.ops``, without mmcv.

Results are contiguous, and only PrRoIPool gives rois a gradient.
"""

import math
from typing import ClassVar

from torch import Tensor, nn

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import PerAxis
from roi_ops.compat import _names, _swapped
from roi_ops.compat._settings import whole
from roi_ops.compat.mmcv.detections import (
    batched_nms,
    bbox_overlaps,
    box_iou_rotated,
    diff_iou_rotated_2d,
    nms,
    nms_rotated,
    soft_nms,
)
from roi_ops.compat.mmcv.pooling import (
    bezier_align,
    deform_roi_pool,
    prroi_pool,
    riroi_align_rotated,
    roi_align,
    roi_align_rotated,
    roi_pool,
)
from roi_ops.regions.deform import _predictor

__all__ = [
    "BezierAlign",
    "DeformRoIPool",
    "DeformRoIPoolPack",
    "ModulatedDeformRoIPoolPack",
    "PrRoIPool",
    "RiRoIAlignRotated",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
    "batched_nms",
    "bbox_overlaps",
    "bezier_align",
    "box_iou_rotated",
    "deform_roi_pool",
    "diff_iou_rotated_2d",
    "nms",
    "nms_rotated",
    "prroi_pool",
    "riroi_align_rotated",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "soft_nms",
]

_with_old_keywords = _names.with_old_keywords(out_size="output_size", sample_num="sampling_ratio")


def _count(value: int) -> int:
    """mmcv's modules cut off a fraction."""
    return int(value) if isinstance(value, float) and math.isfinite(value) else value


class _Pooling(_swapped.RegionModule):
    _settings: ClassVar[tuple[str, ...]] = ("output_size", "spatial_scale")

    def __init__(self, output_size: PerAxis, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self.output_size = tuple(check.per_axis(whole(output_size), "output_size"))  # mmdet reads it as a pair
        self.spatial_scale = check.number(spatial_scale, "spatial_scale")


class RoIAlign(_Pooling):
    """``mmcv.ops.RoIAlign``. As there, ``use_torchvision`` means the average whatever ``pool_mode`` says."""

    _settings = (*_Pooling._settings, "sampling_ratio", "pool_mode", "aligned", "use_torchvision")

    @_with_old_keywords
    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: str = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = _count(sampling_ratio)
        self.pool_mode = pool_mode
        self.aligned = aligned
        self.use_torchvision = use_torchvision
        self._check_settings(self._pool)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return self._serve(self._pool, input, rois)

    @property
    def _mode(self) -> str:
        return "avg" if self.use_torchvision else self.pool_mode

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self._mode, self.aligned
        )


class RoIPool(_Pooling):
    """``mmcv.ops.RoIPool``."""

    def __init__(self, output_size: PerAxis, spatial_scale: float = 1.0) -> None:
        super().__init__(output_size, spatial_scale)
        self._check_settings(self._pool)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return self._serve(self._pool, input, rois)

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class RoIAlignRotated(_Pooling):
    """``mmcv.ops.RoIAlignRotated``."""

    _settings = (*_Pooling._settings, "sampling_ratio", "aligned", "clockwise")

    @_with_old_keywords
    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = _count(sampling_ratio)
        self.aligned = aligned
        self.clockwise = clockwise
        self._check_settings(self._pool, _trial.ROTATED_BOXES)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return self._serve(self._pool, input, rois)

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align_rotated(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned, self.clockwise
        )


class RiRoIAlignRotated(_swapped.RegionModule):
    """``mmcv.ops.RiRoIAlignRotated``."""

    _settings = ("out_size", "spatial_scale", "num_samples", "num_orientations", "clockwise")

    def __init__(
        self,
        out_size: PerAxis,
        spatial_scale: float,
        num_samples: int = 0,
        num_orientations: int = 8,
        clockwise: bool = False,
    ) -> None:
        super().__init__()
        self.out_size = out_size
        self.spatial_scale = check.number(spatial_scale, "spatial_scale")
        self.num_samples = _count(num_samples)
        self.num_orientations = _count(num_orientations)
        self.clockwise = clockwise
        self._check_settings(self._pool, _trial.ROTATED_BOXES)

    @property
    def output_size(self) -> tuple[int, ...]:
        """mmrotate reads this of every layer that is not of mmcv's own class."""
        return tuple(check.per_axis(whole(self.out_size), "out_size"))

    @property
    def sampling_ratio(self) -> int:
        return self.num_samples

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return self._serve(self._pool, features, rois)

    def _pool(self, features: Tensor, rois: Tensor) -> Tensor:
        return riroi_align_rotated(features, rois, **self._keywords())


class BezierAlign(_Pooling):
    """``mmcv.ops.BezierAlign``."""

    _settings = (*_Pooling._settings, "sampling_ratio", "aligned")

    def __init__(self, output_size: PerAxis, spatial_scale: float, sampling_ratio: int, aligned: bool = True) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = _count(sampling_ratio)
        self.aligned = aligned
        self._check_settings(self._pool, _trial.CURVES)

    def forward(self, input: Tensor, beziers: Tensor) -> Tensor:
        return self._serve(self._pool, input, beziers)

    def _pool(self, input: Tensor, beziers: Tensor) -> Tensor:
        return bezier_align(input, beziers, **self._keywords())


class PrRoIPool(_Pooling):
    """``mmcv.ops.PrRoIPool``."""

    def __init__(self, output_size: PerAxis, spatial_scale: float = 1.0) -> None:
        super().__init__(output_size, spatial_scale)
        self._check_settings(self._pool)

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return self._serve(self._pool, features, rois)

    def _pool(self, features: Tensor, rois: Tensor) -> Tensor:
        return prroi_pool(features, rois, self.output_size, self.spatial_scale)


class DeformRoIPool(_Pooling):
    """``mmcv.ops.DeformRoIPool``."""

    _settings = (*_Pooling._settings, "sampling_ratio", "gamma")

    def __init__(
        self, output_size: PerAxis, spatial_scale: float = 1.0, sampling_ratio: int = 0, gamma: float = 0.1
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = _count(sampling_ratio)
        self.gamma = gamma
        self._check_settings(self._pool)

    def forward(self, input: Tensor, rois: Tensor, offset: Tensor | None = None) -> Tensor:
        return self._serve(self._pool, input, rois, offset)

    def _pool(self, input: Tensor, rois: Tensor, offset: Tensor | None = None) -> Tensor:
        return deform_roi_pool(
            input, rois, offset, self.output_size, self.spatial_scale, self.sampling_ratio, self.gamma
        )


class _Pack(DeformRoIPool):
    """Predicts its offsets from a first, undeformed pass."""

    _settings = (*DeformRoIPool._settings, "output_channels", "deform_fc_channels")

    def __init__(
        self,
        output_size: PerAxis,
        output_channels: int,
        deform_fc_channels: int = 1024,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        gamma: float = 0.1,
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio, gamma)
        self.output_channels = check.positive(output_channels, "output_channels")
        self.deform_fc_channels = check.positive(deform_fc_channels, "deform_fc_channels")
        self._add_predictors(math.prod(check.positive(side, "output_size") for side in self.output_size))

    def _add_predictors(self, bins: int) -> None:
        hidden = self.deform_fc_channels
        self.offset_fc = _predictor(self.output_channels * bins, hidden, hidden, 2 * bins)

    def _summary_and_deformed(self, input: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
        first = self._pool(input, rois, None)
        if first.shape[1] != self.output_channels:
            raise ValueError(
                f"input must have output_channels = {self.output_channels} channels, but has shape {tuple(input.shape)}"
            )
        summary = first.flatten(1)
        return summary, self._pool(input, rois, self.offset_fc(summary).unflatten(1, (2, *self.output_size)))


class DeformRoIPoolPack(_Pack):
    """``mmcv.ops.DeformRoIPoolPack``. A fresh one equals :class:`RoIAlign`."""

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:  # type: ignore[override]
        return self._serve(self._deformed, input, rois)

    def _deformed(self, input: Tensor, rois: Tensor) -> Tensor:
        return self._summary_and_deformed(input, rois)[1]


class ModulatedDeformRoIPoolPack(_Pack):
    """``mmcv.ops.ModulatedDeformRoIPoolPack``. A fresh one gives half of :class:`RoIAlign`."""

    def _add_predictors(self, bins: int) -> None:
        super()._add_predictors(bins)
        self.mask_fc = _predictor(self.output_channels * bins, self.deform_fc_channels, bins).append(nn.Sigmoid())

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:  # type: ignore[override]
        return self._serve(self._modulated, input, rois)

    def _modulated(self, input: Tensor, rois: Tensor) -> Tensor:
        summary, deformed = self._summary_and_deformed(input, rois)
        mask: Tensor = self.mask_fc(summary).unflatten(1, (1, *self.output_size))
        return deformed * mask.to(deformed.dtype)
