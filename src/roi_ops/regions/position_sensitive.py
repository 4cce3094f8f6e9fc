"""Pooling in which every bin reads channels of its own, as in R-FCN."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, Scale, is_scripting
from roi_ops._module import PoolingModule, SamplingModule


def ps_roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: Scale = 1.0,
    sampling_ratio: PerAxis = -1,
    *,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """Aligned :func:`roi_align` in which element (c, i, j) reads channel ``(c * height + i) * width + j``.

    ``input`` is (N, C * height * width, H, W), and the result (K, C, height, width). The coordinates of the boxes get a
    gradient, for which the size of an adaptive grid counts as a constant.
    """
    scales = check.scale(spatial_scale)
    pooled: Tensor = torch.ops.roi_ops.ps_roi_align.default(
        check.tensor(input, "input"),
        check.box_table(boxes, input),
        check.per_axis(output_size, "output_size"),
        scales[0],
        check.per_axis(sampling_ratio, "sampling_ratio"),
        check.memory_format(memory_format),
        *scales[1:],
    )
    return pooled


class PSRoIAlign(SamplingModule):
    """:func:`ps_roi_align` as a module, called with ``(input, boxes)``."""

    _operator = "ps_roi_align"
    _settings = ("output_size", "spatial_scale", "sampling_ratio", "memory_format")

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: Scale = 1.0,
        sampling_ratio: PerAxis = -1,
        *,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.spatial_scale = spatial_scale
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def forward(self, input: Tensor, boxes: Boxes) -> Tensor:
        if not is_scripting():
            return self._call(ps_roi_align, input, boxes)
        table = check.box_table(boxes, input)
        pooled: Tensor = torch.ops.roi_ops.ps_roi_align(input, table, *self._operands)
        return pooled


def ps_roi_pool(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: Scale = 1.0,
    *,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """Like :func:`ps_roi_align`, but a bin is the mean of whole pixels. Boxes are rounded, so they get no gradient.

    As in torchvision, the last row and column of the map are never read.
    """
    scales = check.scale(spatial_scale)
    pooled: Tensor = torch.ops.roi_ops.ps_roi_pool.default(
        check.tensor(input, "input"),
        check.box_table(boxes, input),
        check.per_axis(output_size, "output_size"),
        scales[0],
        check.memory_format(memory_format),
        *scales[1:],
    )
    return pooled


class PSRoIPool(PoolingModule):
    """:func:`ps_roi_pool` as a module, called with ``(input, boxes)``."""

    _operator = "ps_roi_pool"
    _settings = ("output_size", "spatial_scale", "memory_format")

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: Scale = 1.0,
        *,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, memory_format)
        self.spatial_scale = spatial_scale
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def forward(self, input: Tensor, boxes: Boxes) -> Tensor:
        if not is_scripting():
            return self._call(ps_roi_pool, input, boxes)
        table = check.box_table(boxes, input)
        pooled: Tensor = torch.ops.roi_ops.ps_roi_pool(input, table, *self._operands)
        return pooled
