import math

import pytest
import reference
import torch
import torchvision
from harness import samples
from harness.checks import assert_close, assert_identical, assert_matches_reference, summing_error
from harness.detections import as_rotated, clustered_boxes
from harness.devices import on_cuda
from harness.inputs import FLOAT_DTYPES, noise_like, seeded, wide_dtypes
from harness.vectors import VECTOR_ERROR, for_each_vector

import roi_ops

pytestmark = pytest.mark.kernels

both_kinds = pytest.mark.parametrize("rotated", [False, True], ids=["upright", "rotated"])
both_modes = pytest.mark.parametrize("mode", ["iou", "iof"])

PAIRS = 60


def uniform(least, most, seed, count=PAIRS):
    return least + (most - least) * torch.rand(count, generator=seeded(seed), dtype=torch.float64)


def rotated_boxes(width, height, seed=0):
    """Near the origin, at any angle."""
    columns = [uniform(-20, 20, seed), uniform(-20, 20, seed + 1), width, height, uniform(-math.pi, math.pi, seed + 2)]
    return torch.stack(torch.broadcast_tensors(*map(torch.as_tensor, columns)), 1)


def moved(boxes, along=0.0, across=0.0, turn=0.0):
    """By these shares of their width and height, and this angle."""
    x, y, width, height, angle = boxes.unbind(1)
    u, v = along * width, across * height
    centre = [x + u * angle.cos() + v * angle.sin(), y - u * angle.sin() + v * angle.cos()]
    return torch.stack([*centre, width, height, angle + turn], 1)


def checked_overlaps(first, second, device, dtype, aspect=1, **options):
    """Of aligned boxes. Rounding moves an edge by an ulp of the long side, which counts against the short one."""
    first, second = first.to(dtype), second.to(dtype)
    error = summing_error(dtype) + aspect * torch.finfo(dtype).eps
    options["rotated"] = first.shape[1] == 5
    for pair in ((second, first), (first, second)):
        overlaps = roi_ops.box_iou(*(boxes.to(device) for boxes in pair), aligned=True, **options)
        assert_close(overlaps, reference.box_iou(*pair, aligned=True, **options), sum_error=error)
        assert 0 <= overlaps.min() <= overlaps.max() <= 1
    return overlaps.cpu()


def test_known_values(device):
    square, others = (
        torch.tensor([[0.0, 0, 4, 4]]),
        torch.tensor([[0.0, 0, 4, 4], [2, 0, 6, 4], [1, 1, 3, 3], [4, 0, 8, 4]]),
    )
    for form in (torch.clone, as_rotated):
        first, second = form(square).to(device), form(others).to(device)
        iou = roi_ops.BoxIoU(rotated=form is as_rotated)
        iof = roi_ops.BoxIoU(rotated=form is as_rotated, mode="iof")
        assert_close(iou(first, second), [[1, 1 / 3, 1 / 4, 0]])
        assert_close(iof(first, second), [[1, 1 / 2, 1 / 4, 0]])
        assert_close(iof(second, first), [[1], [1 / 2], [1], [0]])
    # They share a regular octagon.
    assert_close(roi_ops.box_iou(first, as_rotated(square, 45).to(device), degrees=True), [[math.sqrt(0.5)]])


def test_a_positive_angle_is_counter_clockwise_on_screen(device):
    bar = torch.tensor([[0, 0, 40, 4, math.pi / 4]], device=device)
    above_and_below = torch.tensor([[10.0, -10, 1, 1, 0], [10, 10, 1, 1, 0]], device=device)
    assert_close(roi_ops.box_iou(above_and_below, bar, mode="iof", rotated=True), [[1], [0]])
    assert_close(roi_ops.box_iou(above_and_below, bar, mode="iof", clockwise=True), [[0], [1]])


@wide_dtypes
@both_modes
@pytest.mark.parametrize("origin", [0, 10_000])
def test_arbitrary_rotated_boxes(device, dtype, mode, origin):
    shift = torch.tensor([origin, -origin, 0, 0, 0])
    first, second = (rotated_boxes(uniform(10, 60, seed), uniform(10, 60, seed + 1), seed + 2) for seed in (0, 5))
    assert checked_overlaps(first + shift, second + shift, device, dtype, mode=mode).count_nonzero() > PAIRS // 2


