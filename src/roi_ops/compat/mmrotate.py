"""The RoI extractor of mmrotate, without mmrotate.

Results are contiguous, and rois get no gradient.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import roi_ops
from roi_ops import _trial
from roi_ops.compat import _extractor, _names, mmcv
from roi_ops.compat._settings import whole

__all__ = ["RotatedSingleRoIExtractor"]

_pyramid = _names.renaming(roi_ops.multiscale_roi_align_rotated, features="feats", boxes="rois")


class RotatedSingleRoIExtractor(_extractor.Extractor):
    """``mmrotate.models.RotatedSingleRoIExtractor``, in one call for all levels.

    Its layers are of the type ``RoIAlignRotated`` or ``RiRoIAlignRotated``.
    """

    _layer_kinds = (mmcv.RoIAlignRotated, mmcv.RiRoIAlignRotated)
    _columns = 6

    def roi_rescale(self, rois: Tensor, scale_factor: float | Sequence[float] | None) -> Tensor:
        """Resizes each box about its centre, by one factor or by those of (height, width)."""
        if scale_factor is None:
            return rois
        factors: Any = scale_factor if _trial.length(scale_factor) else (scale_factor, scale_factor)
        if len(factors) != 2:
            raise ValueError(f"roi_scale_factor must be a number or a pair (height, width), but is {scale_factor}")
        widths, heights = rois[:, 3] * _extractor.factor(factors[1]), rois[:, 4] * _extractor.factor(factors[0])
        return torch.cat([rois[:, :3], widths[:, None], heights[:, None], rois[:, 5:]], 1)

    def _pyramid(self, layer: Any, maps: list[Tensor], rois: Tensor, scales: list[float], levels: Any) -> Tensor:
        is_invariant = isinstance(layer, mmcv.RiRoIAlignRotated)
        return _pyramid(
            maps,
            rois,
            whole(layer.output_size),
            scales,
            whole(layer.sampling_ratio),
            False if is_invariant else layer.aligned,
            clockwise=layer.clockwise,
            levels=levels,
            memory_format=torch.contiguous_format,
            orientations=whole(layer.num_orientations) if is_invariant else 1,
        )
