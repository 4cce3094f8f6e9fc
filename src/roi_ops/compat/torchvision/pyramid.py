"""torchvision's MultiScaleRoIAlign."""

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor
from torchvision import ops as _originals
from torchvision.ops.poolers import LevelMapper

import roi_ops
from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import PerAxis, is_scripting
from roi_ops._torch import tracing
from roi_ops.compat import _boxes, _fallback, _maps, _names, _rows
from roi_ops.compat._settings import whole
from roi_ops.compat.torchvision.pooling import _refuse_quantized, _scripted_align, _table

torch.fx.wrap("len")  # of the scales that a traced pyramid infers

_Original = _originals.MultiScaleRoIAlign  # taken now, because a program may later put ours in its place


def _named_maps(x: dict[str, Tensor], names: list[str]) -> list[Tensor]:
    maps: list[Tensor] = []
    for name, feature in x.items():
        if name in names:
            _refuse_quantized(feature, "x")
            maps.append(feature)
    if len(maps) == 0:
        raise ValueError(f"x must hold a map that featmap_names {names} lists, but holds {list(x.keys())}")
    return _maps.alike(maps, "x")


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
    return [_halvings(height, max(feature.shape[-2], 1)) for feature in maps]


def _drops_boxes(maps: int, mapper: LevelMapper) -> bool:
    """Whether torchvision would count past the maps, and pool those boxes to zeros. It expects no gap in the levels."""
    return not 0 <= mapper.k_max - mapper.k_min < maps


def _counted_levels(table: Tensor, scales: list[float], mapper: LevelMapper) -> Tensor | None:
    """torchvision counts maps from the first, whatever their scales. None if that picks the nearest map anyway."""
    if len(scales) == 1 or scales == [2.0**-level for level in range(mapper.k_min, mapper.k_max + 1)]:
        return None
    level = (mapper.lvl0 + (_boxes.sizes(table) / mapper.s0).log2() + mapper.eps).floor()
    counted: Tensor = level.clamp(mapper.k_min, mapper.k_max).long() - mapper.k_min
    return counted


def pool_table(pooler: Any, x: dict[str, Tensor], table: Tensor, image_shape: tuple[int, int]) -> Tensor:
    """What torchvision's pooler or ours gives for (K, 5) boxes on images of one shape. It changes no state."""
    maps, scales, mapper = _named_maps(x, pooler.featmap_names), pooler.scales, pooler.map_levels
    is_constructed = isinstance(pooler, MultiScaleRoIAlign) and not pooler._original
    if scales is None or (mapper is None and not is_constructed):
        found = _inferred_levels(maps, [image_shape])
        scales = [2.0**-own for own in found]
        mapper = LevelMapper(found[0], found[-1], pooler.canonical_scale, pooler.canonical_level)
    levels = None
    if mapper is not None and not _drops_boxes(len(maps), mapper):
        levels = _counted_levels(table, scales, mapper)
    elif mapper is not None and not is_constructed and len(maps) > 1:
        raise NotImplementedError("the pyramid skips or reverses levels, so that torchvision pools some boxes to zeros")
    size, level = (pooler.canonical_scale, pooler.canonical_level) if mapper is None else (mapper.s0, mapper.lvl0)
    return _pool_levels(pooler, maps, table, scales, size, level, levels)


def _pool_levels(
    pooler: Any, maps: list[Tensor], table: Tensor, scales: list[float], size: float, level: int, levels: Tensor | None
) -> Tensor:
    return roi_ops.multiscale_roi_align(
        maps,
        table,
        whole(pooler.output_size),
        scales,
        whole(pooler.sampling_ratio),
        canonical_size=float(size),
        canonical_level=whole(level),
        levels=levels,
        memory_format=torch.contiguous_format,
    )


