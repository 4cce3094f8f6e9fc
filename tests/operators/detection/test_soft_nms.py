import math

import pytest
import reference
import torch
from harness import samples
from harness.checks import assert_close, assert_identical
from harness.devices import on_cuda
from harness.inputs import seeded, wide_dtypes

import roi_ops

pytestmark = pytest.mark.kernels

both_kinds = pytest.mark.parametrize("rotated", [False, True], ids=["upright", "rotated"])

# The second has an IoU of a half with the first, the third a quarter with each, and the fourth none.
BOXES = [[0.0, 0, 4, 4], [0, 0, 4, 2], [0, 1, 2, 3], [9, 9, 12, 12]]


def kept(device, scores, boxes=BOXES, **options):
    indices, new_scores = roi_ops.soft_nms(
        torch.tensor(boxes, device=device), torch.tensor(scores, device=device), **options
    )
    return dict(zip(indices.tolist(), new_scores.tolist(), strict=True))


def test_known_values(device):
    scores = [1, 0.75, 0.5, 0.25]
    assert list(kept(device, scores).items()) == [(0, 1), (2, 0.5), (1, 0.375), (3, 0.25)]
    assert kept(device, scores, iou_threshold=0.5)[1] == 0.375  # an IoU at the threshold counts
    assert kept(device, scores, iou_threshold=0.51)[1] == 0.75
    assert kept(device, scores, method="naive") == {0: 1, 2: 0.5, 3: 0.25}
    assert kept(device, scores, method="naive", iou_threshold=0, min_score=0) == {0: 1, 3: 0.25, 1: 0, 2: 0}
    assert kept(device, scores, method="gaussian")[1] == pytest.approx(0.75 * math.exp(-0.25 / 0.5))
    assert list(kept(device, scores, min_score=0.375)) == [0, 2, 1]
    assert list(kept(device, scores, max_kept=2)) == [0, 2]
    assert kept(device, scores, groups=torch.tensor([2**63 - 1, -1, 2**40, -1], device=device))[1] == 0.75


def test_absent_candidates_and_ties(device):
    assert kept(device, [math.nan, 0.5, -math.inf, -0.25], min_score=0) == {1: 0.5}
    assert kept(device, [1.0, 0.5], [[0, 0, math.inf, 4], [0, 0, 4, 4]]) == {1: 0.5}
    assert list(kept(device, [0.5] * 3, [BOXES[0], BOXES[0], [1, 1, 1, 1]])) == [0, 2]
    assert kept(device, [1e-4] * 4) == {}


@wide_dtypes
@pytest.mark.parametrize("sigma", [1e-30, 0.002, 0.02, 0.5, 1e30])
def test_the_gaussian_weight_is_accurate(device, dtype, sigma):
    widths = torch.arange(1, 257, dtype=dtype)
    boxes = torch.tensor([0, 0, 256, 1], dtype=dtype).repeat(256, 2, 1)
    boxes[:, 1, 2] = widths
    scores, groups = torch.ones(512, dtype=dtype), torch.arange(512) // 2
    indices, new_scores = roi_ops.soft_nms(
        boxes.flatten(0, 1).to(device),
        scores.to(device),
        method="gaussian",
        sigma=sigma,
        min_score=0,
        groups=groups.to(device),
    )
    expected = (-((widths / 256) ** 2) / sigma).double().exp().to(dtype)
    info = torch.finfo(dtype)
    torch.testing.assert_close(
        new_scores[indices.argsort()][1::2].cpu(), expected, rtol=2 * info.eps, atol=2 * info.tiny
    )


def scattered(count, rotated, groups, dtype, **options):
    call = samples.soft_nms(count=count, rotated=rotated, groups=groups, **options).to("cpu", dtype).with_noise()
    return call.replace(scores=torch.rand(count, generator=seeded(0), dtype=dtype))


@both_kinds
@pytest.mark.parametrize(("count", "groups", "max_kept"), [(1100, None, None), (2500, 2, 70), (700, 300, None)])
def test_groups_of_any_size(device, rotated, count, groups, max_kept):
    call = scattered(count, rotated, groups, torch.float32, max_kept=max_kept)
    expected = reference.soft_nms(**call.tensors, **call.options, iou=roi_ops.box_iou)
    for found, wanted in zip(call.to(device).forward(), expected, strict=True):
        assert_identical(found, wanted)


@on_cuda
@wide_dtypes
@both_kinds
def test_both_devices_give_the_same_bits(device, dtype, rotated):
    call = scattered(3000, rotated, 2, dtype, method="gaussian", min_score=0)
    for found, wanted in zip(call.to(device).forward(), call.forward(), strict=True):
        assert_identical(found, wanted)


def test_the_limit_counts_the_candidates_of_a_group_that_take_part(device):
    count = 2**16 + 1
    boxes, scores = torch.tensor(BOXES[0], device=device).expand(count, 4), torch.ones(count, device=device)
    with pytest.raises(ValueError, match=r"at most 65536 candidates of one group.*65537"):
        roi_ops.soft_nms(boxes, scores)
    assert roi_ops.soft_nms(boxes, scores, groups=torch.arange(count, device=device) % 2)[0].tolist() == [0, 1]
    scores[0] = 0
    assert roi_ops.soft_nms(boxes, scores)[0].tolist() == [1]


def test_the_new_scores_have_no_gradient(device):
    call = samples.soft_nms().to(device)
    call.tensors["scores"].requires_grad_()
    _, new_scores = call.forward()
    assert_close(new_scores, call.expected_output()[1])
    assert not new_scores.requires_grad
