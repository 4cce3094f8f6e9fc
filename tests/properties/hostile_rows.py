"""Strategies that spoil a few rows of boxes, offsets and levels."""

import math

import torch
from hypothesis import strategies as st

DENORMAL = 1e-42
NON_FINITE = st.sampled_from([math.nan, math.inf, -math.inf])
WILD = st.one_of(
    st.sampled_from([1e30, -1e30, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**24, 65536.0, DENORMAL, -DENORMAL, -0.0]),
    st.floats(width=32, allow_nan=False, allow_infinity=False),
)


def some_rows(count):
    return st.lists(st.integers(0, count - 1), max_size=6, unique=True) if count else st.just([])


def positions(tensor):
    return st.integers(0, tensor.numel() - 1)


@st.composite
def with_degenerate_boxes(draw, boxes, size):
    """Flatten, invert or move upright boxes, given in pixels of the map. Exact samples stay exact."""
    boxes, axes = boxes.clone(), len(size)
    for row in draw(some_rows(len(boxes))):
        kind = draw(st.sampled_from(["flat", "inverted", "starts on a border", "ends on a border", "denormal"]))
        for axis in draw(st.sets(st.integers(0, axes - 1), min_size=1)):
            ends = boxes[row, 1 + axis :: axes]
            (start, end), side = ends.tolist(), size[-1 - axis]
            border = draw(st.sampled_from([-1, -0.5, 0, side - 1, side - 0.5, side]))
            spans = {
                "flat": (border, border),
                "inverted": (end, start),
                "starts on a border": (border, border + end - start),
                "ends on a border": (border - end + start, border),
                "denormal": (DENORMAL, end - start),
            }
            ends.copy_(ends.new_tensor(spans[kind]))
    return boxes


def bad_images(images):
    return st.one_of(st.sampled_from([images, -2, -0.5, 2**31, 2**32, 1e30]), NON_FINITE)


def bad_levels(maps):
    return st.sampled_from([maps, -1, 16, 2**31, 2**32, -(2**63)])


@st.composite
def with_inert_rows(draw, call, device):
    """Add padding and what gives NaN. Bad images and levels do that only on CUDA; the CPU raises."""
    call = call.map(torch.clone, [name for name in call.tensors if name != call.features_name])
    offsets, levels = call.tensors.get("offsets"), call.tensors.get("levels")
    kinds = ["padding", "coordinate", "spoilt padding"] + ["offset"] * 2 * (offsets is not None)
    if device != "cpu":
        kinds += ["image"] + ["level"] * (levels is not None)
    for row in draw(some_rows(len(call.boxes)))[: len(call.boxes) // 2]:
        kind = draw(st.sampled_from(kinds))
        if kind in ("padding", "spoilt padding"):
            call.boxes[row, 0] = -1
        if kind in ("coordinate", "spoilt padding"):
            call.boxes[row, draw(st.integers(1, call.boxes.shape[1] - 1))] = draw(NON_FINITE)
        elif kind == "offset":
            offsets[row].view(-1)[draw(positions(offsets[row]))] = draw(NON_FINITE)
        elif kind == "image":
            call.boxes[row, 0] = draw(bad_images(len(call.features[0])))
        elif kind == "level":
            levels[row] = draw(bad_levels(len(call.features)))
    return call


@st.composite
def with_wild_values(draw, call):
    """Put any finite number into coordinates and offsets."""
    call = call.map(torch.clone, [name for name in call.tensors if name != call.features_name])
    offsets = call.tensors.get("offsets")
    for row in draw(some_rows(len(call.boxes))):
        for column in draw(st.sets(st.integers(1, call.boxes.shape[1] - 1), min_size=1)):
            call.boxes[row, column] = draw(WILD)
    for row in draw(some_rows(0 if offsets is None else len(offsets))):
        offsets[row].view(-1)[draw(positions(offsets[row]))] = draw(WILD)
    return call


def rows_without_a_map(call):
    """Rows whose image or level is out of range, and which are no padding."""
    image, levels = call.boxes[:, 0], call.tensors.get("levels", torch.tensor(0))
    found = (image >= 0) & (image < len(call.features[0])) & (levels >= 0) & (levels < len(call.features))
    return ~found & (image != -1)
