"""The RoI operators of ``torchvision.ops``. Results are contiguous, and boxes get no gradient.

The modules subclass torchvision's, because its detection models check for that.
"""

import math
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.jit.annotations import BroadcastingList2  # type: ignore[attr-defined]
from torchvision import ops as _originals
from torchvision.ops.poolers import LevelMapper

import roi_ops
from roi_ops import _arguments as check
from roi_ops._arguments import Boxes, PerAxis, is_scripting
from roi_ops.compat import _boxes

__all__ = [
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
]

# As in torchvision, torch.fx records these as single calls.
torch.fx.wrap("roi_align")
torch.fx.wrap("roi_pool")
torch.fx.wrap("ps_roi_align")
torch.fx.wrap("ps_roi_pool")


def _refuse_quantized(tensor: Tensor, name: str) -> None:
    if tensor.is_quantized:
        raise TypeError(f"{name} is quantized, which roi_ops does not support: dequantize it, or use torchvision.ops")


def _checked_table(input: Tensor, boxes: Boxes) -> Tensor:
    _refuse_quantized(check.tensor(input, "input"), "input")
    boxes = _boxes.detached(boxes, "boxes")
    for tensor in [boxes] if isinstance(boxes, Tensor) else boxes:
        _refuse_quantized(tensor, "boxes")
    if isinstance(boxes, Tensor):
        return boxes
    # torchvision lets a list stop before the last image.
    return check.box_table(boxes, input, min(len(boxes), input.shape[0]) if input.dim() == 4 else None)


def _table(input: Tensor, boxes: Tensor | list[Tensor]) -> Tensor:
    if not is_scripting():
        return _checked_table(input, boxes)
    _refuse_quantized(input, "input")
    if isinstance(boxes, Tensor):
        return boxes.detach()
    return _boxes.numbered(boxes)


def _scripted_align(
    maps: list[Tensor],
    table: Tensor,
    output_size: list[int],
    scales: list[float],
    sampling_ratio: int,
    aligned: bool,
    canonical_size: float = 224.0,
    canonical_level: int = 4,
    levels: Tensor | None = None,
) -> Tensor:
    """The operator itself, since TorchScript cannot compile the functions of roi_ops."""
    pooled: Tensor = torch.ops.roi_ops.roi_align(
        maps,
        table,
        levels,
        None,
        scales,
        output_size,
        [sampling_ratio, sampling_ratio],
        aligned,
        0.5 if aligned else 0.0,
        "avg",
        "torchvision",
        canonical_size,
        canonical_level,
        torch.contiguous_format,
    )[0]
    return pooled


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],  # type: ignore[valid-type]
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """``torchvision.ops.roi_align``."""
    table = _table(input, boxes)
    if is_scripting():
        return _scripted_align([input], table, output_size, [spatial_scale], sampling_ratio, aligned)
    else:
        return roi_ops.roi_align(
            input, table, output_size, spatial_scale, sampling_ratio, aligned, memory_format=torch.contiguous_format
        )


def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],  # type: ignore[valid-type]
    spatial_scale: float = 1.0,
) -> Tensor:
    """``torchvision.ops.roi_pool``."""
    table = _table(input, boxes)
    if not is_scripting():
        return roi_ops.roi_pool(input, table, output_size, spatial_scale, memory_format=torch.contiguous_format)
    pooled: Tensor = torch.ops.roi_ops.roi_pool(
        input, table, None, output_size, spatial_scale, "max", "torchvision", torch.contiguous_format
    )[0]
    return pooled


def ps_roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],  # type: ignore[valid-type]
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """``torchvision.ops.ps_roi_align``."""
    table = _table(input, boxes)
    if not is_scripting():
        return roi_ops.ps_roi_align(
            input, table, output_size, spatial_scale, sampling_ratio, memory_format=torch.contiguous_format
        )
    pooled: Tensor = torch.ops.roi_ops.ps_roi_align(
        input, table, output_size, spatial_scale, sampling_ratio, torch.contiguous_format
    )
    return pooled


def ps_roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],  # type: ignore[valid-type]
    spatial_scale: float = 1.0,
) -> Tensor:
    """``torchvision.ops.ps_roi_pool``."""
    table = _table(input, boxes)
    if not is_scripting():
        return roi_ops.ps_roi_pool(input, table, output_size, spatial_scale, memory_format=torch.contiguous_format)
    pooled: Tensor = torch.ops.roi_ops.ps_roi_pool(input, table, output_size, spatial_scale, torch.contiguous_format)
    return pooled


class RoIAlign(_originals.RoIAlign):  # type: ignore[misc]
    """``torchvision.ops.RoIAlign``."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)


class RoIPool(_originals.RoIPool):  # type: ignore[misc]
    """``torchvision.ops.RoIPool``."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIAlign(_originals.PSRoIAlign):  # type: ignore[misc]
    """``torchvision.ops.PSRoIAlign``."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)


class PSRoIPool(_originals.PSRoIPool):  # type: ignore[misc]
    """``torchvision.ops.PSRoIPool``."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


