"""torchvision's NMS, box IoU, mask targets, mask pasting and keypoints.

What roi_ops cannot serve, and TorchScript, gets the original.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# Taken now, because a program may later put ours in their place.
from torchvision.models.detection.roi_heads import heatmaps_to_keypoints as _their_keypoints
from torchvision.models.detection.roi_heads import paste_masks_in_image as _their_paste
from torchvision.models.detection.roi_heads import project_masks_on_boxes as _their_projection
from torchvision.ops import batched_nms as _their_batched_nms
from torchvision.ops import box_convert
from torchvision.ops import box_iou as _their_box_iou
from torchvision.ops import nms as _their_nms

import roi_ops
from roi_ops import _arguments as check
from roi_ops._arguments import is_scripting
from roi_ops._library import MAX_MASK_SIDE
from roi_ops._torch import tracing
from roi_ops.compat import _boxes, _fallback, _masks, _names, _rows

_COLUMNS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "cxcywhr": 5, "xywhr": 5, "xyxyxyxy": 8}

_grouped_nms = _names.renaming(roi_ops.nms, groups="idxs")
_crop = _names.renaming(_masks.crop, masks="gt_masks", indices="matched_idxs", output_size="M")
_decode_keypoints = _names.renaming(roi_ops.decode_keypoints, heatmaps="maps", boxes="rois")
_paste_masks = _names.renaming(roi_ops.paste_masks, image_size="img_shape")


def _obstacle(input: object) -> str | None:
    return _fallback.trace_obstacle() or _fallback.obstacle(input)


def _nms_obstacle(boxes: object, iou_threshold: object) -> str | None:
    if isinstance(iou_threshold, (int, float)) and not iou_threshold >= 0:
        return "iou_threshold is negative or NaN"
    return _obstacle(boxes)


def _is_traced(*tensors: object) -> bool:
    return tracing.is_tracing() and all(isinstance(own, Tensor) and not own.is_quantized for own in tensors)


def _for_a_graph(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Candidates of which torchvision's NMS, in a trace, a script or ONNX, keeps the same as ours does.

    ONNX would turn an inverted box over, and batched_nms moves the classes apart as if no coordinate were negative.
    """
    boxes = _boxes.lossless(boxes)
    boxes = torch.where((boxes[:, 2:3] > boxes[:, :1]) & (boxes[:, 3:] > boxes[:, 1:2]), boxes, torch.zeros_like(boxes))
    return boxes - torch.cat([boxes.flatten(), boxes.new_zeros(1)]).min(), scores.to(boxes.dtype)


def _our_nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return roi_ops.nms(_boxes.checked(boxes, 4, "boxes"), scores, iou_threshold)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """``torchvision.ops.nms``."""
    if not is_scripting():
        cause = _nms_obstacle(boxes, iou_threshold)
        if _is_traced(boxes, scores):
            boxes, scores = _for_a_graph(boxes, scores)
        return _fallback.serve("torchvision.ops.nms", _our_nms, _their_nms, cause, boxes, scores, iou_threshold)
    boxes, scores = _for_a_graph(boxes, scores)
    kept: Tensor = _their_nms(boxes, scores, iou_threshold)
    return kept


def _our_batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    _boxes.checked(boxes, 4, "boxes")
    return _grouped_nms(boxes, scores, iou_threshold, groups=_boxes.groups(idxs, boxes, "idxs"))


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """``torchvision.ops.batched_nms``."""
    if not is_scripting():
        name, cause = "torchvision.ops.batched_nms", _nms_obstacle(boxes, iou_threshold)
        if isinstance(boxes, Tensor) and boxes.dim() == 1:  # such as torch.tensor([])
            cause = "boxes has one axis"
        elif _is_traced(boxes, scores):
            boxes, scores = _for_a_graph(boxes, scores)
        return _fallback.serve(name, _our_batched_nms, _their_batched_nms, cause, boxes, scores, idxs, iou_threshold)
    if boxes.dim() == 2:
        boxes, scores = _for_a_graph(boxes, scores)
    kept: Tensor = _their_batched_nms(boxes, scores, idxs, iou_threshold)
    return kept


def _may_need_derivative(boxes: Tensor) -> bool:
    if boxes.requires_grad and torch.is_grad_enabled():
        return True
    if torch.compiler.is_compiling():
        return False
    # Under vmap a tensor does not tell whether an outer transform differentiates it.
    return torch.func.debug_unwrap(boxes) is not boxes or forward_ad.unpack_dual(boxes).tangent is not None


