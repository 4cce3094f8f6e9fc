"""What roi_pool computes: cases that can be checked on paper, both conventions, and parity with torchvision."""

import math
from functools import partial

import pytest
import torch
import torchvision
from harness import calls, samples
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_matches_peer,
    assert_matches_reference,
)
from harness.inputs import FAST_LAYOUTS, FLOAT_DTYPES, arbitrary_boxes, boxes_between, exact_values, ramp, wide_dtypes

import roi_ops

pytestmark = pytest.mark.kernels

call_on = partial(calls.call_on, "roi_pool")
pooled = partial(calls.pooled_by, "roi_pool")

both_modes = pytest.mark.parametrize("mode", ["max", "avg"])
both_conventions = pytest.mark.parametrize("convention", ["torchvision", "mmcv"])


@both_conventions
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_bins_of_a_ramp(device, dtype, convention):
    pool = partial(pooled, ramp(device, dtype), [0, 1, 1, 4, 4], output_size=2, convention=convention)
    assert pool() == [14, 16, 26, 28]
    assert pool(mode="avg") == [10.5, 12.5, 22.5, 24.5]


def test_bins_share_the_pixel_that_an_edge_cuts(device):
    output, gradient = call_on(ramp(device), [[0, 0, 0, 2, 0]], output_size=(1, 2), mode="avg").results(torch.ones_like)
    assert output.flatten().tolist() == [0.5, 1.5]
    assert gradient[0, 0, 0].tolist() == [0.5, 1, 0.5, 0, 0, 0]


def test_torchvision_rounds_the_corners_and_mmcv_the_edges(device):
    # The box spans 0.75 to 2.25 on the map: pixels 1 and 2 once rounded, and 0 to 2 from floor to ceiling.
    pool = partial(pooled, ramp(device), [0, 3, 0, 9, 0], spatial_scale=0.25, mode="avg")
    assert pool() == [1.5]
    assert pool(convention="mmcv") == [1]


@pytest.mark.parametrize(("corner", "rounded"), [(0.5, 1), (2.5, 3), (1.49, 1), (0.49999997, 0)])
def test_corners_round_half_away_from_zero(device, corner, rounded):
    assert pooled(ramp(device), [0, corner, 0, corner, 0]) == [rounded]
    assert pooled(1 + ramp(device), [0, -corner, 0, -corner, 0]) == [rounded == 0]


@both_conventions
def test_average_is_over_the_pixels_on_the_map(device, convention):
    assert pooled(ramp(device), [0, 4, 4, 9, 9], mode="avg", convention=convention) == [31.5]


@both_modes
@both_conventions
def test_empty_bin_is_zero_and_passes_on_no_gradient(device, mode, convention):
    call = call_on(-1 - ramp(device), [[0, 5, 0, 6, 0]], output_size=(1, 2), mode=mode, convention=convention)
    output, gradient = call.results(torch.ones_like)
    assert output.flatten().tolist() == [-6, 0]
    assert gradient[0, 0, 0, 5] == gradient.abs().sum() == 1


@both_modes
def test_inverted_box_is_one_pixel_for_torchvision_and_nothing_for_mmcv(device, mode):
    assert pooled(ramp(device), [0, 4, 4, 1, 1], mode=mode) == [28]
    # mmcv itself sends the gradient of these to pixel (0, 0).
    boxes = [[0, 4, 4, 1, 1], [0, 2.5, 1, 1.5, 4], [0, 1, 2.75, 4, 1.25]]
    output, gradient = call_on(1 + ramp(device), boxes, mode=mode, convention="mmcv").results(torch.ones_like)
    assert not output.any()
    assert not gradient.any()


@pytest.mark.parametrize("layout", FAST_LAYOUTS)
@pytest.mark.parametrize(("value", "elsewhere"), [(1, 0), (math.nan, math.inf)])
def test_first_in_row_major_order_wins(device, layout, value, elsewhere):
    input = torch.full((1, 19, 6, 6), float(elsewhere), device=device)
    input[..., 2, 3] = input[..., 2, 4] = input[..., 3, 1] = value
    output, gradient = call_on(layout(input), [[0, 1, 1, 4, 4]]).results(torch.ones_like)
    assert_close(output, torch.full(output.shape, value))
    assert (gradient[..., 2, 3] == 1).all()
    assert gradient.sum() == 19


