"""Sliding windows in both result layouts, against the two ways that PyTorch has to make them.

Their padding modes, means and weights are measured against our own plain call on the same shapes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import roi_ops

from ..case import Case, Contender, Setting
from ..workloads import WINDOWS

Windows = tuple[tuple[int, ...], int, int, int]  # input shape, kernel, stride, padding
Way = Callable[..., torch.Tensor]

PADDED = {name: load for name, load in WINDOWS.items() if load[3] > 0} | {
    "conv7": ((4, 32, 56, 56), 7, 1, 3),
    "one_image": ((1, 1, 512, 512), 8, 1, 4),
    "tiles": ((1, 3, 2048, 2048), 256, 192, 32),
}


def _window_view(input: torch.Tensor, kernel: int, *, stride: int, padding: int) -> torch.Tensor:
    """(N, C, OH, OW, k, k), with no copy unless there is padding."""
    padded = functional.pad(input, [padding] * 4) if padding else input
    return padded.unfold(2, kernel, stride).unfold(3, kernel, stride)


def _columns_from_view(input: torch.Tensor, kernel: int, **steps: int) -> torch.Tensor:
    return _window_view(input, kernel, **steps).permute(0, 1, 4, 5, 2, 3).contiguous().flatten(4).flatten(1, 3)


def _windows_from_view(input: torch.Tensor, kernel: int, **steps: int) -> torch.Tensor:
    return _window_view(input, kernel, **steps).contiguous()


def _windows_from_columns(input: torch.Tensor, kernel: int, *, stride: int, padding: int) -> torch.Tensor:
    images, channels, height, _ = input.shape
    rows = (height + 2 * padding - kernel) // stride + 1
    columns = functional.unfold(input, kernel, stride=stride, padding=padding)
    return columns.view(images, channels, kernel, kernel, rows, -1).permute(0, 1, 4, 5, 2, 3).contiguous()


def _case(load: Windows, setting: Setting, ours: Way, by_columns: Way, by_view: Way) -> Case:
    shape, kernel, stride, padding = load
    input = setting.leaf(torch.randn(shape, device=setting.device))

    def contender(name: str, way: Way) -> Contender:
        return Contender(name, partial(way, input, kernel, stride=stride, padding=padding), [input])

    peers = [contender("F.unfold", by_columns), contender("Tensor.unfold", by_view)]
    return Case(contender("roi_ops", ours), peers, input.nbytes)


def unfold(load: Windows, setting: Setting) -> Case:
    return _case(load, setting, roi_ops.unfold, functional.unfold, _columns_from_view)


def sliding_window(load: Windows, setting: Setting) -> Case:
    return _case(load, setting, roi_ops.sliding_window, _windows_from_columns, _windows_from_view)


def padded(load: Windows, setting: Setting, take: Way, padding_mode: str) -> Case:
    shape, kernel, stride, padding = load
    input = setting.leaf(torch.randn(shape, device=setting.device))
    plain = partial(take, input, kernel, stride=stride, padding=padding)
    ours = Contender("roi_ops", partial(plain, padding_mode=padding_mode), [input])
    return Case(ours, [Contender("own zeros", plain, [input])], input.nbytes, comparable=False, close=True)


def blended(load: Windows, setting: Setting, *, columns: bool, weighted: bool) -> Case:
    """A mean by `fold` if `columns`, or else by `sliding_window_transpose`."""
    shape, kernel, stride, padding = load
    take: Way = roi_ops.unfold if columns else roi_ops.sliding_window
    add: Way = partial(roi_ops.fold, kernel_size=kernel) if columns else roi_ops.sliding_window_transpose
    windows = setting.leaf(take(torch.randn(shape, device=setting.device), kernel, stride=stride, padding=padding))
    bell = torch.hann_window(kernel + 2, periodic=False)[1:-1]
    weight = setting.coordinates(bell.outer(bell)) if weighted else None
    plain = partial(add, windows, shape[2:], stride=stride, padding=padding)
    ours = Contender("roi_ops", partial(plain, reduce="mean", weight=weight), [windows])
    return Case(ours, [Contender("own sum", plain, [windows])], windows.nbytes, comparable=False, close=True)


def weight_gradient(load: Windows, setting: Setting) -> Case:
    """A weighted mean by `fold`, in which only the weight takes a gradient."""
    shape, kernel, stride, padding = load
    steps: dict[str, Any] = {"kernel_size": kernel, "stride": stride, "padding": padding}
    columns = functional.unfold(torch.randn(shape, device=setting.device, dtype=setting.dtype), **steps).normal_()
    weight = setting.coordinates(torch.rand(kernel, kernel) + 0.5).requires_grad_()

    def add(values: torch.Tensor) -> torch.Tensor:
        return functional.fold(values, shape[2:], **steps)

    def eager() -> torch.Tensor:
        taps = weight.view(1, -1, 1)
        totals = add(taps.expand(-1, -1, columns.shape[2])).clamp(min=0.1)  # where no window lies
        return (add(columns * taps.repeat(1, shape[1], 1)) / totals).to(columns.dtype)

    ours = Contender(
        "roi_ops", partial(roi_ops.fold, columns, shape[2:], **steps, reduce="mean", weight=weight), [weight]
    )
    return Case(ours, [Contender("eager PyTorch", eager, [weight])], columns.nbytes)


OPTIONS: dict[str, Callable[[Windows, Setting], Case]] = {
    "unfold_reflect": partial(padded, take=roi_ops.unfold, padding_mode="reflect"),
    "unfold_replicate": partial(padded, take=roi_ops.unfold, padding_mode="replicate"),
    "unfold_circular": partial(padded, take=roi_ops.unfold, padding_mode="circular"),
    "sliding_window_reflect": partial(padded, take=roi_ops.sliding_window, padding_mode="reflect"),
    "fold_mean": partial(blended, columns=True, weighted=False),
    "fold_weighted": partial(blended, columns=True, weighted=True),
    "transpose_weighted": partial(blended, columns=False, weighted=True),
    "fold_weight_gradient": weight_gradient,
}
