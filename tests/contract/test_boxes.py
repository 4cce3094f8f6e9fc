"""The forms that boxes take, and what any value in them does."""

import itertools
import math

import pytest
import torch
from harness.calls import incoming_gradient
from harness.checks import (
    assert_close,
    assert_identical,
    assert_matches_reference,
    assert_results_close,
    fast_variants,
)
from harness.devices import on_cpu, on_cuda
from harness.inputs import FLOAT_DTYPES
from harness.table import region_operators

pytestmark = [pytest.mark.kernels, region_operators]

ROW = 5
BAD_IMAGES = [2, 1e7, 2**32, 1e30, -0.5, -1.5, -2, math.nan, math.inf, -math.inf]
NON_FINITE = [math.nan, math.inf, -math.inf]
INTEGER_DTYPES = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


def with_box_value(call, column, value):
    boxes = call.boxes.clone()
    boxes[ROW, column] = value
    return call.replace(boxes=boxes)


def non_finite_coordinates(operator):
    return list(itertools.product(range(1, operator.box_form.columns), NON_FINITE))


def with_corners(operator, corners):
    """A call that starts with these boxes and ends with three ordinary ones."""
    call = operator.sample(count=len(corners) + 3)
    call.boxes[: len(corners), 1:] = operator.box_form.boxes([[0, *row] for row in corners])[:, 1:]
    return call


def assert_rows_are_inert(sample, device, rows, value):
    """The rows hold the value and pass on no gradient, not even NaN; the other rows match the reference."""

    def gradient(output):
        values = incoming_gradient(output)
        values[rows] = math.nan
        return values

    expected = sample.expected(gradient)
    assert_identical(expected[0][rows], torch.full_like(expected[0][rows], value))
    for call, label in fast_variants(sample, device, [torch.float32, torch.bfloat16]):
        assert_results_close(call.results(gradient), expected, label)


def test_boxes_of_any_dtype(operator, device):
    sample = operator.sample()
    whole = sample.boxes.round().clamp(min=0).to(device)
    for features_dtype in FLOAT_DTYPES:
        call = sample.to(device, features_dtype)
        expected = call.replace(boxes=whole).forward()
        for dtype in FLOAT_DTYPES + INTEGER_DTYPES:
            assert_identical(call.replace(boxes=whole.to(dtype)).forward(), expected, f"{features_dtype} {dtype}")


@pytest.mark.parametrize("container", [list, tuple])
def test_boxes_as_one_tensor_an_image(operator, device, container):
    call = operator.sample(images=4).to(device)
    call.boxes[:, 0] = torch.tensor([0, 0, 2, 2, 2, 2, 2, 2, 3])
    as_list = call.replace(boxes=container(call.boxes[:, 1:].split([2, 0, 6, 1])))
    assert_results_close(as_list.results(), call.expected())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_image_index_never_passes_through_16_bits(operator, device, dtype):
    last = 2049  # the first integer that float16 lacks
    call = operator.sample(images=last + 1, channels=1, count=1)
    call = call.to(device, dtype)
    call = call.replace(boxes=operator.box_form.boxes([[last, 2.0, 3, 14, 13]], device=device))
    expected = call.expected_output()
    with torch.autocast(device, dtype):
        assert_close(call.forward(), expected)
        for narrow in (dtype, torch.uint8):
            box = call.boxes[:, 1:].to(narrow)
            assert_close(call.replace(boxes=[box[:0]] * last + [box]).forward(), expected, f"list of {narrow}")


def test_fraction_of_an_image_index_is_cut_off(operator, device):
    call = operator.sample().to(device)
    expected = call.expected()
    call.boxes[:, 0] += 0.96875
    assert_results_close(call.results(), expected)


def padded_sample(operator):
    sample = operator.sample()
    sample.boxes[[0, 4, 8], 0] = -1
    sample.boxes[4, 1:5] = torch.tensor([math.nan, math.inf, -math.inf, 1e30])
    return sample


def test_padding_rows_are_zeros(operator, device):
    assert_rows_are_inert(padded_sample(operator), device, [0, 4, 8], 0)


def test_padding_in_integer_boxes(operator, device):
    call = operator.sample(count=2).to(device)
    boxes = operator.box_form.boxes([[-1, 2, 2, 9, 9], [1, 2, 2, 17, 14]], device=device)
    assert_matches_reference(call.replace(boxes=boxes))


