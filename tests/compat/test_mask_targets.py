"""The functions that crop the true masks in torchvision, mmdet and detectron2, against torchvision's RoIAlign."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from harness.calls import RecordedOps
from harness.checks import assert_close, assert_identical
from harness.inputs import arbitrary_boxes
from PIL import Image
from scripting import script
from torch.utils._pytree import tree_leaves
from torchvision.models.detection import roi_heads

from roi_ops import compat

SHAPE, SIDE = (40, 56), 6


class BitmapMasks:
    """As much of mmdet's class as the method needs."""

    crop_and_resize = compat.mmdet.crop_and_resize

    def __init__(self, masks, height, width):
        self.masks = np.asarray(masks).reshape(-1, height, width)


class BitMasks(SimpleNamespace):
    crop_and_resize = compat.detectron2.crop_and_resize


def scene(dtype=torch.uint8, count=9):
    rois = arbitrary_boxes(9, 3, SHAPE).float()[:count]
    return (torch.rand(3, *SHAPE) > 0.5).to(dtype), rois[:, 1:], rois[:, 0].long()


def aligned_crops(masks, boxes, indices, shape):
    rois = torch.cat([indices[:, None], boxes], 1)
    return torchvision.ops.roi_align(masks[:, None].float(), rois, shape, aligned=True)[:, 0]


def assert_thresholded(actual, values):
    """A value that is 0.5 but for rounding may fall on either side."""
    clear = (values - 0.5).abs() > 1e-5
    assert (actual.dtype, actual.shape) == (torch.bool, values.shape)
    assert clear.float().mean() > 0.9
    assert_identical(actual.cpu()[clear], (values >= 0.5)[clear])


each_dtype = pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.int64, torch.float32], ids=str)


@each_dtype
def test_torchvision(dtype, device):
    arguments = scene(dtype)
    expected = roi_heads.project_masks_on_boxes(*arguments, SIDE)
    for project in (compat.torchvision.project_masks_on_boxes, script(compat.torchvision.project_masks_on_boxes)):
        targets = project(*(tensor.to(device) for tensor in arguments), SIDE)
        assert targets.dtype == expected.dtype
        assert_close(targets, expected)


@each_dtype
@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.clone], ids=["arrays", "tensors"])
def test_mmdet(dtype, convert, device):
    masks, boxes, indices = scene(dtype)
    expected = aligned_crops(masks, boxes, indices, (SIDE, 5))
    truth, arguments = BitmapMasks(masks.numpy(), *SHAPE), (convert(boxes), (SIDE, 5), convert(indices), device)
    assert_thresholded(torch.from_numpy(truth.crop_and_resize(*arguments).masks), expected)
    assert_close(torch.from_numpy(truth.crop_and_resize(*arguments, binarize=False).masks), expected)


def test_detectron2(device):
    masks, boxes, indices = scene(torch.bool)
    targets = BitMasks(tensor=masks[indices].to(device)).crop_and_resize(boxes.to(device), SIDE)
    assert targets.device.type == device
    assert_thresholded(targets, aligned_crops(masks, boxes, indices, SIDE))


def in_mmdet(masks, boxes, indices, side):
    return torch.from_numpy(BitmapMasks(masks.numpy(), *SHAPE).crop_and_resize(boxes, (side, side), indices).masks)


def in_detectron2(masks, boxes, indices, side):
    return BitMasks(tensor=masks[indices].bool()).crop_and_resize(boxes, side)


each_library = pytest.mark.parametrize("crop", [compat.torchvision.project_masks_on_boxes, in_mmdet, in_detectron2])


@each_library
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool], ids=str)
def test_no_float_copy_of_a_mask_is_made(crop, dtype):
    arguments = scene(dtype)
    with RecordedOps() as recorded:
        crop(*arguments, SIDE)
    tensors = [leaf for leaf in tree_leaves([call[1] for call in recorded.calls]) if torch.is_tensor(leaf)]
    assert any(op.namespace == "roi_ops" for op, _, _ in recorded.calls)
    assert {tensor.is_floating_point() for tensor in tensors if tensor.shape[-2:] == SHAPE} == {False}


@each_library
@pytest.mark.parametrize("objects", [0, 3])
def test_no_boxes(crop, objects):
    masks, boxes, indices = scene(count=0)
    assert crop(masks[:objects], boxes, indices, SIDE).shape == (0, SIDE, SIDE)


@each_library
def test_16_bit_boxes_do_not_round_the_index_of_a_mask(crop):
    masks = (torch.arange(300) % 2).bool()[:, None, None].expand(-1, *SHAPE)
    boxes = torch.tensor([[4, 4, 20, 20]], dtype=torch.bfloat16).expand(300, 4)
    assert_identical(crop(masks, boxes, torch.arange(300), 1).flatten() > 0.5, masks[:, 0, 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda masks, boxes, rows: in_mmdet(masks, boxes[:, :3], rows, 2), ValueError, r"bboxes.*\(K, 4\)"),
        (lambda masks, boxes, rows: in_mmdet(masks, boxes, rows[1:], 2), ValueError, "inds must have an entry"),
        (lambda masks, boxes, rows: in_mmdet(masks, boxes, rows + 3, 2), IndexError, "bboxes"),
        (lambda masks, boxes, rows: in_mmdet(masks, boxes, rows, 0), ValueError, "out_shape"),
        (lambda masks, boxes, rows: in_detectron2(masks, boxes[1:], rows, 2), ValueError, "each of the 9 masks"),
        (lambda masks, boxes, rows: in_detectron2(masks, boxes, rows, 0), ValueError, "mask_size"),
        (
            lambda masks, *others: compat.torchvision.project_masks_on_boxes(masks[0], *others, 2),
            ValueError,
            "gt_masks",
        ),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(*scene())


def test_a_one_bit_image_from_pillow_is_a_mask_of_ones(device):
    masks = torch.from_numpy(np.array(Image.new("1", (8, 8), 1)))[None].to(device)
    assert masks.view(torch.uint8).max() == 255
    boxes, indices = torch.tensor([[1.0, 1, 6, 6]], device=device), torch.zeros(1, device=device)
    assert_close(compat.torchvision.project_masks_on_boxes(masks, boxes, indices, 3), torch.ones(1, 3, 3))