@wide_dtypes
def test_small_boxes_far_from_the_origin(device, dtype):
    first = rotated_boxes(uniform(1, 3, 3), uniform(1, 3, 4)) + torch.tensor([10_000, 10_000, 0, 0, 0])
    assert checked_overlaps(first, moved(first, 0.2, -0.3, turn=uniform(-1, 1, 5)), device, dtype).all()
    upright = torch.cat([first[:, :2], first[:, :2] + first[:, 2:4]], 1)
    assert checked_overlaps(upright, upright + 0.3, device, dtype).all()


@wide_dtypes
@pytest.mark.parametrize("aspect", [30, 1000])
@pytest.mark.parametrize("turn", [0, 0.5, 20], ids=["parallel", "nearly_parallel", "crossing"])
def test_thin_boxes(device, dtype, aspect, turn):
    first = rotated_boxes(500.0, 500 / aspect)
    second = moved(first, uniform(-0.4, 0.4, 3), uniform(-0.4, 0.4, 4), turn / aspect)
    assert checked_overlaps(first, second, device, dtype, aspect).all()


@wide_dtypes
@pytest.mark.parametrize("quarters", [0, 1, 2, -2, 3, 4, 6])
@pytest.mark.parametrize("degrees", [False, True], ids=["radians", "degrees"])
def test_the_same_box_under_another_angle(device, dtype, quarters, degrees):
    first = rotated_boxes(uniform(20, 90, 3), uniform(9, 20, 4))
    first[:8, 4] = torch.arange(8) * math.pi / 4
    second = moved(first, turn=quarters * math.pi / 2)[:, [0, 1, 3, 2, 4] if quarters % 2 else range(5)]
    unit = torch.tensor([1, 1, 1, 1, math.degrees(1) if degrees else 1], dtype=torch.float64)
    assert checked_overlaps(first * unit, second * unit, device, dtype, 10, degrees=degrees).min() > 1 - 1e-5


@wide_dtypes
@pytest.mark.parametrize(
    ("along", "across", "expected"), [(1, 0, 0), (0, -1, 0), (1, 1, 0), (1, 0.5, 0), (0.5, 0, 1 / 3), (0, 0.5, 1 / 3)]
)
@pytest.mark.parametrize("turn", [0, math.pi], ids=["same_way", "opposite"])
def test_shared_edges_and_corners(device, dtype, along, across, expected, turn):
    first = rotated_boxes(uniform(10, 40, 3), uniform(10, 40, 4))
    first[:8, 4] = torch.arange(8) * math.pi / 4
    overlaps = checked_overlaps(first, moved(first, along, across, turn), device, dtype)
    assert_close(overlaps, torch.full_like(overlaps, expected), sum_error=1e-5)


@wide_dtypes
def test_a_small_box_inside_a_large_one(device, dtype):
    small, large = rotated_boxes(1.0, 2.0), rotated_boxes(300.0, 200.0, seed=3)
    assert_close(checked_overlaps(small, large, device, dtype, mode="iof"), torch.ones(PAIRS))


@wide_dtypes
def test_angles_of_many_turns(device, dtype):
    first = rotated_boxes(30.0, 20.0)
    checked_overlaps(moved(first, turn=uniform(-300, 300, 3)), first, device, dtype)
    checked_overlaps(moved(first, turn=uniform(-7200, 7200, 3)), first, device, dtype, degrees=True)


@both_kinds
@both_modes
def test_empty_inverted_and_overflowing_boxes_overlap_nothing(device, rotated, mode):
    boxes = torch.tensor(
        [[0.0, 0, 4, 4], [1, 1, 1, 1], [1, 0, 1, 4], [4, 0, 0, 4], [4, 4, 0, 0], [-1e30, -1e30, 1e30, 1e30]],
        device=device,
    )
    boxes = as_rotated(boxes) if rotated else boxes
    expected = torch.zeros(6, 6)
    expected[0, 0] = 1
    assert_identical(roi_ops.box_iou(boxes, boxes, rotated=boxes.shape[1] == 5, mode=mode), expected)
    assert_identical(roi_ops.box_iou(boxes, boxes, rotated=boxes.shape[1] == 5, mode=mode, aligned=True), expected[0])


