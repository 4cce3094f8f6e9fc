"""Exports functions of tensors to ONNX, and runs them in onnxruntime or OpenVINO."""
# ruff: noqa: E402

import copy
import functools
import os
import sys

# Both runtimes report their use from the moment of import, unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
sys.modules["openvino_telemetry"] = None  # older releases ignore the variable, and OpenVINO does without them

import onnx
import onnxruntime
import openvino
import pytest
import torch
from harness.calls import flatten
from torch.onnx._internal.exporter._registration import ONNXRegistry

# Every export would build the same table of torch's own translations, which takes longer than a small graph does.
ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))

exports = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*LeafSpec", "ignore:.*axis name")]


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, arguments):
        return self.function(*arguments)


def dynamic(*axes):
    return dict.fromkeys(axes, torch.export.Dim.DYNAMIC)


def export(function, arguments, dynamic_axes=None):
    shapes = None if dynamic_axes is None else [tuple(dynamic_axes)]
    return torch.onnx.export(Model(function).eval(), (tuple(arguments),), dynamo=True, dynamic_shapes=shapes)


class Runtime:
    """An exported program, called with the function's arguments. It gives a flat list of tensors."""

    def __init__(self, program):
        model = program.model_proto
        onnx.checker.check_model(model, full_check=True)
        assert {node.domain for node in model.graph.node} == {""}
        assert not model.functions
        self.operators = [node.op_type for node in model.graph.node]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def __call__(self, *arguments):
        inputs = zip(self._session.get_inputs(), flatten(arguments), strict=True)
        feeds = {entry.name: tensor.contiguous().numpy() for entry, tensor in inputs}
        return [torch.from_numpy(result) for result in self._session.run(None, feeds)]


class OpenVino:
    """The same on OpenVINO's CPU plugin, which rewrites arithmetic and has only 32-bit types."""

    def __init__(self, program):
        core = openvino.Core()
        model = core.read_model(program.model_proto.SerializeToString())
        self._model = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})

    def __call__(self, *arguments):
        results = self._model([tensor.contiguous().numpy() for tensor in flatten(arguments)])
        return [torch.from_numpy(results[output]) for output in self._model.outputs]


class Cases:
    """Named functions of the same arguments, exported as one graph."""

    def __init__(self, functions, arguments, dynamic_axes):
        self.functions = functions
        self.program = export(self._all, arguments, dynamic_axes)
        self.runtime = Runtime(self.program)

    def in_openvino(self):
        cases = copy.copy(self)
        cases.runtime = OpenVino(self.program)
        return cases

    def _all(self, *arguments):
        return [function(*arguments) for function in self.functions.values()]

    def exported(self, *arguments):
        return dict(zip(self.functions, self.runtime(*arguments), strict=True))

    def check(self, compare, *arguments):
        for name, actual in self.exported(*arguments).items():
            expected = self.functions[name](*arguments)
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
            compare(actual, expected, name)
