"""The methods that accelerate overrides in torchvision's R-CNNs, each beside its original on the same arguments."""

import copy
import inspect
import math
import warnings
from functools import partial

import pytest
import torch
from harness.calls import RecordedOps
from harness.checks import assert_close, assert_identical
from harness.devices import setting
from harness.swapping import CLASSES, STAGES, boxes, prepare, resizer
from scripting import script, trace
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map_only
from torchvision.models.detection import _utils as parts
from torchvision.ops import boxes as box_ops

import roi_ops
from roi_ops.compat import _fallback

FILTERS = ["filter_proposals", "postprocess_detections"]
each_stage = pytest.mark.parametrize("name", STAGES)


def outcome(module, name, arguments):
    """The flat results, their structure, and the next random numbers."""
    torch.manual_seed(1)
    results, structure = tree_flatten(getattr(module, name)(*tree_map_only(torch.Tensor, torch.clone, arguments)))
    return [*results, torch.rand(2, device=results[0].device)], structure


def assert_as_the_original(module, name, arguments):
    expected, structure = outcome(module, name, arguments)
    actual, our_structure = outcome(roi_ops.accelerate(copy.deepcopy(module)), name, arguments)
    assert our_structure == structure
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.device) == (theirs.dtype, theirs.device)
        (assert_close if ours.is_floating_point() else assert_identical)(ours, theirs)
    return actual, expected


@each_stage
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_results_and_random_numbers_are_the_originals(name, dtype, device, log):
    module, arguments = prepare(name, device, dtype)
    assert_as_the_original(module, name, arguments)
    assert log.messages == []


@pytest.mark.parametrize("name", ["compute_loss", "postprocess_detections", "postprocess"])
def test_gradients_are_the_originals(name, device):
    module, arguments = prepare(name, device)
    leaves = [arguments[0][0]["masks"], arguments[0][0]["boxes"]] if name == "postprocess" else arguments[:2]
    for leaf in leaves:
        leaf.requires_grad_()
    totals = [sum(part.square().sum() for part in both) for both in assert_as_the_original(module, name, arguments)]
    for ours, theirs in zip(*(torch.autograd.grad(total, leaves) for total in totals), strict=True):
        assert theirs.any()
        assert_close(ours, theirs)


@each_stage
def test_keywords_are_the_originals(name):
    module, arguments = prepare(name)
    keywords = inspect.signature(getattr(module, name)).bind(*arguments).arguments
    structure = outcome(module, name, arguments)[1]
    assert tree_flatten(getattr(roi_ops.accelerate(module), name)(**keywords))[1] == structure


def waits_on_cuda(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with setting(torch.cuda.get_sync_debug_mode, torch.cuda.set_sync_debug_mode, "warn"):
            function()
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def reads_on_the_cpu(function, monkeypatch):
    """The calls that would wait for a GPU."""
    reads, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: reads.append(tensor) or tolist(tensor))
    with RecordedOps() as recorded:
        function()
    for op, arguments, _ in recorded.calls:
        name = op.overloadpacket.__name__
        masked = name == "index" and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        reads += [op] * (masked or name in ("nonzero", "_local_scalar_dense", "masked_select", "nms"))
    return len(reads)


@each_stage
def test_a_stage_waits_at_most_once(name, device, monkeypatch):
    module, arguments = prepare(name, device, torch.float32)
    call = partial(getattr(roi_ops.accelerate(module), name), *arguments)
    assert (waits_on_cuda(call) if device == "cuda" else reads_on_the_cpu(call, monkeypatch)) == STAGES[name][2]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("filter_proposals", {"training": False}),
        ("filter_proposals", {"min_size": 15.0}),
        ("filter_proposals", {"score_thresh": 2.0}),
        ("filter_proposals", {"score_thresh": -math.inf, "nms_thresh": 1.0}),
        ("assign_targets_to_anchors", {"proposal_matcher": parts.Matcher(0.5, 0.5)}),
        ("assign_targets_to_proposals", {"proposal_matcher": parts.Matcher(0.9, 0.8, True)}),
        ("subsample", {"fg_bg_sampler": parts.BalancedPositiveNegativeSampler(512, 1.0)}),
        ("compute_loss", {"fg_bg_sampler": parts.BalancedPositiveNegativeSampler(5, 0.0)}),
        ("postprocess_detections", {"detections_per_img": 0}),
        ("postprocess_detections", {"detections_per_img": 10**12, "score_thresh": -1.0}),
        ("postprocess", {"training": True}),
    ],
)
def test_other_settings(name, settings, device, log):
    module, arguments = prepare(name, device)
    vars(module).update(settings)
    assert_as_the_original(module, name, arguments)
    assert log.messages == []


