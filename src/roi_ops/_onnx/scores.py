"""The score operators. roi_score_reshape is made of torch's operators but for the slots of its rows."""

import math

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import summable
from roi_ops._onnx.rows import compute_dtype, image_column


def roi_score_pool(inputs: list[Tensor], num_classes: int) -> Tensor:
    def by_class(scores: Tensor) -> Tensor:
        images, channels, *others = scores.shape
        rounds = (channels + num_classes - 1) // num_classes
        dtype = compute_dtype(scores)
        scores = summable(scores.to(dtype), math.prod(others) + rounds)
        if others:
            scores = scores.sum(list(range(2, scores.dim())))
        filled = torch.nn.functional.pad(scores, [0, rounds * num_classes - channels])
        return filled.reshape(images, rounds, num_classes).sum(1).to(dtype)

    first, *others = map(by_class, inputs)
    return sum(others, first).to(inputs[0].dtype)


def roi_score_slots(boxes: Tensor, num_images: int, max_boxes: int) -> Tensor:
    """As on CUDA, a row with a bad image index or no room gets the slot after the last."""
    index = image_column(boxes)
    valid = (index >= 0) & (index < num_images)
    image = torch.where(valid, index, num_images).long()
    is_own = (image[:, None] == torch.arange(num_images, device=boxes.device)).long()
    rank = (is_own.cumsum(0) * is_own).sum(1) - 1
    return torch.where(valid & (rank < max_boxes), image * max_boxes + rank, num_images * max_boxes)
