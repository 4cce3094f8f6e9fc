"""Refused arguments and empty ones."""

import re
import warnings

import numpy as np
import pytest
import torch
from harness.calls import each
from harness.checks import (
    assert_close,
    assert_matches_reference,
    assert_results_identical,
    assert_same_outputs,
    fast_variants,
)
from harness.devices import deterministic_algorithms
from harness.table import OPERATORS, every_operator, for_operators, linear_operators, region_operators
from properties.allocations import WatchedAllocations
from scripting import script

import roi_ops

REFUSALS = [
    pytest.param(operator, refusal, id=f"{operator.id}-{refusal.argument}-{refusal.label}")
    for operator in OPERATORS
    for refusal in operator.refusals
]


@pytest.mark.parametrize(("operator", "refusal"), REFUSALS)
def test_bad_argument_is_refused_by_name(operator, refusal, device):
    call = refusal.spoil(operator.sample().to(device))
    with pytest.raises(refusal.error, match=call.spelt(refusal.argument)) as raised:
        call.forward()
    assert re.search(refusal.mentions, str(raised.value))


# Some input suits these.
SUIT_OTHER_TENSORS = {
    ("group_size", "3"),
    ("orientations", "3"),
    ("kernel_size", "14"),
    ("spatial_scales", "too_few"),
    ("output_size", "three_axes"),
    ("aligned", "other_counts"),
    ("rotated", "four_columns"),
}


@for_operators(lambda operator: operator.refusals)
def test_a_constructor_refuses_what_no_call_could_accept(operator):
    call = operator.sample()
    for refusal in operator.refusals:
        if refusal.argument not in call.tensors and (refusal.argument, refusal.label) not in SUIT_OTHER_TENSORS:
            with pytest.raises(refusal.error, match=refusal.argument):
                operator.module(**refusal.spoil(call).options)


@every_operator
def test_settings_may_be_assigned_after_construction(operator):
    call = operator.sample()
    module = operator.module(**dict.fromkeys(call.options))
    for name, value in call.options.items():
        setattr(module, name, value)
    assert_same_outputs(module(*call.tensors.values()), call.forward())


def test_a_fold_may_start_with_an_output_size_that_no_window_fits():
    module = roi_ops.Fold(1, 3)
    module.output_size = 3
    assert module(torch.ones(9, 1)).shape == (1, 3, 3)


def test_a_subclass_may_give_a_setting_its_own_meaning():
    class Median(roi_ops.RoIAlign):
        pass

    assert Median(2, mode="median").mode == "median"


@for_operators(lambda operator: operator.sample().options)
@pytest.mark.parametrize("mode", [lambda: torch.device("meta"), torch._subclasses.FakeTensorMode], ids=["meta", "fake"])
def test_a_module_is_made_and_checked_without_real_tensors(operator, mode):
    call = operator.sample()
    name = next(iter(call.options))
    with mode():
        module = operator.module(**call.options)
        with pytest.raises(ValueError, match=name):
            operator.module(**call.options | {name: "other" if isinstance(call.options[name], str) else -3})
    assert_same_outputs(module(*call.tensors.values()), call.forward())


@pytest.mark.slow
@every_operator
def test_a_module_is_made_inside_a_compiled_function(operator):
    call = operator.sample()
    torch.compiler.reset()
    made = torch.compile(lambda *tensors: operator.module(**call.options)(*tensors), fullgraph=True, backend="eager")
    assert_same_outputs(made(*call.tensors.values()), call.forward())


