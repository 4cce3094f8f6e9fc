"""Sliding windows and their transposes."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from roi_ops import _arguments as check
from roi_ops import _fallback, _scripting, _tracing, _trial
from roi_ops._arguments import PerAxis, is_scripting
from roi_ops._module import OperatorModule

Padding = PerAxis | Literal["same", "valid"]


def _named_padding(padding: str, axes: int) -> list[int] | None:
    if padding not in ("same", "valid"):
        raise ValueError(f"padding must be 'same', 'valid' or ints, but is '{padding}'")
    return None if padding == "same" else [0] * axes


def _geometry(
    axes: int, kernel_size: PerAxis, padding: Padding, stride: PerAxis, dilation: PerAxis
) -> tuple[list[int], list[int] | None, list[int], list[int]]:
    sides = _named_padding(padding, axes) if isinstance(padding, str) else check.per_axis(padding, "padding", axes)
    return (
        check.per_axis(kernel_size, "kernel_size", axes),
        sides,
        check.per_axis(stride, "stride", axes),
        check.per_axis(dilation, "dilation", axes),
    )


def _rank(tensor: Tensor, name: str, ranks: tuple[int, ...], shapes: str) -> int:
    rank = check.tensor(tensor, name).dim()
    if rank not in ranks:
        allowed = f"{', '.join(map(str, ranks[:-1]))} or {ranks[-1]}"
        raise ValueError(
            f"{name} must have rank {allowed}, as {shapes}, but has rank {rank} and shape {tuple(tensor.shape)}"
        )
    return rank


def _axes_of(value: PerAxis, name: str, default: int) -> int:
    value = check.entries(value)
    axes = len(value) if isinstance(value, (list, tuple)) else default
    if not 1 <= axes <= 3:
        raise ValueError(f"{name} must have 1, 2 or 3 entries, one for each spatial axis, but is {value}")
    return axes


def _is_mean(reduce: str) -> bool:
    if reduce not in ("sum", "mean"):
        raise ValueError(f"reduce must be 'sum' or 'mean', but is '{reduce}'")
    return reduce == "mean"


def sliding_window(
    input: Tensor, kernel_size: PerAxis, *, padding: Padding = 0, stride: PerAxis = 1, dilation: PerAxis = 1
) -> Tensor:
    """Copies out every window of an input with 1, 2 or 3 spatial axes, of any dtype.

    Args:
        input: (N, C, *size).
        kernel_size: Taps of a window. This and the other settings are an int, or one for each spatial axis.
        padding: Zeros on both sides. ``"same"`` gives ``ceil(size / stride)`` windows, and ``"valid"`` is 0.
        stride: From window to window.
        dilation: From tap to tap.

    Returns:
        (N, C, *windows, *kernel_size), contiguous.
    """
    axes = _rank(input, "input", (3, 4, 5), "(N, C) and 1 to 3 spatial axes") - 2
    geometry = _geometry(axes, kernel_size, padding, stride, dilation)
    windows: Tensor = torch.ops.roi_ops.windows.default(input, *geometry, "windows", False)
    return windows


def images2neibs(
    input: Tensor, kernel_size: PerAxis, *, padding: Padding = 0, stride: PerAxis = 1, dilation: PerAxis = 1
) -> Tensor:
    """:func:`sliding_window` over the height and width of images, plain or packed.

    (N, C, H, W) gives (N, C, OH, OW, kh, kw), and the packed (N, H, C/4, W, 4) gives (N, OH, C/4, OW, kh, kw, 4).
    """
    rank = _rank(input, "input", (4, 5), "(N, C, H, W) or (N, H, C/4, W, 4)")
    geometry = _geometry(2, kernel_size, padding, stride, dilation)
    windows: Tensor = torch.ops.roi_ops.windows.default(input, *geometry, "packed" if rank == 5 else "windows", False)
    return windows


def sliding_window_transpose(
    windows: Tensor,
    output_size: PerAxis,
    *,
    padding: Padding = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    reduce: str = "sum",
) -> Tensor:
    """Adds windows back onto the pixels that :func:`sliding_window` or :func:`images2neibs` took them from.

    Args:
        windows: (N, C, *windows, *kernel_size), or the packed (N, OH, C/4, OW, kh, kw, 4).
        output_size: The spatial size of the result.
        reduce: ``"sum"``, or ``"mean"`` of the windows on each pixel. A pixel that none reaches is 0.

    The other arguments are those that the windows were taken with.
    """
    rank = _rank(windows, "windows", (4, 6, 7, 8), "(N, C, *windows, *kernel_size) or packed")
    axes = (rank - 2) // 2
    kernel_size = [size if _tracing.is_tracing() else int(size) for size in windows.shape[2 + axes : 2 + 2 * axes]]
    image: Tensor = torch.ops.roi_ops.windows_transpose.default(
        windows,
        *_geometry(axes, kernel_size, padding, stride, dilation),
        "packed" if rank == 7 else "windows",
        _is_mean(reduce),
        check.per_axis(output_size, "output_size", axes),
    )
    return image


def unfold(
    input: Tensor, kernel_size: PerAxis, dilation: PerAxis = 1, padding: Padding = 0, stride: PerAxis = 1
) -> Tensor:
    """``torch.nn.functional.unfold`` for every dtype, 1 to 3 spatial axes, and ``padding="same"``.

    (N, C, *size) gives (N, C * taps, windows), and N may be left out. A sequence as ``kernel_size`` gives the number
    of spatial axes; with an int, a 5-D input has three and any other has two.
    """
    axes = _axes_of(kernel_size, "kernel_size", 3 if check.tensor(input, "input").dim() == 5 else 2)
    shapes = f"(C, *size) or (N, C, *size) with the {axes} spatial axes of kernel_size"
    batched = _rank(input, "input", (axes + 1, axes + 2), shapes) == axes + 2
    geometry = _geometry(axes, kernel_size, padding, stride, dilation)
    columns: Tensor = torch.ops.roi_ops.windows.default(input if batched else input[None], *geometry, "columns", False)
    return columns if batched else columns.squeeze(0)


def fold(
    input: Tensor,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
    *,
    reduce: str = "sum",
) -> Tensor:
    """``torch.nn.functional.fold`` for all that :func:`unfold` takes.

    (N, C * taps, windows) gives (N, C, *output_size), and N may be left out. With ``reduce="mean"``, each pixel is the
    mean of the windows on it, which rebuilds an image from overlapping patches; a pixel that none reaches is 0.
    """
    axes = _axes_of(output_size, "output_size", _axes_of(kernel_size, "kernel_size", 2))
    batched = _rank(input, "input", (2, 3), "(C * taps, windows) or (N, C * taps, windows)") == 3
    image: Tensor = torch.ops.roi_ops.windows_transpose.default(
        input if batched else input[None],
        *_geometry(axes, kernel_size, padding, stride, dilation),
        "columns",
        _is_mean(reduce),
        check.per_axis(output_size, "output_size", axes),
    )
    return image if batched else image.squeeze(0)


class _WindowModule(OperatorModule):
    """TorchScript cannot compile the functions, so there `forward` leaves all checks of shapes to the operators."""

    if TYPE_CHECKING:  # TorchScript would take annotations for the types of the attributes
        kernel_size: Any
        padding: Any
        stride: Any
        dilation: Any

    def _axes(self, default: int) -> int:
        """The spatial axes of the inputs that the settings suit."""
        for name in self._settings:
            if 1 <= (axes := _trial.length(vars(self).get(name))) <= 3:
                return axes
        return default

    def _check_settings(self, call: Callable[[Tensor], Tensor], rank: int) -> None:
        _trial.check_settings(self, call, (0, 0) + (1,) * (rank - 2), allow=_trial.WINDOWS_DO_NOT_FIT)

    def _call_or_fall_back(self, function: Callable[..., Tensor], input: Tensor) -> Tensor:
        if not self._original:
            return self._call(function, input)
        cause = _fallback.obstacle(input)
        if isinstance(input, torch.fx.Proxy):
            cause = "a graph of torch.fx would lose this fallback, and could not be scripted"
        ours = partial(self._call, function)
        return _fallback.serve_swapped(self, ours, cause, input, refusals=_fallback.WINDOW_REFUSALS)

    def _scripted_geometry(self, kernel: list[int]) -> tuple[list[int], list[int] | None, list[int], list[int]]:
        axes = len(kernel)
        padding = self.padding
        sides = _named_padding(padding, axes) if isinstance(padding, str) else _scripting.per_axis(padding, axes)
        return kernel, sides, _scripting.per_axis(self.stride, axes), _scripting.per_axis(self.dilation, axes)

    def _scripted_windows(self, input: Tensor, kernel: list[int], layout: str) -> Tensor:
        windows: Tensor = torch.ops.roi_ops.windows(input, *self._scripted_geometry(kernel), layout, False)
        return windows

    def _scripted_transpose(self, input: Tensor, kernel: list[int], layout: str, reduce: str, size: Any) -> Tensor:
        image: Tensor = torch.ops.roi_ops.windows_transpose(
            input, *self._scripted_geometry(kernel), layout, _is_mean(reduce), _scripting.per_axis(size, len(kernel))
        )
        return image


class _TakesWindows(_WindowModule):
    _settings: ClassVar[tuple[str, ...]] = ("kernel_size", "padding", "stride", "dilation")

    def __init__(
        self, kernel_size: PerAxis, *, padding: Padding = 0, stride: PerAxis = 1, dilation: PerAxis = 1
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.padding, self.stride, self.dilation = padding, stride, dilation
        function, rank = self._function_and_rank()
        call = partial(function, kernel_size=kernel_size, padding=padding, stride=stride, dilation=dilation)
        self._check_settings(call, rank)

    def _function_and_rank(self) -> tuple[Callable[..., Tensor], int]:
        return images2neibs, 4


class SlidingWindow(_TakesWindows):
    """:func:`sliding_window` as a module."""

    def _function_and_rank(self) -> tuple[Callable[..., Tensor], int]:
        return sliding_window, 2 + self._axes(1)

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(sliding_window, input)
        return self._scripted_windows(input, _scripting.per_axis(self.kernel_size, input.dim() - 2), "windows")


class Images2Neibs(_TakesWindows):
    """:func:`images2neibs` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(images2neibs, input)
        layout = "packed" if input.dim() == 5 else "windows"
        return self._scripted_windows(input, _scripting.per_axis(self.kernel_size, 2), layout)


