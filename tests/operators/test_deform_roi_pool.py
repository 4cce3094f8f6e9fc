"""What deform_roi_pool computes, and the gradient of its offsets."""

import math

import pytest
import torch
import torchvision
from harness import samples
from harness.calls import call_on
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_matches_reference,
    assert_results_close,
    fast_variants,
)
from harness.inputs import arbitrary_boxes, exact_values, noise_like, ramp, wide_dtypes

import roi_ops

pytestmark = pytest.mark.kernels


def moved_sample(input, x, y):
    """The value and the offset gradient of one sample, moved to (x, y) from (0, 0) by offsets that are in pixels."""
    offsets = torch.tensor([x, y], dtype=torch.float32, device=input.device).view(1, 2, 1, 1)
    call = call_on("deform_roi_pool", input, [[0, 0, 0, 1, 1]], offsets=offsets, offset_scale=1.0)
    output, _, gradient = call.results(torch.ones_like)
    return output.item(), gradient.flatten().tolist()


def test_plane_0_moves_x_by_the_width_and_plane_1_moves_y_by_the_height(device):
    offsets = torch.tensor([1.0, 4.0], device=device).view(1, 2, 1, 1)
    call = call_on("deform_roi_pool", ramp(device), [[0, 0.5, 0.5, 4.5, 2.5]], offsets=offsets, offset_scale=0.25)
    output, _, gradient = call.results(torch.ones_like)
    assert output.item() == (2 + 1) + 6 * (1 + 2)
    assert gradient.flatten().tolist() == [1, 3]


def test_each_bin_has_its_own_offset(device):
    offsets = torch.zeros(1, 2, 2, 2, device=device)
    offsets[0, 0, 0, 1], offsets[0, 1, 1, 0] = 1, 2
    call = call_on("deform_roi_pool", ramp(device), [[0, 1, 1, 3, 3]], offsets=offsets, output_size=2, offset_scale=0.5)
    assert call.forward().flatten().tolist() == [7, 8 + 1, 13 + 12, 14]


def test_offset_gradient_on_a_pixel_is_the_slope_to_its_right(device):
    squares = torch.arange(6.0, device=device) ** 2
    input = (squares + 10 * squares[:, None]).view(1, 1, 6, 6)
    assert moved_sample(input, 2, 3) == (94, [5, 70])
    assert moved_sample(input, 0, 0) == (0, [1, 10])
    assert moved_sample(input, 5, 5) == (275, [0, 0])


def test_offset_gradient_is_zero_along_an_axis_that_is_clamped(device):
    # mmcv reports a slope below 0, and none along the last row and column.
    assert moved_sample(ramp(device), -0.5, 2.5) == (15, [0, 6])
    assert moved_sample(ramp(device), -1, 2.5) == (15, [0, 6])
    assert moved_sample(ramp(device), 5.5, 2.5) == (20, [0, 6])
    assert moved_sample(ramp(device), 2.5, -0.5) == (2.5, [1, 0])
    assert moved_sample(ramp(device), 2.5, 6) == (32.5, [1, 0])


@pytest.mark.parametrize(("x", "y"), [(-1.25, 2.5), (6.25, 2.5), (2.5, -1.25), (2.5, 6.25)])
def test_sample_off_the_map_has_no_value_and_no_slope(device, x, y):
    assert moved_sample(ramp(device), x, y) == (0, [0, 0])


def arbitrary_call(device, count, sampling_ratio):
    input = noise_like(torch.empty(2, 3, 7, 9, dtype=torch.float64, device=device))
    offsets = noise_like(input.new_empty(count, 2, 3, 2), seed=1)
    options = {"output_size": (3, 2), "spatial_scale": 0.3, "sampling_ratio": sampling_ratio}
    return call_on("deform_roi_pool", input, arbitrary_boxes(count, 2, (23, 30)), offsets=offsets, **options)


@pytest.mark.parametrize("sampling_ratio", [-1, 0, 3, (1, 4), (2, -1)], ids=str)
def test_arbitrary_boxes_match_reference(device, sampling_ratio):
    assert_matches_reference(arbitrary_call(device, 20, sampling_ratio))


