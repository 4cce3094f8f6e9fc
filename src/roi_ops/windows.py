"""Sliding windows and their transposes."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops import _window_settings as settings
from roi_ops._arguments import PerAxis, is_scripting
from roi_ops._module import OperatorModule
from roi_ops._torch import scripting, tracing
from roi_ops._window_settings import Padding


def _rank(tensor: Tensor, name: str, ranks: tuple[int, ...], shapes: str) -> int:
    rank = check.tensor(tensor, name).dim()
    if rank not in ranks:
        allowed = f"{', '.join(map(str, ranks[:-1]))} or {ranks[-1]}"
        raise ValueError(
            f"{name} must have rank {allowed}, as {shapes}, but has rank {rank} and shape {tuple(tensor.shape)}"
        )
    return rank


def sliding_window(
    input: Tensor,
    kernel_size: PerAxis,
    *,
    padding: Padding = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    """Copies out every window of an input with 1, 2 or 3 spatial axes, of any dtype.

    Args:
        input: (N, C, *size).
        kernel_size: Taps of a window. This and the other settings are an int, or one for each spatial axis.
        padding: Pixels on both sides, or for each axis a pair, as in ``((top, bottom), (left, right))``.
            ``"same"`` gives ``ceil(size / stride)`` windows, and ``"valid"`` is 0.
        stride: From window to window.
        dilation: From tap to tap.
        padding_mode: ``"zeros"``, or ``"reflect"``, ``"replicate"`` or ``"circular"`` as in torch's ``pad``.

    Returns:
        (N, C, *windows, *kernel_size), contiguous.
    """
    axes = _rank(input, "input", (3, 4, 5), "(N, C) and 1 to 3 spatial axes") - 2
    geometry, options = settings.operands(axes, kernel_size, padding, stride, dilation, padding_mode)
    windows: Tensor = torch.ops.roi_ops.windows.default(input, *geometry, "windows", False, *options)
    return windows


def images2neibs(
    input: Tensor,
    kernel_size: PerAxis,
    *,
    padding: Padding = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    """:func:`sliding_window` over the height and width of images, plain or packed.

    (N, C, H, W) gives (N, C, OH, OW, kh, kw), and the packed (N, H, C/4, W, 4) gives (N, OH, C/4, OW, kh, kw, 4).
    """
    rank = _rank(input, "input", (4, 5), "(N, C, H, W) or (N, H, C/4, W, 4)")
    geometry, options = settings.operands(2, kernel_size, padding, stride, dilation, padding_mode)
    layout = "packed" if rank == 5 else "windows"
    windows: Tensor = torch.ops.roi_ops.windows.default(input, *geometry, layout, False, *options)
    return windows


def sliding_window_transpose(
    windows: Tensor,
    output_size: PerAxis,
    *,
    padding: Padding = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    reduce: str = "sum",
    weight: Tensor | None = None,
) -> Tensor:
    """Adds windows back onto the pixels that :func:`sliding_window` or :func:`images2neibs` took them from.

    Args:
        windows: (N, C, *windows, *kernel_size), or the packed (N, OH, C/4, OW, kh, kw, 4).
        output_size: The spatial size of the result.
        reduce: ``"sum"``, or ``"mean"`` of the windows on each pixel. A pixel that none reaches is 0.
        weight: Of the kernel's shape. It multiplies each window, and a mean then divides by the sum of the weights on
            the pixel, or is 0 where that is. It gets a gradient if it requires one.

    The other arguments are those that the windows were taken with. Taps in the padding are dropped.
    """
    rank = _rank(windows, "windows", (4, 6, 7, 8), "(N, C, *windows, *kernel_size) or packed")
    axes = (rank - 2) // 2
    kernel_size = [size if tracing.is_tracing() else int(size) for size in windows.shape[2 + axes : 2 + 2 * axes]]
    geometry, options = settings.operands(axes, kernel_size, padding, stride, dilation, weight=weight)
    image: Tensor = torch.ops.roi_ops.windows_transpose.default(
        windows,
        *geometry,
        "packed" if rank == 7 else "windows",
        settings.is_mean(reduce),
        check.per_axis(output_size, "output_size", axes),
        *options,
    )
    return image


def unfold(
    input: Tensor,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
    *,
    padding_mode: str = "zeros",
) -> Tensor:
    """``torch.nn.functional.unfold`` for every dtype, 1 to 3 spatial axes, and the padding of :func:`sliding_window`.

    (N, C, *size) gives (N, C * taps, windows), and N may be left out. A sequence as ``kernel_size`` gives the number
    of spatial axes; with an int, a 5-D input has three and any other has two.
    """
    axes = settings.axes_of(kernel_size, "kernel_size", 3 if check.tensor(input, "input").dim() == 5 else 2)
    shapes = f"(C, *size) or (N, C, *size) with the {axes} spatial axes of kernel_size"
    batched = _rank(input, "input", (axes + 1, axes + 2), shapes) == axes + 2
    geometry, options = settings.operands(axes, kernel_size, padding, stride, dilation, padding_mode)
    images = input if batched else input[None]
    columns: Tensor = torch.ops.roi_ops.windows.default(images, *geometry, "columns", False, *options)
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
    weight: Tensor | None = None,
) -> Tensor:
    """``torch.nn.functional.fold`` for all that :func:`unfold` takes.

    (N, C * taps, windows) gives (N, C, *output_size), and N may be left out. With ``reduce="mean"``, each pixel is the
    mean of the windows on it, which rebuilds an image from overlapping patches; a pixel that none reaches is 0.
    A ``weight`` of the kernel's shape blends their seams, as in :func:`sliding_window_transpose`.
    """
    axes = settings.axes_of(output_size, "output_size", settings.axes_of(kernel_size, "kernel_size", 2))
    batched = _rank(input, "input", (2, 3), "(C * taps, windows) or (N, C * taps, windows)") == 3
    geometry, options = settings.operands(axes, kernel_size, padding, stride, dilation, weight=weight)
    image: Tensor = torch.ops.roi_ops.windows_transpose.default(
        input if batched else input[None],
        *geometry,
        "columns",
        settings.is_mean(reduce),
        check.per_axis(output_size, "output_size", axes),
        *options,
    )
    return image if batched else image.squeeze(0)


class _WindowModule(OperatorModule):
    """TorchScript cannot compile the functions, so there `forward` leaves all checks of shapes to the operators."""

    if TYPE_CHECKING:  # TorchScript would take annotations for the types of the attributes
        kernel_size: Any
        padding: Any
        stride: Any
        dilation: Any

    padding_mode = "zeros"

    # TorchScript finds what is on the class only among the constants.
    __constants__ = ["padding_mode", "_padding_pairs"]  # noqa: RUF012 (TorchScript's own name and form)
    __jit_unused_properties__ = ["_padding_pairs"]  # noqa: RUF012

    @property
    def _padding_pairs(self) -> Any:
        pairs = settings.padding_pairs(self.padding)
        return pairs and tuple(tuple(map(int, side)) for side in pairs)

    def _options(self) -> dict[str, Any]:
        """The keywords that torch's modules lack, where they are set."""
        return {} if self.padding_mode == "zeros" else {"padding_mode": self.padding_mode}

    def _keywords(self) -> dict[str, Any]:
        return super()._keywords() | self._options()

    def _axes(self, default: int) -> int:
        """The spatial axes of the inputs that the settings suit."""
        for name in self._settings:
            if 1 <= (axes := _trial.length(vars(self).get(name))) <= 3:
                return axes
        return default

    def _check_settings(self, axes: int) -> None:
        """Whether the windows fit depends on the input, so only the settings themselves are checked."""
        if _trial.is_due(self):
            keywords: dict[str, Any] = {name: getattr(self, name, 1) for name in self._settings}
            settings.check_all(axes, **keywords | self._options())

    def _scripted_geometry(self, kernel: list[int]) -> tuple[list[int], list[int] | None, list[int], list[int]]:
        axes = len(kernel)
        if self._padding_pairs is None:
            padding = self.padding
            before = (
                settings.named_padding(padding, axes) if isinstance(padding, str) else scripting.per_axis(padding, axes)
            )
        else:
            before = list(self._padding_pairs[0])
        return kernel, before, scripting.per_axis(self.stride, axes), scripting.per_axis(self.dilation, axes)

    def _scripted_padding_after(self) -> list[int] | None:
        return None if self._padding_pairs is None else list(self._padding_pairs[1])

    def _scripted_windows(self, input: Tensor, kernel: list[int], layout: str) -> Tensor:
        windows: Tensor = torch.ops.roi_ops.windows(
            input, *self._scripted_geometry(kernel), layout, False, self._scripted_padding_after(), self.padding_mode
        )
        return windows


