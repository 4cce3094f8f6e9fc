"""RoIAlign of regions between two cubic Bezier curves, from gathered samples."""

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import quotient, unfused
from roi_ops._onnx.grids import bin_starts, sample_grids, without_vast
from roi_ops._onnx.maps import Maps
from roi_ops._onnx.rows import Rows, constant, constants, saturated


def _shares(bins: int, like: Tensor) -> Tensor:
    return quotient(torch.arange(bins, device=like.device).to(like.dtype), constant(bins, like))


def _on_curves(points: Tensor, u: Tensor) -> Tensor:
    """From control points (..., 4) to (..., len(u))."""
    rest = 1 - u
    weights = (rest * rest * rest, 3 * u * rest * rest, 3 * u * u * rest, u * u * u)
    first, *others = (unfused(weight * points[..., index : index + 1]) for index, weight in enumerate(weights))
    return sum(others, first)


def bezier_align(
    input: Tensor,
    curves: Tensor,
    output_size: list[int],
    scales: tuple[float, float],
    sampling_ratio: list[int],
    aligned: bool,
) -> Tensor:
    rows = Rows.of(curves, input)
    factors = constants(scales, rows.coordinates)
    points = saturated(rows.coordinates.unflatten(1, (8, 2)).flip(2) * factors).transpose(1, 2)
    sides = torch.stack([points[:, :, :4], points[:, :, 4:].flip(2)], 2)  # (K, y and x, top and bottom, 4)
    extent = (sides[..., 3] - sides[..., 0]).abs().amax(2)
    extent = saturated(extent.clamp(min=2.0**-64 if aligned else 1))
    rows = without_vast(rows, extent, sampling_ratio, [input])

    top, bottom = _on_curves(sides, _shares(output_size[1], sides))[:, :, :, None].unbind(2)
    v = _shares(output_size[0], sides)[:, None]
    centres = unfused(bottom * v) + unfused(top * (1 - v))
    bin = quotient(extent, constants(output_size, extent))
    corners = (unfused(centres - 0.5 if aligned else centres) - bin[:, :, None, None] / 2).unbind(1)
    # As in the kernels, this is a box at the origin whose bins are each moved to their place.
    shifts = [saturated(to - start) for to, start in zip(corners, bin_starts(None, bin, output_size), strict=True)]
    grids, positions = sample_grids(None, extent, output_size, sampling_ratio, rows.pooled, shifts)
    return rows.finish(grids.mean(Maps([input], grids.spread(rows.image)).samples(positions)))