@both_kinds
@both_modes
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_non_finite_box_gives_nan(device, rotated, mode, value):
    for aligned in (False, True):
        call = samples.box_iou(count=21, channels=21, rotated=rotated, mode=mode, aligned=aligned)
        call.tensors["boxes1"][:5].fill_diagonal_(value)
        call.tensors["boxes2"][-5:].fill_diagonal_(value)
        call.tensors["boxes2"][0] = 0
        assert_matches_reference(call.to(device))


@both_kinds
@both_modes
@wide_dtypes
def test_finite_boxes_of_any_size_give_a_share(device, rotated, mode, dtype):
    info = torch.finfo(dtype)
    sizes = [0, info.smallest_normal / 8, info.smallest_normal**0.5, 1e-7, 1, 3, 2**24, info.max**0.5, info.max]
    values = torch.tensor([*sizes, *sizes, *(-size for size in sizes)], dtype=dtype)
    boxes = values[torch.randint(len(values), (600, 4 + rotated), generator=seeded(0))].to(device)
    overlaps = roi_ops.box_iou(boxes, boxes, rotated=boxes.shape[1] == 5, mode=mode)
    assert overlaps.any()
    assert ((overlaps >= 0) & (overlaps <= 1)).all()


@both_kinds
@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 1), (1, 1031), (1031, 1), (3, 1024), (12, 4099), (4099, 12), (33, 65), (257, 255)]
)
def test_every_pair_has_the_bits_of_the_aligned_form(device, rotated, rows, columns):
    first, second = (
        samples.box_iou(count=rows, channels=columns, rotated=rotated).with_noise().to(device).tensors.values()
    )
    aligned = roi_ops.box_iou(
        first.repeat_interleave(columns, 0), second.repeat(rows, 1), aligned=True, rotated=rotated
    )
    assert_identical(roi_ops.box_iou(first, second, rotated=rotated), aligned.view(rows, columns))


@on_cuda
@wide_dtypes
@both_kinds
@both_modes
def test_both_devices_give_the_same_bits(device, dtype, rotated, mode):
    call = samples.box_iou(count=700, channels=900, rotated=rotated, mode=mode).to("cpu", dtype).with_noise()
    assert_identical(call.to(device).forward(), call.forward())


@pytest.mark.parametrize("first", [*FLOAT_DTYPES, torch.uint8, torch.int32, torch.int64], ids=str)
def test_the_result_is_float64_only_for_such_boxes(device, first):
    call = samples.box_iou()
    for second in (torch.float16, torch.float32, torch.float64, torch.int64):
        overlaps = roi_ops.box_iou(call.tensors["boxes1"].to(device, first), call.tensors["boxes2"].to(device, second))
        assert overlaps.dtype == (torch.float64 if torch.float64 in (first, second) else torch.float32)
        assert_close(overlaps, call.expected_output())


@wide_dtypes
def test_upright_boxes_have_the_bits_of_torchvision(device, dtype):
    boxes = clustered_boxes(300).to(dtype)
    boxes += 0.1 * noise_like(boxes)
    expected = torchvision.ops.box_iou(boxes[:100], boxes)
    assert_identical(roi_ops.box_iou(boxes[:100].to(device), boxes.to(device)), expected)


@for_each_vector("box_iou_rotated", file="mmcv_vectors.npz")
def test_agrees_with_mmcv(device, params, arrays):
    first, second = arrays["bboxes1"], arrays["bboxes2"]
    assert_close(reference.box_iou(first, second, **params, clockwise=True), arrays["out"], "reference", VECTOR_ERROR)
    overlaps = roi_ops.box_iou(first.to(device), second.to(device), **params, clockwise=True)
    assert_close(overlaps, arrays["out"], sum_error=VECTOR_ERROR)


@both_kinds
@pytest.mark.parametrize(("dtype", "start"), [(torch.int32, 1_700_000_000), (torch.int64, 2**53 - 999)], ids=str)
def test_large_integers_keep_their_size(device, rotated, dtype, start):
    near = clustered_boxes(90, rotated).round().double()
    far = near.to(dtype)
    far[:, : 2 if rotated else 4] += start
    for aligned in (False, True):
        overlaps = roi_ops.box_iou(far.to(device), far.flip(0).to(device), rotated=rotated, aligned=aligned)
        assert overlaps.dtype == torch.float32
        assert_close(overlaps, reference.box_iou(near, near.flip(0), aligned=aligned))
