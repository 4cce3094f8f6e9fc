"""RoIPool, from gathered pixels."""

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import quotient, unfused
from roi_ops._onnx.grids import Grids
from roi_ops._onnx.maps import Maps
from roi_ops._onnx.refusal import refusal
from roi_ops._onnx.rows import Rows, constant, saturated


def _rounded(values: Tensor) -> Tensor:
    """Halves go away from zero, whereas ONNX's Round sends them to the even neighbour."""
    whole = values.abs().floor()
    return values.sign() * (whole + (values.abs() - whole >= 0.5).to(values.dtype))


def _runs(low: Tensor, high: Tensor, scale: float, bins: int, size: int, convention: str) -> tuple[Tensor, Tensor]:
    """The first pixel and the number of pixels, (K, bins), between the corners (K, 1) along one axis."""
    factor, parts = constant(scale, low), constant(bins, low)
    edges = torch.arange(bins + 1, device=low.device).to(low.dtype)
    if convention == "mmcv":
        start = saturated(low * factor)
        extent = saturated(unfused(high + 1) * factor) - start
        edges = unfused(edges * quotient(extent, parts)) + start
        begin, end = edges[:, :-1].floor(), torch.where(extent > 0, edges[:, 1:].ceil(), 0)
    else:
        start = _rounded(saturated(low * factor))
        edges = edges * quotient((_rounded(saturated(high * factor)) - start + 1).clamp(min=1), parts)
        begin, end = edges[:, :-1].floor() + start, edges[:, 1:].ceil() + start
    begin, end = (torch.minimum(edge.clamp(min=0), edge.new_full((), size)) for edge in (begin, end))
    return begin.long(), (end - begin).clamp(min=0)


def roi_pool(
    input: Tensor,
    boxes: Tensor,
    indices: Tensor | None,
    output_size: list[int],
    spatial_scale: float,
    mode: str,
    convention: str,
    memory_format: torch.memory_format | None,
) -> tuple[Tensor, Tensor]:
    if indices is not None:
        raise refusal("roi_pool with given indices", "only its derivatives need that")
    rows = Rows.of(boxes, input)
    x1, y1, x2, y2 = (corner[:, None] for corner in rows.coordinates.unbind(1))
    top, height = _runs(y1, y2, spatial_scale, output_size[0], input.shape[2], convention)
    left, width = _runs(x1, x2, spatial_scale, output_size[1], input.shape[3], convention)
    area = height[:, None, :, None] * width[:, None, None, :]

    # A box's grid is as large as its largest bin.
    grids = Grids(torch.stack([height.amax(1), width.amax(1)], 1).long())
    row, column = grids.row[:, None], grids.column[:, None]
    y, x = (grids.spread(top) + row)[:, :, None], (grids.spread(left) + column)[:, None, :]
    has_y, has_x = (row < grids.spread(height.long()))[:, :, None], (column < grids.spread(width.long()))[:, None, :]
    present = has_y & has_x
    values = Maps([input], grids.spread(rows.image), torch.zeros_like(grids.box)).pixels(y, x, present)
    if mode == "avg":
        return rows.finish(grids.sum(values) / area.clamp(min=1), input.dtype), top.new_zeros(0, dtype=torch.int32)
    bins, argmax = grids.max(torch.where(present[..., None], values, -torch.inf), y * input.shape[3] + x)
    bins, argmax = torch.where(area > 0, bins, 0), torch.where(area > 0, argmax, -1)
    return rows.finish(bins, input.dtype), rows.finish_argmax(argmax)
