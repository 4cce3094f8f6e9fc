"""Pooling whose bins are moved by learned offsets."""

from itertools import pairwise
from typing import Literal, overload

import torch
from torch import Tensor, nn

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, Scale, is_scripting
from roi_ops._module import SamplingModule


@overload
def deform_ps_roi_pool(
    input: Tensor,
    boxes: Boxes,
    offsets: Tensor | None,
    output_size: PerAxis,
    spatial_scale: Scale = ...,
    *,
    sampling_ratio: PerAxis = ...,
    group_size: int = ...,
    offset_scale: float = ...,
    return_counts: Literal[False] = ...,
    memory_format: torch.memory_format = ...,
) -> Tensor: ...


@overload
def deform_ps_roi_pool(
    input: Tensor,
    boxes: Boxes,
    offsets: Tensor | None,
    output_size: PerAxis,
    spatial_scale: Scale = ...,
    *,
    sampling_ratio: PerAxis = ...,
    group_size: int = ...,
    offset_scale: float = ...,
    return_counts: Literal[True],
    memory_format: torch.memory_format = ...,
) -> tuple[Tensor, Tensor]: ...


def deform_ps_roi_pool(
    input: Tensor,
    boxes: Boxes,
    offsets: Tensor | None,
    output_size: PerAxis,
    spatial_scale: Scale = 1.0,
    *,
    sampling_ratio: PerAxis = 4,
    group_size: int = 1,
    offset_scale: float = 0.1,
    return_counts: bool = False,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor | tuple[Tensor, Tensor]:
    """Averages each box into a grid of bins that learned offsets move, as in Deformable R-FCN.

    Args:
        input: The map, (N, C * group_size**2, H, W).
        boxes: As for :func:`roi_align`. They are rounded to whole image pixels, and get no gradient.
        offsets: (K, 2 * classes, parts high, parts wide), an x and a y plane for each class, or None to move nothing.
            The classes share out the C channels, and the parts the bins. They may be float32 beside 16-bit features.
        output_size: Bins, as an int or (height, width).
        spatial_scale: Map pixels per image pixel, as a number or (sy, sx).
        sampling_ratio: Samples in a bin, as an int or (height, width); at least 1.
        group_size: The bins fall into this many groups along each axis, and each group reads channels of its own.
        offset_scale: An offset of 1 moves a bin by this share of its box.
        return_counts: Also return how many of each bin's samples lie on the map, in the shape of the result. They are
            float32, or float64 for a float64 ``input``.
        memory_format: Layout of the result; by default that of ``input``.

    Returns:
        (K, C, height, width) in the dtype that :func:`roi_align` gives, and the counts if they are asked for.
    """
    scales = check.scale(spatial_scale)
    pooled, counts = torch.ops.roi_ops.deform_ps_roi_pool.default(
        check.tensor(input, "input"),
        check.box_table(boxes, input),
        None if offsets is None else check.tensor(offsets, "offsets"),
        check.per_axis(output_size, "output_size"),
        scales[0],
        check.per_axis(sampling_ratio, "sampling_ratio"),
        check.integer(group_size, "group_size"),
        check.number(offset_scale, "offset_scale"),
        check.memory_format(memory_format),
        check.flag(return_counts, "return_counts"),
        *scales[1:],
    )
    return (pooled, counts) if return_counts else pooled


class DeformPSRoIPool(SamplingModule):
    """:func:`deform_ps_roi_pool` as a module, called with ``(input, boxes, offsets=None)``."""

    _operator = "deform_ps_roi_pool"
    __constants__ = (*SamplingModule.__constants__, "return_counts")
    _settings = (
        *("output_size", "spatial_scale", "sampling_ratio", "group_size"),
        *("offset_scale", "return_counts", "memory_format"),
    )

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: Scale = 1.0,
        *,
        sampling_ratio: PerAxis = 4,
        group_size: int = 1,
        offset_scale: float = 0.1,
        return_counts: bool = False,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.spatial_scale = spatial_scale
        self.group_size = group_size
        self.offset_scale = offset_scale
        self.return_counts = return_counts
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    # With no annotation, TorchScript infers the one type of result that `return_counts` selects.
    def forward(self, input: Tensor, boxes: Boxes, offsets: Tensor | None = None):  # type: ignore[no-untyped-def]
        if not is_scripting():
            return self._call(deform_ps_roi_pool, input, boxes, offsets)
        results = torch.ops.roi_ops.deform_ps_roi_pool(input, check.box_table(boxes, input), offsets, *self._operands)
        if self.return_counts:
            return results
        return results[0]


def deform_roi_pool(
    input: Tensor,
    boxes: Boxes,
    offsets: Tensor | None,
    output_size: PerAxis,
    spatial_scale: Scale = 1.0,
    *,
    sampling_ratio: PerAxis = -1,
    offset_scale: float = 0.1,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """Aligned :func:`roi_align` with each bin moved by a learned offset, as in Deformable ConvNets v2.

    Args:
        offsets: (K, 2, height, width), an x and a y plane, or None to move nothing.
        offset_scale: An offset of 1 moves a bin by this share of its box.

    The other arguments are those of :func:`roi_align`. The input and the offsets get a gradient, and boxes get none.
    """
    scales = check.scale(spatial_scale)
    pooled: Tensor = torch.ops.roi_ops.deform_roi_pool.default(
        check.tensor(input, "input"),
        check.box_table(boxes, input),
        None if offsets is None else check.tensor(offsets, "offsets"),
        check.per_axis(output_size, "output_size"),
        scales[0],
        check.per_axis(sampling_ratio, "sampling_ratio"),
        check.number(offset_scale, "offset_scale"),
        check.memory_format(memory_format),
        *scales[1:],
    )
    return pooled


class DeformRoIPool(SamplingModule):
    """:func:`deform_roi_pool` as a module, called with ``(input, boxes, offsets=None)``."""

    _operator = "deform_roi_pool"
    _settings = ("output_size", "spatial_scale", "sampling_ratio", "offset_scale", "memory_format")

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: Scale = 1.0,
        *,
        sampling_ratio: PerAxis = -1,
        offset_scale: float = 0.1,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.spatial_scale = spatial_scale
        self.offset_scale = offset_scale
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def forward(self, input: Tensor, boxes: Boxes, offsets: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._call(deform_roi_pool, input, boxes, offsets)
        table = check.box_table(boxes, input)
        pooled: Tensor = torch.ops.roi_ops.deform_roi_pool(input, table, offsets, *self._operands)
        return pooled


def _predictor(*widths: int) -> nn.Sequential:
    """Linear layers with ReLUs between them, which start by predicting zero."""
    *hidden, last = (nn.Linear(before, after) for before, after in pairwise(widths))
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*(layer for linear in hidden for layer in (linear, nn.ReLU(inplace=True))), last)


class DeformPSRoIPoolPack(nn.Module):
    """Deformable pooling that predicts its own offsets from a first, undeformed pass. Called with ``(input, boxes)``.

    A fresh one gives the result of that first pass.

    Args:
        out_channels: Channels of the result; ``input`` has ``group_size**2`` times as many.
        hidden_channels: Width of the predictors' hidden layers.
        modulated: Also predict a factor between 0 and 2 for each bin, which starts at 1.

    The other arguments are those of :func:`deform_ps_roi_pool`.
    """

    def __init__(
        self,
        output_size: PerAxis,
        out_channels: int,
        spatial_scale: Scale = 1.0,
        *,
        sampling_ratio: PerAxis = 4,
        group_size: int = 1,
        offset_scale: float = 0.1,
        hidden_channels: int = 1024,
        modulated: bool = False,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__()
        height, width = (check.positive(side, "output_size") for side in check.per_axis(output_size, "output_size"))
        bins, hidden = height * width, check.positive(hidden_channels, "hidden_channels")
        self.out_channels = check.positive(out_channels, "out_channels")
        self.pool = DeformPSRoIPool(
            output_size,
            spatial_scale,
            sampling_ratio=sampling_ratio,
            group_size=group_size,
            offset_scale=offset_scale,
            memory_format=memory_format,
        )
        self.offset_fc = _predictor(self.out_channels * bins, hidden, hidden, 2 * bins)
        self.mask_fc = _predictor(self.out_channels * bins, hidden, bins) if modulated else None

    def forward(self, input: Tensor, boxes: Boxes) -> Tensor:
        if not is_scripting():
            check.tensor(input, "input")
        table = check.box_table(boxes, input)
        first = self.pool(input, table)
        _, channels, height, width = first.shape
        if channels != self.out_channels:
            groups = self.pool.group_size * self.pool.group_size
            raise ValueError(
                f"input must have out_channels * group_size**2 = {self.out_channels * groups} "
                f"channels, but has shape {check.shape_text(input)}"
            )
        summary = first.flatten(1)
        pooled: Tensor = self.pool(input, table, self.offset_fc(summary).unflatten(1, (2, height, width)))
        if self.mask_fc is None:
            return pooled
        mask: Tensor = 2 * self.mask_fc(summary).sigmoid().unflatten(1, (1, height, width))
        return pooled * mask.to(pooled.dtype)

    def extra_repr(self) -> str:
        return f"out_channels={self.out_channels}, modulated={self.mask_fc is not None}"
