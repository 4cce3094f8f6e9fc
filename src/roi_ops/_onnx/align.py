"""RoIAlign of upright boxes: ONNX's RoiAlign where that computes the same, and gathered samples elsewhere."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.corners import placed, shifted, start_and_extent
from roi_ops._onnx.grids import sample_grids, without_vast
from roi_ops._onnx.levels import assign_levels
from roi_ops._onnx.maps import Maps
from roi_ops._onnx.rows import Rows, constants, for_bins, saturated


def roi_align(
    features: list[Tensor],
    boxes: Tensor,
    levels: Tensor | None,
    spatial_scales: list[float],
    output_size: list[int],
    sampling_ratio: list[int],
    aligned: bool,
    offset: float,
    mode: str,
    convention: str,
    canonical_size: float,
    canonical_level: int,
    spatial_scales_x: list[float] | None = None,
) -> tuple[Tensor, Tensor]:
    rows = Rows.of(boxes, features[0])
    scales = constants(spatial_scales, rows.coordinates)[:, None]
    if spatial_scales_x is not None and spatial_scales_x != spatial_scales:
        scales = torch.cat(2 * [constants(spatial_scales_x, scales)[:, None], scales], 1)
        spatial_scales = [math.sqrt(y * x) for y, x in zip(spatial_scales, spatial_scales_x, strict=True)]
    x1, y1, x2, y2 = rows.coordinates.unbind(1)
    rows, level = assign_levels(rows, levels, (x2 - x1) * (y2 - y1), spatial_scales, canonical_size, canonical_level)

    scaled = rows.coordinates * scales.index_select(0, level)
    corners = shifted(scaled, offset)
    start, extent = start_and_extent(corners)
    clamps = convention == "torchvision"
    if not (clamps and aligned):
        extent = extent.clamp(min=1 if clamps else 0)
    ratios = [max(ratio, 0) for ratio in sampling_ratio]
    rows = without_vast(rows, extent, ratios, features, level)

    argmax = level.new_zeros(0, dtype=torch.int32)
    # ONNX's max mode does not interpolate, its grids are square, and only its unaligned form can be shifted exactly.
    if mode == "avg" and clamps and ratios[0] == ratios[1] and (offset == 0.5 or not aligned):
        # A runtime would take the sample count of an inverted box for a size.
        sampled = rows.pooled if ratios[0] else rows.pooled & (extent[:, 0] > 0) & (extent[:, 1] > 0)
        rois = torch.where(sampled[:, None], saturated(scaled) if aligned else corners, constants([0, 0, 1, 1], scaled))
        bins = _on_each_map(features, rois, rows.image, level, output_size, ratios[0], aligned)
        if not ratios[0]:
            bins = torch.where(for_bins(sampled), bins, 0)
    else:
        grids, positions = sample_grids(start, extent, output_size, ratios, rows.pooled)
        values = Maps(features, grids.spread(rows.image), grids.spread(level)).samples(positions, clamps=clamps)
        if mode == "avg":
            bins = grids.mean(values)
        else:
            bins, argmax = grids.max(values, grids.number[:, None, None])
            argmax = rows.finish_argmax(argmax)
    return rows.finish(bins), argmax


def _on_each_map(
    features: Sequence[Tensor],
    rois: Tensor,
    image: Tensor,
    level: Tensor,
    output_size: Sequence[int],
    ratio: int,
    aligned: bool,
) -> Tensor:
    """ONNX's RoiAlign, for `rois` in pixels of their maps."""
    attributes: dict[str, int | str] = {
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
        "output_height": output_size[0],
        "output_width": output_size[1],
        "sampling_ratio": ratio,
    }

    def pool(feature: Tensor, rois: Tensor, image: Tensor) -> Tensor:
        shape = (rois.shape[0], feature.shape[1], *output_size)
        inputs = (feature.to(rois.dtype), rois, image)
        bins = torch.onnx.ops.symbolic("::RoiAlign", inputs, dict(attributes), dtype=rois.dtype, shape=shape)
        return bins.to(rois.device)

    if len(features) == 1:
        return pool(features[0], rois, image)
    members = [(level == index).nonzero()[:, 0] for index in range(len(features))]
    by_level = [
        pool(feature, rois.index_select(0, own), image.index_select(0, own))
        for feature, own in zip(features, members, strict=True)
    ]
    order = torch.cat(members)
    places = torch.zeros_like(level).scatter(0, order, torch.arange(order.shape[0], device=order.device))
    return torch.cat(by_level).index_select(0, places)


def ps_roi_align(
    input: Tensor, boxes: Tensor, output_size: list[int], scales: tuple[float, float], sampling_ratio: list[int]
) -> Tensor:
    rows = Rows.of(boxes, input)
    start, extent = placed(rows.coordinates, scales, 0.5)
    rows = without_vast(rows, extent, sampling_ratio, [input])
    grids, positions = sample_grids(start, extent, output_size, sampling_ratio, rows.pooled)
    maps = Maps.position_sensitive(input, grids.spread(rows.image), output_size, output_size)
    return rows.finish(grids.mean(maps.samples(positions)))


def roi_align_3d(
    input: Tensor,
    boxes: Tensor,
    output_size: list[int],
    spatial_scale: list[float],
    sampling_ratio: list[int],
    aligned: bool,
) -> Tensor:
    rows = Rows.of(boxes, input)
    start, extent = placed(rows.coordinates, spatial_scale, 0.5 if aligned else 0)
    if not aligned:
        extent = extent.clamp(min=1)
    rows = without_vast(rows, extent, sampling_ratio, [input])
    grids, positions = sample_grids(start, extent, output_size, sampling_ratio, rows.pooled)
    # The slices of bins lie one below the other, so that they reduce as those of a map do.
    values = Maps([input], grids.spread(rows.image)).samples(positions).flatten(1, 2)
    return torch.unflatten(rows.finish(grids.mean(values)), 2, output_size[:2])
