"""What roi_align_rotated computes: its angles, its relation to roi_align, and boxes of any size."""

import math
from functools import partial

import pytest
import torch
import torchvision
from harness import calls, samples
from harness.box_forms import rotated
from harness.calls import incoming_gradient
from harness.checks import (
    assert_close,
    assert_is_a_share_of,
    assert_matches_reference,
    assert_results_close,
    fast_variants,
    rotation_error,
)
from harness.inputs import FLOAT_DTYPES, arbitrary_boxes, exact_values, noise_like, ramp

import roi_ops

pytestmark = pytest.mark.kernels

call_on = partial(calls.call_on, "roi_align_rotated")
pooled = partial(calls.pooled_by, "roi_align_rotated")

both_alignments = pytest.mark.parametrize("aligned", [False, True], ids=["unaligned", "aligned"])
both_grids = pytest.mark.parametrize("sampling_ratio", [-1, 2])


@pytest.mark.parametrize(
    ("angle", "options", "expected"),
    [
        (0, {}, [7, 8, 13, 14]),
        (math.pi / 2, {}, [13, 7, 14, 8]),
        (90, {"degrees": True}, [13, 7, 14, 8]),
        (450, {"degrees": True}, [13, 7, 14, 8]),
        (-90, {"degrees": True}, [8, 14, 7, 13]),
        (90, {"degrees": True, "clockwise": True}, [8, 14, 7, 13]),
        (math.pi, {}, [14, 13, 8, 7]),
        (0, {"aligned": False}, [10.5, 11.5, 16.5, 17.5]),
    ],
)
def test_positive_angles_turn_the_box_counter_clockwise_on_screen(device, angle, options, expected):
    assert_close(
        call_on(ramp(device), [[0, 2, 2, 2, 2, angle]], output_size=2, **options).forward().flatten(), expected
    )


def test_only_unaligned_boxes_have_a_minimum_size(device):
    pool = partial(pooled, ramp(device), output_size=(1, 2), sampling_ratio=1)
    assert pool([0, 2, 2, 0, 0, 0]) == [10.5, 10.5]
    assert pool([0, 2, 2, 0, 0, 0], aligned=False) == [13.75, 14.25]
    assert pool([0, 2, 2, -3, -3, 0], aligned=False) == [13.75, 14.25]


def test_negative_size_is_mirrored_with_a_fixed_ratio_and_zero_with_an_adaptive_one(device):
    # detectron2 and mmcv raise on these on the CPU.
    boxes = [[0, 2, 2, -2, 2, 0], [0, 2, 2, 2, -2, 0], [0, 2, 2, -2, -2, 0]]
    assert pooled(ramp(device), *boxes, output_size=2, sampling_ratio=1) == [8, 7, 14, 13, 13, 14, 7, 8, 14, 13, 8, 7]
    output, *gradients = call_on(ramp(device), boxes, output_size=2).results(torch.ones_like)
    assert not output.any()
    assert not any(gradient.any() for gradient in gradients)


@both_alignments
@both_grids
def test_angle_zero_is_roi_align(device, aligned, sampling_ratio):
    upright = samples.roi_align(channels=9, count=20, size=(21, 26), aligned=aligned, sampling_ratio=sampling_ratio)
    expected = upright.to("cpu", torch.float64).replace(boxes=upright.boxes.double())
    expected = expected.with_fixed_boxes().results(function=torchvision.ops.roi_align)
    sample = call_on(*upright.features, rotated(upright.boxes, 0), **upright.options).with_fixed_boxes()
    for call, label in fast_variants(sample, device, FLOAT_DTYPES):
        assert_results_close(call.results(), expected, label)


