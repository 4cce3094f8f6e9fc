import math

import torch

from .bilinear import clamped_to_map, grid_positions
from .common import coordinates, per_axis, pool_rows, scaled, weighted


def sample_positions(start, end, bins, ratio, aligned, convention):
    """The samples of one axis, as (bins, samples a bin)."""
    size = end - start
    if convention == "megengine":
        size = max(size, 0)
    elif not aligned:
        size = max(size, 1)
    return grid_positions(start, size, bins, ratio)


def interpolate_last_axis(values, positions, convention):
    size = values.shape[-1]

    def pixels(index):
        return values[..., index.clamp(0, size - 1).long()].where((index >= 0) & (index < size), 0)

    inside = (positions >= -1) & (positions <= size)
    if convention == "torchvision":
        positions = clamped_to_map(positions, size)
    low = positions.floor()
    fraction = positions - low
    return (weighted(pixels(low), 1 - fraction) + weighted(pixels(low + 1), fraction)).where(inside, 0)


def sample_box(image, corners, output_size, scale, sampling_ratio, aligned, convention, offset):
    """Every sample of one box, as (C, PH, PW, samples a bin) in row-major order."""
    if offset is None:
        offset = 0.5 if aligned else 0.0
    x1, y1, x2, y2 = (corner - offset for corner in scaled(corners, scale))
    (rows, columns), (ratio_y, ratio_x) = per_axis(output_size), per_axis(sampling_ratio)
    ys = sample_positions(y1, y2, rows, ratio_y, aligned, convention)
    xs = sample_positions(x1, x2, columns, ratio_x, aligned, convention)
    along_x = interpolate_last_axis(image, xs, convention)  # (C, H, PW, Sx)
    samples = interpolate_last_axis(along_x.movedim(1, -1), ys, convention)  # (C, PW, Sx, PH, Sy)
    return samples.permute(0, 3, 1, 4, 2).flatten(3)


def reduce_samples(samples, mode):
    if samples.shape[-1] == 0:
        return samples.sum(-1)
    return samples.mean(-1) if mode == "avg" else samples.max(-1).values


def winning_sample(samples):
    return samples.max(-1).indices if samples.shape[-1] else torch.full(samples.shape[:-1], -1)


def roi_align(
    input,
    boxes,
    output_size,
    spatial_scale=1.0,
    sampling_ratio=-1,
    aligned=False,
    *,
    mode="avg",
    convention="torchvision",
    offset=None,
    return_indices=False,
):
    shape = (input.shape[1], *per_axis(output_size))
    indices = torch.full((len(boxes), *shape), -1, dtype=torch.int32)

    def pool(row, image, corners):
        samples = sample_box(
            input[image],
            coordinates(boxes, row),
            output_size,
            spatial_scale,
            sampling_ratio,
            aligned,
            convention,
            offset,
        )
        if return_indices:
            indices[row] = winning_sample(samples)
        return reduce_samples(samples, mode)

    pooled = pool_rows(boxes, len(input), shape, pool)
    return (pooled, indices) if return_indices else pooled


def choose_level(corners, spatial_scales, canonical_size=224, canonical_level=4):
    x1, y1, x2, y2 = corners
    area = (x2 - x1) * (y2 - y1)
    levels = [-sum(map(math.log2, per_axis(scale))) / 2 for scale in spatial_scales]
    finest_first = sorted(range(len(levels)), key=levels.__getitem__)
    if area <= 0:
        return finest_first[0]
    level = math.floor(canonical_level + math.log2(math.sqrt(area) / canonical_size) + 1e-6)
    return min(finest_first, key=lambda index: abs(levels[index] - level))


def multiscale_roi_align(
    features,
    boxes,
    output_size,
    spatial_scales,
    sampling_ratio=-1,
    aligned=False,
    *,
    mode="avg",
    convention="torchvision",
    levels=None,
    **canonical,
):
    def pool(row, image, corners):
        level = choose_level(corners, spatial_scales, **canonical) if levels is None else int(levels[row])
        samples = sample_box(
            features[level][image],
            coordinates(boxes, row),
            output_size,
            spatial_scales[level],
            sampling_ratio,
            aligned,
            convention,
            None,
        )
        return reduce_samples(samples, mode)

    num_images, channels = features[0].shape[:2]
    return pool_rows(boxes, num_images, (channels, *per_axis(output_size)), pool)
