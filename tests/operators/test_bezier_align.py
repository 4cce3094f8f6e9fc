"""What bezier_align computes: where its bins lie, and how large they are."""

from functools import partial

import pytest
import torch
from harness import calls, samples
from harness.checks import (
    assert_close,
    assert_identical,
    assert_is_a_share_of,
    assert_matches_reference,
    assert_results_close,
)
from harness.inputs import exact_values, ramp

import roi_ops

pytestmark = pytest.mark.kernels

call_on = partial(calls.call_on, "bezier_align")
pooled = partial(calls.pooled_by, "bezier_align")


def straight(top_left, top_right, bottom_right, bottom_left):
    """The row of a quadrilateral in image 0."""
    ends = torch.tensor([[top_left, top_right], [bottom_right, bottom_left]], dtype=torch.float64)
    thirds = torch.arange(4, dtype=torch.float64)[:, None] / 3
    return [0, *torch.lerp(ends[:, :1], ends[:, 1:], thirds).flatten().tolist()]


LEVEL = straight((1, 2), (4, 2), (4, 4), (1, 4))


def test_the_first_bin_is_centred_on_the_first_point(device):
    pool = partial(call_on, ramp(device), [LEVEL], output_size=(2, 3), sampling_ratio=1)
    assert_close(pool(aligned=False).forward(), ramp()[..., 2:4, 1:4])
    assert_close(pool(aligned=True).forward(), ramp()[..., 2:4, 1:4] - 3.5)


def test_bins_follow_the_bend_of_each_curve(device):
    arched = [0, 1, 4, 2, 0, 4, 0, 5, 4, 5, 5, 4, 5, 2, 5, 1, 5]
    # The middles of the curves are (3, 1) and (3, 5).
    assert pooled(ramp(device), arched, output_size=2, sampling_ratio=1, aligned=False) == [25, 9, 28, 21]


@pytest.mark.parametrize("aligned", [False, True], ids=["unaligned", "aligned"])
def test_level_or_upright_text_pools_as_nearly_such_text_does(device, aligned):
    for level in (LEVEL, straight((2, 1), (2, 4), (4, 4), (4, 1))):
        tilted = [value - 1e-9 * (column in (7, 8)) for column, value in enumerate(level)]
        rows = torch.tensor([level, tilted], dtype=torch.float64)
        expected = call_on(ramp(), rows[1:], output_size=(2, 3), aligned=aligned).expected()
        assert expected[0].all()
        assert_results_close(call_on(ramp(device), rows[:1], output_size=(2, 3), aligned=aligned).results(), expected)


@pytest.mark.parametrize("size", [2**12, 2**15, 2**20])
def test_a_huge_bin_has_the_samples_of_a_small_one(device, size):
    def centred(length):
        return call_on(exact_values(1, 5, 6, 7), [[0, *[3.25, 2.75] * 3, 3.25 + length, 2.75 + length, *[3, 2] * 4]])

    assert_is_a_share_of(centred(size), centred(32), (32 / size) ** 2, device)


@pytest.mark.parametrize("aligned", [False, True], ids=["unaligned", "aligned"])
@pytest.mark.parametrize("sampling_ratio", [-1, 1, (3, -1)], ids=str)
def test_words_on_a_wide_map(device, aligned, sampling_ratio):
    call = samples.bezier_align(channels=9, size=(40, 150), output_size=(8, 32), spatial_scale=(0.3, 0.7))
    call = call.to(device, torch.float64).map(torch.Tensor.double)
    assert_matches_reference(call.replace(aligned=aligned, sampling_ratio=sampling_ratio))


def test_defaults_and_positional_arguments(device):
    input, curves = samples.bezier_align().to(device).tensors.values()
    expected = roi_ops.bezier_align(input=input, curves=curves, output_size=2)
    assert_identical(roi_ops.bezier_align(input, curves, 2, 1.0, -1, True), expected)
    assert_identical(roi_ops.BezierAlign(2)(input=input, curves=curves), expected)
    other = call_on(input, curves, output_size=2, spatial_scale=0.5, sampling_ratio=2, aligned=False)
    assert_close(roi_ops.BezierAlign(2, 0.5, 2, False)(input, curves), other.expected_output())
