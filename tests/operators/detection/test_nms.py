"""What nms and padded_nms keep. Each comparison runs both."""

import math
from contextlib import nullcontext

import pytest
import torch
import torchvision
from harness import samples
from harness.calls import ForwardCall
from harness.checks import assert_identical, assert_matches_reference, assert_results_identical
from harness.detections import as_rotated, kept_by_both
from harness.devices import no_host_synchronisation
from harness.inputs import FLOAT_DTYPES, seeded, wide_dtypes
from harness.vectors import for_each_vector

import roi_ops

pytestmark = pytest.mark.kernels

both_kinds = pytest.mark.parametrize("rotated", [False, True], ids=["upright", "rotated"])

SQUARE = [0.0, 0, 4, 4]


@pytest.fixture
def kept(device):
    """Takes lists of numbers in place of tensors, and gives one."""

    def run(boxes, scores, iou_threshold=0.5, groups=None, rotated=False, **options):
        boxes, scores = torch.as_tensor(boxes), torch.as_tensor(scores)
        tensors = {
            "boxes": as_rotated(boxes) if rotated else boxes,
            "scores": scores,
            "groups": None if groups is None else torch.as_tensor(groups),
        }
        return kept_by_both(
            ForwardCall(
                "nms", tensors, {"iou_threshold": iou_threshold, "rotated": tensors["boxes"].shape[-1] == 5} | options
            ).to(device)
        ).tolist()

    return run


def apart(count):
    return torch.tensor(SQUARE) + 8 * torch.arange(count)[:, None]


@both_kinds
def test_a_dropped_box_suppresses_nothing(kept, rotated):
    boxes = [[2.0, 0, 6, 4], [1, 0, 5, 4], SQUARE]
    assert kept(boxes, [0.1, 0.2, 0.3], rotated=rotated) == [2, 0]


@both_kinds
def test_the_lower_index_wins_a_tie(kept, rotated):
    assert kept([SQUARE] * 4, [0.5, 0.7, 0.7, 0.7], rotated=rotated) == [1]
    assert kept(apart(5), [0.5, 0.7, 0.5, 0.7, 0.5], rotated=rotated) == [1, 3, 0, 2, 4]


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_scores_of_any_sign_and_size_are_ordered(kept, dtype):
    info = torch.finfo(dtype)
    least = info.smallest_normal * info.eps
    scores = [-0.0, info.min, least, 0.0, math.inf, -least, -1, info.max, 1, 1 + info.eps, -0.0]
    assert kept(apart(11), torch.tensor(scores, dtype=dtype)) == [4, 7, 9, 8, 2, 0, 3, 10, 5, 6, 1]


@both_kinds
def test_an_iou_equal_to_the_threshold_is_allowed(kept, rotated):
    half, touching = [0.0, 0, 4, 2], [4.0, 0, 8, 4]
    assert kept([SQUARE, half], [2.0, 1], 0.5, rotated=rotated) == [0, 1]
    assert kept([SQUARE, half], [2.0, 1], 0.499999, rotated=rotated) == [0]
    assert kept([SQUARE, touching, [3.5, 3.5, 4, 9]], [3.0, 2, 1], 0, rotated=rotated) == [0, 1]
    for threshold in (1, 7, math.inf):
        assert kept([SQUARE] * 2, [2.0, 1], threshold, rotated=rotated) == [0, 1]


@wide_dtypes
@both_kinds
def test_the_threshold_is_compared_with_the_bits_of_box_iou(kept, device, dtype, rotated):
    boxes = samples.nms(count=7, rotated=rotated).with_noise().boxes.to(device, dtype)
    overlaps = roi_ops.box_iou(boxes[:1], boxes[1:], rotated=rotated)[0].cpu()
    assert overlaps.any()
    for other, overlap in zip(boxes[1:], overlaps, strict=True):
        if overlap > 0:
            pair = torch.stack([boxes[0], other])
            assert kept(pair, [2.0, 1], overlap.item()) == [0, 1]
            assert kept(pair, [2.0, 1], overlap.nextafter(overlap * 0).item()) == [0]


def test_the_iou_threshold_is_rounded_to_the_dtype_of_the_geometry(kept):
    # In float32, 3 / 10 is greater than the 0.3 of Python.
    assert kept([[0.0, 0, 10, 1], [0, 0, 3, 1]], [2.0, 1], 0.3) == [0, 1]


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("threshold", [0.05, 0.1, 0.3, 0.0, -0.7, math.inf, -math.inf])
def test_only_scores_above_the_threshold_take_part(kept, dtype, threshold):
    scores = torch.tensor([0.3, 0.1, 0.05, 0.0, -0.7, -2], dtype=dtype)
    assert kept(apart(6), scores, score_threshold=threshold) == (scores > threshold).nonzero()[:, 0].tolist()


@pytest.mark.parametrize(
    "values",
    [(-1, 0), (-(2**63), 2**63 - 1), (0, 2**32), (0, -(2**63)), (2**62, 2**62 + 1), (5, 5 + 2**16), (-1, 2**32 - 1)],
    ids=str,
)
def test_groups_may_have_any_value(kept, values):
    assert kept([SQUARE] * 6, [1.0, 2, 3, 6, 5, 4], groups=values * 3) == [3, 4]


@both_kinds
def test_many_groups_of_scattered_values(device, rotated):
    call = samples.nms(count=300, rotated=rotated, groups=20)
    values = torch.randint(-(2**63), 2**63 - 1, (20,), generator=seeded(0))
    scattered = call.replace(groups=values[call.tensors["groups"]])
    assert_identical(kept_by_both(scattered.to(device)), call.expected_output())


