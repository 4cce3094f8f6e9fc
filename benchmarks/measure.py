"""Runs one case: checks that the contenders agree, then times them forward and backward."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import torch

from .case import Case, Contender
from .meters import Meter
from .results import WALL_TIME, Cost, Passes, Row

# On the norm of the difference over the norm of the peer's values.
_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-3, torch.float16: 5e-3, torch.bfloat16: 3e-2}
# Of a bool result, the share of the peer's true values that rounding at a threshold may flip.
_FLIPPED_SHARE = 1e-3


class DisagreementError(Exception):
    """Two contenders computed different values, so their times mean nothing."""


class _Trial:
    """A contender after its first forward pass, with an incoming gradient laid out like its own result."""

    def __init__(self, contender: Contender, incoming: torch.Tensor | None = None) -> None:
        self._contender = contender
        with self._autocast():
            self.result = contender.forward()
        self.incoming: torch.Tensor | None = None
        if contender.inputs:
            blank = torch.empty_like(self.result)
            self.incoming = blank.normal_() if incoming is None else blank.copy_(incoming)

    def forward(self) -> Sequence[torch.Tensor]:
        result = self._contender.forward()
        return result if isinstance(result, list) else [result]

    def backward(self) -> Sequence[torch.Tensor]:
        if self.incoming is None:
            return []
        return torch.autograd.grad(self.result, self._contender.inputs, self.incoming, retain_graph=True)

    def values(self, case: Case) -> list[torch.Tensor]:
        """The result and the gradients. Computing them also warms the backward pass up."""
        return [case.compared_as(self.result), *self.backward()]

    def cost(self, meter: Meter, wall_time: bool, turns: int = 1) -> Cost:
        with self._autocast():
            forward = meter.read(self.forward, wall_time, turns)
        backward = meter.read(self.backward, wall_time, turns) if self._contender.inputs else None
        cost = Cost(self._contender.name, Passes(forward.seconds, backward.seconds if backward else None))
        if forward.host_seconds is not None:
            cost.host_seconds = Passes(forward.host_seconds, backward.host_seconds if backward else None)
        if forward.scratch_bytes is not None:
            cost.scratch_bytes = max(reading.scratch_bytes or 0 for reading in (forward, backward) if reading)
        return cost

    def _autocast(self) -> AbstractContextManager[object]:
        if not self._contender.inputs:
            return nullcontext()
        features = self._contender.inputs[0]
        enabled = self._contender.needs_autocast and features.dtype.itemsize == 2
        return torch.autocast(features.device.type, features.dtype if enabled else None, enabled)


@contextmanager
def _deterministic_algorithms(enabled: bool) -> Iterator[None]:
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(enabled)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def _check_agreement(ours: Sequence[torch.Tensor], theirs: Sequence[torch.Tensor], peer: str) -> None:
    for index, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        what = f"the gradient of input {index - 1}" if index else "the result"
        if actual.shape != expected.shape:
            raise DisagreementError(f"{what} has shape {tuple(actual.shape)}, and {peer}'s {tuple(expected.shape)}")
        if actual.dtype == torch.bool:
            flipped, true = (int(t.count_nonzero()) for t in (actual ^ expected, expected))
            if flipped > _FLIPPED_SHARE * true:
                raise DisagreementError(f"{what} differs from {peer}'s in {flipped} values; that has {true} true")
            continue
        wide = torch.promote_types(actual.dtype, torch.float32)
        error, size = (float(torch.linalg.vector_norm(t, dtype=wide)) for t in (actual - expected, expected))
        if not error <= _TOLERANCES[actual.dtype] * size:  # written so that NaN fails
            raise DisagreementError(f"{what} differs from {peer}'s by a norm of {error:.3g} in {size:.3g}")


def _floor(case: Case, result: torch.Tensor, meter: Meter) -> Passes:
    if case.floor:
        return case.floor(meter)
    inputs = case.ours.inputs
    return Passes(meter.floor(case.bytes_read, [result]), meter.floor(result.nbytes, inputs) if inputs else None)


def measure(row: Row, case: Case, meter: Meter) -> Row:
    """The row with its figures filled in."""
    with _deterministic_algorithms(row.deterministic):
        ours = _Trial(case.ours)
        our_values = ours.values(case)
    peers = [_Trial(peer, ours.incoming if case.comparable else None) for peer in case.peers]
    for peer, trial in zip(case.peers, peers, strict=True):
        if case.comparable:
            compared = slice(None if case.same_gradients else 1)
            _check_agreement(our_values[compared], trial.values(case)[compared], peer.name)
        else:
            trial.backward()
    del our_values

    wall_time = row.timing == WALL_TIME
    turns = meter.turns if case.close else 1

    def take_turn() -> tuple[Cost, Cost | None]:
        with _deterministic_algorithms(row.deterministic):
            our_cost = ours.cost(meter, wall_time, turns)
        costs = (trial.cost(meter, wall_time, turns) for trial in peers)
        return our_cost, min(costs, key=lambda cost: cost.seconds.total, default=None)

    # The turn with the median ratio stands for all.
    taken = [take_turn() for _ in range(turns)]
    taken.sort(key=lambda pair: pair[0].seconds.total / (pair[1] or pair[0]).seconds.total)
    our_cost, peer_cost = taken[turns // 2]
    input_bytes = sum(tensor.nbytes for tensor in case.ours.inputs) if case.ours.inputs else case.bytes_read
    return replace(
        row,
        ours=our_cost,
        peer=peer_cost,
        floor_seconds=_floor(case, ours.result, meter),
        tensor_bytes=ours.result.nbytes + input_bytes,
    )
