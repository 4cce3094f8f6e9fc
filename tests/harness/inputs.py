"""Inputs on which rounding cannot change a decision.

Values fit every float dtype and samples lie on multiples of 1/64, so float32 interpolates them exactly. Borders and
ties then fall as they do in float64, one reference serves all dtypes, and tolerances only have to cover the sums.
"""

import functools
import itertools
import math

import pytest
import torch
from reference.common import per_axis, round_half_away

FLOAT_DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
BYTE_DTYPES = [torch.uint8, torch.bool]

wide_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def exact_values(*shape, seed=0):
    return torch.randint(-128, 128, shape, generator=seeded(seed), dtype=torch.float32) / 64


def noise_like(tensor, seed=0):
    return torch.randn(tensor.shape, generator=seeded(seed), dtype=torch.float64).to(tensor)


def untidy_bool(flags):
    """The same values, with any byte but 0 for true. Pillow's 1-bit images have 255."""
    bytes = torch.randint(1, 256, flags.shape, generator=seeded(0), dtype=torch.uint8).to(flags.device)
    return torch.empty_like(flags, dtype=torch.uint8).copy_(bytes * flags).view(torch.bool)


def ramp(device="cpu", dtype=torch.float32):
    return torch.arange(36, device=device).view(1, 1, 6, 6).to(dtype)


def exact_sides(sides, bins, ratio):
    """Round sides up until the distance between samples is a multiple of 1/32."""
    samples = bins * (ratio if ratio > 0 else (sides / bins).ceil())
    return (sides / samples * 32).ceil() / 32 * samples


def exact_boxes(count, images, size, output_size, sampling_ratio, seed=0):
    """Boxes from small to as large as the image or volume, some overhanging, in shuffled image order."""
    generator = seeded(seed)
    shares = torch.linspace(0.15, 1, count)[torch.randperm(count, generator=generator)]
    starts, ends = [], []
    grids = (per_axis(setting, len(size)) for setting in (output_size, sampling_ratio))
    for extent, bins, ratio in zip(size, *grids, strict=True):
        sides = exact_sides(extent * shares * (0.7 + 0.5 * torch.rand(count, generator=generator)), bins, ratio)
        start = ((extent * torch.rand(count, generator=generator) - sides / 2) * 8).round() / 8
        starts.insert(0, start)
        ends.insert(0, start + sides)
    image = torch.randperm(count, generator=generator) % max(images, 1)
    return torch.stack([image.float(), *starts, *ends], dim=1)


def arbitrary_boxes(count, images, size, seed=0):
    """Float64 boxes whose coordinates use every bit."""
    boxes = exact_boxes(count, images, size, 1, 1, seed).double()
    boxes[:, 1:] += 0.01 * noise_like(boxes[:, 1:], seed)
    return boxes


def boxes_between(coordinates):
    """Boxes with every pair of these as the ends of each axis, each on an image of its own."""
    spans = list(itertools.combinations(coordinates, 2))
    return torch.tensor([[image, x1, spans[~image][0], x2, spans[~image][1]] for image, (x1, x2) in enumerate(spans)])


def with_unambiguous_bins(boxes, output_size, *, inclusive):
    """Grow the boxes until float32 and float64 cut their rounded sides into the same bins of whole pixels."""

    def edges(side, bins, dtype):
        positions = torch.arange(bins + 1, dtype=dtype) * (torch.tensor(side, dtype=dtype) / bins)
        return positions.floor().tolist(), positions.ceil().tolist()

    def ambiguous(first, last, bins):
        side = max(round_half_away(last.item()) - round_half_away(first.item()) + inclusive, 1)
        return edges(side, bins, torch.float32) != edges(side, bins, torch.float64)

    boxes = boxes.clone()
    for box in boxes:
        for column, bins in zip((2, 1), per_axis(output_size), strict=True):
            while ambiguous(box[column], box[column + 2], bins):
                box[column + 2] += 1
    return boxes


def keeping_bytes(layout):
    """torch's copies would tidy a bool tensor."""

    @functools.wraps(layout)
    def arranged(tensor):
        return layout(tensor.view(torch.uint8)).view(torch.bool) if tensor.dtype == torch.bool else layout(tensor)

    return arranged


@keeping_bytes
def contiguous(tensor):
    return tensor.contiguous()


@keeping_bytes
def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 1 else tensor.contiguous()


@keeping_bytes
def reversed_axes(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def view_in_poison(tensor, strides, start):
    """The same values in a buffer whose other elements spoil any result that reads them."""
    span = start + sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True)) + 9
    buffer = tensor.new_full((span,), math.nan if tensor.is_floating_point() else 99)
    return buffer.as_strided(tensor.shape, strides, start).copy_(tensor)


@keeping_bytes
def every_other(tensor):
    return view_in_poison(tensor, [2 * stride for stride in tensor.contiguous().stride()], 0)


@keeping_bytes
def cropped(tensor):
    return view_in_poison(tensor, torch.empty([size + 1 for size in tensor.shape], device="meta").stride(), 0)


@keeping_bytes
def channel_slice(tensor):
    if tensor.dim() == 1:  # a column of a table
        return view_in_poison(tensor, [5], 4)
    wider = torch.empty(len(tensor), tensor.shape[1] + 3, *tensor.shape[2:], device="meta")
    return view_in_poison(tensor, channels_last(wider).stride(), 0)


@keeping_bytes
def misaligned(tensor):
    return view_in_poison(tensor, tensor.contiguous().stride(), 1)


@keeping_bytes
def misaligned_channels_last(tensor):
    return view_in_poison(tensor, channels_last(tensor).stride(), 1)


FAST_LAYOUTS = [contiguous, channels_last]
ODD_LAYOUTS = [reversed_axes, every_other, cropped, channel_slice, misaligned, misaligned_channels_last]
