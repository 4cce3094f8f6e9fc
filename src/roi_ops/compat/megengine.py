"""MegEngine's operators, for torch tensors. Results are contiguous, as MegEngine's are."""

from functools import partial

import torch
from torch import Tensor

import roi_ops
from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import PerAxis
from roi_ops._module import OperatorModule
from roi_ops.compat import _boxes, _fallback, _maps, _names
from roi_ops.compat._settings import whole
from roi_ops.windows import _TakesWindows

__all__ = [
    "DeformablePSROIPooling",
    "SlidingWindow",
    "SlidingWindowTranspose",
    "deformable_psroi_pooling",
    "roi_align",
    "roi_pooling",
    "sliding_window",
    "sliding_window_transpose",
]

_of_regions = partial(_names.renaming, input="inp", boxes="rois", output_size="output_shape")
_roi_align = _of_regions(roi_ops.roi_align, sampling_ratio="sample_points")
_roi_pool = _of_regions(roi_ops.roi_pool, spatial_scale="scale")
_deform_ps_roi_pool = _of_regions(
    roi_ops.deform_ps_roi_pool,
    offsets="trans",
    output_size="pooled_h and pooled_w",
    sampling_ratio="sample_per_part",
    offset_scale="trans_std",
)
_images2neibs = _names.renaming(roi_ops.images2neibs, input="inp")


def _mode(mode: str) -> str:
    if not isinstance(mode, str) or mode.lower() not in ("average", "max"):
        raise ValueError(f"mode must be 'average' or 'max', but is {mode!r}")
    return "max" if mode.lower() == "max" else "avg"


def roi_align(
    inp: Tensor,
    rois: Tensor,
    output_shape: PerAxis,
    mode: str = "average",
    spatial_scale: float = 1.0,
    sample_points: PerAxis = 2,
    aligned: bool = True,
) -> Tensor:
    """``megengine.functional.vision.roi_align``. A ``sample_points`` of 0 is adaptive."""
    return _roi_align(
        _maps.floating(inp, "inp"),
        _boxes.detached(rois, "rois"),
        whole(output_shape),
        _maps.scale(spatial_scale),
        whole(sample_points),
        aligned,
        mode=_mode(mode),
        convention="megengine",
        memory_format=torch.contiguous_format,
    )


def roi_pooling(inp: Tensor, rois: Tensor, output_shape: PerAxis, mode: str = "max", scale: float = 1.0) -> Tensor:
    """``megengine.functional.vision.roi_pooling``, whose ``mode`` is ``"max"`` or ``"average"``."""
    return _roi_pool(
        _maps.floating(inp, "inp"),
        _boxes.detached(rois, "rois"),
        whole(output_shape),
        _maps.scale(scale, "scale"),
        mode=_mode(mode),
        memory_format=torch.contiguous_format,
    )


def deformable_psroi_pooling(
    inp: Tensor,
    rois: Tensor,
    trans: Tensor | None,
    no_trans: bool,
    part_size: int,
    pooled_h: int,
    pooled_w: int,
    sample_per_part: int,
    spatial_scale: float,
    trans_std: float = 0.1,
) -> Tensor:
    """``megengine.functional.deformable_psroi_pooling``.

    ``trans`` is (K, 2, part_size, part_size). Surplus rows are ignored, and so is all of it under ``no_trans``.
    """
    return _deform_ps_roi_pool(
        _maps.floating(inp, "inp"),
        _boxes.detached(rois, "rois"),
        None if no_trans else _offsets(trans, check.tensor(rois, "rois"), part_size),
        whole((pooled_h, pooled_w)),
        _maps.scale(spatial_scale),
        sampling_ratio=whole(sample_per_part),
        offset_scale=trans_std,
        memory_format=torch.contiguous_format,
    )


