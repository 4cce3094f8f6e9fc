"""The functions of ``mmcv.ops`` that pool regions."""

import torch
from torch import Tensor

import roi_ops
from roi_ops import _arguments as check
from roi_ops._arguments import PerAxis
from roi_ops.compat import _boxes, _maps, _names
from roi_ops.compat._settings import whole

_roi_align = _names.renaming(roi_ops.roi_align, boxes="rois")
_roi_pool = _names.renaming(roi_ops.roi_pool, boxes="rois")
_roi_align_rotated = _names.renaming(roi_ops.roi_align_rotated, boxes="rois")
_riroi_align_rotated = _names.renaming(
    roi_ops.roi_align_rotated,
    input="features",
    boxes="rois",
    output_size="out_size",
    sampling_ratio="num_samples",
    orientations="num_orientations",
)
_bezier_align = _names.renaming(roi_ops.bezier_align, curves="beziers")
_deform_roi_pool = _names.renaming(roi_ops.deform_roi_pool, boxes="rois", offsets="offset", offset_scale="gamma")
_precise_roi_pool = _names.renaming(roi_ops.precise_roi_pool, input="features", boxes="rois")


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: PerAxis,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """``mmcv.ops.roi_align``."""
    if pool_mode not in ("avg", "max"):
        raise ValueError(f"pool_mode must be 'avg' or 'max', but is {pool_mode!r}")
    return _roi_align(
        _maps.floating(input),
        _boxes.checked(rois, 5, "rois").detach(),
        whole(output_size),
        _maps.scale(spatial_scale),
        whole(sampling_ratio),
        aligned,
        mode=pool_mode,
        memory_format=torch.contiguous_format,
    )


def roi_pool(input: Tensor, rois: Tensor, output_size: PerAxis, spatial_scale: float = 1.0) -> Tensor:
    """``mmcv.ops.roi_pool``, whose bins differ from torchvision's."""
    return _roi_pool(
        _maps.floating(input),
        _boxes.checked(rois, 5, "rois").detach(),
        whole(output_size),
        _maps.scale(spatial_scale),
        convention="mmcv",
        memory_format=torch.contiguous_format,
    )


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: PerAxis,
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """``mmcv.ops.roi_align_rotated``. Rois are (image, cx, cy, w, h, angle in radians)."""
    return _roi_align_rotated(
        _maps.floating(input),
        _boxes.checked(rois, 6, "rois").detach(),
        whole(output_size),
        _maps.scale(spatial_scale),
        whole(sampling_ratio),
        aligned,
        clockwise=clockwise,
        memory_format=torch.contiguous_format,
    )


def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: PerAxis,
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    """``mmcv.ops.riroi_align_rotated``. Rois are those of :func:`roi_align_rotated`, and are never aligned."""
    return _riroi_align_rotated(
        _maps.floating(features, "features"),
        _boxes.checked(rois, 6, "rois").detach(),
        whole(out_size),
        _maps.scale(spatial_scale),
        whole(num_samples),
        False,
        clockwise=clockwise,
        memory_format=torch.contiguous_format,
        orientations=whole(num_orientations),
    )


def bezier_align(
    input: Tensor,
    beziers: Tensor,
    output_size: PerAxis,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
) -> Tensor:
    """``mmcv.ops.bezier_align``. A row of ``beziers`` is the image and eight (x, y) control points."""
    return _bezier_align(
        _maps.floating(input),
        _boxes.checked(beziers, 17, "beziers").detach(),
        whole(output_size),
        _maps.scale(spatial_scale),
        whole(sampling_ratio),
        aligned,
        memory_format=torch.contiguous_format,
    )


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: PerAxis,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """``mmcv.ops.deform_roi_pool``. ``offset`` is (K, 2, height, width); None, or shape (0,), moves nothing."""
    moves = offset is not None and check.tensor(offset, "offset").shape != (0,)
    return _deform_roi_pool(
        _maps.floating(input),
        _boxes.checked(rois, 5, "rois").detach(),
        offset if moves else None,
        whole(output_size),
        _maps.scale(spatial_scale),
        sampling_ratio=whole(sampling_ratio),
        offset_scale=gamma,
        memory_format=torch.contiguous_format,
    )


def prroi_pool(features: Tensor, rois: Tensor, output_size: PerAxis, spatial_scale: float = 1.0) -> Tensor:
    """``mmcv.ops.prroi_pool``. The coordinates of ``rois`` get a gradient."""
    return _precise_roi_pool(
        _maps.floating(features, "features"),
        _boxes.checked(rois, 5, "rois"),
        whole(output_size),
        _maps.scale(spatial_scale),
        memory_format=torch.contiguous_format,
    )