class _AddsWindows(_WindowModule):
    """It has a `weight` only if one is given, since code that initialises a model takes any `weight` for a tensor."""

    if TYPE_CHECKING:
        output_size: Any
        reduce: Any

    def _keep_weight(self, weight: Tensor | None) -> None:
        if isinstance(weight, nn.Parameter):
            self.weight = weight
        elif weight is not None:
            self.register_buffer("weight", check.tensor(weight, "weight"))

    def _options(self) -> dict[str, Any]:
        weight = getattr(self, "weight", None)
        return {} if weight is None else {"weight": weight}

    def extra_repr(self) -> str:
        shapes = [f"weight of shape {tuple(weight.shape)}" for weight in self._options().values()]
        return ", ".join([*(f"{name}={getattr(self, name)!r}" for name in self._settings), *shapes])

    def _scripted_transpose(self, input: Tensor, kernel: list[int], layout: str) -> Tensor:
        image: Tensor = torch.ops.roi_ops.windows_transpose(
            input,
            *self._scripted_geometry(kernel),
            layout,
            settings.is_mean(self.reduce),
            scripting.per_axis(self.output_size, len(kernel)),
            self._scripted_padding_after(),
            "zeros",
            self.weight if hasattr(self, "weight") else None,
        )
        return image


class _TakesWindows(_WindowModule):
    _settings: ClassVar[tuple[str, ...]] = ("kernel_size", "padding", "stride", "dilation")

    def __init__(
        self,
        kernel_size: PerAxis,
        *,
        padding: Padding = 0,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.padding, self.stride, self.dilation = padding, stride, dilation
        self.padding_mode = padding_mode
        self._check_settings(self._axes(1) if isinstance(self, SlidingWindow) else 2)


class SlidingWindow(_TakesWindows):
    """:func:`sliding_window` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(sliding_window, input)
        return self._scripted_windows(input, scripting.per_axis(self.kernel_size, input.dim() - 2), "windows")


class Images2Neibs(_TakesWindows):
    """:func:`images2neibs` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(images2neibs, input)
        layout = "packed" if input.dim() == 5 else "windows"
        return self._scripted_windows(input, scripting.per_axis(self.kernel_size, 2), layout)


class Unfold(_WindowModule, nn.Unfold):
    """:func:`unfold` as a module, which is a ``torch.nn.Unfold``."""

    _settings = _TakesWindows._settings
    __constants__ = [*nn.Unfold.__constants__, *_WindowModule.__constants__]  # noqa: RUF012

    def __init__(
        self,
        kernel_size: PerAxis,
        dilation: PerAxis = 1,
        padding: Padding = 0,
        stride: PerAxis = 1,
        *,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)  # type: ignore[arg-type]
        self.padding_mode = padding_mode
        self._check_settings(settings.axes_of(kernel_size, "kernel_size", max(self._axes(2), 2)))

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(unfold, input)
        kernel = scripting.per_axis(self.kernel_size, 3 if input.dim() == 5 else 2)
        batched = input.dim() != len(kernel) + 1
        columns = self._scripted_windows(input if batched else input[None], kernel, "columns")
        return columns if batched else columns.squeeze(0)


class SlidingWindowTranspose(_AddsWindows):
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
        weight: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.padding, self.stride, self.dilation = padding, stride, dilation
        self.reduce = reduce
        self._keep_weight(weight)
        self._check_settings(self._axes(1))

    def forward(self, windows: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(sliding_window_transpose, windows)
        axes = (windows.dim() - 2) // 2
        kernel = list(windows.shape[2 + axes : 2 + 2 * axes])
        layout = "packed" if windows.dim() == 7 else "windows"
        return self._scripted_transpose(windows, kernel, layout)


class Fold(_AddsWindows, nn.Fold):
    """:func:`fold` as a module, which is a ``torch.nn.Fold``."""

    _settings = ("output_size", "kernel_size", "dilation", "padding", "stride", "reduce")
    __constants__ = [*nn.Fold.__constants__, *_WindowModule.__constants__]  # noqa: RUF012

    def __init__(
        self,
        output_size: PerAxis,
        kernel_size: PerAxis,
        dilation: PerAxis = 1,
        padding: Padding = 0,
        stride: PerAxis = 1,
        *,
        reduce: str = "sum",
        weight: Tensor | None = None,
    ) -> None:
        super().__init__(output_size, kernel_size, dilation, padding, stride)  # type: ignore[arg-type]
        self.reduce = reduce
        self._keep_weight(weight)
        self._check_settings(
            settings.axes_of(output_size, "output_size", settings.axes_of(kernel_size, "kernel_size", 2))
        )

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(fold, input)
        kernel = scripting.per_axis(self.kernel_size, len(scripting.per_axis(self.output_size, 2)))
        batched = input.dim() != 2
        columns = input if batched else input[None]
        image = self._scripted_transpose(columns, kernel, "columns")
        return image if batched else image.squeeze(0)
