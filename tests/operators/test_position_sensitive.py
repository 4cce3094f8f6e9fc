"""What ps_roi_align and ps_roi_pool compute, and where they leave torchvision on purpose."""

import pytest
import torch
import torchvision
from harness import samples
from harness.calls import call_on, pooled_by
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_is_a_share_of,
    assert_matches_peer,
    fast_variants,
)
from harness.inputs import arbitrary_boxes, boxes_between, exact_values, ramp, wide_dtypes

import roi_ops

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("name", ["ps_roi_align", "ps_roi_pool"])
def test_each_bin_reads_its_own_channel(device, name):
    input = torch.arange(16.0, device=device).view(1, 16, 1, 1).expand(1, 16, 6, 6)
    assert pooled_by(name, input, [0, 1, 1, 5, 5], output_size=(2, 4)) == list(range(16))


def test_align_is_always_aligned_and_has_no_minimum_size(device):
    ramps = ramp(device).expand(1, 4, 6, 6)
    assert pooled_by("ps_roi_align", ramps, [0, 1, 1, 3, 3], output_size=2, sampling_ratio=1) == [7, 8, 13, 14]
    assert pooled_by("ps_roi_align", ramps, [0, 2, 2, 2, 2], output_size=2, sampling_ratio=1) == [10.5] * 4


def test_align_gives_zero_where_torchvision_divides_by_zero(device):
    boxes = [[0, 2, 2, 2, 2], [0, 2, 1, 2, 4], [0, 1, 2, 4, 2]]
    output, *gradients = call_on("ps_roi_align", ramp(device), boxes).results(torch.ones_like)
    assert output.flatten().tolist() == [0, 0, 0]
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("size", [2**12, 2**15, 2**30, 2**50])
def test_huge_aligned_box_has_the_samples_of_a_small_one(device, size):
    input = exact_values(1, 12, 6, 7)
    huge, small = (call_on("ps_roi_align", input, [[0, 0, 0, end, end]], output_size=2) for end in (size, 32))
    assert_is_a_share_of(huge, small, (32 / size) ** 2, device)


def test_pool_leaves_out_the_last_pixel_of_a_box(device):
    assert pooled_by("ps_roi_pool", ramp(device), [0, 1, 1, 3, 3]) == [10.5]
    assert pooled_by("ps_roi_pool", ramp(device), [0, 2, 2, 2, 2], [0, 2, 2, 0, 0]) == [14, 14]


def test_pool_neither_reads_nor_differentiates_the_last_row_and_column(device):
    # torchvision's forward does not read them either, but its backward spreads the gradient over them.
    input = ramp(device)
    input[..., 5, :] = input[..., 5] = torch.nan
    output, gradient = call_on("ps_roi_pool", input, [[0, 3, 3, 9, 9], [0, 5, 0, 6, 4]]).results(torch.ones_like)
    assert output.flatten().tolist() == [24.5, 0]
    assert (gradient[..., 3:5, 3:5] == 0.25).all()
    assert gradient.abs().sum() == 1


@pytest.mark.parametrize("size", [30000, 1e9, 1e30])
def test_one_bin_of_a_huge_pooled_box_holds_the_whole_map(device, size):
    boxes = [[0, 0, 0, size, size], [0, -size, -size, size, size]]
    sample = call_on("ps_roi_pool", exact_values(1, 18, 6, 7), boxes, output_size=3)
    assert_close(sample.to(device).forward()[1, :, 1, 1], sample.features[0][0, [4, 13], :5, :6].mean((1, 2)))
    assert_every_variant_matches_reference(sample, device)


def arbitrary_call(name, dtype, scale, **options):
    boxes = arbitrary_boxes(40, 2, (25 / scale, 38 / scale)).to(dtype)
    return call_on(name, exact_values(2, 70, 25, 38), boxes, output_size=(7, 5), spatial_scale=scale, **options)


@wide_dtypes
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 2, 3])
@pytest.mark.parametrize("scale", [1 / 16, 0.3])
def test_align_matches_torchvision(device, dtype, sampling_ratio, scale):
    sample = arbitrary_call("ps_roi_align", dtype, scale, sampling_ratio=sampling_ratio)
    assert_matches_peer(sample, torchvision.ops.ps_roi_align, device, dtype)


@wide_dtypes
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 3])
def test_integer_boxes_fall_on_the_same_side_of_a_border_as_in_torchvision(device, dtype, sampling_ratio):
    boxes = boxes_between(range(-8, 21))
    options = {"output_size": 3, "spatial_scale": 0.5, "sampling_ratio": sampling_ratio}
    sample = call_on("ps_roi_align", exact_values(len(boxes), 9, 5, 6) + 3, boxes, **options)
    assert_matches_peer(sample, torchvision.ops.ps_roi_align, device, dtype)


@wide_dtypes
@pytest.mark.parametrize("scale", [1 / 16, 0.3])
def test_pool_has_the_forward_of_torchvision(device, dtype, scale):
    sample = arbitrary_call("ps_roi_pool", dtype, scale).to("cpu", dtype)
    expected = sample.forward(torchvision.ops.ps_roi_pool)
    for call, label in fast_variants(sample, device, [dtype]):
        assert_close(call.forward(), expected, label)


@wide_dtypes
@pytest.mark.parametrize("bins", [7, 11])
def test_pool_matches_torchvision_for_every_width_away_from_the_far_border(device, dtype, bins):
    boxes = [[image, 1, 0, 2 + image, 1] for image in range(130)]
    sample = call_on("ps_roi_pool", exact_values(130, bins, 2, 136), boxes, output_size=(1, bins))
    assert_matches_peer(sample, torchvision.ops.ps_roi_pool, device, dtype)


@pytest.mark.parametrize(
    ("name", "module", "arguments"),
    [
        ("ps_roi_align", roi_ops.PSRoIAlign, ()),
        ("ps_roi_align", roi_ops.PSRoIAlign, (0.5, 2)),
        ("ps_roi_pool", roi_ops.PSRoIPool, ()),
        ("ps_roi_pool", roi_ops.PSRoIPool, (0.5,)),
    ],
)
def test_defaults_and_positional_arguments_are_those_of_torchvision(device, name, module, arguments):
    sample = samples.ps_roi_align()
    expected = getattr(torchvision.ops, name)(*sample.tensors.values(), (3, 5), *arguments)
    tensors = sample.to(device).tensors.values()
    assert_close(getattr(roi_ops, name)(*tensors, (3, 5), *arguments), expected)
    assert_close(module((3, 5), *arguments)(*tensors), expected)
