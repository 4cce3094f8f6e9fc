"""RoIAlign of rotated boxes, from gathered samples, and the turn of the channels that makes it RiRoIAlign."""

import math
from typing import Any

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import quotient, unfused, whole_quotient
from roi_ops._onnx.grids import sample_grids, without_vast
from roi_ops._onnx.levels import assign_levels
from roi_ops._onnx.maps import Maps
from roi_ops._onnx.rows import Rows, as_float32, compute_dtype, constant, constants, saturated
from roi_ops._onnx.taps import Table, Tap


def _cos(angle: Tensor) -> Tensor:
    if angle.dtype != torch.float64:
        return angle.cos()
    half = (angle / 2).sin()  # onnxruntime 1.23 has Sin in float64 but no Cos
    return 1 - 2 * half * half


def roi_align_rotated(input: Tensor, boxes: Tensor, scales: tuple[float, float], **settings: Any) -> Tensor:
    return multiscale_roi_align_rotated(
        [input], boxes, None, [scales[0]], canonical_size=1.0, canonical_level=0, **settings
    )


def multiscale_roi_align_rotated(
    features: list[Tensor],
    boxes: Tensor,
    levels: Tensor | None,
    spatial_scales: list[float],
    output_size: list[int],
    sampling_ratio: list[int],
    aligned: bool,
    degrees: bool,
    clockwise: bool,
    canonical_size: float,
    canonical_level: int,
    orientations: int = 1,
) -> Tensor:
    rows = Rows.of(boxes, features[0])
    area = rows.coordinates[:, 2] * rows.coordinates[:, 3]
    rows, level = assign_levels(rows, levels, area, spatial_scales, canonical_size, canonical_level)
    scaled = saturated(rows.coordinates[:, :4] * constants(spatial_scales, area).index_select(0, level)[:, None])
    centre, extent = scaled[:, :2], scaled[:, 2:].flip(1)
    if aligned:
        centre = centre - 0.5
    else:
        extent = extent.clamp(min=1)
    rows = without_vast(rows, extent, sampling_ratio, features, level)
    angle = rows.coordinates[:, 4]
    if degrees:
        wide = angle.double()
        angle = (wide * constant(math.pi / 180, wide)).to(angle.dtype)
    if clockwise:
        angle = -angle

    grids, (v, u) = sample_grids(-extent / 2, extent, output_size, sampling_ratio, rows.pooled)
    cos, sin, x, y = (grids.spread(value)[:, None, None] for value in (_cos(angle), angle.sin(), *centre.unbind(1)))
    maps = Maps(features, grids.spread(rows.image), grids.spread(level))
    down, across = unfused(v * cos) - unfused(u * sin), unfused(v * sin) + unfused(u * cos)
    pooled = grids.mean(maps.samples([down + y, across + x]))
    return rows.finish(pooled if orientations == 1 else _turned(pooled, boxes, orientations, degrees))


def _turned(input: Tensor, boxes: Tensor, orientations: int, degrees: bool) -> Tensor:
    count, channels, *bins = input.shape
    angle, dtype = boxes[:, 5].to(torch.promote_types(boxes.dtype, compute_dtype(input))), compute_dtype(input)
    angle = saturated(torch.where(angle.abs() < torch.inf, angle, 0)).to(dtype)
    # The kernels' roundings: the result jumps at whole steps, where right angles lie.
    turn = 360 if degrees else 2 * math.pi
    steps = quotient(saturated(angle * orientations), constant(turn, angle), turn - as_float32(turn))[:, None, None]
    whole = steps.floor()
    share = steps - whole
    # OpenVINO's remainder of a huge number can be anything.
    turned = whole.fmod(constant(orientations, whole)).clamp(-orientations, orientations).long()

    period = input.new_full((1,), orientations, dtype=torch.int64)
    ahead = torch.arange(orientations + 1, device=input.device) + (orientations - turned)
    source = ahead - whole_quotient(ahead, period) * period
    groups = channels // orientations
    starts = torch.arange(count * groups, device=input.device).view(count, groups, 1) * orientations + Table.FIRST
    table = Table([input.to(dtype).reshape(count * channels, math.prod(bins))])
    mixed = table.blend([Tap(starts + source[:, :, :-1], 1 - share), Tap(starts + source[:, :, 1:], share)])
    return mixed.reshape(input.shape).to(input.dtype)
