"""Sliding windows as a gather along each axis, and their transpose as a scatter."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import summable
from roi_ops._onnx.refusal import refusal
from roi_ops._onnx.rows import compute_dtype


class _Axis(NamedTuple):
    dim: int  # of the image
    size: int
    windows: int
    taps: int
    pixels: Tensor  # of each tap of each window; `size` stands for a padding of zeros


def _sources(positions: Tensor, size: int, padding_mode: str) -> Tensor:
    last = size - 1
    if padding_mode == "zeros":
        return torch.where((positions >= 0) & (positions < size), positions, size)
    if padding_mode == "reflect":
        return last - (last - positions.abs()).abs()
    if padding_mode == "replicate":
        return torch.where(positions < size, positions.clamp(min=0), last)
    return torch.where(positions < 0, positions + size, torch.where(positions < size, positions, positions - size))


def _axes(
    sizes: Sequence[int],
    kernel_size: list[int],
    padding: list[int] | None,
    stride: list[int],
    dilation: list[int],
    layout: str,
    padding_after: list[int] | None,
    padding_mode: str,
    device: torch.device,
) -> Iterator[_Axis]:
    for axis, (size, taps, step, gap) in enumerate(zip(sizes, kernel_size, stride, dilation, strict=True)):
        span = gap * (taps - 1) + 1
        if padding is None:
            count = (size + step - 1) // step
            before = torch.sym_max((count - 1) * step + span - size, 0) // 2
        else:
            before = padding[axis]
            count = (size + before + (padding_after or padding)[axis] - span) // step + 1
        starts = torch.arange(count, device=device) * step - before
        positions = (starts[:, None] + torch.arange(taps, device=device) * gap).flatten()
        pixels = _sources(positions, size, padding_mode)
        yield _Axis(1 + 2 * axis if layout == "packed" else 2 + axis, size, count, taps, pixels)


def _order(layout: str, axes: int) -> list[int]:
    """Where each dimension of the layout lies in an image whose spatial axes are split into (windows, taps)."""
    if layout == "packed":
        return [0, 1, 3, 4, 2, 5, 6]
    windows, taps = range(2, 2 + 2 * axes, 2), range(3, 2 + 2 * axes, 2)
    return [0, 1, *taps, *windows] if layout == "columns" else [0, 1, *windows, *taps]


def _resized(shape: Sequence[int], dim: int, *sizes: int) -> list[int]:
    return [*shape[:dim], *sizes, *shape[dim + 1 :]]


def _refuse_complex(input: Tensor, name: str) -> None:
    if input.is_complex():
        raise refusal(f"{name} of a {input.dtype} tensor", "runtimes have no complex tensors")


def windows(
    input: Tensor,
    kernel_size: list[int],
    padding: list[int] | None,
    stride: list[int],
    dilation: list[int],
    layout: str,
    mean: bool,
    padding_after: list[int] | None = None,
    padding_mode: str = "zeros",
    weight: Tensor | None = None,
) -> Tensor:
    _refuse_complex(input, "Taking windows")
    if mean or weight is not None:
        raise refusal("windows with mean=True or a weight", "only the derivative of fold needs that")
    sizes = input.shape[1:4:2] if layout == "packed" else input.shape[2:]
    axes = list(_axes(sizes, kernel_size, padding, stride, dilation, layout, padding_after, padding_mode, input.device))
    taken = input
    for axis in reversed(axes):
        if padding_mode == "zeros":
            taken = torch.cat([taken, taken.new_zeros(_resized(taken.shape, axis.dim, 1))], axis.dim)
        shape = _resized(taken.shape, axis.dim, axis.windows, axis.taps)
        taken = taken.index_select(axis.dim, axis.pixels).reshape(shape)
    taken = taken.permute(_order(layout, len(axes)))
    if layout != "columns":
        return taken
    images, channels = input.shape[:2]
    return taken.reshape(images, channels * math.prod(kernel_size), math.prod(axis.windows for axis in axes))


def _added_back(taps: Tensor, dim: int, axis: _Axis) -> Tensor:
    pixels = axis.pixels.reshape(_resized([1] * taps.dim(), dim, axis.pixels.shape[0])).expand(taps.shape)
    sums = taps.new_zeros(_resized(taps.shape, dim, axis.size + 1)).scatter_add(dim, pixels, taps)
    return sums.narrow(dim, 0, axis.size)


def _folded(windows: Tensor, axes: list[_Axis]) -> Tensor:
    """The spatial axes of `windows` are split into (windows, taps)."""
    for axis in axes:
        windows = _added_back(windows.flatten(axis.dim, axis.dim + 1), axis.dim, axis)
    return windows


def _spread(weight: Tensor, axes: list[_Axis], rank: int) -> Tensor:
    """The weight in every window, of one image and channel."""
    one, every = [1] * rank, [1] * rank
    for index, axis in enumerate(axes):
        dim = axis.dim + index
        one[dim + 1] = every[dim + 1] = axis.taps
        every[dim] = axis.windows
    return weight.reshape(one).expand(every)


def windows_transpose(
    input: Tensor,
    kernel_size: list[int],
    padding: list[int] | None,
    stride: list[int],
    dilation: list[int],
    layout: str,
    mean: bool,
    output_size: list[int],
    padding_after: list[int] | None = None,
    padding_mode: str = "zeros",
    weight: Tensor | None = None,
) -> Tensor:
    _refuse_complex(input, "Adding windows back")
    axes = list(
        _axes(output_size, kernel_size, padding, stride, dilation, layout, padding_after, padding_mode, input.device)
    )
    # The axes are added up in turn, so their roundings add up rather than multiply.
    image = summable(input.to(compute_dtype(input)), sum(kernel_size)) if input.is_floating_point() else input.long()
    if layout == "columns":
        channels = input.shape[1] // math.prod(kernel_size)
        image = image.reshape(input.shape[0], channels, *kernel_size, *(axis.windows for axis in axes))
    order = _order(layout, len(axes))
    image = image.permute([order.index(dim) for dim in range(len(order))])
    if weight is not None:
        weights = _spread(weight.to(image.dtype), axes, image.dim())
        image = _folded(torch.where(weights == 0, weights, image * weights), axes)
        if mean:
            totals = _folded(weights, axes)
            image = torch.where(totals == 0, totals, image / totals)
        return image.to(input.dtype)
    image = _folded(image, axes)
    if mean:
        counts = image.new_ones(())
        for axis in axes:
            along = _added_back(image.new_ones(axis.pixels.shape), 0, axis)
            counts = counts * along.reshape(_resized([1] * image.dim(), axis.dim, axis.size))
        image = image / counts.clamp(min=1)
    return image.to(input.dtype)
