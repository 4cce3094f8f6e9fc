"""Checks a new module's settings by a call on empty meta tensors, so that only the operators state what is valid."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from roi_ops._torch import tracing

Shape = tuple[int, ...]

MAP: Shape = (0, 0, 1, 1)
BOXES: Shape = (0, 5)
ROTATED_BOXES: Shape = (0, 6)
CURVES: Shape = (0, 17)

_OPTIONAL = ("offset", "max_boxes")


def _is_unfinished(value: object, is_optional: bool) -> bool:
    """A program may assign a setting later, or give a tensor its value later."""
    if isinstance(value, (list, tuple)):
        return any(_is_unfinished(entry, is_optional) for entry in value)
    return (value is None and not is_optional) or isinstance(value, Tensor)


def length(setting: Any) -> int:
    """The entries of a setting, or 0 if it is no sequence."""
    return len(setting) if isinstance(setting, (list, tuple)) or getattr(setting, "ndim", 0) >= 1 else 0


def pyramid(scales: Any) -> list[Shape]:
    return [MAP] * max(length(scales), 1)


def _stand_in(shape: Shape | list[Shape]) -> Tensor | list[Tensor]:
    if isinstance(shape, list):
        return [torch.empty(entry, device="meta") for entry in shape]
    return torch.empty(shape, device="meta")


def is_due(module: Any, optional: tuple[str, ...] = _OPTIONAL) -> bool:
    """Whether a constructor should check the settings. For those in `optional`, None is a value."""
    if torch.compiler.is_compiling() or tracing.is_tracing():  # the trial would land in the graph
        return False
    if type(module).__module__.partition(".")[0] != "roi_ops":  # a subclass may give settings a meaning of its own
        return False
    return not any(_is_unfinished(getattr(module, name, 0), name in optional) for name in module._settings)


def check_settings(
    module: Any, call: Callable[..., Any], *shapes: Shape | list[Shape], optional: tuple[str, ...] = _OPTIONAL
) -> None:
    """Raises what `call` raises for tensors of these shapes."""
    if is_due(module, optional):
        call(*map(_stand_in, shapes))
