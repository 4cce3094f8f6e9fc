"""roi_score_pool and roi_score_reshape."""

import math

import numpy as np
import pytest
import torch
from harness import samples
from harness.calls import Call
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_results_close,
    assert_results_identical,
)
from harness.devices import on_cpu, on_cuda
from harness.inputs import exact_values
from scripting import script_save_and_load

import roi_ops

pytestmark = pytest.mark.kernels


def pooling(shapes, num_classes):
    inputs = [exact_values(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    return Call("roi_score_pool", {"inputs": inputs}, {"num_classes": num_classes})


def test_channels_are_dealt_to_the_classes_in_turn(device):
    scores = torch.tensor([[1.0, 2, 3, 4, 5]], device=device)
    assert roi_ops.roi_score_pool(scores, 2).tolist() == [[9, 6]]
    assert roi_ops.RoIScorePool(2)(scores).tolist() == [[9, 6]]
    assert roi_ops.roi_score_pool((scores, scores[:, :2, None]), 2).tolist() == [[10, 8]]


POOLINGS = {
    "one_class": ([(3, 7, 5)], 1),
    "more_classes_than_channels": ([(2, 3, 4), (2, 5)], 8),
    "many_classes": ([(2, 700), (2, 300, 3)], 300),
    "classes_last_with_a_remainder": ([(2, 81 * 70 + 40), (2, 30)], 81),
    "many_channels_a_class": ([(2, 5000), (2, 1001, 2)], 3),
    "long_rows": ([(2, 5, 2000), (2, 10, 2003, 1)], 5),
    "one_very_long_row": ([(1, 1, 300, 401)], 1),
    "every_row_length": ([(2, 4, length) for length in (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 129, 257)], 4),
    "planes": ([(3, 20, 7, 7), (3, 40, 5, 9)], 20),
    "many_images": ([(70000, 2)], 2),
    "many_inputs": ([(2, 1 + index % 5, 3) for index in range(150)], 3),
    "empty_among_others": ([(2, 0, 3), (2, 4, 0), (2, 5, 2), (2, 3, 2, 0)], 2),
    "all_empty": ([(2, 4, 0)], 2),
}


@pytest.mark.parametrize("shape", POOLINGS)
def test_pool_shapes(device, shape):
    assert_every_variant_matches_reference(pooling(*POOLINGS[shape]), device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_every_count_of_classes_that_lie_together(device, dtype):
    for classes in range(1, 131):
        scores = torch.arange(2 * 3 * classes, device=device).reshape(2, 3, classes).remainder(67).to(dtype)
        assert torch.equal(roi_ops.roi_score_pool(scores.flatten(1), classes), scores.sum(1)), classes


def test_one_tensor_twice_gets_both_gradients(device):
    scores = exact_values(2, 4, 3).to(device).requires_grad_()
    roi_ops.roi_score_pool([scores, scores], 2).sum().backward()
    assert (scores.grad == 2).all()


def test_16_bit_sum_is_rounded_once_over_the_whole_list(device):
    inputs = [torch.full((1, 1), value, dtype=torch.float16, device=device) for value in (6e4, 6e4, 1, -6e4, -6e4)]
    assert roi_ops.roi_score_pool(inputs, 1).item() == 1


def reshaping(images, num_images=3, max_boxes=None, classes=4):
    boxes = torch.zeros(len(images), 5)
    boxes[:, 0] = torch.as_tensor(images)
    tensors = {"scores": exact_values(len(images), classes), "boxes": boxes}
    return Call("roi_score_reshape", tensors, {"num_images": num_images, "max_boxes": max_boxes})


def test_reshape_keeps_the_order_within_an_image_and_pads_with_zeros(device):
    call = reshaping([2, 0, -1, 2, 2.5, 0]).replace(scores=torch.arange(1.0, 7).view(6, 1)).to(device)
    assert call.forward().tolist() == [[[[2], [6], [0]]], [[[0], [0], [0]]], [[[1], [4], [5]]]]


@pytest.mark.parametrize(
    ("count", "num_images", "classes"), [(0, 2, 4), (1, 1, 1), (50, 3, 81), (5000, 2, 3), (150, 300, 2)], ids=str
)
@pytest.mark.parametrize("fixed", [False, True], ids=["largest_count", "fixed_width"])
def test_reshape_shapes(device, count, num_images, classes, fixed):
    images = torch.randint(-1, num_images, (count,))
    assert_every_variant_matches_reference(reshaping(images, num_images, count + 1 if fixed else None, classes), device)


def test_reshape_takes_boxes_in_every_form(device):
    call = reshaping([0, 0, 2, 2, 2], max_boxes=3).to(device)
    expected = call.expected()
    forms = [call.boxes.to(dtype) for dtype in (torch.float64, torch.bfloat16, torch.int64, torch.uint8)]
    for boxes in (*forms, call.boxes[:, 1:].split([2, 0, 3])):
        assert_results_close(call.replace(boxes=boxes).results(), expected)


def test_scores_of_padding_rows_are_never_read(device):
    call = reshaping([0, -1, 1]).to(device)
    expected = call.results()
    call.features[0][1] = math.nan
    assert_results_identical(call.results(), expected)


BAD_IMAGES = [3, 1e30, -0.5, -2, math.nan]


def assert_misfits_raise(device):
    for image in BAD_IMAGES:
        for max_boxes in (None, 4):
            with pytest.raises(IndexError, match=r"row 2\b"):
                reshaping([0, 1, image, 1], max_boxes=max_boxes).to(device).forward()
    with pytest.raises(ValueError, match="max_boxes"):
        reshaping([1, 0, 1, 1], max_boxes=2).to(device).forward()


@on_cpu
def test_rows_that_do_not_fit_raise(device):
    assert_misfits_raise(device)


@pytest.mark.usefixtures("strict_checks")
def test_strict_checks_raise_on_rows_that_do_not_fit(device):
    assert_misfits_raise(device)


@on_cuda
def test_a_row_that_does_not_fit_makes_the_result_nan(device):
    for misfit in (1, *BAD_IMAGES):
        assert reshaping([1, misfit, 0, -1, 1], max_boxes=2).to(device).forward().isnan().all()


def test_reshape_then_pool_sums_the_scores_of_each_image(device):
    call = samples.roi_score_reshape(images=3, channels=5, count=30)
    expected = torch.zeros(3, 5).index_add(0, call.boxes[:, 0].long(), call.features[0])
    assert_close(roi_ops.roi_score_pool(call.to(device).forward(), 5), expected)


def test_a_narrow_number_of_images_does_not_overflow():
    scores, boxes = torch.rand(200, 3), torch.zeros(200, 5)
    boxes[100:, 0] = 1
    assert torch.equal(
        roi_ops.roi_score_reshape(scores, boxes, np.uint8(2)), roi_ops.roi_score_reshape(scores, boxes, 2)
    )


@pytest.mark.parametrize("fill_value", [-math.inf, math.nan, -3])
def test_empty_places_take_the_fill_value(device, fill_value):
    assert_every_variant_matches_reference(reshaping([2, 0, -1, 2, 2]).replace(fill_value=fill_value), device)


def test_a_softmax_over_boxes_ignores_places_of_minus_infinity(device):
    call = reshaping([0, 1, 1, 0, 1], num_images=2, max_boxes=4).to(device)
    module = roi_ops.RoIScoreReshape(2, 4, fill_value=-math.inf)
    for form in (module, script_save_and_load(module)):
        shares = form(*call.tensors.values()).softmax(2)[0, :, :, 0].T
        assert_close(shares[:2], call.features[0][[0, 3]].double().softmax(0))
        assert not shares[2:].any()


def test_a_fill_value_that_overflows_is_refused(device):
    with pytest.raises(ValueError, match=r"fill_value must .* float16"):
        reshaping([0]).replace(fill_value=-1e9).to(device, torch.float16).forward()
