"""The table of capabilities in the manual is true. The contract suite checks the values."""

import re
from pathlib import Path

import pytest
import torch
from harness.calls import as_function_of, flatten
from harness.checks import assert_close
from harness.table import OPERATORS, smooth_sample
from onnx_export import Cases, exports
from scripting import script

import roi_ops


def documented():
    """{function: {column: whether it is ticked}}"""
    section = (Path(__file__).parents[2] / "docs/contract.md").read_text().partition("## Capabilities")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    (_, *columns), _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    return {name: dict(zip(columns, map(bool, cells), strict=True)) for name, *cells in rows}


def operator_named(name):
    return next(operator for operator in OPERATORS if operator.sample().name == name)


def equal(first, second):
    return all(torch.equal(*pair) for pair in zip(flatten([first]), flatten([second]), strict=True))


def gets_gradient(name):
    def probe(operator, call):
        if (name, call.name) == ("boxes", "box_iou"):
            return all(
                map(
                    torch.any,
                    torch.autograd.grad(
                        call.map(torch.Tensor.requires_grad_).forward().sum(), list(call.tensors.values())
                    ),
                )
            )
        if name not in call.tensors or not operator.is_linear:
            return False
        call.tensors[name].requires_grad_()
        call.map_features(lambda features: features.requires_grad_()).forward().square().sum().backward()
        return call.tensors[name].grad is not None and bool(call.tensors[name].grad.any())

    return probe


def has_higher_orders(operator, call):
    if not operator.is_linear:
        return False
    call = call.requiring_grad()
    value = call.forward().pow(4).sum()
    for _ in range(3):
        value = torch.autograd.grad(value, call.features[0], create_graph=True)[0].sum()
    return bool(value != 0)


def maps_over_a_batch(call):
    function, tensors = as_function_of(call, list(call.tensors))
    try:
        results = torch.vmap(function)(*(tensor[None] for tensor in tensors))
    except RuntimeError as error:
        if "does not support vmap" not in str(error):
            raise
        return False
    return equal([result[0] for result in flatten([results])], call.forward())


def transforms(operator, call):
    if not operator.is_linear:
        return maps_over_a_batch(call)
    function, tensors = as_function_of(call, call.differentiable_names)
    forward, backward = (
        jacobian(function, len(tensors) - 1)(*tensors) for jacobian in (torch.func.jacfwd, torch.func.jacrev)
    )
    return torch.allclose(forward, backward)


def compiles(operator, call):
    torch.compiler.reset()
    return equal(call.forward(torch.compile(call.function, fullgraph=True, backend="aot_eager")), call.forward())


def scripts(operator, call):
    return equal(script(operator.module(**call.options))(*call.tensors.values()), call.forward())


PROBES = [
    pytest.param("Any order", has_higher_orders, id="orders"),
    pytest.param("To boxes", gets_gradient("boxes"), id="boxes"),
    pytest.param("To offsets", gets_gradient("offsets"), id="offsets"),
    pytest.param("torch.func", transforms, id="func"),
    pytest.param("torch.compile", compiles, id="compile", marks=pytest.mark.slow),
    pytest.param("TorchScript", scripts, id="script"),
]


def test_the_table_has_every_operator():
    functions = {name for name in roi_ops.__all__ if name[0].islower()} - {"accelerate", "build_info", "compat"}
    assert documented().keys() == functions


@pytest.mark.parametrize(("column", "probe"), PROBES)
@pytest.mark.parametrize("name", documented())
def test_each_cell(name, column, probe):
    operator = operator_named(name)
    assert probe(operator, smooth_sample(operator, "cpu")) == documented()[name][column]


class TestOnnx:
    pytestmark = exports

    @pytest.mark.parametrize("name", [name for name, cells in documented().items() if cells["ONNX"]])
    def test_every_operator_exports_with_static_shapes(self, name):
        call = operator_named(name).sample()
        function, arguments = as_function_of(call, list(call.tensors))
        cases = Cases({name: lambda *tensors: flatten([function(*tensors)])[0]}, arguments, None)
        cases.check(lambda actual, expected, name: assert_close(actual, expected, name, sum_error=5e-6), *arguments)
