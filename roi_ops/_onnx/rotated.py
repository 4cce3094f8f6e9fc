"""RoIAlign of rotated boxes, from gathered samples."""

import math

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import unfused
from roi_ops._onnx.grids import is_vast, sample_grids
from roi_ops._onnx.maps import Maps
from roi_ops._onnx.rows import Rows, constant, saturated


def _cos(angle: Tensor) -> Tensor:
    if angle.dtype != torch.float64:
        return angle.cos()
    half = (angle / 2).sin()  # onnxruntime 1.23 has Sin in float64 but no Cos
    return 1 - 2 * half * half


def roi_align_rotated(
    input: Tensor,
    boxes: Tensor,
    output_size: list[int],
    spatial_scale: float,
    sampling_ratio: list[int],
    aligned: bool,
    degrees: bool,
    clockwise: bool,
    memory_format: torch.memory_format | None,
) -> Tensor:
    rows = Rows.of(boxes, input)
    scaled = saturated(rows.coordinates[:, :4] * constant(spatial_scale, rows.coordinates))
    centre, extent = scaled[:, :2], scaled[:, 2:].flip(1)
    if aligned:
        centre = centre - 0.5
    else:
        extent = extent.clamp(min=1)
    if min(sampling_ratio) <= 0:
        rows = rows.only(~is_vast(extent, sampling_ratio, input.shape[2] * input.shape[3]))
    angle = rows.coordinates[:, 4]
    if degrees:
        wide = angle.double()
        angle = (wide * constant(math.pi / 180, wide)).to(angle.dtype)
    if clockwise:
        angle = -angle

    grids, v, u = sample_grids(-extent / 2, extent, output_size, sampling_ratio, rows.pooled)
    cos, sin, x, y = (grids.spread(value)[:, None, None] for value in (_cos(angle), angle.sin(), *centre.unbind(1)))
    maps = Maps([input], grids.spread(rows.image), torch.zeros_like(grids.box))
    down, across = unfused(v * cos) - unfused(u * sin), unfused(v * sin) + unfused(u * cos)
    values = maps.samples(down + y, across + x, clamps=True)
    return rows.finish(grids.mean(values), input.dtype)
