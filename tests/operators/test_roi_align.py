"""What roi_align computes: cases that can be checked on paper, its options, and parity with torchvision."""

import itertools
import math

import pytest
import torch
import torchvision
from harness import samples
from harness.calls import Call
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_identical,
    assert_matches_peer,
    assert_matches_reference,
    assert_results_close,
    fast_variants,
)
from harness.devices import on_cpu
from harness.inputs import FLOAT_DTYPES, arbitrary_boxes, channels_last, exact_values, noise_like, ramp

import roi_ops

pytestmark = pytest.mark.kernels

both_modes = pytest.mark.parametrize("mode", ["avg", "max"])
both_conventions = pytest.mark.parametrize("convention", ["torchvision", "megengine"])
both_alignments = pytest.mark.parametrize("aligned", [False, True], ids=["unaligned", "aligned"])


def call_on(input, boxes, **options):
    boxes = torch.as_tensor(boxes, device=input.device)
    options = {"output_size": 1, "sampling_ratio": 2, "aligned": True} | options
    return Call("roi_align", {"input": input, "boxes": boxes}, options)


def pooled(input, *boxes, **options):
    return call_on(input, torch.tensor(boxes, dtype=torch.float32), **options).forward().flatten().tolist()


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_mean_of_a_ramp(device, dtype):
    assert pooled(ramp(device, dtype), [0, 1, 1, 4, 4]) == [14]


@pytest.mark.parametrize(("aligned", "expected"), [(True, [7, 8, 13, 14]), (False, [10.5, 11.5, 16.5, 17.5])])
def test_aligned_shifts_by_half_a_pixel(device, aligned, expected):
    assert pooled(ramp(device), [0, 1, 1, 3, 3], output_size=2, sampling_ratio=1, aligned=aligned) == expected


@on_cpu
@pytest.mark.parametrize("image", [1, 10**7])
def test_missing_image_names_the_row(device, image):
    with pytest.raises(IndexError, match=r"row 1\b"):
        pooled(ramp(device), [0, 1, 1, 4, 4], [image, 1, 1, 4, 4])


def test_non_finite_boxes_spoil_their_own_rows(device):
    values = pooled(ramp(device), [0, math.nan, 1, 4, 4], [0, 1, 1, 4, 4], [0, 1, 1, math.inf, 4])
    assert values == pytest.approx([math.nan, 14, math.nan], nan_ok=True)


def test_channels_last_keeps_channels_apart(device):
    input = torch.tensor([1.0, 5.0], device=device).view(1, 2, 1, 1).expand(1, 2, 6, 6)
    assert pooled(channels_last(input), [0, 1, 1, 4, 4]) == [1, 5]


def test_conventions_differ_at_the_border(device):
    ones, corner = torch.ones(1, 1, 6, 6, device=device), [0, -0.5, -0.5, 0.5, 0.5]
    assert pooled(ones, corner, sampling_ratio=1) == [1]
    assert pooled(ones, corner, sampling_ratio=1, convention="megengine") == [0.25]


@pytest.mark.parametrize("offset", [None, 0.0])
def test_only_unaligned_torchvision_has_a_minimum_size(device, offset):
    point = [0, 2, 2, 2, 2]
    assert pooled(ramp(device), point, aligned=False, offset=offset) == [17.5]
    assert pooled(ramp(device), point, aligned=False, offset=offset, convention="megengine") == [14]
    assert pooled(ramp(device), point, aligned=True, offset=0.0) == [14]
    assert pooled(ramp(device), point, aligned=False, offset=0.5) == [14]


def test_inverted_box_is_mirrored_or_collapsed(device):
    inverted, options = [0, 3, 3, 1, 1], {"output_size": 2, "sampling_ratio": 1}
    assert pooled(ramp(device), inverted, **options) == [14, 13, 8, 7]
    assert pooled(ramp(device), inverted, **options, convention="megengine") == [17.5] * 4