def test_non_finite_coordinate_gives_nan_in_its_row(operator, device):
    cases = non_finite_coordinates(operator)
    sample = operator.sample(count=2 * len(cases))
    for case, (column, value) in enumerate(cases):
        sample.boxes[2 * case, column] = value
    assert_rows_are_inert(sample, device, slice(None, None, 2), math.nan)


def assert_bad_images_raise(call):
    for image in BAD_IMAGES:
        with pytest.raises(IndexError, match=rf"row {ROW}\b"):
            with_box_value(call, 0, image).forward()


@on_cpu
def test_bad_image_index_raises(operator, device):
    call = operator.sample().to(device)
    assert_bad_images_raise(call)
    with pytest.raises(IndexError, match=rf"row {ROW}\b"):
        with_box_value(call.replace(boxes=call.boxes.long()), 0, 2**32).forward()


@on_cuda
def test_bad_image_index_gives_nan_in_its_row(operator, device):
    sample = operator.sample(count=2 * len(BAD_IMAGES))
    sample.boxes[::2, 0] = torch.tensor(BAD_IMAGES)
    assert_rows_are_inert(sample, device, slice(None, None, 2), math.nan)


@pytest.mark.usefixtures("strict_checks")
def test_strict_checks_raise_on_a_bad_image_index(operator, device):
    assert_bad_images_raise(operator.sample().to(device))


@pytest.mark.usefixtures("strict_checks")
def test_strict_checks_raise_on_a_non_finite_coordinate(operator, device):
    call = operator.sample().to(device)
    for column, value in non_finite_coordinates(operator):
        with pytest.raises(ValueError, match=rf"row {ROW}\b"):
            with_box_value(call, column, value).forward()


@pytest.mark.usefixtures("strict_checks")
def test_strict_checks_accept_padding(operator, device):
    assert_matches_reference(padded_sample(operator).to(device))


def test_strict_checks_are_read_at_every_call(operator, device, monkeypatch):
    call = with_box_value(operator.sample().to(device), 1, math.nan)
    monkeypatch.setenv("ROI_OPS_CHECK", "1")
    with pytest.raises(ValueError, match=rf"row {ROW}\b"):
        call.forward()
    monkeypatch.setenv("ROI_OPS_CHECK", "0")
    assert call.forward()[ROW].isnan().all()


def test_zero_size_and_inverted_boxes(operator, device):
    corners = [
        [6.3, 7.3, 6.3, 7.3],
        [6.3, 3.3, 6.3, 15.1],
        [3.3, 7.3, 16.1, 7.3],
        [16.1, 3.3, 3.3, 15.1],
        [3.3, 15.1, 16.1, 3.3],
        [16.1, 15.1, 3.3, 3.3],
    ]
    sample = with_corners(operator, corners).to(device, torch.float64).with_noise()
    expected = sample.expected()
    for call, label in fast_variants(sample, device, [torch.float64]):
        assert_results_close(call.results(), expected, label)


@pytest.mark.parametrize("distance", [30000, 1e9, 1e30, 1.5e38])
def test_boxes_far_outside_are_zeros(operator, device, distance):
    near, far = distance, 2 * distance
    corners = [[near, near, far, far], [-far, -far, -near, -near], [near, 2, far, 9], [2, -far, 9, -near]]
    sample = with_corners(operator, corners)
    as_padding = sample.boxes.clone()
    as_padding[: len(corners), 0] = -1
    expected = sample.replace(boxes=as_padding).expected()
    for call, label in fast_variants(sample, device, [torch.float32, torch.float64]):
        assert_results_close(call.results(), expected, label)


@pytest.mark.parametrize("size", [30000, 1e9, 1e30, 3e38])
def test_huge_boxes_stay_within_the_values_of_the_map(operator, device, size):
    corners = [
        [0, 0, size, size],
        [-size, -size, 9, 9],
        [-size, -size, size, size],
        [size, size, -size, -size],
        [-size, 2, size, 9],
        [2, -size, 9, size],
    ]
    sample, huge = with_corners(operator, corners), len(corners)
    ordinary = sample.boxes.clone()
    ordinary[:huge, 0] = -1
    expected = sample.replace(boxes=ordinary).expected_output()
    largest = max(maps.abs().max() for maps in sample.features)
    for call, label in fast_variants(sample, device, [torch.float32, torch.float64]):
        output, *gradients = call.results()
        assert (output[:huge].abs() <= largest).all(), label
        assert_close(output[huge:], expected[huge:], label)
        assert all(gradient.isfinite().all() for gradient in gradients[: len(call.features)]), label
