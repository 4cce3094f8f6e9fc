"""Refused arguments and empty ones."""

import re

import numpy as np
import pytest
import torch
from harness.checks import assert_close, assert_results_identical, fast_variants
from harness.devices import deterministic_algorithms
from harness.table import OPERATORS, every_operator, for_operators, region_operators

REFUSALS = [
    pytest.param(operator, refusal, id=f"{operator.id}-{refusal.argument}-{refusal.label}")
    for operator in OPERATORS
    for refusal in operator.refusals
]


@pytest.mark.parametrize(("operator", "refusal"), REFUSALS)
def test_bad_argument_is_refused_by_name(operator, refusal, device):
    call = refusal.spoil(operator.sample().to(device))
    with pytest.raises(refusal.error, match=refusal.argument) as raised:
        call.forward()
    assert re.search(refusal.mentions, str(raised.value))


def assert_zeros_of_the_right_shapes(sample, device):
    expected = [torch.zeros(result.shape) for result in sample.expected()]
    # This mode fills fresh memory with NaN, so zeros cannot be there by luck.
    with deterministic_algorithms():
        for call, label in fast_variants(sample, device, [torch.float32]):
            assert_results_identical(call.results(), expected, label)


@every_operator
def test_no_channels(operator, device):
    assert_zeros_of_the_right_shapes(operator.sample(channels=0), device)


@every_operator
def test_no_images(operator, device):
    assert_zeros_of_the_right_shapes(operator.sample(images=0, count=0), device)


@region_operators
def test_no_boxes(operator, device):
    assert_zeros_of_the_right_shapes(operator.sample(count=0), device)


@region_operators
@pytest.mark.parametrize("images", [0, 2])
def test_no_boxes_as_a_list(operator, device, images):
    call = operator.sample(images=images, count=0).to(device)
    as_list = call.replace(boxes=[call.boxes[:, 1:]] * images)
    assert_results_identical(as_list.results(), call.results())


@region_operators
def test_no_images_with_padding_rows(operator, device):
    sample = operator.sample(images=0)
    sample.boxes[:, 0] = -1
    assert_zeros_of_the_right_shapes(sample, device)


def assert_accepted(operator, device, **limit):
    call = operator.sample(channels=1, count=1, **limit).to(device, torch.float64)
    call = call.replace(boxes=operator.sample(count=1).boxes.to(device))
    # The reference's own sum of a million samples errs by more than the usual allowance.
    assert_close(call.forward(), call.expected_output(), str(limit), sum_error=1e-11)


@region_operators
def test_the_greatest_output_size_is_accepted(operator, device):
    axes = range(operator.box_form.axes)
    for long_axis in axes:
        assert_accepted(operator, device, output_size=tuple(4096 if axis == long_axis else 1 for axis in axes))


@for_operators(lambda operator: operator.takes_sampling_ratio)
def test_the_greatest_sampling_ratio_is_accepted(operator, device):
    assert_accepted(operator, device, output_size=1, sampling_ratio=1024)


@region_operators
def test_one_value_stands_for_all_axes(operator, device):
    values = {"output_size": 4} | ({"sampling_ratio": 2} if operator.takes_sampling_ratio else {})
    call = operator.sample(**values).to(device)
    for sequence in (list, tuple, torch.Size):
        spelt_out = {name: sequence([value] * operator.box_form.axes) for name, value in values.items()}
        assert torch.equal(call.replace(**spelt_out).forward(), call.forward())


def as_tensor(value):
    return torch.from_numpy(np.array(value))


@every_operator
@pytest.mark.parametrize(
    "convert", [np.array, lambda value: np.array(value)[()], as_tensor], ids=["array", "scalar", "tensor"]
)
def test_settings_may_come_from_numpy_or_torch(operator, convert):
    call = operator.sample()
    numeric = {name: value for name, value in call.options.items() if isinstance(value, (int, float, list, tuple))}
    assert numeric
    assert torch.equal(
        call.replace(**{name: convert(value) for name, value in numeric.items()}).forward(), call.forward()
    )


@for_operators(lambda operator: "spatial_scale" in operator.sample().options)
def test_a_setting_that_expects_a_gradient_is_refused(operator):
    with pytest.raises(TypeError, match="spatial_scale must be a number"):
        operator.sample().replace(spatial_scale=torch.tensor(0.5, requires_grad=True)).forward()
