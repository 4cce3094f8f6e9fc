"""From the scores of boxes to the scores of images, for weakly supervised detection."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import Boxes, Tensors, is_scripting
from roi_ops._module import OperatorModule, ScriptableModule
from roi_ops._torch import tracing


def roi_score_pool(inputs: Tensor | Sequence[Tensor], num_classes: int) -> Tensor:
    """Adds up scores for each image and class.

    Args:
        inputs: One or more tensors (B, C, ...) of rank 2, 3 or 4, which share B and their dtype.
        num_classes: Channel c counts to class ``c % num_classes``; C need not be a multiple of it.

    Returns:
        (B, num_classes).
    """
    tensors = [check.tensor(inputs, "inputs")] if isinstance(inputs, Tensor) else check.tensors(inputs, "inputs")
    if not tensors:
        raise ValueError("inputs must hold at least one tensor, but is empty")
    sums: Tensor = torch.ops.roi_ops.roi_score_pool.default(tensors, check.integer(num_classes, "num_classes"))
    return sums


def roi_score_reshape(
    scores: Tensor, boxes: Boxes, num_images: int, max_boxes: int | None = None, fill_value: float = 0.0
) -> Tensor:
    """Sorts the scores of boxes into a table for each image, which :func:`roi_score_pool` takes.

    Args:
        scores: (K, classes).
        boxes: As for :func:`roi_align`; only the image index is used. Rows with image -1 are left out.
        num_images: B.
        max_boxes: Room for each image. By default the most that any has, for which a CUDA stream must wait.
            A box with no room or a bad image index is an error on the CPU, and makes the result NaN on CUDA.
        fill_value: For the empty places. With ``-math.inf``, a softmax over the boxes ignores them.

    Returns:
        (B, classes, max_boxes, 1): each image's boxes in order, then ``fill_value``.
    """
    if not is_scripting():
        check.tensor(scores, "scores")
        num_images = check.integer(num_images, "num_images")
        max_boxes = None if max_boxes is None else check.integer(max_boxes, "max_boxes")
        fill_value = check.number(fill_value, "fill_value")
    table = check.box_table(boxes, scores, num_images)
    room = _most_boxes(table, num_images) if max_boxes is None else max_boxes
    tables: Tensor = torch.ops.roi_ops.roi_score_reshape(scores, table, num_images, room, fill_value)
    return tables


def _most_boxes(boxes: Tensor, num_images: int) -> int:
    room = boxes.shape[0] + 1 if boxes.dim() > 0 else 1  # enough for any image
    if not is_scripting():
        room = check.integer(room, "boxes")
    slots = torch.ops.roi_ops.roi_score_slots(boxes.detach(), num_images, room)
    images = slots.div(room, rounding_mode="trunc")
    ranks = slots - images * room  # ONNX export fails on % by a dynamic size
    counts = torch.where(images < num_images, ranks + 1, 0)
    most = torch.cat([counts, counts.new_zeros(1)]).max()
    if is_scripting():
        return int(most)
    else:  # int() would fix the number in a graph, and so would item() under torch.jit.trace
        return check.integer(cast(int, most), "max_boxes") if tracing.is_tracing() else cast(int, most.item())


class RoIScorePool(ScriptableModule):
    """:func:`roi_score_pool` as a module."""

    _operator = "roi_score_pool"
    _settings = ("num_classes",)

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        _trial.check_settings(self, self.forward, (0, 0))

    def forward(self, inputs: Tensor | Tensors) -> Tensor:
        if not is_scripting():
            return roi_score_pool(inputs, self.num_classes)
        tensors = [inputs] if isinstance(inputs, Tensor) else inputs
        sums: Tensor = torch.ops.roi_ops.roi_score_pool(tensors, *self._operands)
        return sums


class RoIScoreReshape(OperatorModule):
    """:func:`roi_score_reshape` as a module, called with ``(scores, boxes)``."""

    _settings = ("num_images", "max_boxes", "fill_value")
    fill_value = 0.0
    __constants__ = ("fill_value",)  # or TorchScript would not find the default

    def __init__(self, num_images: int, max_boxes: int | None = None, *, fill_value: float = 0.0) -> None:
        super().__init__()
        self.num_images = num_images
        self.max_boxes = max_boxes
        self.fill_value = fill_value
        _trial.check_settings(self, self._slots, _trial.BOXES)

    def _slots(self, boxes: Tensor) -> None:
        """The part of a call that checks the settings. The rest is slow to start on meta tensors."""
        check.number(self.fill_value, "fill_value")
        room = 0 if self.max_boxes is None else check.integer(self.max_boxes, "max_boxes")
        torch.ops.roi_ops.roi_score_slots(boxes, check.integer(self.num_images, "num_images"), room)

    def forward(self, scores: Tensor, boxes: Boxes) -> Tensor:
        fill_value = float(self.fill_value) if is_scripting() else self.fill_value
        return roi_score_reshape(scores, boxes, self.num_images, self.max_boxes, fill_value)
