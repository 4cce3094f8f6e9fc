"""`orientations` of the rotated operators, which turns the channels with the box."""

import math

import pytest
import torch
from harness import samples
from harness.calls import call_on
from harness.checks import assert_close, assert_every_variant_matches_reference, assert_identical, assert_results_close

pytestmark = pytest.mark.kernels


def turned(device, angle, channels=(1, 2, 4, 8), **options):
    input = torch.tensor(channels, dtype=torch.float32, device=device).view(1, -1, 1, 1).repeat(1, 1, 6, 6)
    return call_on("roi_align_rotated", input, [[0, 3, 3, 2, 2, angle]], orientations=4, **options).forward().flatten()


@pytest.mark.parametrize("clockwise", [False, True], ids=["counter_clockwise", "clockwise"])
@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        (0, [1, 2, 4, 8]),
        (22.5, [1.25, 2.5, 5, 6.25]),
        (90, [8, 1, 2, 4]),
        (135, [4.5, 1.5, 3, 6]),
        (-90, [2, 4, 8, 1]),
        (-45, [3, 6, 4.5, 1.5]),
        (810, [8, 1, 2, 4]),
    ],
)
def test_channels_turn_with_the_angle_as_it_is_given(device, clockwise, degrees, expected):
    assert_close(turned(device, degrees, degrees=True, clockwise=clockwise), expected)
    if degrees % 90:  # on a whole step the result jumps, and radians cannot name one exactly
        assert_close(turned(device, math.radians(degrees), clockwise=clockwise), expected)


def test_a_channel_of_weight_zero_is_not_read(device):
    assert_close(turned(device, 0, (1, math.nan, 4, math.inf)), [1, math.nan, 4, math.inf])


@pytest.mark.parametrize("angle", [1e4, -1e9, 3e38])
@pytest.mark.parametrize("degrees", [False, True], ids=["radians", "degrees"])
def test_a_huge_angle_still_keeps_the_sum(device, angle, degrees):
    channels = turned(device, angle, degrees=degrees)
    assert_close(channels.sum(), 15)
    assert channels.min() > 0.99


@pytest.mark.parametrize(
    ("orientations", "groups", "bins"),
    [(2, 1, 1), (3, 5, (3, 5)), (4, 8, 2), (8, 1, 7), (8, 33, 7), (12, 6, 2), (70, 2, 3), (4, 3, (5, 15))],
)
def test_groups_of_any_size_in_every_dtype_and_layout(device, orientations, groups, bins):
    sample = samples.roi_align_rotated(channels=groups, output_size=bins, orientations=orientations, degrees=True)
    # Angles that float32 turns into steps with no rounding.
    sample.boxes[:, 5] = (sample.boxes[:, 5] / 45 * 8).round() * 45 / 8
    assert_every_variant_matches_reference(sample, device)


@pytest.mark.parametrize(("orientations", "groups"), [(2, 1), (3, 1), (3, 11), (8, 40)])
def test_a_gradient_too_large_to_turn_at_once(device, orientations, groups):
    sample = samples.roi_align_rotated(
        images=1, channels=groups, count=41, output_size=9, sampling_ratio=1, orientations=orientations
    )
    assert_every_variant_matches_reference(sample, device)


def test_a_bad_row_is_named_by_its_place_among_all():
    call = samples.roi_align_rotated(count=41, orientations=2).to("cpu", torch.bfloat16)
    call.boxes[40, 0] = 7
    with pytest.raises(IndexError, match="row 40 "):
        call.forward()


def test_a_pyramid_turns_as_each_of_its_maps(device):
    call = samples.multiscale_roi_align_rotated(orientations=4, clockwise=True).to(device, torch.float64)
    call.tensors["levels"] = torch.arange(9, device=device) % 3
    assert_results_close(call.results(), call.expected())


def test_one_orientation_is_plain_pooling(device):
    call = samples.roi_align_rotated().to(device)
    assert_identical(call.replace(orientations=1).forward(), call.forward())
