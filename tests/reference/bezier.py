import math

import torch

from .bilinear import grid_positions, mean_of_samples
from .common import per_axis, pool_rows, scaled


def cubic(points, u):
    return sum(math.comb(3, k) * u**k * (1 - u) ** (3 - k) * point for k, point in enumerate(points))


def positions(values, bins, axis, ratio, aligned):
    """The samples along one axis, from that coordinate of the eight points, as (PH, PW, samples a bin)."""
    top, bottom = values[:4], values[:3:-1]
    v, u = (torch.arange(count, dtype=torch.float64) / count for count in bins)
    centres = torch.outer(1 - v, cubic(top, u)) + torch.outer(v, cubic(bottom, u)) - (0.5 if aligned else 0)
    side = max(abs(top[3] - top[0]), abs(bottom[3] - bottom[0]), 0 if aligned else 1) / bins[axis]
    ratio = ratio if ratio > 0 or side > 0 else 1
    return centres[..., None] + grid_positions(-side / 2, side, 1, ratio)


def bezier_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=True):
    """`boxes` are the curves."""
    bins, ratios = per_axis(output_size), per_axis(sampling_ratio)

    def pool(row, image, points):
        points = scaled(points, spatial_scale)
        ys = positions(points[1::2], bins, 0, ratios[0], aligned)
        xs = positions(points[::2], bins, 1, ratios[1], aligned)
        return mean_of_samples(input[image], ys[..., :, None], xs[..., None, :])

    return pool_rows(boxes, len(input), (input.shape[1], *bins), pool)
