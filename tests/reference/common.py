import math

import torch


def per_axis(value, axes=2):
    return tuple(value) if isinstance(value, (tuple, list)) else (value,) * axes


def scaled(corners, spatial_scale):
    """(x, y, x, y, ...) in pixels of the map."""
    scale_y, scale_x = per_axis(spatial_scale)
    return [corner * (scale_y if index % 2 else scale_x) for index, corner in enumerate(corners)]


def round_half_away(value):
    return math.copysign(math.floor(abs(value) + 0.5), value)


def weighted(values, weights):
    """A pixel of weight 0 is not read. A finite one stays in the product, for the slope towards it."""
    return values.where(values.isfinite() | (weights != 0), 0) * weights


def coordinates(boxes, row):
    """As tensors, through which a gradient passes."""
    return boxes[row, 1:].double().unbind()


def pool_rows(boxes, num_images, shape, pool):
    """Stack pool(row, image, corners) over the boxes, with zeros for padding rows and NaN for bad ones."""
    rows = [torch.zeros(0, *shape, dtype=torch.float64)]
    for row, (image, *corners) in enumerate(boxes.tolist()):
        if image == -1:
            pooled = torch.zeros(shape, dtype=torch.float64)
        elif 0 <= image < num_images and all(map(math.isfinite, corners)):
            pooled = pool(row, int(image), corners)
        else:
            pooled = torch.full(shape, math.nan, dtype=torch.float64)
        rows.append(pooled[None])
    return torch.cat(rows)
