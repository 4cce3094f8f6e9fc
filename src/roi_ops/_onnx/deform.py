"""The operators whose bins are moved by offsets, from gathered samples."""

from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.align import roi_align
from roi_ops._onnx.arithmetic import quotient, unfused
from roi_ops._onnx.corners import placed, rounded
from roi_ops._onnx.grids import Grids, bin_starts, for_axes, sample_grids, without_vast
from roi_ops._onnx.maps import Maps, cell_of_bins
from roi_ops._onnx.rows import Rows, all_finite, constant, constants, for_bins, saturated

_OFF_THE_MAP = -2


def _shifts(offsets: Tensor, offset_scale: float, extent: Tensor) -> tuple[Sequence[Tensor], Tensor]:
    """How far (K, 2, PH, PW) offsets move each bin along y and along x, and (K, 1, PH, PW): whether they are finite."""
    offsets = offsets.to(extent.dtype)
    finite = all_finite(offsets, 1)[:, None]
    shares = unfused(torch.where(finite, offsets, 0).flip(1) * constant(offset_scale, extent))
    return saturated(shares * extent[:, :, None, None]).unbind(1), finite


def deform_roi_pool(
    input: Tensor,
    boxes: Tensor,
    offsets: Tensor | None,
    output_size: list[int],
    scales: tuple[float, float],
    sampling_ratio: list[int],
    offset_scale: float,
) -> Tensor:
    if offsets is None:
        settings = (output_size, sampling_ratio, True, 0.5, "avg", "torchvision", 1.0, 0)
        return roi_align([input], boxes, None, [scales[0]], *settings, [scales[1]])[0]
    rows = Rows.of(boxes, input)
    start, extent = placed(rows.coordinates, scales, 0.5)
    rows = without_vast(rows, extent, sampling_ratio, [input])
    shifts, finite = _shifts(offsets, offset_scale, extent)
    grids, positions = sample_grids(start, extent, output_size, sampling_ratio, rows.pooled, shifts)
    bins = grids.mean(Maps([input], grids.spread(rows.image)).samples(positions))
    return rows.finish(torch.where(finite, bins, torch.nan))


def deform_ps_roi_pool(
    input: Tensor,
    boxes: Tensor,
    offsets: Tensor | None,
    output_size: list[int],
    scales: tuple[float, float],
    sampling_ratio: list[int],
    group_size: int,
    offset_scale: float,
    return_counts: bool,
) -> tuple[Tensor, Tensor]:
    rows = Rows.of(boxes, input)
    shape = (boxes.shape[0], input.shape[1] // group_size**2, *output_size)
    if offsets is not None:
        # Each class counts as a box of its own, on an image that has only its channels.
        (images, channels, *size), classes, parts = input.shape, offsets.shape[1] // 2, offsets.shape[2:]
        input = input.reshape(images * classes, channels // classes, *size)
        rows = rows.on_each_part_of_image(classes)
        offsets = offsets.reshape(shape[0] * classes, 2, parts[0] * parts[1])
        offsets = offsets.index_select(2, cell_of_bins(output_size, parts, offsets).flatten()).unflatten(2, output_size)

    corners = unfused(rounded(rows.coordinates) + constants([0, 0, 1, 1], rows.coordinates))
    start, extent = placed(corners, scales, 0.5)
    extent = torch.maximum(extent, constant(0.1, extent))
    bin = quotient(extent, constants(output_size, extent))
    origins, finite = bin_starts(start, bin, output_size), for_bins(rows.pooled)
    if offsets is not None:
        shifts, finite = _shifts(offsets, offset_scale, extent)
        origins = [origin + shift for origin, shift in zip(origins, shifts, strict=True)]

    grids = Grids.fixed(sampling_ratio, bin)
    steps = grids.spread(quotient(bin, constants(sampling_ratio, bin)))
    in_bin = for_axes(unfused(torch.stack(grids.places, 1).to(bin.dtype) * steps))
    y, x = (grids.spread(origin) + sample for origin, sample in zip(origins, in_bin, strict=True))
    has_y, has_x = (
        (position >= -0.5) & (position <= position.new_full((), size) - 0.5)
        for position, size in zip((y, x), input.shape[2:], strict=True)
    )
    maps = Maps.position_sensitive(input, grids.spread(rows.image), output_size, (group_size, group_size))
    sums = grids.sum(maps.samples([torch.where(has_y, y, _OFF_THE_MAP), torch.where(has_x, x, _OFF_THE_MAP)]))
    counts = grids.sum((has_y & has_x).to(sums.dtype)[..., None])
    pooled = rows.finish(torch.where(finite, sums / counts.clamp(min=1), torch.nan)).reshape(shape)
    if not return_counts:
        return pooled, pooled.new_zeros(0)
    return pooled, torch.where(for_bins(rows.pooled) & finite, counts, 0).expand(sums.shape).reshape(shape)
