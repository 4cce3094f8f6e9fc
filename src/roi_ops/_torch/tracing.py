"""Keeps the sizes that come from a shape free under ``torch.jit.trace``.

There a size is a 0-d tensor, and the tracer would record an operator's int as a constant. It does follow tensors into a
scripted function, so such a call goes through one that turns them into ints.
"""

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

if TYPE_CHECKING:

    def is_tracing() -> bool: ...

else:
    is_tracing = torch.jit.is_tracing  # which torch does not declare to type checkers

_T = TypeVar("_T")


def untraced(function: Callable[..., _T], *arguments: Any) -> _T:
    """For work that only a first call does: torch.jit.trace checks that a second call records the same."""
    if not is_tracing():
        return function(*arguments)
    state = torch._C._get_tracing_state()  # type: ignore[attr-defined]
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        return function(*arguments)
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def is_size(value: object) -> bool:
    return isinstance(value, Tensor) and is_tracing() and value.dim() == 0 and value.dtype == torch.int64


class Size(int):
    """An int for the checks in Python, which remembers its tensor for the operator that it is passed to."""

    tensor: Tensor

    @classmethod
    def of(cls, value: Any) -> "Size":
        if isinstance(value, cls):
            return value
        size = cls(operator.index(value))
        size.tensor = value if isinstance(value, Tensor) else torch.scalar_tensor(value, dtype=torch.int64)
        return size

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        values = [_tensors(argument) for argument in arguments]
        name = getattr(getattr(function, "default", function), "_name", "")
        if not name.startswith("roi_ops::"):
            return function(*values, **{key: _tensors(value) for key, value in (keywords or {}).items()})
        traced = tuple(value is not argument for value, argument in zip(values, arguments, strict=True))
        return _scripted(getattr(function, "default", function), traced)(*values)


def alike(values: list[int]) -> list[int]:
    """torch looks for ``__torch_function__`` in a list only as far as all entries have it."""
    return [Size.of(value) for value in values] if any(type(value) is Size for value in values) else values


def _tensors(value: Any) -> Any:
    if isinstance(value, (list, tuple)) and any(isinstance(entry, Size) for entry in value):
        return [_tensors(entry) for entry in value]
    return value.tensor if isinstance(value, Size) else value


@functools.cache
def _scripted(overload: Any, traced: tuple[bool, ...]) -> Any:
    """The operator as a scripted function, which takes tensors for the arguments that are `traced`."""
    parameters, operands = [], []
    for index, (argument, is_traced) in enumerate(zip(overload._schema.arguments, traced, strict=False)):
        name, kind = f"x{index}", argument.type.annotation_str
        operand = f"[int(size) for size in {name}]" if "List" in kind else f"int({name})"
        traced_kind = "List[Tensor]" if "List" in kind else "Tensor"
        parameters.append(f"{name}: {traced_kind if is_traced else kind}")
        operands.append(operand if is_traced else name)
    call = f"torch.ops.{overload._schema.name.replace('::', '.')}({', '.join(operands)})"
    unit = torch.jit.CompilationUnit(f"def call({', '.join(parameters)}):\n    return {call}\n")
    # A saved trace finds the function only by a qualified name.
    name = f"__torch__.{overload._schema.name.replace('::', '.')}_{''.join(str(int(flag)) for flag in traced)}"
    return torch._C._create_function_from_graph(name, unit.call.graph)
