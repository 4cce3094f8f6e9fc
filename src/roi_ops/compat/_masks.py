"""The targets of a mask head: crops of the true masks, read where they are."""

import torch
from torch import Tensor

import roi_ops
from roi_ops import _arguments as check
from roi_ops._arguments import PerAxis
from roi_ops.compat import _boxes


def crop(masks: Tensor, boxes: Tensor, indices: Tensor, output_size: PerAxis, *, aligned: bool) -> Tensor:
    """(K, height, width) in at least float32, for (K, 4) boxes on the masks (N, H, W) that `indices` selects."""
    if check.tensor(masks, "masks").dim() != 3:
        raise ValueError(f"masks must have shape (N, H, W), but has shape {check.shape_text(masks)}")
    if check.tensor(indices, "indices").shape != boxes.shape[:1]:
        raise ValueError(f"indices must have an entry for each row of boxes, but has shape {check.shape_text(indices)}")
    wide = _boxes.widened(boxes.detach())  # 16 bits would round the index
    table = torch.cat([indices.to(wide).unsqueeze(1), wide], 1)
    if masks.dtype not in (torch.uint8, torch.bool):
        masks = masks.to(wide.dtype)
    crops = roi_ops.roi_align(
        masks.to(boxes.device).unsqueeze(1), table, output_size, aligned=aligned, memory_format=torch.contiguous_format
    )
    return crops.squeeze(1).to(wide.dtype)
