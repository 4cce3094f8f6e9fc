"""What an operator provides in order to be benchmarked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .meters import Meter
from .results import BOTH_PASSES, Passes

LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
DTYPES = {"float32": torch.float32, "float64": torch.float64, "float16": torch.float16, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class Setting:
    """Where and how a workload's tensors are stored, and which peers take part."""

    device: str
    dtype: torch.dtype
    layout: torch.memory_format
    compiled_peers: bool = False

    @property
    def coordinate_dtype(self) -> torch.dtype:
        return torch.promote_types(self.dtype, torch.float32)

    def leaf(self, values: torch.Tensor) -> torch.Tensor:
        """The values as an input that takes a gradient."""
        return values.to(self.device, self.dtype, memory_format=self.layout).requires_grad_()

    def coordinates(self, values: torch.Tensor) -> torch.Tensor:
        return values.to(self.device, self.coordinate_dtype)


@dataclass(frozen=True)
class Contender:
    """One implementation, bound to its arguments."""

    name: str
    forward: Callable[[], Any]  # returns a tensor; a peer with no backward pass may return a list of them
    inputs: Sequence[torch.Tensor] = ()  # those that take a gradient; with none, there is no backward pass
    needs_autocast: bool = False  # to accept 16-bit features beside float32 boxes

    def reached_bytes(self) -> int:
        """Bytes of the first input that a gradient reaches. For an average, those are the bytes that it reads."""
        (gradient,) = torch.autograd.grad(self.forward().sum(), self.inputs[0])
        return int(gradient.count_nonzero()) * gradient.itemsize


@dataclass(frozen=True)
class Case:
    """One row of the table, ready to run."""

    ours: Contender
    peers: Sequence[Contender]  # the fastest is reported
    bytes_read: int  # of the inputs, by a forward pass that reads nothing twice
    comparable: bool = True  # the peers compute the same function
    same_gradients: bool = True  # of a comparable peer; otherwise only the results are compared
    close: bool = False  # the peer is about as fast, as another call of ours is, so the two are timed in turns
    compared_as: Callable[[Any], torch.Tensor] = torch.detach  # brings either side's result into one form, untimed
    floor: Callable[[Meter], Passes] | None = None  # in place of the time to move all the bytes


@dataclass(frozen=True)
class Shape:
    """A workload that brings its own operator, dtype and layout."""

    build: Callable[[Setting], Case]
    dtype: str = "float32"
    layout: str = "contiguous"


@dataclass(frozen=True)
class Operator:
    """A way to turn each of some named workloads into a case."""

    build: Callable[[Any, Setting], Case]
    workloads: Mapping[str, Any]
    sweep: Mapping[str, Any] = field(default_factory=dict)
    layouts: Sequence[str] = tuple(LAYOUTS)
    dtypes: Sequence[str] = tuple(DTYPES)
    timing: str = BOTH_PASSES
