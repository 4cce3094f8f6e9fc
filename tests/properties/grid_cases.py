"""Calls of the operators on windows, scores and masks, which round no position."""

from functools import partial

import torch
from harness import samples
from harness.calls import Call
from harness.inputs import FLOAT_DTYPES, exact_values, seeded

from .cases import CHANNELS, SEEDS, case_of
from .hostile_rows import NON_FINITE, wild_value
from .search import flip


def window_call(rng, name, repeats=True):
    axes = 2 if name == "images2neibs" else rng.randint(1, 3)

    def per_axis_between(least, most):
        return tuple(rng.randint(least, most) for _ in range(axes))

    kernel_size = per_axis_between(1, [17, 5, 3][axes - 1])
    stride, dilation = per_axis_between(1, [9, 4, 3][axes - 1]), per_axis_between(1, 3)
    size, padding = per_axis_between(1, [200, 24, 6][axes - 1]), "same"
    if rng.randint(0, 3) < 3:
        padding = tuple(zip(per_axis_between(0, 3), per_axis_between(0, 3), strict=True))
        settings = zip(size, kernel_size, dilation, padding, strict=True)
        size = tuple(max(side, spread * (taps - 1) + 1 - sum(pad)) for side, taps, spread, pad in settings)
    options = {"kernel_size": kernel_size, "padding": padding, "stride": stride, "dilation": dilation}
    if repeats:
        wraps_once = padding != "same" and all(max(pad) < side for pad, side in zip(padding, size, strict=True))
        options["padding_mode"] = rng.choice(["zeros", "replicate", *["reflect", "circular"] * wraps_once])
    shape = {"images": rng.choice([1, 2, 3, 0]), "channels": rng.choice(CHANNELS), "size": size}
    if name == "images2neibs" and flip(rng):
        return samples.packed_images2neibs(**shape, **options)
    return samples.windows(name, **shape, **options)


def transposed_window_call(rng, name):
    return samples.transpose_of(window_call(rng, name, repeats=False), rng.choice(["sum", "mean"]))


def score_pool_call(rng):
    images = rng.choice([2, 1, 5, 0])
    count = rng.randint(1, rng.choice([3, 40]))
    shapes = [(rng.choice(CHANNELS), rng.choices([3, 1, 8, 33, 0], k=rng.randint(0, 2))) for _ in range(count)]
    inputs = [exact_values(images, channels, *rest, seed=seed) for seed, (channels, rest) in enumerate(shapes)]
    return Call("roi_score_pool", {"inputs": inputs}, {"num_classes": rng.choice([3, 1, 2, 8, 21])})


def score_reshape_call(rng):
    images, count = rng.randint(1, 5), rng.choice([9, 1, 40, 300, 0])
    call = samples.roi_score_reshape(images, rng.choice(CHANNELS), count)
    call.boxes[:, 0] = torch.randint(-1, images, (count,), generator=seeded(rng.choice(SEEDS)))
    call.boxes[::3, 1:] = wild_value(rng) if flip(rng) else rng.choice(NON_FINITE)
    fullest = max(int((call.boxes[:, 0] == image).sum()) for image in range(images))
    return call.replace(max_boxes=rng.choice([None, fullest, fullest + 5]))


def paste_call(rng):
    image_size = rng.randint(1, 40), rng.randint(1, 150)
    return samples.paste_masks(
        channels=rng.choice([None, 1, 3, 0]),
        count=rng.choice([3, 1, 17, 0]),
        size=(rng.randint(1, 9), rng.randint(1, 33)),
        image_size=image_size,
        convention=rng.choice(["detectron2", "torchvision"]),
    )


CALLS = {
    "images2neibs": partial(window_call, name="images2neibs"),
    "sliding_window": partial(window_call, name="sliding_window"),
    "unfold": partial(window_call, name="unfold"),
    "sliding_window_transpose": partial(transposed_window_call, name="sliding_window"),
    "fold": partial(transposed_window_call, name="unfold"),
    "roi_score_pool": score_pool_call,
    "roi_score_reshape": score_reshape_call,
    "paste_masks": paste_call,
}


def grid_case(rng, name):
    return case_of(rng, CALLS[name](rng), FLOAT_DTYPES)
