"""RoIAlign, on one map and on a pyramid."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, Scale, Tensors, is_scripting
from roi_ops._module import SamplingModule
from roi_ops._torch import scripting


def _shift(aligned: bool, offset: float | None) -> float:
    return (0.5 if aligned else 0.0) if offset is None else check.number(offset, "offset")


def _check_indices(return_indices: bool, mode: str) -> None:
    if return_indices and mode != "max":
        raise ValueError(f"return_indices needs mode='max', but mode is {mode!r}")


def _align(
    features: list[Tensor],
    boxes: Boxes,
    output_size: PerAxis,
    scales_by_axis: list[list[float]],
    sampling_ratio: PerAxis,
    aligned: bool,
    *,
    mode: str,
    convention: str,
    memory_format: torch.memory_format,
    offset: float | None = None,
    canonical_size: float = 224.0,
    canonical_level: int = 4,
    levels: Tensor | None = None,
    return_indices: bool = False,
) -> Any:
    aligned = check.flag(aligned, "aligned")
    # Only max mode has indices to spare.
    values_only = check.instance(mode, str, "mode") == "max" and not return_indices
    operator = torch.ops.roi_ops.roi_align_values if values_only else torch.ops.roi_ops.roi_align
    results = operator.default(
        features,
        check.box_table(boxes, check.first_map(features)),
        levels,
        None,
        scales_by_axis[0],
        check.per_axis(output_size, "output_size"),
        check.per_axis(sampling_ratio, "sampling_ratio"),
        aligned,
        _shift(aligned, offset),
        mode,
        check.instance(convention, str, "convention"),
        canonical_size,
        canonical_level,
        check.memory_format(memory_format),
        *scales_by_axis[1:],
    )
    return results if values_only or return_indices else results[0]


@overload
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: Scale = ...,
    sampling_ratio: PerAxis = ...,
    aligned: bool = ...,
    *,
    mode: str = ...,
    convention: str = ...,
    offset: float | None = ...,
    return_indices: Literal[False] = ...,
    memory_format: torch.memory_format = ...,
) -> Tensor: ...


@overload
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: Scale = ...,
    sampling_ratio: PerAxis = ...,
    aligned: bool = ...,
    *,
    mode: str,
    convention: str = ...,
    offset: float | None = ...,
    return_indices: Literal[True],
    memory_format: torch.memory_format = ...,
) -> tuple[Tensor, Tensor]: ...


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scale: Scale = 1.0,
    sampling_ratio: PerAxis = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
    convention: str = "torchvision",
    offset: float | None = None,
    return_indices: bool = False,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor | tuple[Tensor, Tensor]:
    """Pools each box into a grid of bins, from bilinear samples of the map.

    Args:
        input: The map, (N, C, H, W), of floats, uint8 or bool.
        boxes: (K, 5) rows of (image, x1, y1, x2, y2) in image pixels, or one (L, 4) tensor for each image.
            A row with image -1 is padding, and gives zeros. The coordinates get a gradient, for which the size of an
            adaptive grid counts as a constant.
        output_size: Bins, as an int or (height, width).
        spatial_scale: Map pixels per image pixel, as a number or (sy, sx).
        sampling_ratio: Samples in a bin, as an int or (height, width). Zero or less means one for each map pixel.
        aligned: Shift boxes by half a pixel, so that pixel centres lie at .5.
        mode: ``"avg"`` or ``"max"`` of the samples in a bin.
        convention: ``"torchvision"`` clamps samples at the border; ``"megengine"`` pads the map with zeros.
        offset: The shift in map pixels, in place of the one that ``aligned`` implies.
        return_indices: In max mode, also return each winning sample's row-major number as int32, or -1 if none.
        memory_format: Layout of the result; by default that of ``input``.

    Returns:
        (K, C, height, width) in the dtype of ``input``, or float32 for uint8 and bool, and the indices if they are
        asked for.
    """
    _check_indices(return_indices, mode)
    results: Tensor | tuple[Tensor, Tensor] = _align(
        [check.tensor(input, "input")],
        boxes,
        output_size,
        [[scale] for scale in check.scale(spatial_scale)],
        sampling_ratio,
        aligned,
        mode=mode,
        convention=convention,
        memory_format=memory_format,
        offset=offset,
        return_indices=return_indices,
    )
    return results


def multiscale_roi_align(
    features: Sequence[Tensor],
    boxes: Boxes,
    output_size: PerAxis,
    spatial_scales: Sequence[Scale],
    sampling_ratio: PerAxis = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
    convention: str = "torchvision",
    canonical_size: float = 224,
    canonical_level: int = 4,
    levels: Tensor | None = None,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    """Pools each box from the map of a pyramid that suits its size, as :func:`roi_align` does from one map.

    A box gets the level ``floor(canonical_level + log2(sqrt(area) / canonical_size) + 1e-6)``, and goes to the map
    whose level, ``-log2(scale)``, is nearest; to the finer one on a tie. For the gradient of the boxes, the choice of
    the map counts as a constant.

    Args:
        features: The maps, (N, C, H, W) with any H and W, in any order.
        spatial_scales: Map pixels per image pixel, for each map. A pair (sy, sx) has the level of ``sqrt(sy * sx)``.
        canonical_size: The side of a box that belongs to ``canonical_level``.
        canonical_level: See ``canonical_size``.
        levels: (K,) integers: the index in ``features`` of each box's map, in place of the choice by size.

    The other arguments are those of :func:`roi_align`; the default layout is that of the first map.
    """
    pooled: Tensor = _align(
        check.tensors(features, "features"),
        boxes,
        output_size,
        check.pyramid_scales(spatial_scales),
        sampling_ratio,
        aligned,
        mode=mode,
        convention=convention,
        memory_format=memory_format,
        canonical_size=check.number(canonical_size, "canonical_size"),
        canonical_level=check.integer(canonical_level, "canonical_level"),
        levels=None if levels is None else check.tensor(levels, "levels"),
    )
    return pooled


class RoIAlign(SamplingModule):
    """:func:`roi_align` as a module, called with ``(input, boxes)``."""

    _operator = "roi_align"
    __constants__ = (*SamplingModule.__constants__, "return_indices")
    _settings = (
        *("output_size", "spatial_scale", "sampling_ratio", "aligned"),
        *("mode", "convention", "offset", "return_indices", "memory_format"),
    )

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scale: Scale = 1.0,
        sampling_ratio: PerAxis = -1,
        aligned: bool = False,
        *,
        mode: str = "avg",
        convention: str = "torchvision",
        offset: float | None = None,
        return_indices: bool = False,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.aligned = aligned
        self.mode = mode
        self.convention = convention
        self.spatial_scale = spatial_scale
        self.offset = offset
        self.return_indices = return_indices
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def _operator_keywords(self) -> dict[str, Any]:
        _check_indices(self.return_indices, self.mode)
        scales = scripting.by_axis("spatial_scales", check.pyramid_scales([self.spatial_scale], "spatial_scale"))
        one_map = {"canonical_size": 224, "canonical_level": 4}
        return self._keywords() | scales | one_map | {"offset": _shift(self.aligned, self.offset)}

    # With no annotation, TorchScript infers the one type of result that `return_indices` selects.
    def forward(self, input: Tensor, boxes: Boxes):  # type: ignore[no-untyped-def]
        if not is_scripting():
            return self._call(roi_align, input, boxes)
        table = check.box_table(boxes, input)
        if self.return_indices:
            return torch.ops.roi_ops.roi_align([input], table, None, None, *self._operands)
        return torch.ops.roi_ops.roi_align_values([input], table, None, None, *self._operands)


class MultiScaleRoIAlign(SamplingModule):
    """:func:`multiscale_roi_align` as a module, called with ``(features, boxes, levels=None)``."""

    _operator = "roi_align"
    _settings = (
        *("output_size", "spatial_scales", "sampling_ratio", "aligned"),
        *("mode", "convention", "canonical_size", "canonical_level", "memory_format"),
    )

    def __init__(
        self,
        output_size: PerAxis,
        spatial_scales: Sequence[Scale],
        sampling_ratio: PerAxis = -1,
        aligned: bool = False,
        *,
        mode: str = "avg",
        convention: str = "torchvision",
        canonical_size: float = 224,
        canonical_level: int = 4,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> None:
        super().__init__(output_size, sampling_ratio, memory_format)
        self.aligned = aligned
        self.mode = mode
        self.convention = convention
        self.spatial_scales = spatial_scales
        self.canonical_size = canonical_size
        self.canonical_level = canonical_level
        _trial.check_settings(self, self.forward, _trial.pyramid(spatial_scales), _trial.BOXES)

    def _operator_keywords(self) -> dict[str, Any]:
        scales = scripting.by_axis("spatial_scales", check.pyramid_scales(self.spatial_scales))
        return self._keywords() | scales | {"offset": _shift(self.aligned, None)}

    def forward(self, features: Tensors, boxes: Boxes, levels: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._call(multiscale_roi_align, features, boxes, levels=levels)
        table = check.box_table(boxes, check.first_map(features))
        pooled: Tensor = torch.ops.roi_ops.roi_align_values(features, table, levels, None, *self._operands)
        return pooled