@both_grids
def test_quarter_turn_is_a_transposed_roi_align(device, sampling_ratio):
    def turn(pooled):
        return pooled.mT.flip(-1)

    input, boxes = exact_values(2, 5, 11, 13).to(device, torch.float64), arbitrary_boxes(20, 2, (11, 13))
    upright = calls.call_on("roi_align", input, boxes, output_size=(3, 4), sampling_ratio=sampling_ratio, aligned=True)
    expected = upright.with_fixed_boxes().results(function=lambda **arguments: turn(roi_ops.roi_align(**arguments)))
    lying = rotated(boxes, 90)[:, [0, 1, 2, 4, 3, 5]]
    call = call_on(input, lying, output_size=(4, 3), sampling_ratio=sampling_ratio, degrees=True)
    assert_results_close(call.with_fixed_boxes().results(), expected)


@both_alignments
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 3, (1, 4), (2, -1)], ids=str)
@pytest.mark.parametrize("degrees", [False, True], ids=["radians", "degrees"])
@pytest.mark.parametrize("clockwise", [False, True], ids=["counter_clockwise", "clockwise"])
def test_options_match_reference(device, aligned, sampling_ratio, degrees, clockwise):
    input = noise_like(torch.empty(2, 3, 11, 13, dtype=torch.float64, device=device))
    boxes = rotated(arbitrary_boxes(8, 2, (36, 43)), torch.linspace(-6.1, 6.7, 8) * (57 if degrees else 1))
    options = {"aligned": aligned, "sampling_ratio": sampling_ratio, "degrees": degrees, "clockwise": clockwise}
    assert_matches_reference(call_on(input, boxes, output_size=(3, 2), spatial_scale=0.3, **options))


@both_grids
def test_backward_is_the_transpose_of_forward_where_samples_lie_on_the_border(device, sampling_ratio):
    # Rounding decides which of these samples count, and must decide alike in both passes.
    centres, turns = torch.arange(-2, 9, 0.5), torch.arange(8) * math.pi / 4
    boxes = [[0, x, 6.5 - x, 4, 8, angle] for x in centres.tolist() for angle in turns.tolist()]
    sample = call_on(exact_values(1, 3, 6, 7) + 3, boxes, output_size=2, sampling_ratio=sampling_ratio)
    for call, label in fast_variants(sample, device, [torch.float32, torch.float64]):
        output, gradient, _ = call.results(lambda output: incoming_gradient(output) + 3)
        forward = (output.double() * (incoming_gradient(output) + 3)).sum()
        assert_close((gradient.double() * call.features[0]).sum().to(output.dtype), forward, label)


@pytest.mark.parametrize("size", [2**12, 2**15, 2**30, 2**50])
@pytest.mark.parametrize("angle", [0, 0.3, math.pi / 2, -2.2])
@pytest.mark.parametrize("long_axes", [(True, True), (True, False), (False, True)], ids=["square", "wide", "tall"])
def test_huge_box_has_the_samples_of_a_small_one(device, size, angle, long_axes):
    def centred(length):
        return call_on(
            exact_values(1, 5, 6, 7), [[0, 3.25, 2.75, *(length if long else 4 for long in long_axes), angle]]
        )

    assert_is_a_share_of(centred(size), centred(32), (32 / size) ** sum(long_axes), device, rotation_error)


@pytest.mark.parametrize("angle", [1e4, -1e9, 3e38])
def test_huge_angle_still_turns_the_box_about_its_centre(device, angle):
    for degrees in (False, True):
        assert_close(call_on(ramp(device), [[0, 3, 3, 2, 2, angle]], degrees=degrees).forward().flatten(), [17.5])


def test_defaults_and_positional_arguments(device):
    call = samples.roi_align_rotated().to(device, torch.float64)
    for arguments in [(1.0, -1, True), (0.5, 2, False)]:
        options = dict(zip(["spatial_scale", "sampling_ratio", "aligned"], arguments, strict=True))
        expected = call.replace(**options).expected_output()
        given = () if options["aligned"] else arguments
        assert_close(roi_ops.roi_align_rotated(*call.tensors.values(), (3, 5), *given), expected)
        assert_close(roi_ops.RoIAlignRotated((3, 5), *given)(*call.tensors.values()), expected)
