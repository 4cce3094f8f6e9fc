"""Boxes as the other libraries treat them: constants, so that switching never changes what is trained."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops._arguments import Boxes, is_scripting


def detached(boxes: Boxes, name: str) -> Boxes:
    if isinstance(boxes, (list, tuple)):
        return [own.detach() for own in check.tensors(boxes, name)]
    return check.tensor(boxes, name).detach()  # type: ignore[arg-type]


def checked(boxes: Tensor, columns: int, name: str) -> Tensor:
    """The operators call the boxes by other names, and some would take another width for another kind of box."""
    if not is_scripting():
        check.tensor(boxes, name)
    if boxes.dim() != 2 or boxes.shape[1] != columns:
        raise ValueError(f"{name} must have shape (K, {columns}), but has shape {check.shape_text(boxes)}")
    if not is_scripting():
        check.box_count(boxes.shape[0], name)
    return boxes


def rotated(boxes: Tensor, name: str) -> Tensor:
    """The rotated NMS and IoU of mmcv and detectron2 read five columns and ignore any more, such as a score."""
    if not is_scripting():
        check.tensor(boxes, name)
    return checked(boxes[:, :5] if boxes.dim() == 2 else boxes, 5, name)


def widened(values: Tensor) -> Tensor:
    """In the dtype of the operators' arithmetic."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def lossless(boxes: Tensor) -> Tensor:
    """As `widened`, but integers that float32 would round become float64. TorchScript can compile it."""
    return boxes.double() if not boxes.is_floating_point() and boxes.element_size() > 2 else widened(boxes)


def sizes(table: Tensor) -> Tensor:
    """The square root of each upright or rotated box's area, or 0 if it has none. TorchScript can compile it."""
    sides = table[:, 3:5] if table.shape[1] == 6 else table[:, 3:] - table[:, 1:3]
    return (sides[:, 0] * sides[:, 1]).sqrt().nan_to_num(0.0)


def groups(classes: Tensor, boxes: Tensor, name: str) -> Tensor:
    """Detectors often keep their classes in a float column, or on the CPU beside boxes on a GPU."""
    if not is_scripting():
        check.box_count(check.tensor(classes, name).numel(), name)
    classes = classes.to(boxes.device)
    return classes.long() if classes.is_floating_point() or classes.dtype == torch.bool else classes


def numbered(boxes: list[Tensor]) -> Tensor:
    """One detached table of all images' boxes, with the image in its first column. TorchScript can compile it."""
    rows: list[Tensor] = []
    for image, own in enumerate(boxes):
        wide = widened(own.detach())  # 16 bits would round the image index
        rows.append(torch.nn.functional.pad(wide, [1, 0], value=float(image)))
    return torch.cat(rows)


def padded_unless(table: Tensor, kept: Tensor) -> Tensor:
    """Turns the other rows into padding, which pools to zeros. Selecting rows instead would wait for the device."""
    return table.masked_fill(~kept.unsqueeze(1), -1)
