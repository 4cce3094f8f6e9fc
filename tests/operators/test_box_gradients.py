"""Gradients to the coordinates of boxes, beyond the comparison with the reference that every contract test makes."""

import math

import pytest
import torch
from harness import samples
from harness.calls import RecordedOps, call_on, incoming_gradient
from harness.checks import assert_close, assert_matches_reference, fast_variants
from harness.inputs import FLOAT_DTYPES, exact_values, ramp
from harness.table import for_operators, smooth_sample

pytestmark = pytest.mark.kernels

with_box_gradient = for_operators(lambda operator: operator.sample().differentiates_boxes)

ONE_BIN = {"sampling_ratio": 2, "aligned": True}


def box_gradient(name, input, box, **options):
    return call_on(name, input, [box], **options).results(torch.ones_like)[-1][0].tolist()


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_each_side_moves_the_centre_half_as_far(device, dtype):
    input = ramp(device, dtype)
    assert box_gradient("roi_align", input, [0, 1, 1, 4, 4], **ONE_BIN) == [0, 0.5, 3, 0.5, 3]
    assert box_gradient("ps_roi_align", input, [0, 1, 1, 4, 4], sampling_ratio=2) == [0, 0.5, 3, 0.5, 3]


def test_max_mode_follows_the_argmax(device):
    gradient = box_gradient("roi_align", ramp(device), [0, 1, 1, 4, 4], mode="max", **ONE_BIN)
    assert gradient == [0, 0.25, 1.5, 0.75, 4.5]


def test_a_box_held_at_the_least_size_follows_its_first_corner(device):
    assert box_gradient("roi_align", ramp(device), [0, 2, 2, 2.5, 4], sampling_ratio=2) == [0, 1, 3, 0, 3]
    options = ONE_BIN | {"convention": "megengine"}
    assert box_gradient("roi_align", ramp(device), [0, 3, 2, 2, 4], **options) == [0, 1, 3, 0, 3]


def test_beyond_the_last_pixel_only_zero_padding_has_a_slope(device):
    ones, box = torch.ones(1, 1, 6, 6, device=device), [0, 5.75, 2, 6.25, 4]
    assert box_gradient("roi_align", ones, box, **ONE_BIN) == [0, 0, 0, 0, 0]
    assert box_gradient("roi_align", ones, box, convention="megengine", **ONE_BIN) == [0, -0.5, 0, -0.5, 0]


def test_a_volume_has_a_slope_along_each_axis(device):
    volume = torch.arange(216.0, device=device).view(1, 1, 6, 6, 6)
    gradient = box_gradient("roi_align_3d", volume, [0, 1, 1, 2, 4, 4, 8], spatial_scale=(0.5, 1, 1), sampling_ratio=2)
    assert gradient == [0, 0.5, 3, 9, 0.5, 3, 9]


@pytest.mark.parametrize(
    ("options", "per_radian"), [({}, 1), ({"clockwise": True}, -1), ({"degrees": True}, math.pi / 180)], ids=str
)
def test_turning_lifts_the_right_half(device, options, per_radian):
    call = call_on("roi_align_rotated", ramp(device), [[0, 3, 3, 4, 1, 0]], output_size=(1, 2), **options)
    right_bin = torch.tensor([0.0, 1], device=device).view(1, 1, 1, 2)
    assert_close(call.results(lambda _: right_bin)[-1], [[0, 1, 6, 0.25, 0, -6 * per_radian]])


def test_a_gradient_penalty(device):
    input = ramp(device).requires_grad_()
    output = call_on("roi_align", input, [[0, 1, 1, 4, 4]], **ONE_BIN).forward()
    (gradient,) = torch.autograd.grad(output.square().sum(), input, create_graph=True)
    assert torch.autograd.grad(gradient.sum(), input)[0].sum() == 2


@with_box_gradient
def test_gradcheck_of_every_coordinate(operator, device):
    call = smooth_sample(operator, device)

    def pool(boxes):
        return call.replace(boxes=boxes).forward()

    boxes = call.boxes.requires_grad_()
    assert torch.autograd.gradcheck(pool, boxes, atol=1e-7, rtol=1e-6, check_forward_ad=True)


@with_box_gradient
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_the_gradient_has_the_dtype_of_the_boxes(operator, device, dtype):
    call = operator.sample().to(device)
    call = call.replace(boxes=call.boxes.round().to(dtype))
    gradient = call.results()[-1]
    assert gradient.dtype == dtype
    assert_close(gradient, call.replace(boxes=call.boxes.float()).results()[-1])


@with_box_gradient
def test_only_the_wanted_gradients_are_computed(operator, device):
    def backward_calls(call, leaves):
        output = call.forward()
        with RecordedOps() as recorded:
            torch.autograd.grad(output, leaves, incoming_gradient(output))
        return ["boxes" in op.name() for op, *_ in recorded.calls if op.namespace == "roi_ops"]

    call = operator.sample().to(device).requiring_grad()
    assert backward_calls(call, call.features) == [False]
    assert backward_calls(call, call.features[-1:]) == [False]
    assert backward_calls(call, call.boxes) == [True]


@with_box_gradient
def test_the_features_are_kept_only_for_the_boxes(operator, device):
    def saved_features(call):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.data_ptr()), lambda _: None):
            call.forward()
        return [features.data_ptr() in saved for features in call.features]

    call = operator.sample().to(device).requiring_grad()
    assert all(saved_features(call))
    assert not any(saved_features(call.replace(boxes=call.boxes.detach())))


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_given_levels(device, mode):
    call = samples.multiscale_roi_align(mode=mode)
    call.tensors["levels"] = torch.arange(len(call.boxes)) % 3
    assert_matches_reference(call.to(device))


@pytest.mark.parametrize("size", [2**14, 2**17, 2**22])
@pytest.mark.parametrize("before", [0, 0.25, 0.5])
def test_a_huge_adaptive_box_feels_the_edges_of_the_map(device, size, before):
    """A sample lies between every two pixels of row 2, and `before` is the share of the box left of the map."""
    input = exact_values(1, 5, 6, 7)
    slopes = input[0, :, 2].diff().sum(0).double()
    progress = before + (torch.arange(6).double() + 0.5) / size
    expected = [(slopes * (1 - progress)).sum(), (slopes * progress).sum()]
    sample = call_on("roi_align", input, [[0, -before * size, 1.5, (1 - before) * size, 2.5]])
    for call, label in fast_variants(sample, device, [torch.float32, torch.float64]):
        assert_close(call.results(torch.ones_like)[-1][0, 1::2] * size, expected, label)
