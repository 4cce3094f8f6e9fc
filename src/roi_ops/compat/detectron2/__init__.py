"""The RoI modules, NMS, rotated IoU, mask targets and mask pasting of detectron2, without detectron2.

Results are contiguous, and boxes get no gradient.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

import torch
from torch import Tensor, nn

import roi_ops
from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import PerAxis, Tensors, is_scripting
from roi_ops._module import OperatorModule, ScriptableModule
from roi_ops.compat import _boxes, _fallback, _maps, _patches, _swapped
from roi_ops.compat._settings import whole
from roi_ops.compat.detectron2.detections import (
    batched_nms,
    batched_nms_rotated,
    crop_and_resize,
    nms_rotated,
    pairwise_iou_rotated,
    paste_masks_in_image,
)

__all__ = [
    "ROIAlign",
    "ROIAlignRotated",
    "ROIPooler",
    "batched_nms",
    "batched_nms_rotated",
    "crop_and_resize",
    "nms_rotated",
    "pairwise_iou_rotated",
    "paste_masks_in_image",
]


class _HasTensor(Protocol):
    @property
    def tensor(self) -> Tensor: ...


if TYPE_CHECKING:

    class _types:
        BoxLists = Sequence[_HasTensor]

else:

    class _Types:
        @property
        def BoxLists(self):
            """TorchScript needs detectron2's own class here, and only it evaluates the annotation."""
            return list[importlib.import_module("detectron2.structures").Boxes]

    _types = _Types()


def _dequantized(input: Tensor) -> Tensor:
    if not is_scripting():
        check.tensor(input, "input")
    return input.dequantize() if input.is_quantized else input


