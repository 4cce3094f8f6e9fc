"""The operators whose bins are whole pixels: RoIPool, its position-sensitive form, and precise pooling."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import quotient, unfused
from roi_ops._onnx.corners import corner_scales, placed, rounded, start_and_extent
from roi_ops._onnx.grids import Grids, bin_starts, for_axes
from roi_ops._onnx.maps import Maps
from roi_ops._onnx.rows import Rows, constants, saturated


class _Run(NamedTuple):
    """The pixels of each bin along one axis: (K, PH, 1) or (K, 1, PW)."""

    first: Tensor
    length: Tensor

    @classmethod
    def between(cls, begin: Tensor, end: Tensor, size: int) -> "_Run":
        begin, end = (torch.minimum(edge.clamp(min=0), edge.new_full((), size)) for edge in (begin, end))
        return cls(begin.long(), (end - begin).clamp(min=0))


def _pixel_grids(runs: Sequence[_Run]) -> tuple[Grids, Tensor, Tensor, Tensor]:
    """A grid for each box, as large as its largest bin, with each pixel's y and x and whether its bin holds it."""
    grids = Grids(torch.stack([run.length.amax((1, 2)) for run in runs], 1).long())
    places = [place[:, None, None] for place in grids.places]
    y, x = (grids.spread(run.first) + place for run, place in zip(runs, places, strict=True))
    has_y, has_x = (place < grids.spread(run.length.long()) for run, place in zip(runs, places, strict=True))
    return grids, y, x, has_y & has_x


def _edges(start: Tensor | None, extent: Tensor, bins: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """Where each bin begins and ends, along y and along x."""
    y, x = bin_starts(start, quotient(extent, constants(bins, extent)), [count + 1 for count in bins])
    return [(y[:, :-1], y[:, 1:]), (x[:, :, :-1], x[:, :, 1:])]


def _rounded_runs(
    corners: Tensor, scales: Sequence[float], bins: Sequence[int], sizes: Sequence[int], *, inclusive: bool
) -> list[_Run]:
    start, extent = start_and_extent(rounded(saturated(corners * corner_scales(scales, corners))))
    edges = _edges(None, (extent + 1 if inclusive else extent).clamp(min=1), bins)
    return [
        _Run.between(low.floor() + first, high.ceil() + first, size)
        for (low, high), first, size in zip(edges, for_axes(start), sizes, strict=True)
    ]


def _mmcv_runs(corners: Tensor, scales: Sequence[float], bins: Sequence[int], sizes: Sequence[int]) -> list[_Run]:
    start, extent = placed(unfused(corners + constants([0, 0, 1, 1], corners)), scales, 0)
    return [
        _Run.between(low.floor(), torch.where(side > 0, high.ceil(), 0), size)
        for (low, high), side, size in zip(_edges(start, extent, bins), for_axes(extent), sizes, strict=True)
    ]


def _areas(runs: Sequence[_Run]) -> Tensor:
    return (runs[0].length * runs[1].length)[:, None]


def roi_pool(
    input: Tensor, boxes: Tensor, output_size: list[int], scales: tuple[float, float], mode: str, convention: str
) -> tuple[Tensor, Tensor]:
    rows = Rows.of(boxes, input)
    if convention == "mmcv":
        runs = _mmcv_runs(rows.coordinates, scales, output_size, input.shape[2:])
    else:
        runs = _rounded_runs(rows.coordinates, scales, output_size, input.shape[2:], inclusive=True)
    area = _areas(runs)
    grids, y, x, present = _pixel_grids(runs)
    values = Maps([input], grids.spread(rows.image)).pixels(y, x, present)
    if mode == "avg":
        return rows.finish(grids.sum(values) / area.clamp(min=1)), y.new_zeros(0, dtype=torch.int32)
    bins, argmax = grids.max(torch.where(present[..., None], values, -torch.inf), y * input.shape[3] + x)
    bins, argmax = torch.where(area > 0, bins, 0), torch.where(area > 0, argmax, -1)
    return rows.finish(bins), rows.finish_argmax(argmax)


def ps_roi_pool(input: Tensor, boxes: Tensor, output_size: list[int], scales: tuple[float, float]) -> Tensor:
    rows = Rows.of(boxes, input)
    runs = _rounded_runs(rows.coordinates, scales, output_size, [size - 1 for size in input.shape[2:]], inclusive=False)
    grids, y, x, present = _pixel_grids(runs)
    maps = Maps.position_sensitive(input, grids.spread(rows.image), output_size, output_size)
    return rows.finish(grids.sum(maps.pixels(y, x, present)) / _areas(runs).clamp(min=1))


def _mean_of_tent(centre: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Each half of the tent is a line. Subtracting running integrals instead would lose a narrow bin's precision."""

    def integral(begin: Tensor, end: Tensor) -> Tensor:
        begin, end = torch.maximum(low, begin), torch.minimum(high, end)
        return (end - begin).clamp(min=0) * (1 - ((begin - centre) + (end - centre)).abs() / 2).clamp(min=0)

    return (integral(centre - 1, centre) + integral(centre, centre + 1)) / (high - low)


def precise_roi_pool(input: Tensor, boxes: Tensor, output_size: list[int], scales: tuple[float, float]) -> Tensor:
    rows = Rows.of(boxes, input)
    start, extent = placed(rows.coordinates, scales, 0)
    ulp = torch.finfo(start.dtype).eps
    # A bin keeps some width however it is rounded.
    edges = [
        (low, torch.maximum(high, low + unfused(low.abs() + ulp) * ulp))
        for low, high in _edges(start, extent, output_size)
    ]
    has_area = extent.amin(1)[:, None, None] > 0
    runs = [
        _Run.between(low.floor(), torch.where(has_area, high.ceil() + 1, 0), size)
        for (low, high), size in zip(edges, input.shape[2:], strict=True)
    ]
    grids, y, x, present = _pixel_grids(runs)
    down, across = (
        _mean_of_tent(pixel.to(low.dtype), grids.spread(low), grids.spread(high))
        for pixel, (low, high) in zip((y, x), edges, strict=True)
    )
    weight = down * across
    values = Maps([input], grids.spread(rows.image)).pixels(y, x, present & (weight > 0))
    return rows.finish(grids.sum(values * weight[..., None]))
