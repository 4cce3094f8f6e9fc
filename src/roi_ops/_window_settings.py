"""Puts the settings of sliding windows into the form that their operators take."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _library
from roi_ops._arguments import PerAxis
from roi_ops._torch import tracing

Padding = PerAxis | Sequence[int | Sequence[int]] | Literal["same", "valid"]
Geometry = tuple[list[int], list[int] | None, list[int], list[int]]


def named_padding(padding: str, axes: int) -> list[int] | None:
    if padding not in ("same", "valid"):
        raise ValueError(f"padding must be 'same', 'valid' or ints, but is '{padding}'")
    return None if padding == "same" else [0] * axes


def _is_sequence(value: object) -> bool:
    # The compiler of torch 2.11 cannot look for an attribute of a symbolic int.
    return not isinstance(value, int) and (isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0)


def padding_pairs(padding: Any) -> tuple[list[int], list[int]] | None:
    """The padding before and after each axis, if any axis has a pair."""
    if type(padding) is int or not (_is_sequence(padding) and any(map(_is_sequence, padding))):
        return None
    pairs = []
    for sides in padding:
        if _is_sequence(sides) and len(sides) != 2:
            raise ValueError(f"padding must have an int or a (before, after) pair for each axis, but is {padding}")
        pairs.append(check.per_axis(sides, "padding"))
    return tracing.alike([pair[0] for pair in pairs]), tracing.alike([pair[1] for pair in pairs])


def operands(
    axes: int,
    kernel_size: PerAxis,
    padding: Padding,
    stride: PerAxis,
    dilation: PerAxis,
    padding_mode: str = "zeros",
    weight: Tensor | None = None,
) -> tuple[Geometry, tuple[Any, ...]]:
    """Those that follow an operator's input, and those that end its arguments."""
    before: list[int] | None
    after = None
    if isinstance(padding, str):
        before = named_padding(padding, axes)
    elif (pairs := padding_pairs(padding)) is None:
        before = check.per_axis(padding, "padding", axes)  # type: ignore[arg-type]
    elif len(pairs[0]) == axes:
        before, after = pairs
    else:
        raise ValueError(f"padding must have a (before, after) pair for each of the {axes} axes, but is {padding}")
    geometry = (
        check.per_axis(kernel_size, "kernel_size", axes),
        before,
        check.per_axis(stride, "stride", axes),
        check.per_axis(dilation, "dilation", axes),
    )
    if check.instance(padding_mode, str, "padding_mode") == "zeros" and after is None and weight is None:
        return geometry, ()  # the dispatcher is quicker to fill in defaults
    return geometry, (after, padding_mode, check.optional(check.tensor, weight, "weight"))


def axes_of(value: PerAxis, name: str, default: int) -> int:
    value = check.entries(value)
    axes = len(value) if isinstance(value, (list, tuple)) else default
    if not 1 <= axes <= 3:
        raise ValueError(f"{name} must have 1, 2 or 3 entries, one for each spatial axis, but is {value}")
    return axes


def is_mean(reduce: str) -> bool:
    if reduce not in ("sum", "mean"):
        raise ValueError(f"reduce must be 'sum' or 'mean', but is '{reduce}'")
    return reduce == "mean"


def check_all(
    axes: int,
    *,
    kernel_size: PerAxis | None = None,
    output_size: PerAxis = 1,
    reduce: str = "sum",
    weight: Tensor | None = None,
    **others: Any,
) -> None:
    """Raises for the settings of a module that no input would suit. Without a `kernel_size`, the input gives it."""
    is_mean(reduce)
    for side in check.per_axis(output_size, "output_size", axes):
        check.positive(side, "output_size")
    geometry, options = operands(axes, 1 if kernel_size is None else kernel_size, **others)
    if error := _library.window_settings_error(*geometry, *options[:2] or (None, "zeros")):
        raise ValueError(error)
    if weight is not None and weight.is_complex():
        raise TypeError(f"weight must have a real dtype, but has {weight.dtype}")
    if weight is not None and kernel_size is not None and list(weight.shape) != geometry[0]:
        raise ValueError(f"weight must have shape {geometry[0]}, that of the kernel, but has {list(weight.shape)}")
