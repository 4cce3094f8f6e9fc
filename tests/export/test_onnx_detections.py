"""NMS, IoU and pasting in onnxruntime and OpenVINO, on other boxes than they were exported with."""

import math
from functools import partial

import pytest
import torch
from harness.checks import assert_close, assert_identical
from harness.detections import clustered_boxes, pasted_boxes
from harness.inputs import exact_values, noise_like
from onnx_export import Cases, dynamic, export, exports

import roi_ops

pytestmark = exports

AWKWARD = [
    [2, 2, 2, 2],
    [2, 2, 2, 2],
    [3, 1, 3, 9],
    [10, 12, 1, 2],
    [10, 2, 1, 12],
    [1, 2, 10, 12],
    [1, 2, 10, 12],
    [1, 2, 10, 7],  # whose IoU with the last is 0.5
    [10, 2, 19, 12],
    [-40, -30, 50, 60],
    [90, 90, 120, 110],
    [-1e30, -1e30, 1e30, 1e30],
    [-1e30, -1e30, 1e30, 1e30],
    [1, 1, 5, math.nan],
    [-math.inf, 1, 5, 5],
]


def in_both_runtimes(functions, arguments, axes):
    cases = Cases(functions, arguments, axes)
    return cases, cases.in_openvino()


def suppress(iou_threshold, grouped=False, **options):
    return lambda boxes, scores, groups: roi_ops.nms(
        boxes[0], scores[0], iou_threshold, groups=groups[0] if grouped else None, **options
    )


def padded(boxes, scores, groups):
    indices, counts = roi_ops.padded_nms(boxes, scores, 0.25, 30, groups=groups, score_threshold=0.3)
    return torch.cat([indices, counts[:, None]], 1)


def candidates(images, count):
    """Many scores tie, and many IoUs equal a threshold."""
    boxes = torch.stack([clustered_boxes(count, seed=image) for image in range(images)])
    return boxes, (exact_values(images, count) * 4).round() / 10, torch.randint(-1, 2, (images, count)) * 10**9


@pytest.fixture(scope="module")
def suppression():
    functions = {
        "plain": suppress(0.5),
        "any overlap": suppress(0, grouped=True, max_kept=12, score_threshold=-0.5),
        "no overlap is enough": suppress(1),
        "padded": padded,
    }
    return in_both_runtimes(functions, candidates(2, 9), [dynamic(0, 1)] * 3)


@pytest.mark.parametrize(("images", "count"), [(1, 0), (1, 1), (3, 40), (2, 6000)])
def test_nms_of_any_number_of_candidates(suppression, images, count):
    for cases in suppression:
        cases.check(assert_identical, *candidates(images, count))


@pytest.mark.parametrize("score", [1, math.inf, -3e38, -math.inf, math.nan])
def test_nms_of_awkward_candidates(suppression, score):
    boxes = torch.tensor([AWKWARD, AWKWARD[::-1]])
    scores = torch.full(boxes.shape[:2], float(score))
    scores[1, ::2] = 0.5
    for cases in suppression:
        cases.check(assert_identical, boxes, scores, torch.zeros(boxes.shape[:2], dtype=torch.int64))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_scores_keep_their_precision_in_a_static_graph(dtype):
    boxes, scores, groups = candidates(2, 60)
    arguments = boxes.short(), (scores.double().round(decimals=1) + 1e-12 * noise_like(scores)).to(dtype), groups.int()
    Cases({"padded": padded}, arguments, None).check(assert_identical, *arguments)


def test_box_iou():
    functions = {
        "iou": roi_ops.box_iou,
        "batched": lambda first, second: roi_ops.box_iou(torch.stack([first, first + 1]), second.expand(2, -1, -1)),
        "iof": partial(roi_ops.box_iou, mode="iof"),
        "aligned": lambda first, second: roi_ops.box_iou(first, first.flip(0), aligned=True),
    }
    boxes = clustered_boxes(40)
    boxes = torch.cat([torch.tensor(AWKWARD), boxes + noise_like(boxes)])
    for cases in in_both_runtimes(functions, (boxes[:3].clone(), boxes[:5].clone()), [dynamic(0)] * 2):
        for first, second in [(55, 30), (1, 20), (0, 4), (4, 0)]:
            cases.check(assert_close, boxes[:first], boxes[:second])


def test_box_iou_of_large_integers():
    boxes = clustered_boxes(20).long() + 1_700_000_000_000
    Cases({"iou": roi_ops.box_iou}, (boxes, boxes[:9]), None).check(assert_identical, boxes, boxes[:9])


@pytest.fixture(scope="module")
def pasting():
    functions = {
        "detectron2": lambda masks, boxes, image: roi_ops.paste_masks(masks, boxes, image.shape),
        "torchvision": lambda masks, boxes, image: roi_ops.paste_masks(
            masks, boxes, image.shape, convention="torchvision"
        ),
        "threshold": lambda masks, boxes, image: roi_ops.paste_masks(masks[:, 0], boxes, (9, 14), threshold=0),
    }
    example = torch.ones(3, 2, 7, 8), torch.ones(3, 4), torch.ones(9, 10)
    return in_both_runtimes(functions, example, [dynamic(0, 2, 3), dynamic(0), dynamic(0, 1)])


@pytest.mark.parametrize("count", [0, 1, 300])
def test_pasting_any_number_of_masks(pasting, count):
    # Whole corners put many of torchvision's grown boxes on a pixel, but for one rounding.
    corners = torch.randint(-12, 24, (300, 4)).float()
    boxes = torch.cat([corners[:40] + noise_like(corners[:40]), torch.tensor(AWKWARD), corners])[:count]
    for cases in pasting:
        cases.check(assert_close, 3 + exact_values(count, 2, 5, 6), boxes, torch.ones(17, 21))


def test_pasting_does_not_read_a_cell_of_weight_zero(pasting):
    masks = exact_values(20, 2, 4, 8)
    masks[:, :, 1, 2], masks[:, :, 3, 7] = math.nan, math.inf
    boxes = pasted_boxes(20, (17, 21), (4, 8), "detectron2")
    boxes[0] = torch.tensor([3, 2, 11, 6])  # a pixel for each cell
    arguments = masks, boxes, torch.ones(17, 21)
    for cases in pasting:
        for name in "detectron2", "threshold":  # in which these boxes make every weight exact
            assert_close(cases.exported(*arguments)[name], cases.functions[name](*arguments), name)


REFUSED = {
    "nms of rotated boxes": lambda boxes: roi_ops.nms(boxes, boxes[:, 0], 0.5, rotated=True),
    "padded_nms of rotated boxes": lambda boxes: roi_ops.padded_nms(
        boxes[None], boxes[None, :, 0], 0.5, 2, rotated=True
    ),
    "soft_nms": lambda boxes: roi_ops.soft_nms(boxes[:, :4], boxes[:, 4]),
    "box_iou of rotated boxes": lambda boxes: roi_ops.box_iou(boxes, boxes, rotated=True),
    "nms of int64 boxes": lambda boxes: roi_ops.nms(boxes[:, :4].long(), boxes[:, 0], 0.5),
    "nms of float64 boxes": lambda boxes: roi_ops.nms(boxes[:, :4].double(), boxes[:, 0], 0.5),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_has_no_translation_is_refused_by_name(case):
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"{case} cannot be exported to ONNX, because"):
        export(REFUSED[case], [torch.ones(3, 5)])