@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_gradcheck_of_every_offset(device, sampling_ratio):
    call = arbitrary_call(device, 6, sampling_ratio)
    offsets = call.tensors["offsets"].requires_grad_()
    assert torch.autograd.gradcheck(lambda moved: call.replace(offsets=moved).forward(), offsets, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("offset_scale", [1.0, -0.25, 0.0])
def test_any_offset_scale(device, offset_scale):
    assert_every_variant_matches_reference(samples.deform_roi_pool(offset_scale=offset_scale), device)


@wide_dtypes
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
@pytest.mark.parametrize("zeros", [False, True], ids=["none", "zeros"])
def test_undeformed_is_the_aligned_roi_align_of_torchvision(device, dtype, sampling_ratio, zeros):
    def function(input, boxes, **options):
        offsets = input.new_zeros(len(boxes), 2, 7, 5) if zeros else None
        return roi_ops.deform_roi_pool(input, boxes, offsets, **options)

    options = {"output_size": (7, 5), "spatial_scale": 0.3, "sampling_ratio": sampling_ratio}
    boxes = arbitrary_boxes(40, 2, (83, 126)).to(dtype)
    sample = call_on("roi_align", exact_values(2, 5, 25, 38).to(dtype), boxes, **options).with_fixed_boxes()
    expected = sample.replace(aligned=True).results(function=torchvision.ops.roi_align)
    for call, label in fast_variants(sample, device, [dtype]):
        assert_results_close(call.results(function=function), expected, label)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_float32_offsets_beside_16_bit_features(device, dtype):
    sample = samples.deform_roi_pool(channels=9)
    offsets = sample.tensors["offsets"] + 2.0**-11  # lost in either 16-bit dtype
    expected = sample.replace(offsets=offsets).expected()
    for call, label in fast_variants(sample, device, [dtype]):
        results = call.replace(offsets=offsets.to(device)).results()
        assert [result.dtype for result in results] == [dtype, dtype, torch.float32]
        assert_results_close(results, expected, label)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_offset_gives_nan_in_its_bin(device, value):
    sample = samples.deform_roi_pool()
    offsets = sample.tensors["offsets"]
    offsets[1, 0, 0, 1] = offsets[4, 1, 2, 3] = value
    assert sample.expected_output().isnan().sum() == 2 * 4  # offsets, channels
    assert_every_variant_matches_reference(sample, device)


@pytest.mark.parametrize("value", [1e9, -1e9, 1e30, -3e38])
def test_huge_offset_moves_its_bin_off_the_map(device, value):
    sample = samples.deform_roi_pool(sampling_ratio=-1)
    sample.tensors["offsets"][::2, :, 1] = value
    assert_matches_reference(sample.to(device))


@pytest.mark.parametrize("size", [2**12, 2**15, 2**30])
def test_huge_box_has_the_samples_of_a_small_one(device, size):
    def moved_back(side):
        # By 2.25 pixels, whatever the side.
        offsets = torch.full((1, 2, 1, 1), -2.25 / side, dtype=torch.float64)
        input = exact_values(1, 5, 6, 7).double()
        return call_on("deform_roi_pool", input, [[0, 0, 0, side, side]], offsets=offsets, offset_scale=1.0)

    expected, share = moved_back(32).expected(), 32 / size
    for call, label in fast_variants(moved_back(size), device, [torch.float32, torch.float64]):
        output, of_input, of_offsets = call.results()
        assert_results_close([output / share**2, of_input / share**2, of_offsets / share], expected, label)


def test_defaults(device):
    call = samples.deform_roi_pool().to(device, torch.float64).with_noise()
    call = call.replace(spatial_scale=1.0, sampling_ratio=-1, offset_scale=0.1)
    assert_close(roi_ops.deform_roi_pool(*call.tensors.values(), (3, 5)), call.expected_output())
    module = roi_ops.DeformRoIPool((3, 5))
    assert_close(module(*call.tensors.values()), call.expected_output())
    assert_close(module(*call.features, call.boxes), call.replace(offsets=None).expected_output())
