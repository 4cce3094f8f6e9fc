"""A drawn call, with the dtype and strides in which it is to run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from harness.calls import Call, incoming_gradient
from harness.inputs import FAST_LAYOUTS, ODD_LAYOUTS

CHANNELS = [3, 1, 8, 17, 40, 64, 2, 70, 130, 0]
LAYOUTS = FAST_LAYOUTS * 4 + ODD_LAYOUTS
SEEDS = range(1000)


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


def case_of(rng, call, dtypes, memory_formats=(None,)):
    return Case(call, rng.choice(dtypes), *rng.choices(LAYOUTS, k=3), rng.choice(memory_formats))
