"""What the modules share."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import torch
from torch import nn

from roi_ops import _arguments as check
from roi_ops._arguments import PerAxis
from roi_ops._torch import scripting

_T = TypeVar("_T")


def _record(function: Callable[..., Any], first: torch.fx.Proxy, /, *others: Any, **keywords: Any) -> torch.fx.Proxy:
    call: torch.fx.Proxy = first.tracer.create_proxy("call_function", function, (first, *others), keywords)
    call.node.meta["is_wrapped"] = True  # loading a pickled graph traces it again
    return call


class OperatorModule(nn.Module):
    """A module that keeps the arguments of a function as attributes of the same names."""

    _settings: ClassVar[tuple[str, ...]] = ()

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._settings}

    def _call(self, function: Callable[..., _T], *tensors: Any, **named: Any) -> _T:
        """Keeps ``**`` out of `forward`, where TorchScript rejects it even in a branch that it does not compile."""
        if isinstance(tensors[0], torch.fx.Proxy):  # records one call, as the checks cannot run on a proxy
            return cast(_T, _record(function, *tensors, **self._keywords(), **named))
        return function(*tensors, **self._keywords(), **named)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._keywords().items())


class ScriptableModule(OperatorModule):
    """TorchScript cannot compile the functions, so there `forward` gives its operator the tensors and `*_operands`."""

    _operator: ClassVar[str]
    __constants__: ClassVar[tuple[str, ...]] = ("_operands",)
    __jit_unused_properties__ = ["_operands", "memory_format"]  # noqa: RUF012 (TorchScript's own name and form)

    @property
    def _operands(self) -> tuple[Any, ...]:
        return scripting.operands(self._operator, self._operator_keywords())

    def _operator_keywords(self) -> dict[str, Any]:
        """The settings, under the names that the operator's schema has for them."""
        return self._keywords()


class PoolingModule(ScriptableModule):
    """The settings that all modules that pool boxes have."""

    def __init__(self, output_size: PerAxis, memory_format: torch.memory_format) -> None:
        super().__init__()
        self.output_size = output_size
        self.memory_format = memory_format

    def _operator_keywords(self) -> dict[str, Any]:
        keywords = self._keywords()
        return keywords | scripting.by_axis("spatial_scale", check.scale(keywords["spatial_scale"]))

    # Kept by name, because torch.save cannot pickle a memory format.
    @property
    def memory_format(self) -> torch.memory_format:
        memory_format: torch.memory_format = getattr(torch, self._format_name)
        return memory_format

    @memory_format.setter
    def memory_format(self, value: torch.memory_format) -> None:
        self._format_name = str(check.memory_format(value)).removeprefix("torch.")


class SamplingModule(PoolingModule):
    """A module whose bins hold samples."""

    def __init__(self, output_size: PerAxis, sampling_ratio: PerAxis, memory_format: torch.memory_format) -> None:
        super().__init__(output_size, memory_format)
        self.sampling_ratio = sampling_ratio


class OverlapModule(ScriptableModule):
    """A module that compares upright or rotated boxes."""

    __constants__ = (*ScriptableModule.__constants__, "_rotation")
    __jit_unused_properties__ = [*ScriptableModule.__jit_unused_properties__, "_rotation"]  # noqa: RUF012

    rotated = False

    def __init__(self, rotated: bool, degrees: bool | None, clockwise: bool | None) -> None:
        super().__init__()
        self.rotated = rotated
        self.degrees = degrees
        self.clockwise = clockwise

    @property
    def _rotation(self) -> tuple[bool, bool]:
        """The last arguments of `check.box_columns`."""
        return check.flag(self.rotated, "rotated"), self.degrees is not None or self.clockwise is not None

    def _columns(self) -> int:
        return 5 if check.plain(self.rotated) == 1 else 4

    def _operator_keywords(self) -> dict[str, Any]:
        return self._keywords() | {name: False for name in ("degrees", "clockwise") if getattr(self, name) is None}