def _named_maps(x: dict[str, Tensor], names: list[str]) -> list[Tensor]:
    maps: list[Tensor] = []
    for name, feature in x.items():
        if name in names:
            _refuse_quantized(feature, "x")
            # Autocast can give the layers of a pyramid different dtypes.
            maps.append(feature.to(maps[0].dtype) if len(maps) > 0 else feature)
    if len(maps) == 0:
        raise ValueError(f"x must hold a map that featmap_names {names} lists, but holds {list(x.keys())}")
    return maps


def _halvings(height: int, rows: int) -> int:
    """round(log2(height / rows)), by comparisons, which leave the sizes of a traced graph free."""
    level, image, feature = 0, height * height, rows * rows
    while image >= 2 * feature:
        level, feature = level + 1, 4 * feature
    while 2 * image < feature:
        level, image = level - 1, 4 * image
    return level


def _whole_pixels(side: float) -> int:
    """Squares of floats or of numpy's integers could overflow."""
    pixels = check.plain(side)
    return check.integer(round(pixels) if type(pixels) is float and math.isfinite(pixels) else pixels, "image_shapes")


def _inferred_levels(maps: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[int]:
    """How often the tallest image was halved to give each map."""
    height = 0
    for shape in image_shapes:
        height = max(height, shape[0] if is_scripting() else _whole_pixels(shape[0]))
    if height < 1:
        raise ValueError(f"image_shapes must hold the (height, width) of the images, but is {image_shapes}")
    levels = [_halvings(height, max(feature.shape[-2], 1)) for feature in maps]
    if not 0 <= levels[-1] - levels[0] < len(levels):
        warnings.warn(
            f"The maps have the levels {levels}, which do not rise one by one, so some boxes pool to zeros, as they do "
            "in torchvision. Give MultiScaleRoIAlign its scales to pool each box from the nearest map.",
            stacklevel=2,
        )
    return levels


def _counted_levels(table: Tensor, scales: list[float], mapper: LevelMapper) -> Tensor | None:
    """torchvision counts maps from the first, whatever their scales. None if that picks the nearest map anyway."""
    if len(scales) == 1 or scales == [2.0**-level for level in range(mapper.k_min, mapper.k_max + 1)]:
        return None
    side = (table[:, 3:] - table[:, 1:3]).prod(1).sqrt().nan_to_num(0.0)
    level = (mapper.lvl0 + (side / mapper.s0).log2() + mapper.eps).floor()
    counted: Tensor = level.clamp(mapper.k_min, mapper.k_max).long() - mapper.k_min
    return counted


class MultiScaleRoIAlign(_originals.MultiScaleRoIAlign):  # type: ignore[misc]
    """``torchvision.ops.MultiScaleRoIAlign``, in one kernel for all levels.

    Args:
        scales: Map pixels per image pixel, for each map that is used, in the order of the dict. Each box then goes to
            the nearest map, as in :func:`roi_ops.multiscale_roi_align`. By default they are inferred on the first
            call as powers of two, and boxes go where torchvision sends them.
    """

    scales: list[float] | None
    map_levels: LevelMapper | None  # set when the scales are inferred

    def __init__(
        self,
        featmap_names: list[str],
        output_size: PerAxis,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
        scales: Sequence[float] | None = None,
    ) -> None:
        super().__init__(
            featmap_names,
            check.per_axis(output_size, "output_size"),
            sampling_ratio,
            canonical_scale=canonical_scale,
            canonical_level=canonical_level,
        )
        self.scales = None if scales is None else check.number_list(scales, "scales")

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        if not is_scripting():
            self._check_types(x, boxes)
        maps = _named_maps(x, self.featmap_names)
        scales = self.scales
        if scales is None:
            found = _inferred_levels(maps, image_shapes)
            scales = [2.0**-level for level in found]
            self.scales = scales
            self.map_levels = LevelMapper(found[0], found[-1], self.canonical_scale, self.canonical_level)
        if len(scales) != len(maps):
            raise ValueError(f"scales must have an entry for each of the {len(maps)} maps used, but is {scales}")

        table = _table(maps[0], boxes)
        mapper = self.map_levels
        levels = None if mapper is None else _counted_levels(table, scales, mapper)
        if levels is not None:
            table = _boxes.padded_unless(table, (levels >= 0) & (levels < len(maps)))

        size, level = float(self.canonical_scale), self.canonical_level
        if mapper is not None:  # as in torchvision, it keeps those of the first call
            size, level = float(mapper.s0), mapper.lvl0
        if is_scripting():
            bins = list(self.output_size)
            return _scripted_align(maps, table, bins, scales, self.sampling_ratio, False, size, level, levels)
        else:
            return roi_ops.multiscale_roi_align(
                maps,
                table,
                self.output_size,
                scales,
                self.sampling_ratio,
                canonical_size=size,
                canonical_level=level,
                levels=levels,
                memory_format=torch.contiguous_format,
            )

    def _check_types(self, x: dict[str, Tensor], boxes: list[Tensor]) -> None:
        if not isinstance(x, Mapping):
            raise TypeError(f"x must be a dict of maps, but is a {type(x).__name__}")
        for name, feature in x.items():
            if name in self.featmap_names:
                check.tensor(feature, f"x[{name!r}]")
        check.tensors(boxes, "boxes")
