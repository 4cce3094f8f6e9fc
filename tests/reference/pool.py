"""The operators whose bins are whole pixels. Edges are found in float64, where the peers use the features' dtype."""

import math

import torch

from .align import reduce_samples
from .common import per_axis, pool_rows, round_half_away


def rounded_spans(first, last, scale, bins, *, inclusive):
    """[begin, end) of each bin along one axis, before clipping."""
    start = round_half_away(first * scale)
    bin_size = max(round_half_away(last * scale) - start + inclusive, 1) / bins
    return [(start + math.floor(j * bin_size), start + math.ceil((j + 1) * bin_size)) for j in range(bins)]


def mmcv_spans(first, last, scale, bins):
    start, end = first * scale, (last + 1) * scale
    if end <= start:
        return [(0, 0)] * bins
    bin_size = (end - start) / bins
    return [(math.floor(start + j * bin_size), math.ceil(start + (j + 1) * bin_size)) for j in range(bins)]


def clipped(spans, limit):
    return [[int(min(max(edge, 0), limit)) for edge in span] for span in spans]


def roi_pool(input, boxes, output_size, spatial_scale=1.0, *, mode="max", convention="torchvision"):
    (rows, columns), (scale_y, scale_x) = per_axis(output_size), per_axis(spatial_scale)

    def reduce_last_axis(values, first, last, scale, bins):
        if convention == "mmcv":
            spans = mmcv_spans(first, last, scale, bins)
        else:
            spans = rounded_spans(first, last, scale, bins, inclusive=True)
        pieces = [values[..., begin:end] for begin, end in clipped(spans, values.shape[-1])]
        return torch.stack([reduce_samples(piece, mode) for piece in pieces], -1)

    def pool(row, image, corners):
        x1, y1, x2, y2 = corners
        # Reducing each row first makes the argmax of a tie the first in row-major order.
        return reduce_last_axis(reduce_last_axis(input[image], x1, x2, scale_x, columns).mT, y1, y2, scale_y, rows).mT

    return pool_rows(boxes, len(input), (input.shape[1], rows, columns), pool)


def ps_roi_pool(input, boxes, output_size, spatial_scale=1.0):
    (rows, columns), (height, width) = per_axis(output_size), input.shape[2:]
    scale_y, scale_x = per_axis(spatial_scale)
    shape = (input.shape[1] // (rows * columns), rows, columns)

    def membership(first, last, scale, bins, size):
        spans = torch.tensor(clipped(rounded_spans(first, last, scale, bins, inclusive=False), size - 1))
        pixels = torch.arange(size)
        return (pixels >= spans[:, :1]) & (pixels < spans[:, 1:])

    def pool(row, image, corners):
        x1, y1, x2, y2 = corners
        along_y, along_x = membership(y1, y2, scale_y, rows, height), membership(x1, x2, scale_x, columns, width)
        inside = along_y[:, None, :, None] & along_x[:, None, :]
        planes = input[image].reshape(*shape, height, width)
        return planes.where(inside, 0).sum((-2, -1)) / inside.sum((-2, -1)).clamp(min=1)

    return pool_rows(boxes, len(input), shape, pool)