@both_modes
@both_conventions
@both_alignments
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 3, (1, 4), (2, -1)], ids=str)
def test_options_match_reference(device, mode, convention, aligned, sampling_ratio):
    input = noise_like(torch.empty(2, 3, 11, 13, dtype=torch.float64, device=device))
    boxes = arbitrary_boxes(6, 2, (36, 43))
    options = {"mode": mode, "convention": convention, "aligned": aligned, "sampling_ratio": sampling_ratio}
    assert_matches_reference(call_on(input, boxes, output_size=(3, 2), spatial_scale=0.3, **options))


@both_conventions
@pytest.mark.parametrize("offset", [0.0, 0.25, -1.75, 3.0])
def test_any_offset(device, convention, offset):
    assert_matches_reference(samples.roi_align(convention=convention, offset=offset).to(device))


@both_conventions
@pytest.mark.parametrize("sampling_ratio", [(2, 4), (4, 1), 16], ids=str)
@pytest.mark.parametrize("coarse", [False, True], ids=["few_ties", "many_ties"])
def test_indices_name_the_first_greatest_sample(device, convention, sampling_ratio, coarse):
    sample = samples.roi_align(channels=19, mode="max", convention=convention, sampling_ratio=sampling_ratio)
    if coarse:
        sample = sample.map_features(torch.sign)
    assert_every_variant_matches_reference(sample, device)
    assert_indices_match_reference(sample, device)


def assert_indices_match_reference(sample, device):
    sample = sample.replace(return_indices=True)
    expected_values, expected_indices = sample.expected_output()
    for call, label in fast_variants(sample, device, FLOAT_DTYPES):
        values, indices = call.requiring_grad().forward()
        assert_close(values, expected_values, label)
        assert_identical(indices, expected_indices, label)
        assert indices.stride() == values.stride()


def test_indices_of_adaptive_grids_count_the_samples_outside(device):
    sample = samples.roi_align(count=20, size=(23, 19), output_size=(1, 2), mode="max", sampling_ratio=-1)
    assert_indices_match_reference(sample, device)
    assert_indices_match_reference(sample.map_features(lambda input: -input.abs() - 1), device)


def test_indices_where_no_sample_wins(device):
    boxes = [[-1, 1, 1, 4, 4], [0, math.nan, 1, 4, 4], [0, 2, 2, 2, 2], [0, 1, 1, 4, 4]]
    values, indices = call_on(ramp(device), boxes, sampling_ratio=-1, mode="max", return_indices=True).forward()
    assert_close(values.flatten(), [0, math.nan, 0, 21])
    assert indices.flatten().tolist() == [-1, -1, -1, 8]


def test_outside_samples_compete_as_zero(device):
    output, gradient = call_on(-1 - ramp(device), [[0, 2, 2, 12, 4]], mode="max").results(torch.ones_like)
    assert output.item() == 0
    assert not gradient.any()


def test_argmax_exactly_on_the_outer_border_gets_its_gradient(device):
    call = call_on(1 + ramp(device), [[0, 2, -1, 3, 0]], sampling_ratio=1, mode="max")
    output, gradient = call.results(torch.ones_like)
    assert output.item() == 3
    assert gradient[0, 0, 0, 2] == gradient.sum() == 1


def test_mean_of_a_huge_box(device):
    # Samples lie on the integers. Those at 6 still count, and are clamped onto the last row or column.
    weights = torch.tensor([1.0, 1, 1, 1, 1, 2])
    mean = (weights @ ramp()[0, 0] @ weights).item() / 30000**2
    assert pooled(ramp(device), [0, 0, 0, 30000, 30000], sampling_ratio=-1) == pytest.approx([mean], rel=1e-6, abs=0)


@both_modes
@both_conventions
@pytest.mark.parametrize(
    ("start", "end"), [(0, 30000), (0, 1e9), (0, 2.0**50), (-2048, 2048), (-4088, 8)], ids=lambda value: f"{value:g}"
)
def test_huge_box_has_the_samples_of_a_small_one(device, mode, convention, start, end):
    # Both boxes put a sample on every half-integer of the map, so only the divisor of the mean differs.
    input = exact_values(1, 5, 6, 7).abs().double()
    input += 0.01 * noise_like(input).abs()
    options = {"sampling_ratio": -1, "aligned": False, "mode": mode, "convention": convention}
    near = max(start, -8)
    expected = call_on(input, [[0, near, near, 8, 8]], **options).with_fixed_boxes().expected()
    share = ((8 - near) / (end - start)) ** 2 if mode == "avg" else 1
    huge = call_on(input, [[0, start, start, end, end]], **options).with_fixed_boxes()
    for call, label in fast_variants(huge, device, [torch.float32, torch.float64]):
        assert_results_close([result / share for result in call.results()], expected, label)


