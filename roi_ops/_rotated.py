"""RoIAlign of rotated boxes."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, is_scripting
from roi_ops._module import SamplingModule


def roi_align_rotated(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: float = 1.0,
    sampling_ratio: PerAxis = -1,
    aligned: bool = True,
    *,
    degrees: bool = False,
    clockwise: bool = False,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """Averages each rotated box into a grid of bins, from bilinear samples of the map.

    Args:
        boxes: (K, 6) rows of (image, centre x, centre y, width, height, angle), or one (L, 5) tensor for each image.
            Centre, sides and angle get a gradient, for which the size of an adaptive grid counts as a constant.
        degrees: Angles are in degrees, as detectron2's, rather than in radians, as mmcv's.
        clockwise: A positive angle turns a box clockwise on screen, rather than counter-clockwise.

    The other arguments are those of :func:`roi_align`.
    """
    pooled: Tensor = torch.ops.roi_ops.roi_align_rotated.default(
        check.tensor(input, "input"),
        check.box_table(boxes, input, values=5),
        check.per_axis(output_size, "output_size"),
        check.number(spatial_scale, "spatial_scale"),
        check.per_axis(sampling_ratio, "sampling_ratio"),
        check.flag(aligned, "aligned"),
        check.flag(degrees, "degrees"),
        check.flag(clockwise, "clockwise"),
        check.memory_format(memory_format),
    )
    return pooled


class RoIAlignRotated(SamplingModule):
    """:func:`roi_align_rotated` as a module, called with ``(input, boxes)``."""

    _operator = "roi_align_rotated"
    _settings = ("output_size", "spatial_scale", "sampling_ratio", "aligned", "degrees", "clockwise", "memory_format")

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: float = 1.0,
        sampling_ratio: PerAxis = -1,
        aligned: bool = True,
        *,
        degrees: bool = False,
        clockwise: bool = False,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.spatial_scale = spatial_scale
        self.aligned = aligned
        self.degrees = degrees
        self.clockwise = clockwise
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.ROTATED_BOXES)

    def forward(self, input: Tensor, boxes: Boxes) -> Tensor:
        if not is_scripting():
            return self._call(roi_align_rotated, input, boxes)
        table = check.box_table(boxes, input, values=5)
        pooled: Tensor = torch.ops.roi_ops.roi_align_rotated(input, table, *self._operands)
        return pooled
