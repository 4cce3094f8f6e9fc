"""Keeps from another library's kernel the rows that it would crash on. None of them checks a box."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from roi_ops._torch import tracing
from roi_ops.compat import _boxes, _fallback


def _is_table(boxes: object, least_columns: int) -> bool:
    return isinstance(boxes, Tensor) and boxes.dim() == 2 and tracing.untraced(lambda: boxes.shape[1]) >= least_columns


def _is_captured() -> bool:
    return tracing.is_tracing() or torch.compiler.is_compiling()


def _table_of(boxes: Any, images: int) -> Tensor | None:
    """None where there is nothing to check, or for arguments that the original is left to refuse."""
    if not isinstance(boxes, (list, tuple)):
        return (boxes.dequantize() if boxes.is_quantized else boxes.detach()) if _is_table(boxes, 5) else None
    if _is_captured() or not boxes or not all(_is_table(own, 4) and not own.is_quantized for own in boxes):
        return None
    if any(len(own) > 0 for own in boxes[images:]):
        raise _fallback.BadRowError(f"boxes holds {len(boxes)} tensors, but there are only {images} images")
    return _boxes.numbered(list(boxes))


def guarded(original: Callable[..., Any]) -> Callable[..., Any]:
    """`original`, which takes maps and then boxes, with the results of roi_ops for padding and for bad rows."""

    def call(maps: Any, boxes: Any, *others: Any) -> Any:
        levels = list(maps.values()) if isinstance(maps, dict) else maps
        first = levels[0] if isinstance(levels, (list, tuple)) and levels else levels
        table = _table_of(boxes, first.shape[0]) if isinstance(first, Tensor) and first.dim() == 4 else None
        if table is None:
            return original(maps, boxes, *others)
        image, images = _boxes.widened(table.select(1, 0)), first.shape[0]
        has_image, is_padding = (image >= 0) & (image < images), image == -1
        is_usable = has_image & (_boxes.widened(table).abs() < math.inf).all(1)
        if type(table) is Tensor and table.is_cpu and not _is_captured():  # elsewhere a look at the values would wait
            if is_usable.all():
                return original(maps, boxes, *others)
            # Quantized results can hold no NaN.
            for row in (~(is_usable if first.is_quantized else has_image | is_padding)).nonzero()[:1, 0].tolist():
                raise _fallback.BadRowError(
                    f"boxes: row {row} has image index {image[row]:g}, but it must be in [0, {images})"
                    + (", with finite coordinates" if first.is_quantized else ", or -1 for padding")
                )
        if not _is_captured() and images == 0 and len(table) > 0:
            raise _fallback.BadRowError("boxes: the original needs an image, even for rows of padding")
        if isinstance(boxes, Tensor):
            pooled = original(maps, torch.where(is_usable.unsqueeze(1), boxes, 0), *others)
        else:
            pooled = original(maps, [own.nan_to_num(0, 0, 0) for own in boxes], *others)
        if not isinstance(pooled, Tensor):
            return pooled
        each_row = (-1, *[1] * (pooled.dim() - 1))
        return torch.where(is_usable.view(each_row), pooled, math.nan).masked_fill(is_padding.view(each_row), 0)

    return call
