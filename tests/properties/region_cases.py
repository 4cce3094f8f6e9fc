"""Calls of the operators that pool boxes.

The reference can only judge a call in which rounding changes no decision. There are two such kinds:
- exact: any dtype, with samples on positions that float32 holds, so that borders and ties fall as in float64;
- arbitrary: float64, with boxes and values that use every bit, so that nothing ties.
"""

import math

import torch
from harness import samples
from harness.box_forms import rotated
from harness.calls import Call
from harness.inputs import FLOAT_DTYPES, arbitrary_boxes, exact_boxes, noise_like, seeded, with_unambiguous_bins
from hypothesis import strategies as st
from reference.common import per_axis

from .cases import CHANNELS, SEEDS, cases_of
from .hostile_rows import with_degenerate_boxes, with_inert_rows, with_wild_values

COUNTS = st.sampled_from([3, 1, 2, 9, 20, 33, 70, 300, 0])
SIDES = st.sampled_from([6, 1, 2, 3, 8, 11, 16, 17, 33, 70])
MOST_ELEMENTS = 3_000_000  # that the reference goes through for one call

MODE = st.sampled_from(["avg", "max"])
ALIGN = {"aligned": st.booleans(), "mode": MODE, "convention": st.sampled_from(["torchvision", "megengine"])}
ROTATED = {"aligned": st.booleans(), "degrees": st.booleans(), "clockwise": st.booleans()}
PYRAMID = {"canonical_size": st.sampled_from([8, 3, 20])}
OFFSET_SCALE = st.sampled_from([0.125, -0.25, 1.0, 0.0])
OWN_OPTIONS = {
    "roi_align": ALIGN | {"offset": st.sampled_from([None, None, 0.25, -1.0])},
    "multiscale_roi_align": ALIGN | PYRAMID,
    "roi_align_rotated": ROTATED,
    "multiscale_roi_align_rotated": ROTATED | PYRAMID,
    "bezier_align": {"aligned": st.booleans()},
    "roi_align_3d": {"aligned": st.booleans()},
    "roi_pool": {"mode": MODE, "convention": st.sampled_from(["torchvision", "mmcv"])},
    "precise_roi_pool": {},
    "ps_roi_align": {},
    "ps_roi_pool": {},
    "deform_roi_pool": {"offset_scale": OFFSET_SCALE, "deformed": st.sampled_from([True, True, False])},
    "deform_ps_roi_pool": {
        "offset_scale": OFFSET_SCALE,
        "group_size": st.integers(1, 3),
        "classes": st.integers(1, 2),
        "parts": st.sampled_from([(2, 4), (1, 1), (3, 2), (7, 7), None]),
    },
}


def per_axis_of(values, axes):
    return st.tuples(*[st.sampled_from(values)] * axes)