class _Level(_swapped.RegionModule, ScriptableModule):
    _settings: ClassVar[tuple[str, ...]] = ("output_size", "spatial_scale")
    _counterpart: ClassVar[Callable[..., ScriptableModule]]  # makes the module of roi_ops that pools alike

    def __init__(self, output_size: PerAxis, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    @property
    def _operands(self) -> tuple[Any, ...]:
        counts = {
            name: whole(getattr(self, name)) for name in ("output_size", "sampling_ratio") if name in self._settings
        }
        return self._counterpart(**self._keywords() | counts, memory_format=torch.contiguous_format)._operands


class ROIAlign(_Level):
    """``detectron2.layers.ROIAlign``. As there, a quantized input is dequantized."""

    _settings = (*_Level._settings, "sampling_ratio", "aligned")
    _counterpart = roi_ops.RoIAlign

    def __init__(self, output_size: PerAxis, spatial_scale: float, sampling_ratio: int, aligned: bool = True) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self._check_settings(self._pool)

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_ops.roi_align(
            _maps.floating(_dequantized(input)),
            _boxes.checked(rois, 5, "rois").detach(),
            whole(self.output_size),
            _maps.scale(self.spatial_scale),
            whole(self.sampling_ratio),
            self.aligned,
            memory_format=torch.contiguous_format,
        )

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        if not is_scripting():
            return self._serve(self._pool, input, rois)
        input, boxes = _maps.floating(_dequantized(input)), _boxes.checked(rois, 5, "rois").detach()
        pooled: Tensor = torch.ops.roi_ops.roi_align([input], boxes, None, None, *self._operands)[0]
        return pooled


class ROIAlignRotated(_Level):
    """``detectron2.layers.ROIAlignRotated``. Rois are (image, cx, cy, w, h, angle in degrees)."""

    _settings = (*_Level._settings, "sampling_ratio")
    _counterpart = staticmethod(partial(roi_ops.RoIAlignRotated, degrees=True))

    def __init__(self, output_size: PerAxis, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self._check_settings(self._pool, _trial.ROTATED_BOXES)

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_ops.roi_align_rotated(
            _maps.floating(input),
            _boxes.checked(rois, 6, "rois").detach(),
            whole(self.output_size),
            _maps.scale(self.spatial_scale),
            whole(self.sampling_ratio),
            degrees=True,
            memory_format=torch.contiguous_format,
        )

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        if not is_scripting():
            return self._serve(self._pool, input, rois)
        input, boxes = _maps.floating(input), _boxes.checked(rois, 6, "rois").detach()
        pooled: Tensor = torch.ops.roi_ops.roi_align_rotated(input, boxes, *self._operands)
        return pooled


class _RoIPool(_Level):
    """Stands in for the module that detectron2 takes from torchvision. Pickles hold this name."""

    _counterpart = roi_ops.RoIPool

    def __init__(self, output_size: PerAxis, spatial_scale: float) -> None:
        super().__init__(output_size, spatial_scale)
        self._check_settings(self.forward)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        input, boxes = _maps.floating(input), _boxes.checked(rois, 5, "rois").detach()
        if not is_scripting():
            scale = _maps.scale(self.spatial_scale)
            return roi_ops.roi_pool(input, boxes, self.output_size, scale, memory_format=torch.contiguous_format)
        pooled: Tensor = torch.ops.roi_ops.roi_pool_values(input, boxes, None, *self._operands)
        return pooled


_POOLER_TYPES: dict[str, Callable[[PerAxis, float, int], _Level]] = {
    "ROIAlign": lambda size, scale, ratio: ROIAlign(size, scale, ratio, aligned=False),
    "ROIAlignV2": ROIAlign,
    "ROIPool": lambda size, scale, ratio: _RoIPool(size, scale),
    "ROIAlignRotated": ROIAlignRotated,
}


def _end_levels(scales: list[float]) -> tuple[int, int]:
    if scales and all(0 < scale < math.inf for scale in scales):
        ends = -math.log2(scales[0]), -math.log2(scales[-1])
        first, last = map(round, ends)
        if all(map(math.isclose, ends, (first, last))) and first >= 0 and last - first + 1 == len(scales):
            return first, last
    raise ValueError(f"scales must start at a power of two of at most 1 and halve from map to map, but is {scales}")


def _box_table(box_lists: Sequence[_HasTensor], first_map: Tensor, columns: int) -> Tensor:
    if not isinstance(box_lists, (list, tuple)):
        raise TypeError(f"box_lists must be a list with the boxes of each image, but is a {type(box_lists).__name__}")
    if first_map.dim() == 4 and len(box_lists) != first_map.shape[0]:
        raise ValueError(
            f"box_lists must have an entry for each of the {first_map.shape[0]} images, but has {len(box_lists)}"
        )
    for image, boxes in enumerate(box_lists):
        name = f"box_lists[{image}]"
        if not hasattr(boxes, "tensor"):
            raise TypeError(f"{name} must have a .tensor, as Boxes has, but is a {type(boxes).__name__}")
        own = check.tensor(boxes.tensor, f"{name}.tensor")
        if own.dim() != 2 or own.shape[1] != columns:
            raise ValueError(f"{name}.tensor must have shape (L, {columns}), but has shape {tuple(own.shape)}")
        if own.device != first_map.device:
            raise ValueError(f"{name}.tensor must be on the device {first_map.device}, but is on {own.device}")
    if not box_lists:
        return torch.empty(0, columns + 1, device=first_map.device)
    return _boxes.numbered([boxes.tensor for boxes in box_lists])


class ROIPooler(OperatorModule, _fallback.Swappable):
    """``detectron2.modeling.poolers.ROIPooler``, for any boxes that have a ``.tensor``."""

    _settings = ("output_size", "min_level", "max_level", "canonical_box_size", "canonical_level")

    def __init__(
        self,
        output_size: PerAxis,
        scales: Sequence[float],
        sampling_ratio: int,
        pooler_type: str,
        canonical_box_size: float = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        if check.instance(pooler_type, str, "pooler_type") not in _POOLER_TYPES:
            raise ValueError(f"pooler_type must be one of {list(_POOLER_TYPES)}, but is {pooler_type!r}")
        if not check.number(canonical_box_size, "canonical_box_size") > 0:
            raise ValueError(f"canonical_box_size must be positive, but is {canonical_box_size}")
        scales = check.number_list(scales, "scales")
        self.output_size = tuple(check.per_axis(whole(output_size), "output_size"))
        self.min_level, self.max_level = _end_levels(scales)
        self.canonical_box_size = canonical_box_size
        level = check.number(canonical_level, "canonical_level")
        if not math.isfinite(level):
            raise ValueError(f"canonical_level must be finite, but is {level}")
        self.canonical_level = whole(level)
        self.level_poolers = nn.ModuleList(
            _POOLER_TYPES[pooler_type](self.output_size, scale, sampling_ratio) for scale in scales
        )

    def __prepare_scriptable__(self) -> Any:
        if self._original and any(map(_fallback.patch_of, [self, *self.level_poolers])):
            return _fallback.unswapped(self)
        self._checked_poolers()
        return self

    def forward(self, x: Tensors, box_lists: "_types.BoxLists") -> Tensor:
        if not is_scripting():
            return self._serve(x, box_lists)
        self._check_count(x)
        if len(box_lists) == 0:
            return x[0].new_zeros([0, x[0].shape[1], self.output_size[0], self.output_size[1]])
        table = _boxes.numbered([boxes.tensor for boxes in box_lists])
        return self._level_by_level(x, table, self._levels(table))

    def _serve(self, x: Tensors, box_lists: Sequence[_HasTensor]) -> Tensor:
        if not self._original:
            return self._pool(x, box_lists)
        if patch := self._patch(box_lists):
            return _fallback.call_patched(self, patch, x, box_lists)
        cause = _fallback.region_obstacle(x, box_lists, self.output_size)
        for level in self.level_poolers:
            settings = vars(level)
            scale, ratio = settings.get("spatial_scale"), settings.get("sampling_ratio")
            cause = cause or _fallback.region_obstacle((), box_lists, (), scale, ratio)
        return _fallback.serve_swapped(self, self._pool, cause, x, box_lists)

    def _patch(self, box_lists: Any) -> str | None:
        """Of what the original calls through its levels and its arguments."""
        if any(_swapped.is_customised(level) for level in self.level_poolers):
            return "one of its level_poolers is customised"
        if torch.compiler.is_compiling() or not isinstance(box_lists, (list, tuple)):
            return None
        for boxes in box_lists:
            if hasattr(boxes, "area") and (patch := _patches.find(boxes, _area_name(boxes), "detectron2")):
                return patch
        return None

    def _check_count(self, maps: Tensors) -> None:
        if len(maps) != len(self.level_poolers):
            raise ValueError(
                f"x must hold a map for each of the {len(self.level_poolers)} scales, but holds {len(maps)}"
            )

    def _checked_poolers(self) -> list[_Level]:
        for pooler in self.level_poolers:
            # Another library's kernel would take a padding row for an image, and read outside its map.
            if not type(pooler).__module__.startswith("roi_ops."):
                raise TypeError(f"level_poolers must hold modules of roi_ops, but holds a {type(pooler)}")
        return cast(list[_Level], list(self.level_poolers))

    def _pool(self, x: Tensors, box_lists: Sequence[_HasTensor]) -> Tensor:
        maps = check.tensors(x, "x")
        self._check_count(maps)
        poolers = self._checked_poolers()
        first = poolers[0]
        table = _box_table(box_lists, maps[0], 5 if isinstance(first, ROIAlignRotated) else 4)
        if len(maps) == 1:
            return cast(Tensor, first(maps[0], table))

        levels = self._levels(table)
        has_pyramid = isinstance(first, (ROIAlign, ROIAlignRotated)) and _swapped.differ_only_in_scale(poolers)
        if not has_pyramid or any(_swapped.is_customised(pooler) for pooler in poolers):
            return self._level_by_level(maps, table, levels)
        if isinstance(first, ROIAlign):
            maps = [_dequantized(feature) for feature in maps]
            pyramid = partial(roi_ops.multiscale_roi_align, aligned=first.aligned)
        else:
            pyramid = partial(roi_ops.multiscale_roi_align_rotated, degrees=True)
        return pyramid(
            _maps.alike(maps, "x"),
            table,
            whole(self.output_size),
            [_maps.scale(pooler.spatial_scale) for pooler in poolers],
            whole(first.sampling_ratio),
            levels=levels,
            memory_format=torch.contiguous_format,
        )

    def _level_by_level(self, maps: Tensors, table: Tensor, levels: Tensor) -> Tensor:
        pooled = table  # until the first level replaces it
        for level, pooler in enumerate(self.level_poolers):
            rois = _boxes.padded_unless(table, levels == level)
            own = pooler(maps[level], rois) if is_scripting() else _without_fallback(pooler)(maps[level], rois)
            pooled = own if level == 0 else pooled + own.to(pooled.dtype)
        return pooled

    def _levels(self, table: Tensor) -> Tensor:
        """The index of each box's map. The epsilon is inside the logarithm, unlike that of the operator."""
        level = (self.canonical_level + (_boxes.sizes(table) / self.canonical_box_size + 1e-8).log2()).floor()
        levels: Tensor = level.clamp(self.min_level, self.max_level).long() - self.min_level
        return levels


def _area_name(boxes: object) -> str:
    is_rotated = any(kind.__name__ == "RotatedBoxes" for kind in type(boxes).__mro__)
    return "RotatedBoxes.area" if is_rotated else "Boxes.area"


def _without_fallback(level: Any) -> Callable[..., Tensor]:
    """Another library's kernel must not get padding rows."""
    has_none = isinstance(level, _Level) and not level._original
    return cast(Callable[..., Tensor], level if has_none else getattr(level, "_pool", level))