def _rectangles(corners: Tensor) -> Tensor:
    """From (..., 8) corners in any order to (cx, cy, w, h, degrees). TorchScript can compile it.

    Labels are seldom exact rectangles, so opposite sides are averaged, and no corner counts more than another.
    """
    points = corners.unflatten(-1, (4, 2))
    first = points[..., :1, :]
    offsets = points - first  # which keeps the precision far from the origin
    centre = offsets.mean(-2, keepdim=True)
    offsets = offsets - centre
    order = torch.atan2(offsets[..., 1], offsets[..., 0]).argsort(-1)
    a, b, c, d = offsets.gather(-2, order.unsqueeze(-1).expand_as(offsets)).unbind(-2)
    along, across = ((b - a) + (c - d)) / 2, ((c - b) + (d - a)) / 2
    angle = torch.atan2(across[..., 0] - along[..., 1], along[..., 0] + across[..., 1]).rad2deg()
    sides = [torch.hypot(along[..., 0], along[..., 1]), torch.hypot(across[..., 0], across[..., 1]), angle]
    return torch.cat([(first + centre).squeeze(-2), torch.stack(sides, -1)], -1)


def _converted(boxes: Tensor, fmt: str, name: str) -> Tensor:
    columns = _COLUMNS[fmt]
    if check.tensor(boxes, name).dim() < 2 or boxes.shape[-1] != columns:
        raise ValueError(f"{name} must have shape (..., K, {columns}), but has shape {check.shape_text(boxes)}")
    check.box_count(boxes.shape[-2], name)
    target = "xyxy" if columns == 4 else "cxcywhr"
    if fmt == "xyxyxyxy":
        return _rectangles(_boxes.lossless(boxes))
    converted: Tensor = boxes if fmt == target else box_convert(_boxes.lossless(boxes), fmt, target)
    return converted


def _batched_iou(boxes1: Tensor, boxes2: Tensor, degrees: bool) -> Tensor:
    try:
        batch = torch.broadcast_shapes(boxes1.shape[:-2], boxes2.shape[:-2])
    except RuntimeError:
        shapes = f"{check.shape_text(boxes1)} and {check.shape_text(boxes2)}"
        raise ValueError(f"the batch axes of boxes1 and boxes2 must broadcast, but they have {shapes}") from None
    first, second = (own.expand(*batch, -1, -1).flatten(0, -3) for own in (boxes1, boxes2))
    overlaps: Tensor = roi_ops.box_iou(first, second, degrees=degrees).unflatten(0, batch)
    return overlaps


def _our_box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Tensor:
    if check.instance(fmt, str, "fmt") not in _COLUMNS:
        raise ValueError(f"fmt must be one of {list(_COLUMNS)}, but is {fmt!r}")
    first, second = _converted(boxes1, fmt, "boxes1"), _converted(boxes2, fmt, "boxes2")
    iou = roi_ops.box_iou if first.dim() == second.dim() == 2 else _batched_iou
    overlaps = iou(first, second, degrees=_COLUMNS[fmt] > 4)
    return overlaps if torch.float64 in (boxes1.dtype, boxes2.dtype) else overlaps.float()


def _original_box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Tensor:
    """TorchScript can compile it."""
    if fmt == "xyxyxyxy":
        boxes1, boxes2, fmt = _rectangles(_boxes.lossless(boxes1)), _rectangles(_boxes.lossless(boxes2)), "cxcywhr"
    overlaps: Tensor = _their_box_iou(boxes1, boxes2, fmt)
    return overlaps


def _as_rows(boxes: Any, fmt: Any) -> Any:
    if not isinstance(boxes, Tensor):
        return boxes
    if isinstance(fmt, str) and _COLUMNS.get(fmt, 4) > 4:  # torchvision gives rotated boxes no gradient either
        boxes = boxes.detach()
    return boxes.unsqueeze(0) if boxes.dim() == 1 else boxes


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """``torchvision.ops.box_iou``, which itself takes the calls in forward mode."""
    if not is_scripting():
        boxes1, boxes2 = _as_rows(boxes1, fmt), _as_rows(boxes2, fmt)
        cause = _obstacle(boxes1) or _obstacle(boxes2)
        return _fallback.serve("torchvision.ops.box_iou", _our_box_iou, _original_box_iou, cause, boxes1, boxes2, fmt)
    return _original_box_iou(boxes1, boxes2, fmt)


