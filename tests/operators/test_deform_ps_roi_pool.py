"""Deformable position-sensitive pooling, and the module that predicts its own offsets."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from harness import samples
from harness.calls import Call, incoming_gradient
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_identical,
    assert_matches_reference,
    assert_results_close,
    fast_variants,
)
from harness.devices import deterministic_algorithms
from harness.inputs import FLOAT_DTYPES, noise_like, ramp

import roi_ops

pytestmark = pytest.mark.kernels


def call_on(input, box, offsets=None, **options):
    tensors = {"input": input, "boxes": torch.tensor([box], device=input.device), "offsets": offsets}
    return Call("deform_ps_roi_pool", tensors, {"output_size": 1, "sampling_ratio": 2} | options)


def shift(device, x, y):
    return torch.tensor([x, y], dtype=torch.float32, device=device).view(1, 2, 1, 1)


def test_samples_start_at_the_edge_of_the_bin(device):
    # The box spans 0.5 to 4.5, so the samples lie on 0.5 and 2.5.
    assert call_on(ramp(device), [0, 1, 1, 4, 4]).forward().item() == 10.5


def test_plane_0_moves_x_and_plane_1_moves_y(device):
    call = call_on(ramp(device), [0, 1, 1, 4, 4], shift(device, 1, 2), offset_scale=0.25)
    output, _, offset_gradient = call.results(torch.ones_like)
    assert output.item() == 10.5 + 1 + 2 * 6
    assert offset_gradient.flatten().tolist() == [1, 6]


@pytest.mark.parametrize(("corner", "rounded"), [(0.5, 1), (2.5, 3), (-0.5, -1), (1.49, 1), (0.49999997, 0)])
def test_corners_round_half_away_from_zero(device, corner, rounded):
    expected = call_on(ramp(device), [0, rounded, 1, 4, 4]).expected_output()
    assert_close(call_on(ramp(device), [0, corner, 1, 4, 4]).forward(), expected)


def test_offset_gradient_is_zero_on_an_integer_and_where_clamped(device):
    def gradient(x, y):
        call = call_on(ramp(device), [0, 0, 0, 3, 3], shift(device, x, y), sampling_ratio=1, offset_scale=0.25)
        return call.results(torch.ones_like)[2].flatten().tolist()

    assert gradient(2.5, 2) == [0, 6]
    assert gradient(2, 2.5) == [1, 0]
    assert gradient(0.25, 2) == [0, 6]
    assert gradient(2, 5.75) == [1, 0]


@pytest.mark.parametrize(("x", "count"), [(0, 4), (-0.25, 2), (4, 4), (4.25, 2), (6, 2), (6.25, 0)])
def test_samples_past_half_a_pixel_outside_are_not_counted(device, x, count):
    ones = torch.ones(1, 1, 6, 6, device=device)
    output, counts = call_on(
        ones, [0, 0, 0, 3, 3], shift(device, x, 0), offset_scale=0.25, return_counts=True
    ).forward()
    assert (output.item(), counts.item()) == (min(count, 1), count)


def test_each_bin_reads_its_own_channel(device):
    input = torch.arange(8.0, device=device).view(1, 8, 1, 1).expand(1, 8, 6, 6)
    output = call_on(input, [0, 1, 1, 4, 4], output_size=(2, 4), group_size=2).forward()
    assert output.tolist() == [[[[0, 0, 1, 1], [2, 2, 3, 3]], [[4, 4, 5, 5], [6, 6, 7, 7]]]]


def test_defaults(device):
    call = samples.deform_ps_roi_pool().to(device, torch.float64).with_noise()
    expected = call.replace(spatial_scale=1.0, sampling_ratio=4, group_size=1, offset_scale=0.1).expected_output()
    assert_close(roi_ops.deform_ps_roi_pool(*call.tensors.values(), (2, 4)), expected)
    assert_close(roi_ops.DeformPSRoIPool((2, 4))(*call.tensors.values()), expected)


def test_module_without_offsets(device):
    call = samples.deform_ps_roi_pool(parts=None).to(device)
    assert_close(roi_ops.DeformPSRoIPool(**call.options)(*call.features, call.boxes), call.expected_output())


SHAPES = {
    **{f"{channels}_channels": {"channels": channels, "count": 4} for channels in (1, 3, 7, 8, 17, 24, 64, 130, 260)},
    "classes": {"classes": 3, "channels": 5},
    "wide_classes": {"classes": 2, "channels": 40, "count": 4},
    "a_class_for_each_channel": {"classes": 9, "channels": 1},
    "groups": {"group_size": 4, "output_size": 4, "parts": (4, 4), "channels": 3},
    "more_groups_than_bins": {"group_size": 3, "output_size": 2, "channels": 2},
    "more_planes_than_any_vector_has_lanes": {"group_size": 5, "output_size": 8, "channels": 5},
    "groups_not_dividing_the_bins": {"group_size": 3, "output_size": 8, "channels": 17, "count": 4},
    "groups_classes_and_parts": {"group_size": 2, "classes": 2, "output_size": (4, 8), "parts": (3, 5)},
    "one_part": {"parts": (1, 1), "channels": 17},
    "more_parts_than_bins": {"parts": (5, 9)},
    "no_offsets": {"parts": None, "channels": 17, "group_size": 2},
    "one_sample": {"sampling_ratio": 1},
    "rectangular_grid": {"sampling_ratio": (4, 1)},
    "32_samples": {"sampling_ratio": 32, "output_size": 1, "size": (70, 90), "count": 3},
    "gaps_between_samples": {"size": (90, 120), "count": 4},
    "large_output": {"output_size": (64, 32), "size": (37, 45), "sampling_ratio": 1, "channels": 2, "count": 3},
    "large_offsets": {"offset_scale": 1.0},
    "negative_offset_scale": {"offset_scale": -0.25},
    "one_pixel": {"size": (1, 1)},
    "images_without_boxes": {"images": 5, "count": 2},
    "many_boxes_on_a_tiny_map": {"size": (4, 5), "count": 300, "images": 1},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(device, shape):
    assert_every_variant_matches_reference(samples.deform_ps_roi_pool(**SHAPES[shape]), device)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("output_size", "parts", "group_size"),
    # The float formula for the part, (i / bins) * parts, lands one short at 22 and 23 bins.
    [(7, (7, 7), 7), (7, (7, 7), 1), ((3, 5), (2, 3), 3), ((22, 23), (22, 23), 1)],
    ids=str,
)
def test_sizes_that_are_no_power_of_two(device, deterministic, output_size, parts, group_size):
    options = {"output_size": output_size, "parts": parts, "group_size": group_size, "sampling_ratio": 3}
    sample = samples.deform_ps_roi_pool(channels=2, count=4, classes=2, offset_scale=0.1, **options)
    sample = sample.to("cpu", torch.float64).with_noise()
    expected = sample.expected()
    with deterministic_algorithms(deterministic):
        for call, label in fast_variants(sample, device, [torch.float64]):
            assert_results_close(call.results(), expected, label)
        # Rounded coordinates move the result a little; a wrong part would move it a lot.
        assert_close(sample.to(device, torch.float32).forward(), expected[0], sum_error=1e-5)


def test_counts(device):
    sample = samples.deform_ps_roi_pool(classes=2, group_size=2, sampling_ratio=4, return_counts=True)
    sample.boxes[3, 0] = -1
    expected_output, expected_counts = sample.expected_output()
    assert len(expected_counts.unique()) > 4
    for call, label in fast_variants(sample, device, FLOAT_DTYPES):
        output, counts = call.requiring_grad().forward()
        assert_close(output, expected_output, label)
        assert_identical(counts, expected_counts.to(torch.promote_types(output.dtype, torch.float32)), label)
        assert output.requires_grad
        assert not counts.requires_grad


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("ratio", [17, 257, 1000, 1023])
def test_large_counts_are_exact(device, dtype, ratio):
    input = torch.ones(1, 1, 40, 50, dtype=dtype, device=device)
    boxes = torch.tensor([[0.0, 2, 3, 4, 5], [0, 2, 3, 45, 31]], device=device)
    _, counts = roi_ops.deform_ps_roi_pool(input, boxes, None, 1, sampling_ratio=ratio, return_counts=True)
    assert counts.flatten().tolist() == [ratio**2] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_float32_offsets_beside_16_bit_features(device, dtype):
    sample = samples.deform_ps_roi_pool(channels=9)
    sample = sample.replace(offsets=sample.tensors["offsets"] + 2.0**-11)  # lost in either 16-bit dtype
    expected = sample.expected()
    for call, label in fast_variants(sample, device, [dtype]):
        results = call.replace(offsets=sample.tensors["offsets"].to(device)).results()
        assert [result.dtype for result in results] == [dtype, dtype, torch.float32]
        assert_results_close(results, expected, label)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_offset_gives_nan_in_the_bins_that_it_moves(device, value):
    sample = samples.deform_ps_roi_pool(classes=2, parts=(2, 2))
    offsets = sample.tensors["offsets"]
    offsets[1, 0, 0, 1] = offsets[4, 3, 1, 0] = value
    expected = sample.expected()
    assert expected[0].isnan().sum() == 2 * 4 * 2  # offsets, channels of a class, bins of a part
    for call, label in fast_variants(sample, device, [torch.float32, torch.float16]):
        assert_results_close(call.results(), expected, label)


@pytest.mark.parametrize("value", [1e9, -1e9, 1e30, -3e38])
def test_huge_offset_moves_its_bins_off_the_map(device, value):
    sample = samples.deform_ps_roi_pool()
    sample.tensors["offsets"][::2, :, 1] = value
    assert_matches_reference(sample.to(device))


def test_second_derivative_of_the_offsets_raises_rather_than_being_zero(device):
    call = samples.deform_ps_roi_pool().to(device).requiring_grad()
    (gradient,) = torch.autograd.grad(call.forward().sum(), call.tensors["offsets"], create_graph=True)
    with pytest.raises(RuntimeError, match="not implemented"):
        gradient.sum().backward()


pack_options = pytest.mark.parametrize(("modulated", "group_size"), list(itertools.product([False, True], [1, 2])))


def pack_and_sample(device, modulated, group_size):
    sample = samples.deform_ps_roi_pool(parts=None, group_size=group_size).to(device)
    pack = roi_ops.DeformPSRoIPoolPack(out_channels=4, hidden_channels=16, modulated=modulated, **sample.options)
    return pack.to(device), sample


def train(pack, sample, steps):
    optimizer = torch.optim.SGD(pack.parameters(), lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        output = pack(*sample.features, sample.boxes)
        output.backward(incoming_gradient(output))
        optimizer.step()


@pack_options
def test_fresh_pack_is_undeformed_pooling(device, modulated, group_size):
    pack, sample = pack_and_sample(device, modulated, group_size)
    assert_results_close(sample.results(function=lambda input, boxes, **_: pack(input, boxes)), sample.expected())


@pack_options
def test_training_reaches_every_parameter_of_a_pack(device, modulated, group_size):
    pack, sample = pack_and_sample(device, modulated, group_size)
    before = copy.deepcopy(pack.state_dict())
    train(pack, sample, steps=2)  # the zeros of the last layers hide the others for one step
    assert before
    assert [name for name, value in pack.state_dict().items() if torch.equal(value, before[name])] == []


@pack_options
def test_trained_pack_survives_copying(device, modulated, group_size):
    (pack, sample), (loaded, _) = (pack_and_sample(device, modulated, group_size) for _ in range(2))
    train(pack, sample, steps=1)
    loaded.load_state_dict(pack.state_dict())
    expected = pack(*sample.features, sample.boxes)
    assert not torch.equal(expected, sample.forward())
    for candidate in (loaded, copy.deepcopy(pack), pickle.loads(pickle.dumps(pack))):
        assert_identical(candidate(*sample.features, sample.boxes), expected)


@pack_options
def test_pack_takes_no_boxes_and_padding_rows(device, modulated, group_size):
    pack, sample = pack_and_sample(device, modulated, group_size)
    for parameter in pack.parameters():
        parameter.data = 0.1 * noise_like(parameter)
    sample.boxes[2, 0] = -1
    assert not pack(*sample.features, sample.boxes)[2].any()
    assert pack(*sample.features, sample.boxes[:0]).shape == (0, 4, 2, 4)


@pack_options
def test_pack_under_autocast(device, modulated, group_size):
    pack, sample = pack_and_sample(device, modulated, group_size)
    for dtype in (torch.float32, torch.bfloat16):
        with torch.autocast(device, torch.bfloat16):
            output = pack(sample.features[0].to(dtype), sample.boxes)
        assert output.dtype == dtype
        assert_close(output, sample.expected_output())


def test_pack_refuses_other_channel_counts(device):
    pack, sample = pack_and_sample(device, False, 1)
    with pytest.raises(ValueError, match="channels"):
        pack(sample.features[0][:, :3], sample.boxes)


def test_pack_takes_narrow_integers():
    pack = roi_ops.DeformPSRoIPoolPack(np.uint8(7), np.uint8(16), hidden_channels=np.uint8(8), modulated=True)
    assert [pack.offset_fc[0].in_features, pack.mask_fc[0].in_features] == [16 * 49] * 2
