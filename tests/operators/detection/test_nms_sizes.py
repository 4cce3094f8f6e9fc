"""Counts of candidates on both sides of the sizes of warps, blocks and chunks, and the worst orders of suppression."""

from functools import cache

import pytest
import reference
import torch
from harness import samples
from harness.calls import ForwardCall
from harness.checks import assert_identical, assert_results_identical
from harness.detections import as_rotated, clustered_boxes, kept_by_both
from harness.devices import on_cuda, thread_count
from harness.inputs import seeded, wide_dtypes

import roi_ops

pytestmark = pytest.mark.kernels

SMALL = [1, 2, *(size + step for size in (32, 64, 256, 1024, 2048) for step in (-1, 0, 1)), 4097]
every_count = pytest.mark.parametrize(
    "count", [*SMALL, *(pytest.param(count, marks=pytest.mark.slow) for count in (9000, 20_000))]
)
both_kinds = pytest.mark.parametrize("rotated", [False, True], ids=["upright", "rotated"])


@cache
@thread_count(1)
def with_expected(count, rotated, groups):
    """Exact clipping would take too long here. nms is defined by box_iou, which has its own tests."""
    call = samples.nms(count=count, rotated=rotated, groups=groups)
    return call, reference.nms(**call.tensors, **call.options, iou=roi_ops.box_iou if rotated else reference.box_iou)


@every_count
@both_kinds
@pytest.mark.parametrize("groups", [None, 3, 80])
def test_matches_reference(device, count, rotated, groups):
    call, expected = with_expected(count, rotated, groups)
    assert_identical(kept_by_both(call.to(device)), expected)
    half = len(expected) // 2
    assert_identical(kept_by_both(call.to(device).replace(max_kept=half)), expected[:half], "under a limit")


@pytest.mark.parametrize("count", [65, 1025, 4097])
@pytest.mark.parametrize("groups", [None, 80])
def test_float64_and_float16(device, count, groups):
    call, expected = with_expected(count, False, groups)
    for dtype in (torch.float64, torch.float16):
        assert_identical(kept_by_both(call.to(device, dtype)), expected, str(dtype))


def in_shuffled_rows(boxes, rotated, groups=None):
    """A call in which the scores fall from box to box, and the row that each box went to."""
    rows = torch.randperm(len(boxes), generator=seeded(0))
    tensors = {
        "boxes": as_rotated(boxes) if rotated else boxes,
        "scores": -torch.arange(len(boxes)).float(),
        "groups": groups,
    }
    return ForwardCall("nms", tensors, {"iou_threshold": 0.5, "rotated": rotated}).map(
        lambda tensor: tensor[rows.argsort()]
    ), rows


@every_count
@both_kinds
def test_a_chain_in_which_each_box_suppresses_only_the_next(device, count, rotated):
    boxes = torch.tensor([0.0, 0, 4, 4]) + torch.arange(count)[:, None] * torch.tensor([1, 0, 1, 0])
    call, rows = in_shuffled_rows(boxes, rotated)
    assert_identical(kept_by_both(call.to(device)), rows[::2])


@every_count
@both_kinds
def test_identical_boxes(device, count, rotated):
    boxes = torch.tensor([1.0, 2, 7, 9]).repeat(count, 1)
    call, rows = in_shuffled_rows(boxes, rotated)
    assert_identical(kept_by_both(call.to(device)), rows[:1], "one group")
    assert kept_by_both(call.replace(scores=torch.ones(count)).to(device)).tolist() == [0]
    call, rows = in_shuffled_rows(boxes, rotated, groups=torch.arange(count) // 2)
    assert_identical(kept_by_both(call.to(device)), rows[::2], "groups of two")


@every_count
@both_kinds
def test_the_first_half_suppresses_the_second(device, count, rotated):
    half = (count + 1) // 2
    places = torch.arange(count) % half
    starts = 8.0 * torch.stack([places % 100, places // 100], 1)
    call, rows = in_shuffled_rows(torch.cat([starts, starts + 4], 1), rotated)
    assert_identical(kept_by_both(call.to(device)), rows[:half])


@both_kinds
@pytest.mark.parametrize(("images", "count"), [(70, 33), (9, 257), (3, 2049), (2, 9000)])
def test_a_batch_is_its_images(device, images, count, rotated):
    call = samples.padded_nms(images=images, count=count, rotated=rotated, groups=4, max_kept=count // 3).to(device)
    alone = [call.map(lambda tensor, image=image: tensor[image, None]).forward() for image in range(images)]
    assert_results_identical(call.forward(), list(map(torch.cat, zip(*alone, strict=True))))


@on_cuda
@wide_dtypes
@both_kinds
@pytest.mark.parametrize("groups", [None, 10])
@pytest.mark.parametrize("count", [300, 5000, 20_000])
def test_both_devices_keep_the_same_of_arbitrary_boxes(device, dtype, rotated, groups, count):
    call = samples.nms(count=count, rotated=rotated, groups=groups, iou_threshold=0.5).to("cpu", dtype)
    call = call.replace(boxes=call.with_noise().boxes)
    assert_identical(kept_by_both(call.to(device)), call.forward())


@both_kinds
@pytest.mark.parametrize("threshold", [0.0, 0.01, 0.5])
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_boxes_of_every_size_find_each_other_in_the_grid(device, rotated, threshold, unit, monkeypatch):
    """Thin and square boxes over four decades, on both sides of the origin, with a point and one over all others."""
    monkeypatch.setenv("ROI_OPS_FORCE", "nms:grid")
    random = torch.rand(1300, 6, generator=seeded(0))
    sides = 10 ** (3 * random[:, :1] ** 4 + random[:, 1:3] - 1)
    starts = 2000 * random[:, 3:5] - 1000
    boxes = torch.cat([starts, starts + sides], 1)
    boxes = torch.cat([boxes, boxes + 0.2 * sides.repeat(1, 2), torch.tensor([[5, 5, 5, 5], [-1e6, -1e6, 1e6, 1e6]])])
    call, _ = in_shuffled_rows(unit * boxes, rotated)
    if rotated:
        call.boxes[:, 4] = 0.3
    call = call.replace(iou_threshold=threshold)
    with thread_count(1):
        expected = reference.nms(**call.tensors, **call.options, iou=roi_ops.box_iou)
    assert 1000 < len(expected) < len(boxes)
    assert_identical(kept_by_both(call.to(device)), expected)


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("groups", [None, 3])
def test_the_candidates_of_a_whole_slide(device, rotated, groups):
    """Tiles that lie apart, each with the same candidates, so that each keeps what one does alone."""
    tiles, count = 2000, 250
    tile = samples.nms(count=count, rotated=rotated, groups=groups).replace(boxes=clustered_boxes(count))
    if rotated:
        # Exact arithmetic, wherever the tile lies.
        tile = tile.replace(boxes=as_rotated(tile.boxes), iou_threshold=0.3001)
    corners = 300 * torch.stack([torch.arange(tiles) % 50, torch.arange(tiles) // 50], 1)
    shifts = torch.cat([corners, corners.new_zeros(tiles, 3) if rotated else corners], 1)
    slide = tile.map(lambda tensor: torch.cat([tensor] * tiles))
    slide = slide.replace(boxes=slide.boxes + shifts.repeat_interleave(count, 0))
    order = slide.tensors["scores"].argsort(descending=True, stable=True)
    expected = order[torch.isin(order % count, tile.expected_output())]
    assert_identical(kept_by_both(slide.to(device)), expected)
