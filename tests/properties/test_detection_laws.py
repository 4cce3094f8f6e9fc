"""What holds for nms, soft_nms and box_iou with any count, dtype, strides, setting and box."""

import math

import reference
import torch
from harness import samples
from harness.checks import assert_identical
from harness.detections import kept_by_both
from harness.inputs import FLOAT_DTYPES

import roi_ops

from .cases import LAYOUTS, SEEDS, arranged
from .hostile_rows import NON_FINITE, any_element, wild_value
from .search import flip

DEFAULT_EXAMPLES = 100


def hostile_candidates(rng, device):
    rotated = flip(rng)
    call = samples.nms(
        count=rng.randint(1, 300),
        rotated=rotated,
        groups=rng.choice([None, 2, 30]),
        seed=rng.choice(SEEDS),
        iou_threshold=rng.choice([0.3, 0.0, 0.5, 1.0]) if flip(rng) else rng.random(),
        score_threshold=rng.choice([None, 0.0, -1.1, -math.inf]),
        degrees=rotated and flip(rng),
        clockwise=flip(rng),
    )
    if flip(rng):
        call = call.replace(max_kept=rng.randint(0, 100))
    for tensor in (call.boxes, call.tensors["scores"]):
        for _ in range(rng.randint(0, 12)):
            tensor.view(-1)[any_element(rng, tensor)] = wild_value(rng) if flip(rng) else rng.choice(NON_FINITE)
    layout = rng.choice(LAYOUTS)
    return call.to(device, rng.choice(FLOAT_DTYPES)).map(lambda tensor: arranged(tensor, layout))


def test_nms_is_the_greedy_choice_by_box_iou_on_the_cpu(device, for_all):
    @for_all
    def check(rng):
        call = hostile_candidates(rng, device)
        assert_identical(
            kept_by_both(call), reference.nms(**call.to("cpu").tensors, **call.options, iou=roi_ops.box_iou)
        )


def test_soft_nms_repeats_its_rule_with_box_iou_on_the_cpu(device, for_all):
    @for_all
    def check(rng):
        call = hostile_candidates(rng, device).to(device, rng.choice([torch.float32, torch.float64]))
        options = {name: value for name, value in call.options.items() if name != "score_threshold"}
        options |= {"method": rng.choice(["linear", "naive"]), "min_score": rng.choice([0, 0.25])}
        expected = reference.soft_nms(**call.to("cpu").tensors, **options, iou=roi_ops.box_iou)
        for found, wanted in zip(roi_ops.soft_nms(**call.tensors, **options), expected, strict=True):
            assert_identical(found, wanted)


def test_what_nms_keeps_it_keeps_again(device, for_all):
    @for_all
    def check(rng):
        call = hostile_candidates(rng, device)
        kept = call.forward()
        assert_identical(call.map(lambda tensor: tensor[kept]).forward(), torch.arange(len(kept)))


def test_an_overlap_is_a_share_unless_a_box_is_not_finite(device, for_all):
    @for_all
    def check(rng):
        call, mode = hostile_candidates(rng, device), rng.choice(["iou", "iof"])
        overlaps = roi_ops.box_iou(call.boxes, call.boxes, mode=mode, degrees=call.options["degrees"])
        finite = call.boxes.isfinite().all(1)
        assert_identical(overlaps.isnan(), ~(finite[:, None] & finite))
        assert not ((overlaps < 0) | (overlaps > 1)).any()
