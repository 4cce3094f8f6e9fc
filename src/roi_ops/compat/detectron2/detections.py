"""detectron2's NMS, rotated IoU, mask targets and mask pasting. Angles are degrees, counter-clockwise.

TorchScript can compile those of ``detectron2.layers``, as it can the originals.
"""

from typing import Any

import torch
from torch import Tensor

import roi_ops
from roi_ops import _arguments as check
from roi_ops._arguments import is_scripting
from roi_ops.compat import _boxes, _masks, _names

_grouped_nms = _names.renaming(roi_ops.nms, groups="idxs")
_crop = _names.renaming(_masks.crop, output_size="mask_size")
_paste_masks = _names.renaming(roi_ops.paste_masks, image_size="image_shape")


def _keep(boxes: Tensor, scores: Tensor, iou_threshold: float, groups: Tensor | None) -> Tensor:
    rotated = boxes.shape[1] == 5
    if not is_scripting():
        return _grouped_nms(boxes, scores, iou_threshold, groups=groups, degrees=rotated)
    kept: Tensor = torch.ops.roi_ops.nms(boxes, scores, iou_threshold, groups, None, None, rotated)
    return kept


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """``detectron2.layers.batched_nms``."""
    return _keep(_boxes.checked(boxes, 4, "boxes"), scores, iou_threshold, _boxes.groups(idxs, boxes, "idxs"))


def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """``detectron2.layers.nms_rotated``, for rows of (cx, cy, w, h, angle)."""
    return _keep(_boxes.rotated(boxes, "boxes"), scores, iou_threshold, None)


def batched_nms_rotated(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """``detectron2.layers.batched_nms_rotated``."""
    return _keep(_boxes.checked(boxes, 5, "boxes"), scores, iou_threshold, _boxes.groups(idxs, boxes, "idxs"))


def pairwise_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """``detectron2.layers.rotated_boxes.pairwise_iou_rotated``. The result is a constant."""
    first, second = _boxes.rotated(boxes1, "boxes1").detach(), _boxes.rotated(boxes2, "boxes2").detach()
    if not is_scripting():
        return roi_ops.box_iou(first, second, degrees=True)
    overlaps: Tensor = torch.ops.roi_ops.box_iou(first, second, "iou", False, True)
    return overlaps


def crop_and_resize(self: Any, boxes: Tensor, mask_size: int) -> Tensor:
    """The method of ``detectron2.structures.BitMasks``, to be assigned to that class.

    It reads the bool masks as they are, where the original makes a float copy of them.
    """
    masks = self.tensor
    if len(_boxes.checked(boxes, 4, "boxes")) != len(masks):
        raise ValueError(f"boxes must have a row for each of the {len(masks)} masks, but has {len(boxes)}")
    indices = torch.arange(len(masks), device=masks.device)
    return _crop(masks, boxes.to(masks.device), indices, mask_size, aligned=True) >= 0.5


def _pasted(masks: Tensor, boxes: Tensor, image_shape: tuple[int, int], threshold: float | None) -> Tensor:
    if not is_scripting():
        return _paste_masks(masks, boxes, image_shape, threshold=threshold)
    images: Tensor = torch.ops.roi_ops.paste_masks(masks, boxes, list(image_shape), "detectron2", threshold)
    return images


def paste_masks_in_image(masks: Tensor, boxes: Tensor, image_shape: tuple[int, int], threshold: float = 0.5) -> Tensor:
    """``detectron2.layers.paste_masks_in_image``: bool, or for a negative ``threshold`` uint8 of 255 × the value.

    ``boxes`` may also be anything that has a ``.tensor``, as ``Boxes`` has.
    """
    if not is_scripting():
        check.tensor(masks, "masks")
        boxes, threshold = getattr(boxes, "tensor", boxes), check.number(threshold, "threshold")
        _boxes.checked(boxes, 4, "boxes")
    values, boxes = _boxes.widened(masks.detach()), boxes.to(masks.device)
    if threshold < 0:
        return _pasted(values, boxes, image_shape, None).mul_(255).to(torch.uint8)
    return _pasted(values, boxes, image_shape, threshold)