@pytest.mark.parametrize(("name", "score", "kept"), [(FILTERS[0], 0.5, True), (FILTERS[1], 1 / CLASSES, False)])
def test_only_proposals_pass_with_a_score_on_the_threshold(name, score, kept, device):
    module, arguments = prepare(name, device)
    arguments[FILTERS[::-1].index(name)].zero_()
    module.score_thresh = score
    assert (len(getattr(roi_ops.accelerate(module), name)(*arguments)[0][0]) > 0) == kept


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_predictions_that_have_diverged(name, value, device):
    module, arguments = prepare(name, device)
    arguments[0].view(-1)[::23] = value
    arguments[1].view(-1)[5::200] = value
    assert_as_the_original(module, name, arguments)


def test_an_uneven_batch_costs_what_its_proposals_do(device):
    module, counts = prepare("postprocess_detections")[0], [3, 400, 0, 20, 380, 1, 22, 3]
    rows = [torch.randn(sum(counts), columns, device=device) for columns in (CLASSES, 4 * CLASSES)]
    arguments = *rows, [boxes(count).float().to(device) for count in counts], [(60 + count, 90) for count in counts]
    with RecordedOps() as recorded:
        assert_as_the_original(module, "postprocess_detections", arguments)
    candidates = sum(given[1].numel() for op, given, _ in recorded.calls if op.name() == "roi_ops::padded_nms")
    assert 1 <= candidates / (sum(counts) * (CLASSES - 1)) <= 1.25
    call = partial(roi_ops.accelerate(module).postprocess_detections, *arguments)
    assert device == "cpu" or waits_on_cuda(call) == 1


@pytest.mark.parametrize("name", FILTERS)
def test_results_hold_no_memory_but_their_own(name, device):
    module, arguments = prepare(name, device)
    results = tree_flatten(getattr(roi_ops.accelerate(module), name)(*arguments))[0]
    assert [result.untyped_storage().nbytes() for result in results] == [result.nbytes for result in results]


@pytest.mark.parametrize(
    "change",
    [
        lambda found: {"keypoints": found["keypoints"][..., :2]},
        lambda found: {"keypoints": found["keypoints"].repeat(1, 1, 2)},
        lambda found: {"boxes": found["boxes"].long(), "masks": found["masks"].float()},
        lambda found: {"boxes": found["boxes"].cpu()},
    ],
    ids=["only_x_and_y", "more_columns", "integer_boxes", "boxes_on_the_cpu"],
)
def test_detections_that_a_program_has_changed(change, device, log):
    module, (results, *sizes) = prepare("postprocess", device)
    assert_as_the_original(module, "postprocess", ([found | change(found) for found in results], *sizes))
    assert log.messages == []


def test_no_proposals_at_all(device):
    module, (logits, deltas, proposals, shapes) = prepare("postprocess_detections", device)
    assert_as_the_original(module, "postprocess_detections", (logits[:0], deltas[:0], [proposals[1]] * 3, shapes))


def test_16_bit_predictions_are_decoded_as_the_original_does(device):
    module, (logits, deltas, *others) = prepare("postprocess_detections", device, torch.float32)
    module.nms_thresh = 1.0  # torchvision's NMS would move the classes apart in 16 bits
    with torch.autocast(device, torch.bfloat16):
        assert_as_the_original(module, "postprocess_detections", (logits, deltas.bfloat16(), *others))


