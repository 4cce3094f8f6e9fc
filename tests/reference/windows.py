import math

import torch

from .common import per_axis


def padding_sides(padding, length, reach, step):
    if padding != "same":
        return per_axis(padding)
    both = max((math.ceil(length / step) - 1) * step + reach + 1 - length, 0)
    return both // 2, both - both // 2


def repeated(position, length, padding_mode):
    if padding_mode == "reflect":
        turn = position % max(2 * length - 2, 1)
        return turn.minimum(2 * length - 2 - turn)
    return {"zeros": position, "replicate": position.clamp(0, length - 1), "circular": position % length}[padding_mode]


def pixel_numbers(size, kernel_size, padding, stride, dilation, padding_mode="zeros"):
    """For every (window..., tap...), the row-major number of its pixel, or one past the last if it is outside."""
    axes = len(size)
    number, inside = torch.tensor(0), torch.tensor(True)
    parameters = (per_axis(value, axes) for value in (kernel_size, padding, stride, dilation))
    for axis, (length, kernel, pad, step, spread) in enumerate(zip(size, *parameters, strict=True)):
        reach = spread * (kernel - 1)
        before, after = padding_sides(pad, length, reach, step)
        windows = (length + before + after - reach - 1) // step + 1
        shape = [1] * (2 * axes)
        shape[axis], shape[axes + axis] = windows, kernel
        position = (torch.arange(windows)[:, None] * step - before + torch.arange(kernel) * spread).view(shape)
        position = repeated(position, length, padding_mode)
        number = number * length + position
        inside = inside & (position >= 0) & (position < length)
    return number.where(inside, math.prod(size))


def sliding_window(input, kernel_size, *, padding=0, stride=1, dilation=1, padding_mode="zeros"):
    pixels = torch.cat([input.flatten(2), input.new_zeros(*input.shape[:2], 1)], dim=2)
    return pixels[:, :, pixel_numbers(input.shape[2:], kernel_size, padding, stride, dilation, padding_mode)]


def sliding_window_transpose(windows, output_size, *, padding=0, stride=1, dilation=1, reduce="sum", weight=None):
    if windows.dim() == 7:
        options = {"padding": padding, "stride": stride, "dilation": dilation, "reduce": reduce, "weight": weight}
        lanes = [sliding_window_transpose(lane.transpose(1, 2), output_size, **options) for lane in windows.unbind(-1)]
        return torch.stack(lanes, dim=-1).transpose(1, 2)
    axes = windows.dim() // 2 - 1
    size = per_axis(output_size, axes)
    numbers = pixel_numbers(size, windows.shape[-axes:], padding, stride, dilation).flatten()

    def added(values):
        return values.new_zeros(*values.shape[:2], math.prod(size) + 1).index_add(2, numbers, values.flatten(2))

    pixels = added(windows if weight is None else windows * weight)
    if reduce == "mean":
        totals = added((torch.ones(()) if weight is None else weight).expand(1, 1, *windows.shape[2:]))
        pixels = pixels / totals.where(totals != 0, 1) * (totals != 0)
    return pixels[:, :, :-1].unflatten(2, size)


def images2neibs(input, kernel_size, **options):
    if input.dim() == 4:
        return sliding_window(input, kernel_size, **options)
    lanes = [sliding_window(lane.transpose(1, 2), kernel_size, **options) for lane in input.unbind(-1)]
    return torch.stack(lanes, dim=-1).transpose(1, 2)


def unfold(input, kernel_size, dilation=1, padding=0, stride=1, **options):
    axes = input.dim() - 2
    windows = sliding_window(input, kernel_size, padding=padding, stride=stride, dilation=dilation, **options)
    return windows.flatten(2 + axes).flatten(2, 1 + axes).transpose(2, 3).flatten(1, 2)


def fold(input, output_size, kernel_size, dilation=1, padding=0, stride=1, **options):
    size = per_axis(output_size)
    shape = pixel_numbers(size, kernel_size, padding, stride, dilation).shape
    taps = math.prod(shape[len(size) :])
    channels = input.shape[1] // taps
    windows = input.unflatten(1, (channels, taps)).transpose(2, 3).reshape(len(input), channels, *shape)
    return sliding_window_transpose(windows, size, padding=padding, stride=stride, dilation=dilation, **options)