class Unfold(_WindowModule, nn.Unfold):
    """:func:`unfold` as a module, which is a ``torch.nn.Unfold``."""

    _settings = _TakesWindows._settings

    def __init__(self, kernel_size: PerAxis, dilation: PerAxis = 1, padding: Padding = 0, stride: PerAxis = 1) -> None:
        super().__init__(kernel_size, dilation, padding, stride)  # type: ignore[arg-type]
        self._check_settings(self.forward, 2 + self._axes(2))

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            return self._call_or_fall_back(unfold, input)
        kernel = _scripting.per_axis(self.kernel_size, 3 if input.dim() == 5 else 2)
        batched = input.dim() != len(kernel) + 1
        columns = self._scripted_windows(input if batched else input[None], kernel, "columns")
        return columns if batched else columns.squeeze(0)


class SlidingWindowTranspose(_WindowModule):
    """:func:`sliding_window_transpose` as a module."""

    _settings = ("output_size", "padding", "stride", "dilation", "reduce")

    def __init__(
        self,
        output_size: PerAxis,
        *,
        padding: Padding = 0,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        reduce: str = "sum",
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.padding, self.stride, self.dilation = padding, stride, dilation
        self.reduce = reduce
        self._check_settings(self.forward, 2 + 2 * self._axes(1))

    def forward(self, windows: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(sliding_window_transpose, windows)
        axes = (windows.dim() - 2) // 2
        kernel = list(windows.shape[2 + axes : 2 + 2 * axes])
        layout = "packed" if windows.dim() == 7 else "windows"
        return self._scripted_transpose(windows, kernel, layout, self.reduce, self.output_size)


class Fold(_WindowModule, nn.Fold):
    """:func:`fold` as a module, which is a ``torch.nn.Fold``."""

    _settings = ("output_size", "kernel_size", "dilation", "padding", "stride", "reduce")

    def __init__(
        self,
        output_size: PerAxis,
        kernel_size: PerAxis,
        dilation: PerAxis = 1,
        padding: Padding = 0,
        stride: PerAxis = 1,
        *,
        reduce: str = "sum",
    ) -> None:
        super().__init__(output_size, kernel_size, dilation, padding, stride)  # type: ignore[arg-type]
        self.reduce = reduce
        self._check_settings(self.forward, 3)

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            # torch's Fold can only sum.
            return self._call_or_fall_back(fold, input) if self.reduce == "sum" else self._call(fold, input)
        kernel = _scripting.per_axis(self.kernel_size, len(_scripting.per_axis(self.output_size, 2)))
        batched = input.dim() != 2
        columns = input if batched else input[None]
        image = self._scripted_transpose(columns, kernel, "columns", self.reduce, self.output_size)
        return image if batched else image.squeeze(0)
