"""Spoils a few rows of boxes, offsets and levels."""

import math
import struct

import torch

from .search import flip, some_of

DENORMAL = 1e-42
NON_FINITE = [math.nan, math.inf, -math.inf]
WILD = [1e30, -1e30, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**24, 65536.0, DENORMAL, -DENORMAL, -0.0, 0.0, 1.0, -1.0]


def wild_value(rng):
    """Any finite float32, with each exponent as likely as the next."""
    bits = rng.getrandbits(1) << 31 | rng.randrange(0x7F800000)
    return rng.choice(WILD) if flip(rng) else struct.unpack("f", struct.pack("I", bits))[0]


def some_rows(rng, count):
    return some_of(rng, range(count), 0, 6)


def any_element(rng, tensor):
    return rng.randrange(tensor.numel())


def with_degenerate_boxes(rng, boxes, size, exact):
    """Flatten, invert or move upright boxes, given in pixels of the map. Exact samples stay exact.

    Other boxes only come close to a border, since there a rounding would decide on which side a sample falls.
    """
    boxes, axes = boxes.clone(), len(size)
    for row in some_rows(rng, len(boxes)):
        kind = rng.choice(["flat", "inverted", "starts on a border", "ends on a border", "denormal"])
        for axis in some_of(rng, range(axes), 1, axes):
            ends = boxes[row, 1 + axis :: axes]
            (start, end), side = ends.tolist(), size[-1 - axis]
            border = rng.choice([-1, -0.5, 0, side - 1, side - 0.5, side])
            border += 0 if exact else rng.choice([-1e-3, 1e-3]) * (1 + rng.random())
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
    return [images, -2, -0.5, 2**31, 2**32, 1e30, *NON_FINITE]


def bad_levels(maps):
    return [maps, -1, 16, 2**31, 2**32, -(2**63)]


def with_inert_rows(rng, call, device):
    """Add padding and what gives NaN. Bad images and levels do that only on CUDA; the CPU raises."""
    call = call.map(torch.clone, [name for name in call.tensors if name != call.features_name])
    offsets, levels = call.tensors.get("offsets"), call.tensors.get("levels")
    kinds = ["padding", "coordinate", "spoilt padding"] + ["offset"] * 2 * (offsets is not None)
    if device != "cpu":
        kinds += ["image"] + ["level"] * (levels is not None)
    for row in some_rows(rng, len(call.boxes))[: len(call.boxes) // 2]:
        kind = rng.choice(kinds)
        if kind in ("padding", "spoilt padding"):
            call.boxes[row, 0] = -1
        if kind in ("coordinate", "spoilt padding"):
            call.boxes[row, rng.randint(1, call.boxes.shape[1] - 1)] = rng.choice(NON_FINITE)
        elif kind == "offset":
            offsets[row].view(-1)[any_element(rng, offsets[row])] = rng.choice(NON_FINITE)
        elif kind == "image":
            call.boxes[row, 0] = rng.choice(bad_images(len(call.features[0])))
        elif kind == "level":
            levels[row] = rng.choice(bad_levels(len(call.features)))
    return call


def with_wild_values(rng, call):
    """Put any finite number into coordinates and offsets."""
    call = call.map(torch.clone, [name for name in call.tensors if name != call.features_name])
    offsets = call.tensors.get("offsets")
    for row in some_rows(rng, len(call.boxes)):
        for column in some_of(rng, range(1, call.boxes.shape[1]), 1, 16):
            call.boxes[row, column] = wild_value(rng)
    for row in some_rows(rng, 0 if offsets is None else len(offsets)):
        offsets[row].view(-1)[any_element(rng, offsets[row])] = wild_value(rng)
    return call


def rows_without_a_map(call):
    """Rows whose image or level is out of range, and which are no padding."""
    image, levels = call.boxes[:, 0], call.tensors.get("levels", torch.tensor(0))
    found = (image >= 0) & (image < len(call.features[0])) & (levels >= 0) & (levels < len(call.features))
    return ~found & (image != -1)
