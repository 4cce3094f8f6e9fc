"""torchvision's operators on one map, as functions and modules."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.jit.annotations import BroadcastingList2  # type: ignore[attr-defined]
from torchvision import ops as _originals

import roi_ops
from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, PerAxis, is_scripting
from roi_ops.compat import _boxes, _fallback, _maps, _rows
from roi_ops.compat._settings import whole

# As in torchvision, torch.fx records these as single calls.
torch.fx.wrap("roi_align")
torch.fx.wrap("roi_pool")
torch.fx.wrap("ps_roi_align")
torch.fx.wrap("ps_roi_pool")

# Taken now, because a program may later put ours in their place.
_ORIGINALS = {name: getattr(_originals, name) for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")}


def _refuse_quantized(tensor: Tensor, name: str) -> None:
    if tensor.is_quantized:
        raise TypeError(f"{name} is quantized, which roi_ops does not support: dequantize it")


def _checked_table(input: Tensor, boxes: Boxes) -> Tensor:
    _refuse_quantized(check.tensor(input, "input"), "input")
    _maps.floating(input)
    boxes = _boxes.detached(boxes, "boxes")
    for tensor in [boxes] if isinstance(boxes, Tensor) else boxes:
        _refuse_quantized(tensor, "boxes")
    if isinstance(boxes, Tensor):
        return boxes
    if input.dim() != 4:
        return check.box_table(boxes, input)
    # torchvision lets a list stop before the last image, or go on with empty tensors.
    while len(boxes) > input.shape[0] and boxes[-1].numel() == 0:
        boxes = boxes[:-1]
    return check.box_table(boxes, input, min(len(boxes), input.shape[0]))


def _table(input: Tensor, boxes: Tensor | list[Tensor]) -> Tensor:
    if not is_scripting():
        return _checked_table(input, boxes)
    _refuse_quantized(input, "input")
    _maps.floating(input)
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


def _roi_align(input: Tensor, boxes: Boxes, size: PerAxis, scale: float, ratio: int, aligned: bool) -> Tensor:
    table, scale = _checked_table(input, boxes), _maps.scale(scale)
    return roi_ops.roi_align(
        input, table, whole(size), scale, whole(ratio), aligned, memory_format=torch.contiguous_format
    )


def _roi_pool(input: Tensor, boxes: Boxes, size: PerAxis, scale: float) -> Tensor:
    table, scale = _checked_table(input, boxes), _maps.scale(scale)
    return roi_ops.roi_pool(input, table, whole(size), scale, memory_format=torch.contiguous_format)


def _ps_roi_align(input: Tensor, boxes: Boxes, size: PerAxis, scale: float, ratio: int) -> Tensor:
    table, scale = _checked_table(input, boxes), _maps.scale(scale)
    return roi_ops.ps_roi_align(input, table, whole(size), scale, whole(ratio), memory_format=torch.contiguous_format)


def _ps_roi_pool(input: Tensor, boxes: Boxes, size: PerAxis, scale: float) -> Tensor:
    table, scale = _checked_table(input, boxes), _maps.scale(scale)
    return roi_ops.ps_roi_pool(input, table, whole(size), scale, memory_format=torch.contiguous_format)


def _serve(name: str, ours: Callable[..., Tensor], *arguments: Any) -> Tensor:
    cause = _fallback.region_obstacle(
        *arguments[:5], divides_by_bins=name.startswith("ps_"), reads_empty_maps=name.endswith("_align")
    )
    return _fallback.serve(f"torchvision.ops.{name}", ours, _rows.guarded(_ORIGINALS[name]), cause, *arguments)


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],  # type: ignore[valid-type]
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """``torchvision.ops.roi_align``."""
    if not is_scripting():
        return _serve("roi_align", _roi_align, input, boxes, output_size, spatial_scale, sampling_ratio, aligned)
    return _scripted_align([input], _table(input, boxes), output_size, [spatial_scale], sampling_ratio, aligned)


def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],  # type: ignore[valid-type]
    spatial_scale: float = 1.0,
) -> Tensor:
    """``torchvision.ops.roi_pool``."""
    if not is_scripting():
        return _serve("roi_pool", _roi_pool, input, boxes, output_size, spatial_scale)
    table = _table(input, boxes)
    pooled: Tensor = torch.ops.roi_ops.roi_pool_values(
        input, table, None, output_size, spatial_scale, "max", "torchvision", torch.contiguous_format
    )
    return pooled


def ps_roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],  # type: ignore[valid-type]
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """``torchvision.ops.ps_roi_align``."""
    if not is_scripting():
        return _serve("ps_roi_align", _ps_roi_align, input, boxes, output_size, spatial_scale, sampling_ratio)
    table = _table(input, boxes)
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
    if not is_scripting():
        return _serve("ps_roi_pool", _ps_roi_pool, input, boxes, output_size, spatial_scale)
    table = _table(input, boxes)
    pooled: Tensor = torch.ops.roi_ops.ps_roi_pool(input, table, output_size, spatial_scale, torch.contiguous_format)
    return pooled


class _OnOneMap(_fallback.Swappable):
    def _call(self, function: Callable[..., Tensor], input: Tensor, rois: Boxes) -> Tensor:
        if patch := _fallback.patch_of(self):
            return _fallback.call_patched(self, patch, input, rois, guard=_rows.guarded)
        return function(input, rois, *(getattr(self, name) for name in self._settings))  # type: ignore[attr-defined]


class RoIAlign(_OnOneMap, _originals.RoIAlign):  # type: ignore[misc]
    """``torchvision.ops.RoIAlign``."""

    _settings = ("output_size", "spatial_scale", "sampling_ratio", "aligned")

    def __init__(
        self,
        output_size: BroadcastingList2[int],  # type: ignore[valid-type]
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio, aligned)
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        if not is_scripting():
            return self._call(roi_align, input, rois)
        return roi_align(input, rois, self.output_size, self.spatial_scale, int(self.sampling_ratio), self.aligned)

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return _roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)


class RoIPool(_OnOneMap, _originals.RoIPool):  # type: ignore[misc]
    """``torchvision.ops.RoIPool``."""

    _settings = ("output_size", "spatial_scale")

    def __init__(
        self,
        output_size: BroadcastingList2[int],  # type: ignore[valid-type]
        spatial_scale: float,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        if not is_scripting():
            return self._call(roi_pool, input, rois)
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return _roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIAlign(_OnOneMap, _originals.PSRoIAlign):  # type: ignore[misc]
    """``torchvision.ops.PSRoIAlign``."""

    _settings = ("output_size", "spatial_scale", "sampling_ratio")

    def __init__(
        self,
        output_size: BroadcastingList2[int],  # type: ignore[valid-type]
        spatial_scale: float,
        sampling_ratio: int,
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio)
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        if not is_scripting():
            return self._call(ps_roi_align, input, rois)
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, int(self.sampling_ratio))

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return _ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)


class PSRoIPool(_OnOneMap, _originals.PSRoIPool):  # type: ignore[misc]
    """``torchvision.ops.PSRoIPool``."""

    _settings = ("output_size", "spatial_scale")

    def __init__(
        self,
        output_size: BroadcastingList2[int],  # type: ignore[valid-type]
        spatial_scale: float,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        _trial.check_settings(self, self.forward, _trial.MAP, _trial.BOXES)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        if not is_scripting():
            return self._call(ps_roi_pool, input, rois)
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)

    def _pool(self, input: Tensor, rois: Tensor) -> Tensor:
        return _ps_roi_pool(input, rois, self.output_size, self.spatial_scale)
