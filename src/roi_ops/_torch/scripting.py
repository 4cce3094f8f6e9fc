"""Puts the settings of a module into a form that TorchScript can hand to an operator."""

from typing import Any

import torch

from roi_ops import _arguments as check

# TorchScript holds a memory format as its number in c10::MemoryFormat.
_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)


def _constant(value: Any, argument: Any) -> object:
    name, kind = argument.name, str(argument.real_type)
    if kind.startswith("Optional["):
        if value is None:
            return None
        kind = kind.removeprefix("Optional[").removesuffix("]")
    if name == "memory_format":
        return _MEMORY_FORMATS.index(value)
    if kind == "List[int]":
        return tuple(map(int, check.per_axis(value, name, argument.N)))
    if kind == "List[float]":
        return tuple(check.number_list(value, name))
    if kind == "int":
        return int(check.integer(value, name))
    if kind == "float":
        return check.number(value, name)
    return check.flag(value, name) if kind == "bool" else check.instance(value, str, name)


def operands(operator: str, settings: dict[str, Any]) -> tuple[object, ...]:
    """The arguments of an operator that follow its tensors, checked and in the order and the types of its schema."""
    arguments = getattr(torch.ops.roi_ops, operator).default._schema.arguments
    return tuple(
        _constant(settings.get(entry.name, entry.default_value), entry)
        for entry in arguments
        if "Tensor" not in str(entry.type)
    )


def by_axis(name: str, scales: list[Any]) -> dict[str, Any]:
    """The result of `check.scale` or `check.pyramid_scales`, under the names that schemas have for it."""
    return dict(zip((name, f"{name}_x"), scales, strict=False))


def per_axis(value: Any, axes: int) -> list[int]:
    """For a setting whose axes depend on the input. Each length of tuple is a type of its own in TorchScript."""
    if isinstance(value, int):
        return [value] * axes
    if torch.jit.isinstance(value, tuple[int]):
        return list(value)
    if torch.jit.isinstance(value, tuple[int, int]):
        return list(value)
    if torch.jit.isinstance(value, tuple[int, int, int]):
        return list(value)
    if torch.jit.isinstance(value, list[int]):
        return list(value)
    raise TypeError(f"a setting of windows must be an int or 1 to 3 ints, but is {value}")
