import math

import torch

from .common import per_axis


def tents(positions, cells):
    """(pixels, cells): the bilinear weights, with zeros around the mask."""
    return (1 - (positions[:, None] - torch.arange(cells)).abs()).clamp(min=0)


def detectron2_weights(start, end, cells, pixels):
    if start == end:
        return pixels.new_zeros(len(pixels), cells)
    return tents((pixels + 0.5 - start) / (end - start) * cells - 0.5, cells)


def torchvision_weights(start, end, cells, pixels):
    centre, half = (start + end) / 2, (end - start) / 2 * ((cells + 2) / cells)
    first, last = float(math.trunc(centre - half)), float(math.trunc(centre + half))
    in_bordered_mask = (pixels - first + 0.5) * ((cells + 2) / max(last - first + 1, 1)) - 0.5
    return tents(in_bordered_mask - 1, cells) * ((pixels >= first) & (pixels <= last))[:, None]


def spread(values, weights):
    """Along the last axis. A cell of weight 0 is not read."""
    if values.isfinite().all():
        return values @ weights.T
    return (values[..., None, :].where(weights != 0, 0) * weights).sum(-1)


def paste_masks(masks, boxes, image_size, *, convention="detectron2", threshold=None):
    weights = {"detectron2": detectron2_weights, "torchvision": torchvision_weights}[convention]
    height, width = per_axis(image_size)
    images = [masks.new_zeros(0, *masks.shape[1:-2], height, width)]
    for mask, (x1, y1, x2, y2) in zip(masks, boxes.tolist(), strict=True):
        if all(map(math.isfinite, (x1, y1, x2, y2))):
            along_x = weights(x1, x2, mask.shape[-1], torch.arange(width).double())
            along_y = weights(y1, y2, mask.shape[-2], torch.arange(height).double())
            images.append(spread(spread(mask, along_x).mT, along_y).mT[None])
        else:
            images.append(mask.new_full((1, *mask.shape[:-2], height, width), math.nan))
    return torch.cat(images) if threshold is None else torch.cat(images) >= threshold
