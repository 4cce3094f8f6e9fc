import math

from .align import choose_level
from .bilinear import mean_of_samples, upright_grid
from .common import coordinates, per_axis, pool_rows, weighted


def align_orientations(pooled, angle, orientations, degrees):
    """Of one box: `pooled` is (C, PH, PW)."""
    if orientations == 1:
        return pooled
    steps = angle * orientations / (360 if degrees else 2 * math.pi)
    whole = int(steps.floor())
    fraction = steps - whole
    runs = pooled.unflatten(0, (len(pooled) // orientations, orientations))
    first, second = (runs.roll(shift % orientations, 1) for shift in (whole, whole - 1))
    return (weighted(first, 1 - fraction) + weighted(second, fraction)).flatten(0, 1)


def multiscale_roi_align_rotated(
    features,
    boxes,
    output_size,
    spatial_scales,
    sampling_ratio=-1,
    aligned=True,
    *,
    degrees=False,
    clockwise=False,
    levels=None,
    orientations=1,
    **canonical,
):
    bins, ratios = per_axis(output_size), per_axis(sampling_ratio)

    def pool(row, image, values):
        level = choose_level([0, 0, *values[2:4]], spatial_scales, **canonical) if levels is None else int(levels[row])
        box = coordinates(boxes, row)
        x, y, width, height = (value * spatial_scales[level] for value in box[:4])
        if aligned:
            x, y = x - 0.5, y - 0.5
        else:
            width, height = max(width, 1), max(height, 1)
        angle = (box[4].deg2rad() if degrees else box[4]) * (-1 if clockwise else 1)
        cos, sin = angle.cos(), angle.sin()
        v, u = upright_grid(-width / 2, -height / 2, width, height, bins, ratios)
        pooled = mean_of_samples(features[level][image], v * cos - u * sin + y, v * sin + u * cos + x)
        return align_orientations(pooled, box[4], orientations, degrees)

    num_images, channels = features[0].shape[:2]
    return pool_rows(boxes, num_images, (channels, *bins), pool)


def roi_align_rotated(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=True, **options):
    return multiscale_roi_align_rotated(
        [input], boxes, output_size, [spatial_scale], sampling_ratio, aligned, **options
    )
