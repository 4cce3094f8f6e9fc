"""A drawn call, with the dtype and strides in which it is to run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from harness.calls import Call, incoming_gradient
from harness.inputs import FAST_LAYOUTS, ODD_LAYOUTS
from hypothesis import strategies as st

CHANNELS = st.sampled_from([3, 1, 8, 17, 40, 64, 2, 70, 130, 0])
LAYOUTS = st.sampled_from(FAST_LAYOUTS * 4 + ODD_LAYOUTS)
SEEDS = st.integers(0, 999)


def arranged(tensor, layout):
    return layout(tensor) if tensor.dim() > 1 and tensor.numel() else tensor


@dataclass(frozen=True)
class Case:
    call: Call  # on the CPU
    dtype: torch.dtype
    features_layout: Callable
    gradient_layout: Callable
    other_layout: Callable
    memory_format: torch.memory_format | None = None

    def with_call(self, call):
        return replace(self, call=call)

    def on(self, device):
        call = self.call.to(device, self.dtype).map(lambda tensor: arranged(tensor, self.other_layout))
        call = call.map_features(lambda features: arranged(features, self.features_layout))
        return call if self.memory_format is None else call.replace(memory_format=self.memory_format)

    def results(self, device, gradient=incoming_gradient):
        results = self.on(device).results(lambda output: arranged(gradient(output), self.gradient_layout))
        return [result.cpu() for result in results]


def cases_of(call, dtypes, memory_formats=(None,)):
    return st.builds(
        Case, st.just(call), st.sampled_from(dtypes), LAYOUTS, LAYOUTS, LAYOUTS, st.sampled_from(memory_formats)
    )
