"""RoIAlign in a volume."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, is_scripting
from roi_ops._module import SamplingModule


def _scales(spatial_scale: float | Sequence[float]) -> list[float]:
    spatial_scale = check.plain(spatial_scale)
    scales = spatial_scale if isinstance(spatial_scale, Sequence) else [spatial_scale] * 3
    return check.number_list(scales, "spatial_scale")


def roi_align_3d(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: float | Sequence[float] = 1.0,
    sampling_ratio: PerAxis = -1,
    aligned: bool = True,
    *,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """Averages each box of a volume into a grid of bins, from trilinear samples.

    Args:
        input: (N, C, D, H, W).
        boxes: (K, 7) rows of (image, x1, y1, z1, x2, y2, z2), or one (L, 6) tensor for each image.
            Their coordinates get a gradient, for which the size of an adaptive grid counts as a constant.

    The other arguments are those of :func:`roi_align`. ``output_size``, ``spatial_scale`` and ``sampling_ratio`` take
    one value or (depth, height, width), and the result is (K, C, depth, height, width).
    """
    pooled: Tensor = torch.ops.roi_ops.roi_align_3d.default(
        check.tensor(input, "input"),
        check.box_table(boxes, input, values=6),
        check.per_axis(output_size, "output_size", 3),
        _scales(spatial_scale),
        check.per_axis(sampling_ratio, "sampling_ratio", 3),
        check.flag(aligned, "aligned"),
        check.memory_format(memory_format),
    )
    return pooled


class RoIAlign3d(SamplingModule):
    """:func:`roi_align_3d` as a module, called with ``(input, boxes)``."""

    _operator = "roi_align_3d"
    _settings = ("output_size", "spatial_scale", "sampling_ratio", "aligned", "memory_format")

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: float | Sequence[float] = 1.0,
        sampling_ratio: PerAxis = -1,
        aligned: bool = True,
        *,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.spatial_scale = spatial_scale
        self.aligned = aligned
        _trial.check_settings(self, self.forward, (*_trial.MAP, 1), (0, 7))

    def _operator_keywords(self) -> dict[str, Any]:
        return self._keywords() | {"spatial_scale": _scales(self.spatial_scale)}

    def forward(self, input: Tensor, boxes: Boxes) -> Tensor:
        if not is_scripting():
            return self._call(roi_align_3d, input, boxes)
        table = check.box_table(boxes, input, values=6)
        pooled: Tensor = torch.ops.roi_ops.roi_align_3d(input, table, *self._operands)
        return pooled
