"""Calls of the operators on windows, scores and masks, which round no position."""

import torch
from harness import samples
from harness.calls import Call
from harness.inputs import FLOAT_DTYPES, exact_values, seeded
from hypothesis import strategies as st

from .cases import CHANNELS, SEEDS, cases_of


@st.composite
def window_calls(draw, name, repeats=True):
    axes = 2 if name == "images2neibs" else draw(st.integers(1, 3))

    def per_axis_between(least, most):
        return draw(st.tuples(*[st.integers(least, most)] * axes))

    kernel_size = per_axis_between(1, [17, 5, 3][axes - 1])
    stride, dilation = per_axis_between(1, [9, 4, 3][axes - 1]), per_axis_between(1, 3)
    size, padding = per_axis_between(1, [200, 24, 6][axes - 1]), "same"
    if draw(st.integers(0, 3)) < 3:
        padding = tuple(zip(per_axis_between(0, 3), per_axis_between(0, 3), strict=True))
        settings = zip(size, kernel_size, dilation, padding, strict=True)
        size = tuple(max(side, spread * (taps - 1) + 1 - sum(pad)) for side, taps, spread, pad in settings)
    options = {"kernel_size": kernel_size, "padding": padding, "stride": stride, "dilation": dilation}
    if repeats:
        wraps_once = padding != "same" and all(max(pad) < side for pad, side in zip(padding, size, strict=True))
        options["padding_mode"] = draw(st.sampled_from(["zeros", "replicate", *["reflect", "circular"] * wraps_once]))
    shape = {"images": draw(st.sampled_from([1, 2, 3, 0])), "channels": draw(CHANNELS), "size": size}
    if name == "images2neibs" and draw(st.booleans()):
        return samples.packed_images2neibs(**shape, **options)
    return samples.windows(name, **shape, **options)


def transposed_window_calls(name):
    return st.builds(samples.transpose_of, window_calls(name, repeats=False), st.sampled_from(["sum", "mean"]))


@st.composite
def score_pool_calls(draw):
    images = draw(st.sampled_from([2, 1, 5, 0]))
    trailing = st.lists(st.sampled_from([3, 1, 8, 33, 0]), max_size=2)
    shapes = draw(st.lists(st.tuples(CHANNELS, trailing), min_size=1, max_size=draw(st.sampled_from([3, 40]))))
    inputs = [exact_values(images, channels, *rest, seed=seed) for seed, (channels, rest) in enumerate(shapes)]
    return Call("roi_score_pool", {"inputs": inputs}, {"num_classes": draw(st.sampled_from([3, 1, 2, 8, 21]))})


@st.composite
def score_reshape_calls(draw):
    images, count = draw(st.integers(1, 5)), draw(st.sampled_from([9, 1, 40, 300, 0]))
    call = samples.roi_score_reshape(images, draw(CHANNELS), count)
    call.boxes[:, 0] = torch.randint(-1, images, (count,), generator=seeded(draw(SEEDS)))
    call.boxes[::3, 1:] = draw(st.floats(width=32))
    fullest = max(int((call.boxes[:, 0] == image).sum()) for image in range(images))
    return call.replace(max_boxes=draw(st.sampled_from([None, fullest, fullest + 5])))


@st.composite
def paste_calls(draw):
    image_size = draw(st.tuples(st.integers(1, 40), st.integers(1, 150)))
    return samples.paste_masks(
        channels=draw(st.sampled_from([None, 1, 3, 0])),
        count=draw(st.sampled_from([3, 1, 17, 0])),
        size=draw(st.tuples(st.integers(1, 9), st.integers(1, 33))),
        image_size=image_size,
        convention=draw(st.sampled_from(["detectron2", "torchvision"])),
    )


CALLS = {
    "images2neibs": window_calls("images2neibs"),
    "sliding_window": window_calls("sliding_window"),
    "unfold": window_calls("unfold"),
    "sliding_window_transpose": transposed_window_calls("sliding_window"),
    "fold": transposed_window_calls("unfold"),
    "roi_score_pool": score_pool_calls(),
    "roi_score_reshape": score_reshape_calls(),
    "paste_masks": paste_calls(),
}


def grid_cases(name):
    return CALLS[name].flatmap(lambda call: cases_of(call, FLOAT_DTYPES))
