"""The compiler and export take the length of nms's result for a size that depends on data."""

import pytest
import torch
from harness import samples
from harness.checks import assert_results_close
from harness.inputs import exact_values

import roi_ops

pytestmark = pytest.mark.slow


class Detections(torch.nn.Module):
    """Uses the length in other operators."""

    def forward(self, boxes, scores, masks):
        kept = roi_ops.nms(boxes, scores, 0.3, score_threshold=0.0)
        soft, new_scores = roi_ops.soft_nms(boxes, scores)
        boxes, scored = boxes[kept], boxes[soft] * new_scores[:, None]
        return [scores[kept], scored, roi_ops.box_iou(boxes, boxes), roi_ops.paste_masks(masks[kept], boxes, (30, 40))]


def arguments_that_keep_many_one_and_none(device):
    boxes, scores, _ = samples.nms(count=20).to(device).tensors.values()
    masks = exact_values(20, 4, 4).to(device)
    return [(boxes, own, masks) for own in (scores, scores - scores.topk(2).values[1], scores - 2)]


def compiled(module, _):
    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, backend="aot_eager")


def exported(module, arguments):
    return torch.export.export(module, arguments).run_decompositions().module()


def strictly_exported(module, arguments):
    return torch.export.export(module, arguments, strict=True).module()


@pytest.mark.parametrize("capture", [compiled, exported, strictly_exported])
def test_one_graph_serves_any_length(device, capture):
    cases = arguments_that_keep_many_one_and_none(device)
    graph = capture(Detections(), cases[0])
    assert [min(len(graph(*arguments)[0]), 2) for arguments in cases] == [2, 1, 0]
    for arguments in cases:
        assert_results_close(graph(*arguments), Detections()(*arguments))


def test_the_compiler_may_break_its_graph_there(device):
    torch.compiler.reset()
    graphs = torch.compile(Detections(), backend="aot_eager")
    for arguments in arguments_that_keep_many_one_and_none(device):
        assert_results_close(graphs(*arguments), Detections()(*arguments))


@pytest.mark.parametrize("capture", [compiled, exported])
@pytest.mark.parametrize("count", [0, 1])
def test_no_candidate_or_one(device, capture, count):
    arguments = tuple(samples.nms(count=count).to(device).tensors.values())
    assert capture(roi_ops.NMS(0.5), arguments)(*arguments).tolist() == list(range(count))


def test_export_checks_the_arguments():
    with pytest.raises(ValueError, match="scores"):
        torch.export.export(roi_ops.NMS(0.5), (torch.ones(3, 4), torch.ones(2)))
