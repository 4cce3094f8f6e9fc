"""AOTInductor hands arguments to the operators by a way of its own, which differs between versions of torch."""

import pytest
import torch
from harness import samples
from harness.calls import as_function_of, flatten
from harness.checks import assert_identical
from harness.inputs import channels_last
from harness.table import OPERATORS

pytestmark = pytest.mark.slow


class AllAtOnce(torch.nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.functions, self.arguments = zip(*(as_function_of(call, list(call.tensors)) for call in calls), strict=True)

    def forward(self, *arguments):
        # A copy reads the result with the strides that the compiler expects.
        pairs = zip(self.functions, arguments, strict=True)
        return [flatten([function(*tensors)])[0].flatten().clone() for function, tensors in pairs]


def test_every_operator_and_memory_format(tmp_path):
    calls = [operator.sample() for operator in OPERATORS]
    for sample in samples.roi_align(mode="max"), samples.roi_pool(), samples.roi_align_rotated():
        for memory_format in torch.preserve_format, torch.contiguous_format, torch.channels_last:
            calls.append(sample.map_features(channels_last).replace(memory_format=memory_format))
    model = AllAtOnce(calls)
    program = torch.export.export(model, model.arguments)
    package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "all.pt2"))
    results = torch._inductor.aoti_load_package(package)(*model.arguments)
    for call, actual, expected in zip(calls, results, model(*model.arguments), strict=True):
        assert_identical(actual, expected, f"{call.name} {call.options}")
