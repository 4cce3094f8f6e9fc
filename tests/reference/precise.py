import torch

from .common import coordinates, per_axis, pool_rows, scaled, weighted


def area_under_tent(t):
    """The integral of max(0, 1 - |s|) up to t."""
    t = t.clamp(-1, 1)
    return 0.5 + t - t * t.abs() / 2


def mean_along_last_axis(values, start, end, bins):
    bin_size = (end - start) / bins
    edges = start + torch.arange(bins + 1, dtype=torch.float64)[:, None] * bin_size
    pixels = torch.arange(values.shape[-1], dtype=torch.float64)
    weights = area_under_tent(edges - pixels).diff(dim=0) / bin_size  # (bins, pixels)
    return weighted(values[..., None, :], weights).sum(-1)


def precise_roi_pool(input, boxes, output_size, spatial_scale=1.0):
    rows, columns = per_axis(output_size)
    shape = (input.shape[1], rows, columns)

    def pool(row, image, corners):
        x1, y1, x2, y2 = scaled(coordinates(boxes, row), spatial_scale)
        if x2 <= x1 or y2 <= y1:
            return input.new_zeros(shape)
        along_x = mean_along_last_axis(input[image], x1, x2, columns)
        return mean_along_last_axis(along_x.mT, y1, y2, rows).mT

    return pool_rows(boxes, len(input), shape, pool)