@st.composite
def arguments(draw, name, exact):
    """Those of the operator's function in harness.samples, but for the number of boxes."""
    axes = 3 if name == "roi_align_3d" else 2
    pyramid, is_rotated = name.startswith("multiscale"), name.endswith("rotated")
    drawn = draw(st.fixed_dictionaries(OWN_OPTIONS[name] | {"images": st.integers(1, 4), "channels": CHANNELS}))
    # Sides that the operator rounds or widens divide exactly only by powers of two.
    by_halves = exact and (name == "deform_ps_roi_pool" or not drawn.get("aligned", True))
    bins = [2, 1, 4, 8] if by_halves else [2, 1, 3, 5, 7, 14]
    if exact and name == "bezier_align":  # a curve is cubic in the number of a bin
        bins = [2, 1, 4]
    drawn["output_size"] = draw(per_axis_of(bins if axes == 2 else bins[:3], axes))
    if is_rotated and not exact:  # a turn weighs channels by a fraction that is not exact
        drawn["orientations"] = draw(st.sampled_from([1, 1, 2, 3, 8]))
        drawn["channels"] = math.ceil(drawn["channels"] / drawn["orientations"])
    if "sampling_ratio" in getattr(samples, name)(count=0).options:
        ratios = [2, 1, 4] if by_halves else [2, 1, 3, 5]
        # An adaptive grid that is exact on one map of a pyramid is not on the next.
        fixed = name == "deform_ps_roi_pool" or (exact and pyramid)
        drawn["sampling_ratio"] = draw(per_axis_of(ratios if fixed else [-1, *ratios, 0], axes))
    size = draw(st.tuples(*[st.integers(1, 7)] * (axes - 2), SIDES, SIDES))
    if name == "precise_roi_pool" and not exact:
        # The boxes' gradient magnifies the rounding of a bin's edges by the inverse square of its width.
        drawn["output_size"] = tuple(map(min, drawn["output_size"], size))
    scales = [1.0, 0.5, 0.25] if exact else [1.0, 0.5, 0.3, 1 / 16, 1.7]
    differ_by_axis = axes == 3 or (not is_rotated and draw(st.booleans()))
    if pyramid:
        scales = draw(st.permutations(scales))[: draw(st.integers(1, len(scales)))]
        sizes = [tuple(math.ceil(side * scale) for side in size) for scale in scales]
        if differ_by_axis:
            stretch = draw(st.sampled_from([0.5, 2.0]))
            scales = [(scale, stretch * scale) for scale in scales]
        return drawn | {"sizes": sizes, "spatial_scales": scales}, size
    scale = draw(per_axis_of(scales, axes) if differ_by_axis else st.sampled_from(scales))
    if name.startswith("ps_"):
        drawn["channels"] = min(drawn["channels"], MOST_ELEMENTS // 10 // math.prod([*size, *drawn["output_size"]]) + 1)
    return drawn | {"size": size, "spatial_scale": scale}, size


def most_boxes(call):
    """As many as keep the reference quick. For each box it goes through the maps and through every sample."""
    bins, size = call.options["output_size"], call.features[0].shape[2:]
    grid = zip(bins, call.options.get("sampling_ratio", [1] * len(bins)), size, strict=True)
    points = math.prod(count * ratio if ratio > 0 else count + side for count, ratio, side in grid)
    channels = call.features[0].shape[1] // (math.prod(bins) if call.name.startswith("ps_") else 1)
    return max(MOST_ELEMENTS // (sum(maps.numel() for maps in call.features) // 4 + channels * points + 1), 2)


def in_the_form_of(call, boxes, exact, seed):
    """Turn upright boxes in pixels of the map into those that the call takes."""
    options, axes = call.options, boxes.shape[1] // 2
    mmcv = options.get("convention") == "mmcv"
    if exact and call.name in ("roi_pool", "ps_roi_pool") and not mmcv:
        boxes = with_unambiguous_bins(boxes, options["output_size"], inclusive=call.name == "roi_pool")
    scales = per_axis(options.get("spatial_scale", 1.0), axes)[::-1]
    boxes = boxes / boxes.new_tensor([1, *scales, *scales])
    if mmcv:
        boxes[:, 3:] -= 1
    if call.name == "bezier_align":
        return samples.bent(boxes, seed)
    if call.is_rotated:
        angles = noise_like(boxes[:, 0], seed) * (180 if options["degrees"] else math.pi)
        return rotated(boxes, 0 if exact else angles)
    if exact and call.name == "deform_ps_roi_pool":
        boxes[:, 3:] = boxes[:, 3:].maximum(boxes[:, 1:3])  # an inverted box would be 0.1 wide
    return boxes


@st.composite
def finite_calls(draw, name, exact):
    drawn, size = draw(arguments(name, exact))
    sample, seed = getattr(samples, name), draw(SEEDS)
    count = min(draw(COUNTS), most_boxes(sample(count=0, **drawn)))
    call = sample(count=count, **drawn)
    if exact:
        boxes = exact_boxes(count, drawn["images"], size, drawn["output_size"], drawn.get("sampling_ratio", 1), seed)
        boxes = boxes.to(draw(st.sampled_from([torch.float32, torch.float64])))
    else:
        boxes = arbitrary_boxes(count, drawn["images"], size, seed)
        call = call.to("cpu", torch.float64).with_noise()
    call = call.replace(boxes=in_the_form_of(call, draw(with_degenerate_boxes(boxes, size)), exact, seed))
    if name.startswith("multiscale") and draw(st.booleans()):
        levels = torch.randint(len(call.features), (count,), generator=seeded(seed))
        call = Call(name, call.tensors | {"levels": levels}, call.options)
    return call


def placed(call, dtypes):
    channels_last = torch.channels_last_3d if call.name == "roi_align_3d" else torch.channels_last
    return cases_of(call, dtypes, [torch.preserve_format, torch.contiguous_format, channels_last])


@st.composite
def judged_cases(draw, name, device, exact):
    """Cases that the reference can judge."""
    call = draw(with_inert_rows(draw(finite_calls(name, exact)), device))
    return draw(placed(call, FLOAT_DTYPES if exact else [torch.float64]))


@st.composite
def wild_cases(draw, name, device):
    """Cases in any dtype, with any value in their boxes and offsets."""
    call = draw(with_wild_values(draw(finite_calls(name, draw(st.booleans())))))
    return draw(placed(draw(with_inert_rows(call, device)), FLOAT_DTYPES))
