import math

import torch

from .common import weighted


def grid_positions(start, size, bins, ratio):
    """The evenly spread samples of one axis, as (bins, samples a bin)."""
    bin_size = size / bins
    count = ratio if ratio > 0 else max(math.ceil(torch.as_tensor(bin_size, dtype=torch.float64).detach()), 0)
    bin_index = torch.arange(bins, dtype=torch.float64)[:, None]
    sample_index = torch.arange(count, dtype=torch.float64)
    return (start + bin_index * bin_size) + (sample_index + 0.5) * bin_size / count


def clamped_to_map(positions, size):
    """On a pixel the slope is the one to its right, so on the last it is 0."""
    return positions.where(positions >= 0, 0).where(positions < size - 1, size - 1)


def neighbours(positions, size):
    """(pixel, weight) on either side."""
    clamped = clamped_to_map(positions, size)
    low = clamped.floor().long()
    fraction = clamped - low
    return (low, 1 - fraction), ((low + 1).clamp(max=size - 1), fraction)


def mean_of_samples(image, ys, xs, channel=None):
    """Sample under torchvision's border rule at positions that broadcast to (PH, PW, Sy, Sx), and average each bin.

    `channel` names the channel of each output element; by default every bin reads all of them.
    """
    channels, height, width = image.shape
    if channel is None:
        channel = torch.arange(channels)[:, None, None]
    samples = sum(
        weighted(image[channel[..., None, None], y, x], weight_y * weight_x)
        for y, weight_y in neighbours(ys, height)
        for x, weight_x in neighbours(xs, width)
    )
    inside = (ys >= -1) & (ys <= height) & (xs >= -1) & (xs <= width)
    samples = samples.where(inside, 0).flatten(-2)
    return samples.sum(-1) / max(samples.shape[-1], 1)


def upright_grid(x, y, width, height, output_size, sampling_ratio):
    """The samples of a rectangle, as ys of (PH, 1, Sy, 1) and xs of (1, PW, 1, Sx). Takes pairs, height first."""
    ys = grid_positions(y, height, output_size[0], sampling_ratio[0])
    xs = grid_positions(x, width, output_size[1], sampling_ratio[1])
    return ys[:, None, :, None], xs[None, :, None, :]
