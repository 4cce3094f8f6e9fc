"""Lists of boxes, and the modules of roi_ops.compat, in onnxruntime."""

from types import SimpleNamespace

import torch
import torchvision
from harness.checks import assert_close
from harness.inputs import arbitrary_boxes, noise_like
from onnx_export import Cases, Runtime, dynamic, export, exports
from torch import nn

import roi_ops
from roi_ops import compat

pytestmark = exports

SIZE = (2, 3)


def arguments(counts, size=(32, 40)):
    maps = [noise_like(torch.empty(2, 3, size[0] // stride, size[1] // stride), stride) for stride in (2, 4, 8)]
    boxes = arbitrary_boxes(sum(counts), 2, size).float()[:, 1:]
    return maps, list(boxes.split(counts))


def torchvision_pyramid(names):
    module = compat.torchvision.MultiScaleRoIAlign(list(names), SIZE, 2, canonical_scale=16, canonical_level=2)
    return lambda maps, boxes: module(dict(zip("abc", maps, strict=True)), boxes, [(32, 40)] * 2)


def detectron2_pyramid(kind, ratio=0):
    module = compat.detectron2.ROIPooler(SIZE, [0.5, 0.25], ratio, kind, canonical_box_size=16, canonical_level=2)
    return lambda maps, boxes: module(maps[:2], [SimpleNamespace(tensor=own) for own in boxes])


def on_lists(module):
    return lambda maps, boxes: module(maps[0], boxes)


def on_a_table(module):
    return lambda maps, boxes: module(maps[0], nn.functional.pad(boxes[0], [1, 0], value=1.0))


def mmdet_pyramid():
    module = compat.mmdet.SingleRoIExtractor({"type": "RoIAlign", "output_size": SIZE}, 3, [2, 4], finest_scale=8)
    return lambda maps, boxes: module(maps[:2], nn.functional.pad(boxes[0], [1, 0], value=1.0), 1.3)


def rotated(function):
    """The corners serve as centres and sides."""
    return lambda maps, boxes: function(maps, [nn.functional.pad(own.abs() + 0.3, [0, 1], value=0.7) for own in boxes])


def test_lists_of_any_length():
    functions = {
        "MultiScaleRoIAlign": roi_ops.MultiScaleRoIAlign(SIZE, [0.5, 0.25, 0.125], 2, canonical_size=64),
        "torchvision.RoIAlign": on_lists(compat.torchvision.RoIAlign(SIZE, 0.5, 2)),
        "torchvision.MultiScaleRoIAlign with a gap": torchvision_pyramid("ac"),
        "detectron2.ROIPooler": detectron2_pyramid("ROIAlignV2"),
        "mmcv.RoIAlign": on_a_table(compat.mmcv.RoIAlign(SIZE, 0.5, 2)),
        "detectron2.ROIPooler of rotated boxes": rotated(detectron2_pyramid("ROIAlignRotated", 2)),
        "mmdet.SingleRoIExtractor": mmdet_pyramid(),
    }
    cases = Cases(functions, arguments((4, 5)), [[None] * 3, [dynamic(0)] * 2])
    for counts in [(17, 12), (0, 1), (0, 0)]:
        cases.check(assert_close, *arguments(counts))


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = torchvision.ops.MultiScaleRoIAlign(list("abc"), SIZE, 2, canonical_scale=16, canonical_level=2)

    def forward(self, maps, boxes):
        image_size = 2 * maps[0].shape[2], 2 * maps[0].shape[3]
        return self.pool(dict(zip("abc", maps, strict=True)), boxes, [image_size] * 2)


def test_an_accelerated_pyramid_that_has_never_run_takes_any_image_size():
    axes = [[dynamic(2, 3)] * 3, [dynamic(0)] * 2]
    head = roi_ops.accelerate(Head())
    runtime = Runtime(export(head, arguments((4, 5)), axes))
    assert runtime.operators.count("RoiAlign") == 3
    other = arguments((20, 9), (56, 48))
    assert_close(runtime(*other)[0], Head()(*other))
    assert_close(head(*other), Head()(*other))