INTEGER_DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


@pytest.mark.parametrize("dtype", INTEGER_DTYPES, ids=str)
def test_integer_groups_and_boxes(device, dtype):
    call = samples.nms(count=40, groups=3)
    converted = call.map(lambda tensor: tensor.to(dtype), ["boxes", "groups"])
    assert_identical(kept_by_both(converted.to(device)), call.expected_output())


@pytest.mark.parametrize("of_boxes", FLOAT_DTYPES, ids=str)
def test_boxes_and_scores_may_differ_in_dtype(device, of_boxes):
    call = samples.nms(count=40)
    for of_scores in FLOAT_DTYPES:
        mixed = call.replace(boxes=call.boxes.to(of_boxes), scores=call.tensors["scores"].to(of_scores))
        assert_identical(kept_by_both(mixed.to(device)), call.expected_output())


@pytest.mark.parametrize("groups", [None, 5])
@pytest.mark.parametrize("max_kept", [0, 1, 7, 64, 65, 299, 300, 5000])
def test_a_limit_keeps_the_best_of_all_groups(device, groups, max_kept):
    call = samples.nms(count=300, groups=groups, iou_threshold=0.6)
    assert_identical(kept_by_both(call.replace(max_kept=max_kept).to(device)), call.expected_output()[:max_kept])


def test_a_limit_of_nms_may_be_any_size(device):
    assert_matches_reference(samples.nms(max_kept=2**62).to(device))


@both_kinds
@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_an_absent_score_is_neither_kept_nor_suppresses(kept, rotated, value):
    assert kept([SQUARE] * 3, [value, -5.0, -value if math.isnan(value) else value], rotated=rotated) == [1]
    assert kept(apart(70), [value] * 70, rotated=rotated) == []


@both_kinds
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_non_finite_box_is_absent(kept, rotated, value):
    box = as_rotated(torch.tensor(SQUARE)) if rotated else torch.tensor(SQUARE)
    boxes = box.repeat(len(box) + 1, 1).fill_diagonal_(value)
    assert kept(boxes, -torch.arange(len(boxes)).float()) == [len(box)]


@both_kinds
def test_empty_inverted_and_overflowing_boxes_are_kept(kept, rotated):
    odd = [[1.0, 1, 1, 1], [1, 0, 1, 4], [4, 0, 0, 4], [4, 4, 0, 0], [-1e30, -1e30, 1e30, 1e30]]
    boxes = [*odd, SQUARE, *odd]
    assert kept(boxes, [1.0] * 11, 0, rotated=rotated) == list(range(11))


def test_each_image_of_a_batch_has_its_own_count(device):
    call = samples.padded_nms(images=5, count=150, max_kept=40, iou_threshold=0.5)
    for scores, length in zip(call.tensors["scores"], [0, 150, 1, 20, 65], strict=True):
        scores[length:] = -math.inf
    expected = call.expected()
    assert expected[1][:3].tolist() == [0, 40, 1]
    assert_results_identical(call.to(device).results(), expected)


@pytest.mark.parametrize("sample", [samples.nms, samples.padded_nms])
def test_arguments_may_require_a_gradient(device, sample):
    call = sample().to(device).map_values(torch.Tensor.requires_grad_)
    assert_matches_reference(call)


@pytest.mark.parametrize("groups", [1, 7])
@pytest.mark.parametrize("iou_threshold", [0.25, 0.5, 0.75])
def test_agrees_with_torchvision(device, groups, iou_threshold):
    call = samples.nms(count=2000, groups=groups, iou_threshold=iou_threshold)
    call = call.replace(scores=torch.randperm(2000, generator=seeded(0)).float())  # it leaves ties open
    expected = torchvision.ops.batched_nms(*call.tensors.values(), iou_threshold)
    assert_identical(kept_by_both(call.to(device)), expected)


@for_each_vector("nms_rotated", file="mmcv_vectors.npz")
def test_agrees_with_mmcv(kept, params, arrays):
    assert kept(arrays["dets"], arrays["scores"], **params, clockwise=True) == arrays["keep"].tolist()


def test_meta_tensors_give_the_greatest_length():
    call = samples.nms().to("meta")
    assert [len(call.replace(max_kept=limit).forward()) for limit in (None, 4, 20)] == [9, 4, 9]


@pytest.mark.parametrize(("dtype", "start"), [(torch.int32, 1_700_000_000), (torch.int64, -(2**53))], ids=str)
@pytest.mark.parametrize("threshold", [0, 0.1, 0.3, 1 / 3, 0.5, 0.7, 0.70000002, 1])
def test_large_integers_are_kept_as_small_floats_are(device, dtype, start, threshold):
    """Many of these IoUs are the threshold, once both are rounded to float32."""
    call = samples.nms(count=400, iou_threshold=threshold)
    call.boxes[:10] = torch.tensor([[0, 0, width, 1] for width in (10, 7, 3, 1, 5, 9, 6, 2, 4, 8)])
    call.tensors["scores"][:10], call.tensors["groups"][:10] = torch.linspace(9, 8, 10), 0
    far = call.replace(boxes=call.boxes.to(dtype) + start).to(device)
    with no_host_synchronisation() if device == "cuda" else nullcontext():
        far.map(lambda tensor: tensor[None]).replace(max_kept=9).forward(roi_ops.padded_nms)
    assert_identical(kept_by_both(far), call.forward())
