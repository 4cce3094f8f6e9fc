"""What holds for nms and box_iou with any count, dtype, strides, setting and box."""

import math

import reference
import torch
from harness import samples
from harness.checks import assert_identical
from harness.detections import kept_by_both
from harness.inputs import FLOAT_DTYPES
from hypothesis import strategies as st

import roi_ops

from .cases import LAYOUTS, SEEDS, arranged
from .hostile_rows import NON_FINITE, WILD, positions
from .search import for_all

DEFAULT_EXAMPLES = 100


@st.composite
def hostile_candidates(draw, device):
    rotated = draw(st.booleans())
    call = samples.nms(
        count=draw(st.integers(1, 300)),
        rotated=rotated,
        groups=draw(st.sampled_from([None, 2, 30])),
        seed=draw(SEEDS),
        iou_threshold=draw(st.sampled_from([0.3, 0.0, 0.5, 1.0]) | st.floats(0, 1)),
        score_threshold=draw(st.sampled_from([None, 0.0, -1.1, -math.inf])),
        degrees=rotated and draw(st.booleans()),
        clockwise=draw(st.booleans()),
    )
    if draw(st.booleans()):
        call = call.replace(max_kept=draw(st.integers(0, 100)))
    for tensor in (call.boxes, call.tensors["scores"]):
        for position in draw(st.lists(positions(tensor), max_size=12)):
            tensor.view(-1)[position] = draw(WILD | NON_FINITE)
    layout = draw(LAYOUTS)
    return call.to(device, draw(st.sampled_from(FLOAT_DTYPES))).map(lambda tensor: arranged(tensor, layout))


def test_nms_is_the_greedy_choice_by_box_iou_on_the_cpu(device, examples):
    @for_all(hostile_candidates(device), examples)
    def check(call):
        assert_identical(
            kept_by_both(call), reference.nms(**call.to("cpu").tensors, **call.options, iou=roi_ops.box_iou)
        )


def test_what_nms_keeps_it_keeps_again(device, examples):
    @for_all(hostile_candidates(device), examples)
    def check(call):
        kept = call.forward()
        assert_identical(call.map(lambda tensor: tensor[kept]).forward(), torch.arange(len(kept)))


def test_an_overlap_is_a_share_unless_a_box_is_not_finite(device, examples):
    @for_all(st.tuples(hostile_candidates(device), st.sampled_from(["iou", "iof"])), examples)
    def check(drawn):
        call, mode = drawn
        overlaps = roi_ops.box_iou(call.boxes, call.boxes, mode=mode, degrees=call.options["degrees"])
        finite = call.boxes.isfinite().all(1)
        assert_identical(overlaps.isnan(), ~(finite[:, None] & finite))
        assert not ((overlaps < 0) | (overlaps > 1)).any()
