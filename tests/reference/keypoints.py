import math

import torch


def cubic_weights(cells, pixels):
    """(pixels, cells): Keys' kernel with a = -0.75, where cells beyond the border repeat the last."""
    positions = (torch.arange(pixels).double() + 0.5) * cells / pixels - 0.5
    padded = torch.arange(-2, cells + 2)
    x = (positions[:, None] - padded).abs()
    weights = torch.where(x <= 1, 1.25 * x**3 - 2.25 * x**2 + 1, -0.75 * (x - 1) * (x - 2) ** 2) * (x < 2)
    return weights.new_zeros(pixels, cells).index_add(1, padded.clamp(0, cells - 1), weights)


def decode_keypoints(heatmaps, boxes):
    found = heatmaps.new_full((*heatmaps.shape[:2], 4), math.nan)
    for rows, maps, (x1, y1, x2, y2) in zip(found, heatmaps, boxes.tolist(), strict=True):
        if all(math.isfinite(side) and side <= 2**14 for side in (x2 - x1, y2 - y1)):
            width, height = max(x2 - x1, 1), max(y2 - y1, 1)
            columns, lines = math.ceil(width), math.ceil(height)
            resized = cubic_weights(maps.shape[1], lines) @ maps @ cubic_weights(maps.shape[2], columns).T
            rows[:, 3], pixel = resized.flatten(1).max(1)
            rows[:, 0] = x1 + ((pixel % columns).double() + 0.5) * width / columns
            rows[:, 1] = y1 + ((pixel // columns).double() + 0.5) * height / lines
            rows[:, 2] = 1
    return found[..., :3], found[..., 3]
