"""What roi_align_3d computes: the order of its axes, and its relation to roi_align."""

from functools import partial

import pytest
import torch
import torchvision
from harness import calls, samples
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_is_a_share_of,
    assert_matches_reference,
    assert_results_close,
    fast_variants,
)
from harness.inputs import FLOAT_DTYPES, arbitrary_boxes, exact_values, noise_like, wide_dtypes

import roi_ops

pytestmark = pytest.mark.kernels

call_on = partial(calls.call_on, "roi_align_3d")
pooled = partial(calls.pooled_by, "roi_align_3d")

both_alignments = pytest.mark.parametrize("aligned", [False, True], ids=["unaligned", "aligned"])


def ramp(device, dtype=torch.float32):
    """x + 4 y + 16 z"""
    return torch.arange(64, device=device).view(1, 1, 4, 4, 4).to(dtype)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_boxes_name_x_first_and_sizes_name_it_last(device, dtype):
    pool = partial(pooled, ramp(device, dtype))
    assert pool([0, 1, 2, 3, 2, 3, 4]) == [1 + 4 * 2 + 16 * 3]
    assert pool([0, 0, 0, 0, 2, 2, 2], output_size=(2, 1, 1)) == [2.5, 18.5]
    assert pool([0, 0, 0, 0, 2, 2, 2], output_size=(1, 1, 2)) == [10, 11]
    assert pool([0, 4, 4, 3, 8, 6, 4], spatial_scale=(1, 0.5, 0.25)) == [1 + 4 * 2 + 16 * 3]


@pytest.mark.parametrize(("z", "expected"), [(-1.25, 0), (-1, 5), (-0.5, 5), (3.5, 53), (4, 53), (4.25, 0)])
def test_depth_is_clamped_up_to_a_pixel_outside_and_zero_beyond(device, z, expected):
    assert pooled(ramp(device), [0, 1, 1, z, 2, 2, z + 1], sampling_ratio=1) == [expected]


def test_depth_has_the_rules_of_the_other_axes_for_flat_and_inverted_boxes(device):
    flat, inverted = [0, 1, 1, 2, 2, 2, 2], [0, 1, 1, 3, 2, 2, 1]
    pool = partial(pooled, ramp(device), flat, inverted, output_size=(2, 1, 1))
    assert pool(sampling_ratio=1) == [29, 29, 37, 21]
    assert pool() == [0, 0, 0, 0]
    assert pool(aligned=False) == [43.5, 51.5, 55.5, 55.5]


@both_alignments
@wide_dtypes
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
@pytest.mark.parametrize("thin_axis", [0, 1, 2], ids=["depth", "height", "width"])
def test_volume_one_pixel_thick_is_the_roi_align_of_torchvision(device, aligned, dtype, sampling_ratio, thin_axis):
    def with_thin_axis(value, pair):
        return [*pair[:thin_axis], value, *pair[thin_axis:]]

    def function(input, boxes, output_size, spatial_scale, **options):
        image, x1, y1, x2, y2 = boxes.T
        first, last = with_thin_axis(0 * image, [y1, x1]), with_thin_axis(0 * image + 1, [y2, x2])
        boxes_3d = torch.stack([image, *first[::-1], *last[::-1]], 1)
        sizes, scales = with_thin_axis(1, output_size), with_thin_axis(1, [spatial_scale] * 2)
        output = roi_ops.roi_align_3d(input.unsqueeze(2 + thin_axis), boxes_3d, sizes, scales, **options)
        return output.squeeze(2 + thin_axis)

    options = {"output_size": (7, 5), "spatial_scale": 0.3, "sampling_ratio": sampling_ratio, "aligned": aligned}
    boxes = arbitrary_boxes(40, 2, (83, 126)).to(dtype)
    sample = calls.call_on("roi_align", exact_values(2, 5, 25, 38).to(dtype), boxes, **options).with_fixed_boxes()
    expected = sample.results(function=torchvision.ops.roi_align)
    for call, label in fast_variants(sample, device, [dtype]):
        assert_results_close(call.results(function=function), expected, label)


@both_alignments
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 3, (1, 4, 2), (-1, 2, 3), (2, -1, -1)], ids=str)
@pytest.mark.parametrize("spatial_scale", [0.3, (0.4, 0.3, 0.2)], ids=str)
def test_options_match_reference(device, aligned, sampling_ratio, spatial_scale):
    input = noise_like(torch.empty(2, 3, 8, 7, 9, dtype=torch.float64, device=device))
    options = {"spatial_scale": spatial_scale, "sampling_ratio": sampling_ratio, "aligned": aligned}
    assert_matches_reference(call_on(input, arbitrary_boxes(8, 2, (25, 23, 36)), output_size=(3, 4, 2), **options))


def test_a_scale_for_each_axis_in_every_dtype(device):
    assert_every_variant_matches_reference(samples.roi_align_3d(spatial_scale=(1.0, 0.5, 0.25), aligned=False), device)


@pytest.mark.parametrize("size", [2**12, 2**15, 2**30])
@pytest.mark.parametrize("long_axes", [(True, True, True), (False, False, True)], ids=["cube", "deep"])
def test_huge_box_has_the_samples_of_a_small_one(device, size, long_axes):
    def from_the_corner(length):
        return call_on(exact_values(1, 5, 4, 6, 7), [[0, 0, 0, 0, *(length if long else 4 for long in long_axes)]])

    assert_is_a_share_of(from_the_corner(size), from_the_corner(32), (32 / size) ** sum(long_axes), device)


@pytest.mark.parametrize("distance", [30000, -1e9, 1e30])
def test_box_far_outside_in_depth_alone_is_zeros(device, distance):
    near, far = sorted([distance, 2 * distance])
    output, *gradients = call_on(1 + ramp(device), [[0, 1, 1, near, 3, 3, far]], output_size=2).results(torch.ones_like)
    assert not output.any()
    assert not any(gradient.any() for gradient in gradients)


def test_defaults_and_positional_arguments(device):
    call = samples.roi_align_3d().to(device, torch.float64)
    for arguments in [(1.0, -1, True), (0.5, 2, False)]:
        options = dict(zip(["spatial_scale", "sampling_ratio", "aligned"], arguments, strict=True))
        expected = call.replace(**options).expected_output()
        given = () if options["aligned"] else arguments
        assert_close(roi_ops.roi_align_3d(*call.tensors.values(), (2, 3, 4), *given), expected)
        assert_close(roi_ops.RoIAlign3d((2, 3, 4), *given)(*call.tensors.values()), expected)
