"""Boxes as the other libraries treat them: constants, so that switching never changes what is trained."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops._arguments import Boxes, is_scripting


def detached(boxes: Boxes, name: str) -> Boxes:
    if isinstance(boxes, (list, tuple)):
        return [own.detach() for own in check.tensors(boxes, name)]
    return check.tensor(boxes, name).detach()  # type: ignore[arg-type]


def checked_rois(rois: Tensor, columns: int) -> Tensor:
    """Checked here as well as by the operators, whose messages call it `boxes`."""
    if not is_scripting():
        check.tensor(rois, "rois")
    if rois.dim() != 2 or rois.shape[1] != columns:
        raise ValueError(f"rois must have shape (K, {columns}), but has shape {check.shape_text(rois)}")
    return rois


def numbered(boxes: list[Tensor]) -> Tensor:
    """One detached table of all images' boxes, with the image in its first column. TorchScript can compile it."""
    rows: list[Tensor] = []
    for image, own in enumerate(boxes):
        wide = own.detach().to(torch.promote_types(own.dtype, torch.float32))  # 16 bits would round the image index
        rows.append(torch.nn.functional.pad(wide, [1, 0], value=float(image)))
    return torch.cat(rows)


def padded_unless(table: Tensor, kept: Tensor) -> Tensor:
    """Turns the other rows into padding, which pools to zeros. Selecting rows instead would wait for the device."""
    return table.masked_fill(~kept.unsqueeze(1), -1)
