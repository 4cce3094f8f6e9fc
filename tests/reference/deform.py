import math

import torch

from .common import per_axis, pool_rows, round_half_away, weighted


def sample_positions(first, last, scale, bin_index, bins, ratio, shift):
    """The samples of one axis, as (channels, PH, PW, samples a bin). `shift` is a share of the box's size."""
    start = round_half_away(first) * scale - 0.5
    size = max((round_half_away(last) + 1) * scale - 0.5 - start, 0.1)
    bin_size = size / bins
    edge = start + bin_index.double() * bin_size + shift * size
    return edge[..., None] + torch.arange(ratio, dtype=torch.float64) * (bin_size / ratio)


def neighbours(positions, size):
    """(pixel, weight) on either side. On an integer the slope is 0."""
    positions = positions.clamp(0, size - 1)
    low = positions.floor().long()
    fraction = (positions - low).where(positions > low, 0)
    return (low, 1 - fraction), ((low + 1).clamp(max=size - 1), fraction)


def mean_of_inside_samples(image, channel, ys, xs):
    height, width = image.shape[1:]
    channel, ys, xs = channel[..., None, None], ys[..., :, None], xs[..., None, :]
    samples = sum(
        weighted(image[channel, y, x], weight_y * weight_x)
        for y, weight_y in neighbours(ys, height)
        for x, weight_x in neighbours(xs, width)
    )
    inside = (ys >= -0.5) & (ys <= height - 0.5) & (xs >= -0.5) & (xs <= width - 0.5)
    count = inside.sum((-2, -1))
    return samples.where(inside, 0).sum((-2, -1)) / count.clamp(min=1), count


def deform_ps_roi_pool(
    input,
    boxes,
    offsets,
    output_size,
    spatial_scale=1.0,
    *,
    sampling_ratio=4,
    group_size=1,
    offset_scale=0.1,
    return_counts=False,
):
    (rows, columns), (ratio_y, ratio_x) = per_axis(output_size), per_axis(sampling_ratio)
    scale_y, scale_x = per_axis(spatial_scale)
    shape = (input.shape[1] // group_size**2, rows, columns)
    if offsets is None:
        offsets = input.new_zeros(len(boxes), 2, 1, 1)
    classes, part_rows, part_columns = offsets.shape[1] // 2, *offsets.shape[2:]
    c, i, j = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    channel = (c * group_size + i * group_size // rows) * group_size + j * group_size // columns
    owner = c * classes // max(shape[0], 1)
    part = (i * part_rows // rows, j * part_columns // columns)
    counts = input.new_zeros(len(boxes), *shape)

    def pool(row, image, corners):
        x1, y1, x2, y2 = corners
        shifts = torch.stack([offsets[row][(2 * owner + plane, *part)] for plane in (0, 1)])
        finite = shifts.isfinite().all(0)
        shift_x, shift_y = offset_scale * shifts.where(finite, 0)
        ys = sample_positions(y1, y2, scale_y, i, rows, ratio_y, shift_y)
        xs = sample_positions(x1, x2, scale_x, j, columns, ratio_x, shift_x)
        mean, counts[row] = mean_of_inside_samples(input[image], channel, ys, xs)
        return mean.where(finite, math.nan)

    pooled = pool_rows(boxes, len(input), shape, pool)
    return (pooled, counts) if return_counts else pooled
