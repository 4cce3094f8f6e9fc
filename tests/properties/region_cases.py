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
from reference.common import per_axis

from .cases import CHANNELS, SEEDS, case_of
from .hostile_rows import with_degenerate_boxes, with_inert_rows, with_wild_values
from .search import flip, some_of

COUNTS = [3, 1, 2, 9, 20, 33, 70, 300, 0]
SIDES = [6, 1, 2, 3, 8, 11, 16, 17, 33, 70]
MOST_ELEMENTS = 3_000_000  # that the reference goes through for one call

FLAG = [False, True]
MODE = ["avg", "max"]
ALIGN = {"aligned": FLAG, "mode": MODE, "convention": ["torchvision", "megengine"]}
ROTATED = {"aligned": FLAG, "degrees": FLAG, "clockwise": FLAG}
PYRAMID = {"canonical_size": [8, 3, 20]}
OFFSET_SCALE = [0.125, -0.25, 1.0, 0.0]
OWN_OPTIONS = {
    "roi_align": ALIGN | {"offset": [None, None, 0.25, -1.0]},
    "multiscale_roi_align": ALIGN | PYRAMID,
    "roi_align_rotated": ROTATED,
    "multiscale_roi_align_rotated": ROTATED | PYRAMID,
    "bezier_align": {"aligned": FLAG},
    "roi_align_3d": {"aligned": FLAG},
    "roi_pool": {"mode": MODE, "convention": ["torchvision", "mmcv"]},
    "precise_roi_pool": {},
    "ps_roi_align": {},
    "ps_roi_pool": {},
    "deform_roi_pool": {"offset_scale": OFFSET_SCALE, "deformed": [True, True, False]},
    "deform_ps_roi_pool": {
        "offset_scale": OFFSET_SCALE,
        "group_size": [1, 2, 3],
        "classes": [1, 2],
        "parts": [(2, 4), (1, 1), (3, 2), (7, 7), None],
    },
}


def per_axis_of(rng, values, axes):
    return tuple(rng.choices(values, k=axes))


def arguments(rng, name, exact):
    """Those of the operator's function in harness.samples, but for the number of boxes."""
    axes = 3 if name == "roi_align_3d" else 2
    pyramid, is_rotated = name.startswith("multiscale"), name.endswith("rotated")
    drawn = {key: rng.choice(values) for key, values in OWN_OPTIONS[name].items()}
    drawn |= {"images": rng.randint(1, 4), "channels": rng.choice(CHANNELS)}
    # Sides that the operator rounds or widens divide exactly only by powers of two.
    by_halves = exact and (name == "deform_ps_roi_pool" or not drawn.get("aligned", True))
    bins = [2, 1, 4, 8] if by_halves else [2, 1, 3, 5, 7, 14]
    if exact and name == "bezier_align":  # a curve is cubic in the number of a bin
        bins = [2, 1, 4]
    drawn["output_size"] = per_axis_of(rng, bins if axes == 2 else bins[:3], axes)
    if is_rotated and not exact:  # a turn weighs channels by a fraction that is not exact
        drawn["orientations"] = rng.choice([1, 1, 2, 3, 8])
        drawn["channels"] = math.ceil(drawn["channels"] / drawn["orientations"])
    if "sampling_ratio" in getattr(samples, name)(count=0).options:
        ratios = [2, 1, 4] if by_halves else [2, 1, 3, 5]
        # An adaptive grid that is exact on one map of a pyramid is not on the next.
        fixed = name == "deform_ps_roi_pool" or (exact and pyramid)
        drawn["sampling_ratio"] = per_axis_of(rng, ratios if fixed else [-1, *ratios, 0], axes)
    size = per_axis_of(rng, range(1, 8), axes - 2) + per_axis_of(rng, SIDES, 2)
    if name == "precise_roi_pool" and not exact:
        # The boxes' gradient magnifies the rounding of a bin's edges by the inverse square of its width.
        drawn["output_size"] = tuple(map(min, drawn["output_size"], size))
    scales = [1.0, 0.5, 0.25] if exact else [1.0, 0.5, 0.3, 1 / 16, 1.7]
    differ_by_axis = axes == 3 or (not is_rotated and flip(rng))
    if pyramid:
        scales = some_of(rng, scales, 1, len(scales))
        sizes = [tuple(math.ceil(side * scale) for side in size) for scale in scales]
        if differ_by_axis:
            stretch = rng.choice([0.5, 2.0])
            scales = [(scale, stretch * scale) for scale in scales]
        return drawn | {"sizes": sizes, "spatial_scales": scales}, size
    scale = per_axis_of(rng, scales, axes) if differ_by_axis else rng.choice(scales)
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


def finite_call(rng, name, exact):
    drawn, size = arguments(rng, name, exact)
    sample, seed = getattr(samples, name), rng.choice(SEEDS)
    count = min(rng.choice(COUNTS), most_boxes(sample(count=0, **drawn)))
    call = sample(count=count, **drawn)
    if exact:
        boxes = exact_boxes(count, drawn["images"], size, drawn["output_size"], drawn.get("sampling_ratio", 1), seed)
        boxes = boxes.to(rng.choice([torch.float32, torch.float64]))
    else:
        boxes = arbitrary_boxes(count, drawn["images"], size, seed)
        call = call.to("cpu", torch.float64).with_noise()
    call = call.replace(boxes=in_the_form_of(call, with_degenerate_boxes(rng, boxes, size, exact), exact, seed))
    if name.startswith("multiscale") and flip(rng):
        levels = torch.randint(len(call.features), (count,), generator=seeded(seed))
        call = Call(name, call.tensors | {"levels": levels}, call.options)
    return call


def placed(rng, call, dtypes):
    channels_last = torch.channels_last_3d if call.name == "roi_align_3d" else torch.channels_last
    return case_of(rng, call, dtypes, [torch.preserve_format, torch.contiguous_format, channels_last])


def judged_case(rng, name, device, exact):
    """A case that the reference can judge."""
    call = with_inert_rows(rng, finite_call(rng, name, exact), device)
    return placed(rng, call, FLOAT_DTYPES if exact else [torch.float64])


def wild_case(rng, name, device):
    """A case in any dtype, with any value in its boxes and offsets."""
    call = with_wild_values(rng, finite_call(rng, name, flip(rng)))
    return placed(rng, with_inert_rows(rng, call, device), FLOAT_DTYPES)