def assert_matches_torchvision(sample, device, dtype):
    assert_matches_peer(sample, torchvision.ops.roi_align, device, dtype)


torchvision_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@both_alignments
@torchvision_dtypes
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 2, 3])
@pytest.mark.parametrize("scale", [1 / 16, 0.3])
def test_matches_torchvision(device, aligned, dtype, sampling_ratio, scale):
    boxes = arbitrary_boxes(40, 2, (25 / scale, 38 / scale)).to(dtype)
    options = {"output_size": (7, 5), "spatial_scale": scale, "sampling_ratio": sampling_ratio, "aligned": aligned}
    assert_matches_torchvision(call_on(exact_values(2, 5, 25, 38), boxes, **options), device, dtype)


@both_alignments
@torchvision_dtypes
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 3])
@pytest.mark.parametrize(("output_size", "scale"), [(3, 1.0), (7, 0.5), (5, 0.1)])
def test_integer_boxes_fall_on_the_same_side_of_a_border_as_in_torchvision(
    device, aligned, dtype, sampling_ratio, output_size, scale
):
    # Many samples lie on -1 or on the size in exact arithmetic, so the order of operations decides if they count.
    unit = round(0.5 / scale) or 1
    spans = list(itertools.combinations(range(-8 * unit, 21 * unit, unit), 2))
    # An image for each box keeps the sums of torchvision's own gradient short, and so accurate.
    boxes = [[image, x1, spans[~image][0], x2, spans[~image][1]] for image, (x1, x2) in enumerate(spans)]
    options = {"output_size": output_size, "spatial_scale": scale, "sampling_ratio": sampling_ratio, "aligned": aligned}
    sample = call_on(exact_values(len(boxes), 1, 5, 6) + 3, boxes, **options)
    assert_matches_torchvision(sample, device, dtype)


def test_defaults_are_those_of_torchvision(device):
    sample = samples.roi_align(spatial_scale=1.0)
    expected = torchvision.ops.roi_align(*sample.tensors.values(), 4)
    tensors = sample.to(device).tensors.values()
    assert_close(roi_ops.roi_align(*tensors, 4), expected)
    assert_close(roi_ops.RoIAlign(4)(*tensors), expected)


def test_positional_arguments_are_those_of_torchvision(device):
    sample, arguments = samples.roi_align(), ((3, 5), 0.5, 2, True)
    expected = torchvision.ops.roi_align(*sample.tensors.values(), *arguments)
    tensors = sample.to(device).tensors.values()
    assert_close(roi_ops.roi_align(*tensors, *arguments), expected)
    assert_close(roi_ops.RoIAlign(*arguments)(*tensors), expected)


def test_the_maximum_beside_masked_logits(device):
    input = torch.full((1, 1, 6, 6), -torch.inf, device=device)
    input[..., 1:3, 1:3] = 5
    pooled = roi_ops.roi_align(input, torch.tensor([[0.0, 1, 1, 3, 3]], device=device), 2, 1.0, 1, True, mode="max")
    assert pooled.flatten().tolist() == [5, 5, 5, 5]


def test_a_box_slides_along_a_row_of_nan(device):
    input = torch.arange(36.0, device=device).view(1, 1, 6, 6)
    input[:, :, 3] = torch.nan
    boxes = torch.tensor([[0.0, 1, 1, 3, 3]], device=device, requires_grad=True)
    pooled = roi_ops.roi_align(input, boxes, 2, 1.0, 1, True)
    assert pooled.flatten().tolist() == [7, 8, 13, 14]
    assert torch.autograd.grad(pooled.sum(), boxes)[0][0, [1, 3]].tolist() == [2, 2]