@both_conventions
def test_many_ties(device, convention):
    sample = samples.roi_pool(channels=19, size=(23, 29), convention=convention).map_features(torch.sign)
    assert_every_variant_matches_reference(sample, device)


@pytest.mark.parametrize("layout", FAST_LAYOUTS)
def test_bin_of_minus_infinity_has_an_argmax(device, layout):
    input = torch.full((1, 19, 6, 6), -math.inf, device=device)
    output, gradient = call_on(layout(input), [[0, 1, 2, 4, 4]]).results(torch.ones_like)
    assert output.isneginf().all()
    assert (gradient[..., 2, 1] == 1).all()
    assert gradient.sum() == 19


@both_modes
@both_conventions
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_pixel_next_to_a_bin_does_not_reach_it(device, mode, convention, value):
    input = torch.full((1, 19, 6, 6), value)
    input[..., 1:5, 2:4] = exact_values(1, 19, 4, 2)
    sample = call_on(input, [[0, 2, 1, 3, 4]], output_size=(2, 1), mode=mode, convention=convention)
    assert sample.expected_output().isfinite().all()
    assert_every_variant_matches_reference(sample, device)


@both_modes
@both_conventions
@pytest.mark.parametrize("size", [30000, 1e9, 1e30])
def test_one_bin_of_a_huge_box_holds_the_whole_map(device, mode, convention, size):
    boxes = [[0, 0, 0, size, size], [0, -size, -size, size, size]]
    sample = call_on(exact_values(1, 5, 6, 7), boxes, output_size=3, mode=mode, convention=convention)
    whole = sample.features[0].amax((0, 2, 3)) if mode == "max" else sample.features[0].mean((0, 2, 3))
    assert_close(sample.to(device).forward()[1, :, 1, 1], whole)
    assert_every_variant_matches_reference(sample, device)


@both_modes
@both_conventions
def test_arbitrary_boxes_match_reference(device, mode, convention):
    input, boxes = exact_values(2, 3, 11, 13).to(device, torch.float64), arbitrary_boxes(30, 2, (36, 43))
    options = {"output_size": (7, 6), "spatial_scale": 0.3, "mode": mode, "convention": convention}
    assert_matches_reference(call_on(input, boxes, **options))


@wide_dtypes
@pytest.mark.parametrize("scale", [1 / 16, 0.3])
@pytest.mark.parametrize("output_size", [7, (3, 14)], ids=str)
def test_matches_torchvision(device, dtype, scale, output_size):
    boxes = arbitrary_boxes(60, 2, (50 / scale, 84 / scale)).to(dtype)
    sample = call_on(exact_values(2, 5, 50, 84), boxes, output_size=output_size, spatial_scale=scale)
    assert_matches_peer(sample, torchvision.ops.roi_pool, device, dtype)


@wide_dtypes
@pytest.mark.parametrize("bins", [7, 11, 14])
def test_edges_round_as_in_torchvision_for_every_width(device, dtype, bins):
    # For some widths, bins * (width / bins) exceeds the width, and the last bin takes a pixel beyond the box.
    boxes = [[0, 1, 0, width, 0] for width in range(1, 250)]
    rising = torch.arange(256.0).view(1, 1, 1, 256)
    for input in (rising, -rising):
        assert_matches_peer(call_on(input, boxes, output_size=(1, bins)), torchvision.ops.roi_pool, device, dtype)


@wide_dtypes
def test_corners_on_halves_round_as_in_torchvision(device, dtype):
    boxes = boxes_between(range(-25, 85, 5))
    sample = call_on(exact_values(len(boxes), 2, 5, 6), boxes, output_size=3, spatial_scale=0.1)
    assert_matches_peer(sample, torchvision.ops.roi_pool, device, dtype)


@pytest.mark.parametrize("arguments", [(4,), ((3, 5), 0.5)], ids=["defaults", "positional"])
def test_arguments_are_those_of_torchvision(device, arguments):
    sample = samples.roi_pool()
    expected = torchvision.ops.roi_pool(*sample.tensors.values(), *arguments)
    tensors = sample.to(device).tensors.values()
    assert_close(roi_ops.roi_pool(*tensors, *arguments), expected)
    assert_close(roi_ops.RoIPool(*arguments)(*tensors), expected)
