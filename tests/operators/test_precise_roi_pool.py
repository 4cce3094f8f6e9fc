"""What precise_roi_pool computes, and the gradient of its boxes."""

from functools import partial

import pytest
import torch
from harness import calls, samples
from harness.checks import assert_close, assert_matches_reference, assert_results_close, fast_variants
from harness.inputs import FLOAT_DTYPES, arbitrary_boxes, exact_values, noise_like, ramp

import roi_ops

pytestmark = pytest.mark.kernels

call_on = partial(calls.call_on, "precise_roi_pool")
pooled = partial(calls.pooled_by, "precise_roi_pool")


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_mean_of_a_ramp_is_its_value_at_the_centre(device, dtype):
    assert pooled(ramp(device, dtype), [0, 1, 1, 5, 3], output_size=2) == [11, 13, 17, 19]


def test_one_pixel_is_a_tent_of_volume_one(device):
    input = torch.zeros(1, 1, 6, 6, device=device)
    input[..., 2, 3] = 1
    assert pooled(input, [0, 1, 0, 5, 4], [0, 3, 2, 4, 3], [0, 2.5, 1.5, 3.5, 2.5]) == [1 / 16, 1 / 4, 9 / 16]


def test_map_fades_to_zero_over_one_pixel_outside(device):
    ones = torch.ones(1, 1, 6, 6, device=device)
    assert pooled(ones, [0, -1, 1, 0, 2], [0, 5, 5, 6, 6], [0, -2, 1, -1, 2], [0, 4, 1, 8, 2]) == [0.5, 0.25, 0, 0.375]


def test_moving_a_side_moves_the_centre_half_as_far(device):
    *_, gradient = call_on(ramp(device), [[0, 2, 2, 6, 10]], spatial_scale=0.5).results(torch.ones_like)
    assert gradient.tolist() == [[0, 0.25, 1.5, 0.25, 1.5]]


def test_box_without_area_is_zero_and_has_no_gradient(device):
    boxes = [[0, 2, 2, 2, 2], [0, 2, 1, 2, 4], [0, 1, 2, 4, 2], [0, 4, 1, 1, 4], [0, 4, 4, 1, 1]]
    results = call_on(1 + ramp(device), boxes, output_size=2).results(torch.ones_like)
    assert [result.count_nonzero().item() for result in results] == [0, 0, 0]


def arbitrary_call(device, count, output_size):
    input = noise_like(torch.empty(2, 3, 7, 9, dtype=torch.float64, device=device))
    return call_on(input, arbitrary_boxes(count, 2, (23, 30)), output_size=output_size, spatial_scale=0.3)


@pytest.mark.parametrize("output_size", [1, 7, (3, 2)], ids=str)
def test_arbitrary_boxes_match_reference(device, output_size):
    assert_matches_reference(arbitrary_call(device, 20, output_size))


@pytest.mark.parametrize("side", [2.0**-4, 2.0**-10, 2.0**-16])
def test_box_far_smaller_than_a_pixel_keeps_its_precision(device, side):
    # Subtracting two running integrals would lose all but a few bits of these weights.
    corners = torch.tensor([[2.37, 1.81], [3, 2], [4 - side / 2, 3 - side / 2]])
    boxes = torch.cat([torch.zeros(3, 1), corners, corners + side], 1)
    call = call_on(exact_values(1, 5, 6, 7).to(device), boxes, output_size=1)
    assert_results_close(call.results()[:2], call.expected()[:2])


@pytest.mark.parametrize("size", [2**15, 2**30, 2**40])
def test_huge_box_holds_the_sum_of_the_map(device, size):
    input = exact_values(1, 5, 6, 7)
    mean = input.double().sum((2, 3)).view(1, 5, 1, 1)  # times the area
    of_boxes = mean.sum() * torch.tensor([[0, 1, 1, -1, -1]])  # times the area and the side
    sample = call_on(input, [[0, -size / 2, -size / 2, size / 2, size / 2]])
    for call, label in fast_variants(sample, device, [torch.float32, torch.float64]):
        output, to_input, to_boxes = call.results(torch.ones_like)
        scaled = [output * float(size**2), to_input * float(size**2), to_boxes * float(size**3)]
        assert_results_close(scaled, [mean, torch.ones_like(input), of_boxes], label)


def test_defaults(device):
    call = samples.precise_roi_pool(spatial_scale=1.0).to(device)
    assert_close(roi_ops.precise_roi_pool(*call.tensors.values(), (3, 5)), call.expected_output())
    assert_close(roi_ops.PreciseRoIPool((3, 5))(*call.tensors.values()), call.expected_output())