def _offsets(trans: Tensor | None, rois: Tensor, part_size: int) -> Tensor:
    if not isinstance(trans, Tensor):
        raise TypeError(f"trans must be a tensor unless no_trans is set, but is {type(trans).__name__}")
    check.tensor(trans, "trans")
    count = rois.shape[0] if rois.dim() else 0
    if trans.shape[1:] != (2, part_size, part_size) or trans.shape[0] < count:
        raise ValueError(
            f"trans must have shape (K, 2, part_size, part_size) = ({count}, 2, {part_size}, {part_size}), "
            f"but has shape {tuple(trans.shape)}"
        )
    return trans[:count]


def sliding_window(
    inp: Tensor, kernel_size: PerAxis, padding: PerAxis = 0, stride: PerAxis = 1, dilation: PerAxis = 1
) -> Tensor:
    """``megengine.functional.sliding_window``, for a 4-D or a packed 5-D input."""
    return _images2neibs(inp, kernel_size, padding=padding, stride=stride, dilation=dilation)


def sliding_window_transpose(
    inp: Tensor,
    output_size: PerAxis,
    kernel_size: PerAxis,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """``megengine.functional.sliding_window_transpose``, for the windows of :func:`sliding_window`."""
    kernel = tuple(check.per_axis(kernel_size, "kernel_size"))
    if check.tensor(inp, "inp").dim() not in (6, 7) or inp.shape[4:6] != kernel:
        raise ValueError(
            f"inp must have shape (N, C, OH, OW, kh, kw) with the kernel_size {kernel}, "
            f"but has shape {tuple(inp.shape)}"
        )
    return roi_ops.sliding_window_transpose(inp, output_size, padding=padding, stride=stride, dilation=dilation)


def _checked_name(name: str | None) -> str | None:
    return None if name is None else check.instance(name, str, "name")


class DeformablePSROIPooling(OperatorModule):
    """``megengine.module.DeformablePSROIPooling``."""

    _settings = ("no_trans", "part_size", "pooled_h", "pooled_w", "sample_per_part", "spatial_scale", "trans_std")
    name: str | None = None

    def __init__(
        self,
        no_trans: bool,
        part_size: int,
        pooled_h: int,
        pooled_w: int,
        sample_per_part: int,
        spatial_scale: float,
        trans_std: float = 0.1,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__()
        values = (no_trans, part_size, pooled_h, pooled_w, sample_per_part, spatial_scale, trans_std)
        vars(self).update(zip(self._settings, values, strict=True))
        self.name = _checked_name(name)
        if not _fallback.is_past_limits((pooled_h, pooled_w), spatial_scale, sample_per_part):
            _trial.check_settings(self, self._undeformed, _trial.MAP, _trial.BOXES)

    def _undeformed(self, inp: Tensor, rois: Tensor) -> Tensor:
        if not self.no_trans:
            check.positive(whole(self.part_size), "part_size")
        return deformable_psroi_pooling(inp, rois, None, **self._keywords() | {"no_trans": True})

    def forward(self, inp: Tensor, rois: Tensor, trans: Tensor | None) -> Tensor:
        return deformable_psroi_pooling(inp, rois, trans, **self._keywords())


class SlidingWindow(_TakesWindows):
    """``megengine.module.SlidingWindow``."""

    name: str | None = None

    def __init__(
        self,
        kernel_size: PerAxis,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, padding=padding, stride=stride, dilation=dilation)
        self.name = _checked_name(name)

    def forward(self, inp: Tensor) -> Tensor:
        return sliding_window(inp, **self._keywords())


class SlidingWindowTranspose(_TakesWindows):
    """``megengine.module.SlidingWindowTranspose``."""

    _settings = ("output_size", *_TakesWindows._settings)
    name: str | None = None

    def __init__(
        self,
        output_size: PerAxis,
        kernel_size: PerAxis,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, padding=padding, stride=stride, dilation=dilation)
        self.output_size = output_size
        self.name = _checked_name(name)
        self._check_settings(2)

    def forward(self, inp: Tensor) -> Tensor:
        return sliding_window_transpose(inp, **self._keywords())