@every_operator
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
def test_a_nested_tensor_is_refused_by_name(operator, layout):
    call = operator.sample()
    if call.name.startswith("multiscale"):
        call = type(call)(call.name, call.tensors | {"levels": torch.zeros(9, dtype=torch.long)}, call.options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that they are a prototype
        nested = torch.nested.nested_tensor([torch.ones(2, 5), torch.ones(3, 5)], layout=layout)
    for name, value in call.tensors.items():
        may_be_a_list = name == "inputs" or (name == "boxes" and operator.has_image_column)
        forms = [nested, [nested] * 2] if may_be_a_list else [each(lambda _: nested, value)]
        for form in forms if value is not None else [nested]:
            with pytest.raises(TypeError, match=rf"{call.spelt(name)}\S* must be a dense tensor, but is nested"):
                call.replace(**{name: form}).forward()


def assert_zeros_of_the_right_shapes(sample, device):
    expected = [torch.zeros(result.shape) for result in sample.expected()]
    # This mode fills fresh memory with NaN, so zeros cannot be there by luck.
    with deterministic_algorithms():
        for call, label in fast_variants(sample, device, [torch.float32]):
            assert_results_identical(call.results(), expected, label)


@linear_operators
def test_no_channels(operator, device):
    assert_zeros_of_the_right_shapes(operator.sample(channels=0), device)


@linear_operators
def test_no_images(operator, device):
    assert_zeros_of_the_right_shapes(operator.sample(images=0, count=0), device)


@region_operators
def test_no_boxes(operator, device):
    assert_zeros_of_the_right_shapes(operator.sample(count=0), device)


@for_operators(lambda operator: not operator.is_linear)
@pytest.mark.parametrize("absent", ["images", "channels", "count"])
def test_nothing_to_compare(operator, device, absent):
    with deterministic_algorithms():
        assert_matches_reference(operator.sample(**{absent: 0}).to(device))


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


@for_operators(lambda operator: operator.sample().options)
@pytest.mark.parametrize(
    "convert", [np.array, lambda value: np.array(value)[()], as_tensor], ids=["array", "scalar", "tensor"]
)
def test_settings_may_come_from_numpy_or_torch(operator, convert):
    call = operator.sample()
    numeric = {name: value for name, value in call.options.items() if isinstance(value, (int, float, list, tuple))}
    assert numeric
    assert_same_outputs(
        call.replace(**{name: convert(value) for name, value in numeric.items()}).forward(), call.forward()
    )


@for_operators(lambda operator: "spatial_scale" in operator.sample().options)
def test_a_setting_that_expects_a_gradient_is_refused(operator):
    with pytest.raises(TypeError, match="spatial_scale must be a number"):
        operator.sample().replace(spatial_scale=torch.tensor(0.5, requires_grad=True)).forward()


@for_operators(lambda operator: operator.sample().options.get("rotated"))
def test_five_columns_are_rotated_only_where_the_call_says_so(operator):
    declared = operator.sample().replace(degrees=None, clockwise=None)
    call, tensors = declared.replace(rotated=False), declared.tensors.values()
    module = operator.module(**call.options)
    for function, error in ((call.function, ValueError), (module, ValueError), (script(module), torch.jit.Error)):
        with pytest.raises(error, match=r"5 columns.*score.*angle.*rotated=True"):
            call.forward() if function is call.function else function(*tensors)
    for name in ("degrees", "clockwise"):
        assert_same_outputs(call.replace(**{name: False}).forward(), declared.forward())
        assert_same_outputs(script(operator.module(**call.options | {name: False}))(*tensors), declared.forward())


@for_operators(
    lambda operator: operator.refusals and any(name.startswith("boxes") for name in operator.sample().tensors)
)
def test_too_many_boxes_are_refused_before_any_copy(operator):
    def too_many(tensor):
        axis = int(operator.id == "padded_nms")
        return tensor.narrow(axis, 0, 1).expand(*tensor.shape[:axis], 2**28 + 1, *tensor.shape[axis + 1 :])

    call = operator.sample()
    names = [name for name in call.tensors if name not in ("input", "features")]
    call = call.map(lambda tensor: tensor.half() if tensor.is_floating_point() else tensor.int()).map(too_many, names)
    forms = [call]
    if operator.pools_boxes:
        forms.append(call.replace(boxes=[call.boxes[:, 1:]] * 2))
    for form in forms:
        with WatchedAllocations(0), pytest.raises(ValueError, match=f"at most {2**28} rows"):
            form.forward()