def _our_projection(gt_masks: Tensor, boxes: Tensor, matched_idxs: Tensor, M: int) -> Tensor:
    if not _boxes.checked(boxes, 4, "boxes").is_floating_point():
        raise TypeError(f"boxes must have a float dtype, which the result takes, but has {boxes.dtype}")
    return _crop(gt_masks, boxes, matched_idxs, M, aligned=False).to(boxes.dtype)


def _guarded_projection(gt_masks: Tensor, boxes: Tensor, matched_idxs: Tensor, M: int) -> Tensor:
    project = _rows.guarded(lambda maps, rois: _their_projection(maps[:, 0], rois[:, 1:], rois[:, 0], M))
    targets: Tensor = project(gt_masks[:, None], torch.cat([matched_idxs.to(boxes)[:, None], boxes], 1))
    return targets


def project_masks_on_boxes(gt_masks: Tensor, boxes: Tensor, matched_idxs: Tensor, M: int) -> Tensor:
    """``torchvision.models.detection.roi_heads.project_masks_on_boxes``, with no float copy of uint8 or bool masks."""
    if not is_scripting():
        name = "torchvision.models.detection.roi_heads.project_masks_on_boxes"
        cause = _fallback.region_obstacle(gt_masks, boxes, M) or _fallback.obstacle(boxes)
        return _fallback.serve(name, _our_projection, _guarded_projection, cause, gt_masks, boxes, matched_idxs, M)
    targets: Tensor = _their_projection(gt_masks, boxes, matched_idxs, M)
    return targets


def _paste_obstacle(masks: Any, padding: Any) -> str | None:
    if cause := _obstacle(masks):
        return cause
    if isinstance(masks, Tensor) and masks.dim() == 4 and not 0 < masks.shape[2] == masks.shape[3] <= MAX_MASK_SIDE:
        return "the masks are not square, or past our limits"
    return "padding is not 1" if padding != 1 else None


def _our_paste(masks: Tensor, boxes: Tensor, img_shape: tuple[int, int], padding: int) -> Tensor:
    if check.tensor(masks, "masks").dim() != 4:
        raise ValueError(f"masks must have shape (K, 1, M, M), but has shape {check.shape_text(masks)}")
    if check.integer(padding, "padding") != 1:
        raise ValueError(f"padding must be 1, but is {padding}")
    if masks.shape[1] > 1:  # torchvision reads only the first
        masks = masks[:, :1]
    if masks.is_cuda and torch.is_autocast_enabled("cuda") and len(masks) > 0:
        masks = _boxes.widened(masks)  # as autocast does for torchvision's interpolation
    return _paste_masks(masks, check.tensor(boxes, "boxes").to(masks.device), img_shape, convention="torchvision")


def paste_masks_in_image(masks: Tensor, boxes: Tensor, img_shape: tuple[int, int], padding: int = 1) -> Tensor:
    """``torchvision.models.detection.roi_heads.paste_masks_in_image``."""
    if not is_scripting():
        name, cause = "torchvision.models.detection.roi_heads.paste_masks_in_image", _paste_obstacle(masks, padding)
        return _fallback.serve(name, _our_paste, _their_paste, cause, masks, boxes, img_shape, padding)
    images: Tensor = _their_paste(masks, boxes, img_shape, padding)
    return images


def _our_keypoints(maps: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    keypoints, scores = _decode_keypoints(maps, check.tensor(rois, "rois").to(check.tensor(maps, "maps").device))
    return keypoints.float(), scores.float()


def _keypoint_obstacle(maps: Any, rois: Any) -> str | None:
    if cause := _obstacle(maps):
        return cause
    if any(isinstance(own, Tensor) and _may_need_derivative(own) for own in (maps, rois)):
        return "the heatmaps or the boxes need a gradient"
    return None


def heatmaps_to_keypoints(maps: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    """``torchvision.models.detection.roi_heads.heatmaps_to_keypoints``, which itself takes what needs a gradient."""
    if not is_scripting():
        name, cause = "torchvision.models.detection.roi_heads.heatmaps_to_keypoints", _keypoint_obstacle(maps, rois)
        return _fallback.serve(name, _our_keypoints, _their_keypoints, cause, maps, rois)
    found: tuple[Tensor, Tensor] = _their_keypoints(maps, rois)
    return found
