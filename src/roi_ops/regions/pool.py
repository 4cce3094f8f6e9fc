"""Pooling whose bins hold pixels, and no samples."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, Scale, is_scripting
from roi_ops._module import PoolingModule


def roi_pool(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: Scale = 1.0,
    *,
    mode: str = "max",
    convention: str = "torchvision",
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """Pools each box into a grid of bins of whole pixels, as in Fast R-CNN. Boxes are rounded, so they get no gradient.

    Args:
        mode: ``"max"`` or ``"avg"`` of the pixels in a bin. An empty bin gives 0.
        convention: ``"torchvision"`` rounds the corners of a box; ``"mmcv"`` only the edges of its bins.

    The other arguments are those of :func:`roi_align`.
    """
    scales = check.scale(spatial_scale)
    pooled: Tensor = torch.ops.roi_ops.roi_pool_values.default(
        check.tensor(input, "input"),
        check.box_table(boxes, input),
        None,
        check.per_axis(output_size, "output_size"),
        scales[0],
        check.instance(mode, str, "mode"),
        check.instance(convention, str, "convention"),
        check.memory_format(memory_format),
        *scales[1:],
    )
    return pooled


class RoIPool(PoolingModule):
    """:func:`roi_pool` as a module, called with ``(input, boxes)``."""

    _operator = "roi_pool"
    _settings = ("output_size", "spatial_scale", "mode", "convention", "memory_format")

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: Scale = 1.0,
        *,
        mode: str = "max",
        convention: str = "torchvision",
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, memory_format)
        self.spatial_scale = spatial_scale
        self.mode = mode
        self.convention = convention
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def forward(self, input: Tensor, boxes: Boxes) -> Tensor:
        if not is_scripting():
            return self._call(roi_pool, input, boxes)
        table = check.box_table(boxes, input)
        pooled: Tensor = torch.ops.roi_ops.roi_pool_values(input, table, None, *self._operands)
        return pooled


def precise_roi_pool(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: Scale = 1.0,
    *,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """The exact mean over each bin of the bilinear surface through the zero-padded map, as in IoU-Net.

    The arguments are those of :func:`roi_align`. Boxes are not shifted by half a pixel, and they get a gradient.
    """
    scales = check.scale(spatial_scale)
    pooled: Tensor = torch.ops.roi_ops.precise_roi_pool.default(
        check.tensor(input, "input"),
        check.box_table(boxes, input),
        check.per_axis(output_size, "output_size"),
        scales[0],
        check.memory_format(memory_format),
        *scales[1:],
    )
    return pooled


class PreciseRoIPool(PoolingModule):
    """:func:`precise_roi_pool` as a module, called with ``(input, boxes)``."""

    _operator = "precise_roi_pool"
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
            return self._call(precise_roi_pool, input, boxes)
        table = check.box_table(boxes, input)
        pooled: Tensor = torch.ops.roi_ops.precise_roi_pool(input, table, *self._operands)
        return pooled
