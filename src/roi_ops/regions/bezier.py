"""RoIAlign of regions between two Bezier curves."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, Scale, is_scripting
from roi_ops._module import SamplingModule


def bezier_align(
    input: Tensor,
    curves: Boxes,
    output_size: PerAxis,
    spatial_scale: Scale = 1.0,
    sampling_ratio: PerAxis = -1,
    aligned: bool = True,
    *,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """Straightens the region between two cubic Bezier curves into a grid of bins, as in ABCNet.

    Args:
        curves: (K, 17) rows of the image and eight (x, y) control points, or one (L, 16) tensor for each image. The
            points go along the top curve from left to right, then back along the bottom one. They get no gradient.
        sampling_ratio: Samples in a bin, as an int or (height, width). Zero or less counts them from how far apart the
            ends of the curves are along each axis.

    The other arguments are those of :func:`roi_align`.
    """
    scales = check.scale(spatial_scale)
    pooled: Tensor = torch.ops.roi_ops.bezier_align.default(
        check.tensor(input, "input"),
        check.box_table(curves, input, values=16, name="curves"),
        check.per_axis(output_size, "output_size"),
        scales[0],
        check.per_axis(sampling_ratio, "sampling_ratio"),
        check.flag(aligned, "aligned"),
        check.memory_format(memory_format),
        *scales[1:],
    )
    return pooled


class BezierAlign(SamplingModule):
    """:func:`bezier_align` as a module, called with ``(input, curves)``."""

    _operator = "bezier_align"
    _settings = ("output_size", "spatial_scale", "sampling_ratio", "aligned", "memory_format")

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: Scale = 1.0,
        sampling_ratio: PerAxis = -1,
        aligned: bool = True,
        *,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.spatial_scale = spatial_scale
        self.aligned = aligned
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.CURVES)

    def forward(self, input: Tensor, curves: Boxes) -> Tensor:
        if not is_scripting():
            return self._call(bezier_align, input, curves)
        table = check.box_table(curves, input, values=16, name="curves")
        pooled: Tensor = torch.ops.roi_ops.bezier_align(input, table, *self._operands)
        return pooled