class Shrinking(parts.BoxCoder):
    def decode_single(self, rel_codes, boxes):
        return super().decode_single(rel_codes, boxes) / 2


def first_few(labels):
    return [(own > 0) & (own.abs().cumsum(0) < 9) for own in labels], [own == 0 for own in labels]


@pytest.mark.parametrize(
    ("name", "attribute", "value", "cause"),
    [
        ("filter_proposals", "nms_thresh", -1.0, "iou_threshold"),
        ("postprocess_detections", "detections_per_img", None, "TypeError"),
        ("postprocess_detections", "detections_per_img", -2, "max_kept"),
        (
            "postprocess_detections",
            "box_coder",
            Shrinking((9.0, 9.0, 9.0, 9.0)),
            "box_coder is customised: Shrinking.decode_single",
        ),
        ("assign_targets_to_anchors", "box_similarity", box_ops.generalized_box_iou, "box_similarity is customised"),
        ("assign_targets_to_proposals", "proposal_matcher", parts.SSDMatcher(0.5), "proposal_matcher is customised"),
        ("compute_loss", "fg_bg_sampler", first_few, "fg_bg_sampler is customised"),
        ("subsample", "fg_bg_sampler", first_few, "fg_bg_sampler is customised"),
    ],
)
def test_what_only_the_original_does_is_reported_once(name, attribute, value, cause, log):
    module, arguments = prepare(name)
    setattr(module, attribute, value)
    for _ in range(2):
        assert_as_the_original(module, name, arguments)
    assert [cause in message and name in message for message in log.messages] == [True]


@pytest.mark.parametrize("name", FILTERS)
def test_a_programs_own_nms_is_still_called(name, monkeypatch, log):
    module, arguments = prepare(name)
    monkeypatch.setattr(box_ops, "batched_nms", lambda boxes, scores, *_: scores.argsort())
    assert_as_the_original(module, name, arguments)
    assert "batched_nms has been replaced" in log.text


@each_stage
def test_a_method_that_a_program_has_replaced_is_still_called(name, monkeypatch):
    module, arguments = prepare(name)
    monkeypatch.setattr(type(module), name, lambda *_: "the class's")
    assert getattr(roi_ops.accelerate(module), name)(*arguments) == "the class's"
    setattr(module, name, lambda *_: "the module's")
    assert getattr(module, name)(*arguments) == "the module's"


def test_an_error_of_a_replaced_part_stands():
    module, arguments = prepare("subsample")
    module.fg_bg_sampler = lambda labels: labels[99]
    with pytest.raises(IndexError):
        roi_ops.accelerate(module).subsample(*arguments)


@each_stage
def test_a_device_without_kernels(name, monkeypatch, log):
    module, arguments = prepare(name)
    monkeypatch.setattr(_fallback, "obstacle", lambda input: "of a test" if torch.is_tensor(input) else None)
    with RecordedOps() as recorded:
        assert_as_the_original(module, name, arguments)
    assert "roi_ops" not in {op.namespace for op, _, _ in recorded.calls}
    assert len(log.messages) == 1


class Resizing(nn.Module):
    def __init__(self):
        super().__init__()
        self.transform = resizer()

    def forward(self, boxes):
        return self.transform.postprocess([{"boxes": boxes}], [(60, 90)], [(45, 99)])[0]["boxes"]


CAPTURES = {
    "scripting": lambda module, _: script(module),
    "tracing": trace,
    "exported": lambda module, arguments: torch.export.export(module, arguments).module(),
    "being exported": lambda module, arguments: torch.export.export(module, arguments, strict=True).module(),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("cause", CAPTURES)
def test_a_captured_graph_is_the_originals(cause, log):
    module, arguments = roi_ops.accelerate(Resizing()), (boxes(3).float(),)
    assert_identical(CAPTURES[cause](module, arguments)(*arguments), Resizing()(*arguments))
    assert [cause in message for message in log.messages] == [True]
    assert type(module.transform) is roi_ops.compat.torchvision.GeneralizedRCNNTransform