class MultiScaleRoIAlign(_fallback.Swappable, _originals.MultiScaleRoIAlign):  # type: ignore[misc]
    """``torchvision.ops.MultiScaleRoIAlign``, in one kernel for all levels.

    Args:
        scales: Map pixels per image pixel, for each map that is used, in the order of the dict. Each box then goes to
            the nearest map, as in :func:`roi_ops.multiscale_roi_align`. By default they are inferred on the first
            call as powers of two. Boxes then go where torchvision sends them, unless it would pool some to zeros,
            as on a pyramid that skips a level or comes coarsest first. There too each goes to the nearest map.
    """

    _settings = ("output_size", "sampling_ratio", "canonical_scale", "canonical_level")
    __constants__ = ["_original"]  # noqa: RUF012 (TorchScript's own name and form)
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
            check.per_axis(whole(output_size), "output_size"),
            sampling_ratio,
            canonical_scale=canonical_scale,
            canonical_level=canonical_level,
        )
        self.scales = None if scales is None else check.number_list(scales, "scales")
        if not _fallback.is_past_limits(self.output_size, 1.0, sampling_ratio):
            _trial.check_settings(self, self._try, _trial.pyramid(self.scales), _trial.BOXES)

    def _try(self, maps: list[Tensor], boxes: Tensor) -> None:
        """The part of a call that checks the settings, and infers nothing."""
        check.number(self.canonical_scale, "canonical_scale")
        check.number(self.canonical_level, "canonical_level")
        pool = _names.renaming(roi_ops.multiscale_roi_align, spatial_scales="scales", spatial_scale="scales")
        bins = [side or 1 for side in self.output_size]  # torchvision takes 0
        pool(maps, boxes, bins, [1.0] if self.scales is None else self.scales, whole(self.sampling_ratio))

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        if not is_scripting():
            return self._serve(x, boxes, image_shapes)
        return self._pool(x, boxes, image_shapes)

    def _serve(self, x: Any, boxes: Any, image_shapes: Any) -> Tensor:
        if patch := _fallback.patch_of(self):
            return _fallback.call_patched(self, patch, x, boxes, image_shapes, guard=_rows.guarded)
        name, original = "torchvision.ops.MultiScaleRoIAlign", _rows.guarded(self._original_forward)
        if self.map_levels is not None and type(self.map_levels).__module__ != "torchvision.ops.poolers":
            _fallback.report(name, "its map_levels has been replaced")
            return cast(Tensor, original(x, boxes, image_shapes))
        maps = [feature for name, feature in x.items() if name in self.featmap_names] if isinstance(x, Mapping) else []
        cause = _fallback.region_obstacle(maps, boxes, self.output_size, 1.0, self.sampling_ratio)
        return _fallback.serve(name, self._pool, original, cause, x, boxes, image_shapes)

    def _original_forward(self, x: Any, boxes: Any, image_shapes: Any) -> Tensor:
        """Runs on a copy of the settings, because under torch.fx it would leave proxies in them."""
        names = ("featmap_names", "scales", "map_levels", *self._settings)
        state = SimpleNamespace(**{name: getattr(self, name) for name in names})
        state.sampling_ratio = whole(self.sampling_ratio)
        if self.scales is not None and self.map_levels is None:
            first = round(-math.log2(self.scales[0]))
            levels = range(first, first + len(self.scales))
            if self.scales != [2.0**-level for level in levels]:
                raise NotImplementedError(f"torchvision cannot choose among maps with the scales {self.scales}")
            state.map_levels = LevelMapper(levels[0], levels[-1], self.canonical_scale, self.canonical_level)
        pooled: Tensor = _Original.forward(state, x, boxes, image_shapes)
        if not self._original and hasattr(state.map_levels, "k_max"):
            # Written for torch.fx too, whose graph learns the levels only when it runs.
            span = state.map_levels.k_max - state.map_levels.k_min
            is_whole = (span >= 0) & (span < len(state.scales))
            torch._assert(is_whole, "torchvision would pool some boxes to zeros: x must not skip or reverse levels")
        if self.scales is None and isinstance(state.scales, list):
            self.scales, self.map_levels = state.scales, state.map_levels
        return pooled

    def _pool(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        if not is_scripting():
            self._check_types(x, boxes)
        maps = _named_maps(x, self.featmap_names)
        scales = self.scales
        level = int(self.canonical_level) if is_scripting() else whole(self.canonical_level)
        if scales is None:
            if is_scripting():
                found = _inferred_levels(maps, image_shapes)
            else:
                found = tracing.untraced(_inferred_levels, maps, image_shapes)
            scales = [2.0**-own for own in found]
            self.scales = scales
            self.map_levels = LevelMapper(found[0], found[-1], self.canonical_scale, level)
        if len(scales) != len(maps):
            raise ValueError(f"scales must have an entry for each of the {len(maps)} maps used, but is {scales}")

        table = _table(maps[0], boxes)
        mapper = self.map_levels
        levels: Tensor | None = None
        if mapper is not None and not _drops_boxes(len(maps), mapper):
            levels = _counted_levels(table, scales, mapper)
        elif mapper is not None and self._original != "":  # a swapped module promises the original's numbers
            if not is_scripting():
                raise NotImplementedError("x skips or reverses levels, so that torchvision pools some boxes to zeros")
            levels = _counted_levels(table, scales, mapper)
            if levels is not None:
                table = _boxes.padded_unless(table, (levels >= 0) & (levels < len(maps)))

        size = float(self.canonical_scale)
        if mapper is not None:  # as in torchvision, it keeps those of the first call
            size, level = float(mapper.s0), mapper.lvl0
        if is_scripting():
            bins = list(self.output_size)
            return _scripted_align(maps, table, bins, scales, int(self.sampling_ratio), False, size, level, levels)
        else:
            return _pool_levels(self, maps, table, scales, size, level, levels)

    def _check_types(self, x: dict[str, Tensor], boxes: list[Tensor]) -> None:
        if not isinstance(x, Mapping):
            raise TypeError(f"x must be a dict of maps, but is a {type(x).__name__}")
        for name, feature in x.items():
            if name in self.featmap_names:
                check.tensor(feature, f"x[{name!r}]")
        check.tensors(boxes, "boxes")
