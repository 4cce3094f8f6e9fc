"""The IoU of upright boxes."""

import torch
from torch import Tensor

from roi_ops._onnx.refusal import refusal
from roi_ops._onnx.rows import all_finite, compute_dtype, coordinate_dtype


def refuse_rotated(name: str, boxes: Tensor) -> None:
    if boxes.shape[-1] != 4:
        raise refusal(f"{name} of rotated boxes", "ONNX has no operator for their overlap")


def proper_boxes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes and their areas. All that overlap nothing, such as inverted ones, become a point."""
    width, height = (boxes[..., 2:] - boxes[..., :2]).unbind(-1)
    area = width * height
    proper = (width > 0) & (height > 0) & (area < torch.inf)
    return torch.where(proper[..., None], boxes, 0), torch.where(proper, area, 0)


def box_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    degrees: bool = False,
    clockwise: bool = False,
) -> Tensor:
    refuse_rotated("box_iou", boxes1)
    result_dtype = torch.promote_types(compute_dtype(boxes1), compute_dtype(boxes2))
    dtype = torch.promote_types(coordinate_dtype(boxes1), coordinate_dtype(boxes2))
    boxes1, boxes2 = (boxes1, boxes2) if aligned else (boxes1.unsqueeze(-2), boxes2.unsqueeze(-3))
    boxes1, boxes2 = boxes1.to(dtype), boxes2.to(dtype)
    (first, area1), (second, area2) = proper_boxes(boxes1), proper_boxes(boxes2)
    width, height = (
        (
            torch.minimum(first[..., axis + 2], second[..., axis + 2])
            - torch.maximum(first[..., axis], second[..., axis])
        ).clamp(min=0)
        for axis in (0, 1)
    )
    shared = width * height
    overlap = torch.where(shared > 0, shared / (area1 if mode == "iof" else (area1 + area2) - shared), 0)
    return torch.where(all_finite(boxes1, -1) & all_finite(boxes2, -1), overlap, torch.nan).to(result_dtype)
