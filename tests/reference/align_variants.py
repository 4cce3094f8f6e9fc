"""The operators that average RoIAlign's samples, but move them or read other channels."""

import math

import torch

from .bilinear import mean_of_samples, upright_grid
from .common import coordinates, per_axis, pool_rows, scaled


def aligned_rectangle(corners, scale):
    x1, y1, x2, y2 = (corner - 0.5 for corner in scaled(corners, scale))
    return x1, y1, x2 - x1, y2 - y1


def ps_roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1):
    bins, ratios = per_axis(output_size), per_axis(sampling_ratio)
    shape = (input.shape[1] // math.prod(bins), *bins)
    channel = torch.arange(input.shape[1]).view(shape)

    def pool(row, image, corners):
        ys, xs = upright_grid(*aligned_rectangle(coordinates(boxes, row), spatial_scale), bins, ratios)
        return mean_of_samples(input[image], ys, xs, channel)

    return pool_rows(boxes, len(input), shape, pool)


def deform_roi_pool(input, boxes, offsets, output_size, spatial_scale=1.0, *, sampling_ratio=-1, offset_scale=0.1):
    bins, ratios = per_axis(output_size), per_axis(sampling_ratio)
    if offsets is None:
        offsets = input.new_zeros(len(boxes), 2, *bins)

    def pool(row, image, corners):
        x, y, width, height = aligned_rectangle(corners, spatial_scale)
        ys, xs = upright_grid(x, y, width, height, bins, ratios)
        finite = offsets[row].isfinite().all(0)
        shift_x, shift_y = offset_scale * offsets[row].where(finite, 0)[..., None, None]
        return mean_of_samples(input[image], ys + shift_y * height, xs + shift_x * width).where(finite, math.nan)

    return pool_rows(boxes, len(input), (input.shape[1], *bins), pool)
