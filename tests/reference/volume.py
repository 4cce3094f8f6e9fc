from .align import interpolate_last_axis, reduce_samples, sample_positions
from .common import coordinates, per_axis, pool_rows


def roi_align_3d(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=True):
    bins, scales, ratios = (per_axis(value, 3) for value in (output_size, spatial_scale, sampling_ratio))
    offset = 0.5 if aligned else 0.0

    def pool(row, image, _):
        values, corners = input[image], coordinates(boxes, row)
        # Boxes name x first and the other arguments name it last. Each pooled axis moves to the front.
        for first, last, count, scale, ratio in zip(
            corners[:3], corners[3:], bins[::-1], scales[::-1], ratios[::-1], strict=True
        ):
            start, end = first * scale - offset, last * scale - offset
            positions = sample_positions(start, end, count, ratio, aligned, "torchvision")
            values = reduce_samples(interpolate_last_axis(values, positions, "torchvision"), "avg").movedim(-1, 1)
        return values

    return pool_rows(boxes, len(input), (input.shape[1], *bins), pool)
