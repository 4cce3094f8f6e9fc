"""RoIAlign on a pyramid: ONNX's RoiAlign where that computes the same, and gathered samples elsewhere."""

from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import unfused
from roi_ops._onnx.grids import is_vast, sample_grids
from roi_ops._onnx.levels import levels_by_size
from roi_ops._onnx.maps import Maps, of_own_map
from roi_ops._onnx.refusal import refusal
from roi_ops._onnx.rows import Rows, constant, constants, for_bins, saturated


def roi_align(
    features: list[Tensor],
    boxes: Tensor,
    levels: Tensor | None,
    indices: Tensor | None,
    spatial_scales: list[float],
    output_size: list[int],
    sampling_ratio: list[int],
    aligned: bool,
    offset: float,
    mode: str,
    convention: str,
    canonical_size: float,
    canonical_level: int,
    memory_format: torch.memory_format | None,
) -> tuple[Tensor, Tensor]:
    if indices is not None:
        raise refusal("roi_align with given indices", "only its derivatives need that")
    rows = Rows.of(boxes, features[0])
    if levels is None:
        level = levels_by_size(rows.coordinates, spatial_scales, canonical_size, canonical_level)
    else:
        levels = levels.long()
        rows = rows.only((levels >= 0) & (levels < len(features)))
        level = torch.where(rows.pooled, levels, 0)

    scaled = rows.coordinates * constants(spatial_scales, rows.coordinates).index_select(0, level)[:, None]
    corners = saturated(unfused(scaled) - constant(offset, scaled))
    start = corners[:, :2].flip(1)
    extent = corners[:, 2:].flip(1) - start
    clamps = convention == "torchvision"
    if not (clamps and aligned):
        extent = extent.clamp(min=1 if clamps else 0)
    ratios = [max(ratio, 0) for ratio in sampling_ratio]
    if 0 in ratios:
        map_pixels = of_own_map([feature.shape[2] * feature.shape[3] for feature in features], level)
        rows = rows.only(~is_vast(extent, ratios, map_pixels))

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
        grids, y, x = sample_grids(start, extent, output_size, ratios, rows.pooled)
        values = Maps(features, grids.spread(rows.image), grids.spread(level)).samples(y, x, clamps=clamps)
        if mode == "avg":
            bins = grids.mean(values)
        else:
            bins, argmax = grids.max(values, grids.number[:, None, None])
            argmax = rows.finish_argmax(argmax)
    return rows.finish(bins, features[0].dtype), argmax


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
