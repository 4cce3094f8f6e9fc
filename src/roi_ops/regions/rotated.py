"""RoIAlign of rotated boxes, on one map and on a pyramid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, Tensors, is_scripting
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
    orientations: int = 1,
) -> Tensor:
    """Averages each rotated box into a grid of bins, from bilinear samples of the map.

    Args:
        boxes: (K, 6) rows of (image, centre x, centre y, width, height, angle), or one (L, 5) tensor for each image.
            Centre, sides and angle get a gradient, for which the size of an adaptive grid counts as a constant.
        spatial_scale: Map pixels per image pixel, the same along both axes.
        degrees: Angles are in degrees, as detectron2's, rather than in radians, as mmcv's.
        clockwise: A positive angle turns a box clockwise on screen, rather than counter-clockwise.
        orientations: Above 1, ReDet's RiRoIAlign: each run of this many channels holds a feature at evenly spaced
            orientations, and is shifted cyclically by the angle of the box, whatever ``clockwise`` is.

    The other arguments are those of :func:`roi_align`.
    """
    table = check.box_table(boxes, check.tensor(input, "input"), values=5)
    pooled: Tensor = torch.ops.roi_ops.roi_align_rotated.default(
        input,
        table,
        check.per_axis(output_size, "output_size"),
        check.rotated_scale(spatial_scale),
        check.per_axis(sampling_ratio, "sampling_ratio"),
        check.flag(aligned, "aligned"),
        check.flag(degrees, "degrees"),
        check.flag(clockwise, "clockwise"),
        check.memory_format(memory_format),
        check.integer(orientations, "orientations"),
    )
    return pooled


def multiscale_roi_align_rotated(
    features: Sequence[Tensor],
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scales: Sequence[float],
    sampling_ratio: PerAxis = -1,
    aligned: bool = True,
    *,
    degrees: bool = False,
    clockwise: bool = False,
    canonical_size: float = 224,
    canonical_level: int = 4,
    levels: Tensor | None = None,
    memory_format: torch.memory_format = torch.preserve_format,
    orientations: int = 1,
) -> Tensor:
    """Pools each rotated box from the map of a pyramid that suits its size, as :func:`roi_align_rotated` does from one.

    The map is chosen as in :func:`multiscale_roi_align`, by the width times the height of the box. The arguments are
    those of these two functions.
    """
    features = check.tensors(features, "features")
    table = check.box_table(boxes, check.first_map(features), values=5)
    pooled: Tensor = torch.ops.roi_ops.multiscale_roi_align_rotated.default(
        features,
        table,
        check.optional(check.tensor, levels, "levels"),
        check.per_map(check.rotated_scale, spatial_scales),
        check.per_axis(output_size, "output_size"),
        check.per_axis(sampling_ratio, "sampling_ratio"),
        check.flag(aligned, "aligned"),
        check.flag(degrees, "degrees"),
        check.flag(clockwise, "clockwise"),
        check.number(canonical_size, "canonical_size"),
        check.integer(canonical_level, "canonical_level"),
        check.memory_format(memory_format),
        check.integer(orientations, "orientations"),
    )
    return pooled


class RoIAlignRotated(SamplingModule):
    """:func:`roi_align_rotated` as a module, called with ``(input, boxes)``."""

    _operator = "roi_align_rotated"
    _settings = (
        *("output_size", "spatial_scale", "sampling_ratio", "aligned"),
        *("degrees", "clockwise", "memory_format", "orientations"),
    )
    orientations = 1  # which older pickles lack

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
        orientations: int = 1,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.aligned = aligned
        self.degrees = degrees
        self.clockwise = clockwise
        self.orientations = orientations
        self.spatial_scale = spatial_scale
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.ROTATED_BOXES)

    def _operator_keywords(self) -> dict[str, Any]:
        return self._keywords() | {"spatial_scale": check.rotated_scale(self.spatial_scale)}

    def forward(self, input: Tensor, boxes: Boxes) -> Tensor:
        if not is_scripting():
            return self._call(roi_align_rotated, input, boxes)
        table = check.box_table(boxes, input, values=5)
        pooled: Tensor = torch.ops.roi_ops.roi_align_rotated(input, table, *self._operands)
        return pooled


class MultiScaleRoIAlignRotated(SamplingModule):
    """:func:`multiscale_roi_align_rotated` as a module, called with ``(features, boxes, levels=None)``."""

    _operator = "multiscale_roi_align_rotated"
    _settings = (
        *("output_size", "spatial_scales", "sampling_ratio", "aligned", "degrees", "clockwise"),
        *("canonical_size", "canonical_level", "memory_format", "orientations"),
    )
    orientations = 1  # which older pickles lack

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scales: Sequence[float],
        sampling_ratio: PerAxis = -1,
        aligned: bool = True,
        *,
        degrees: bool = False,
        clockwise: bool = False,
        canonical_size: float = 224,
        canonical_level: int = 4,
        memory_format: torch.memory_format = torch.preserve_format,
        orientations: int = 1,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.aligned = aligned
        self.degrees = degrees
        self.clockwise = clockwise
        self.orientations = orientations
        self.spatial_scales = spatial_scales
        self.canonical_size = canonical_size
        self.canonical_level = canonical_level
        _trial.check_settings(self, self.forward, _trial.pyramid(spatial_scales), _trial.ROTATED_BOXES)

    def _operator_keywords(self) -> dict[str, Any]:
        return self._keywords() | {"spatial_scales": check.per_map(check.rotated_scale, self.spatial_scales)}

    def forward(self, features: Tensors, boxes: Boxes, levels: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._call(multiscale_roi_align_rotated, features, boxes, levels=levels)
        table = check.box_table(boxes, check.first_map(features), values=5)
        pooled: Tensor = torch.ops.roi_ops.multiscale_roi_align_rotated(features, table, levels, *self._operands)
        return pooled
