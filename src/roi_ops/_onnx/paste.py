"""Pasting masks, as an interpolation along each axis in turn."""

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import unfused
from roi_ops._onnx.rows import all_finite, compute_dtype, for_bins, threshold_for
from roi_ops._onnx.taps import Table, Tap, linear_taps

_OFF_THE_MASK = -2


def _positions(low: Tensor, high: Tensor, cells: int, pixels: Tensor, convention: str) -> Tensor:
    """(K, pixels): where each pixel reads the mask, between the corners (K, 1) along one axis."""
    count = low.new_full((1,), cells, dtype=torch.float64)
    if convention == "torchvision":
        centre = unfused(high + low) * 0.5
        half = unfused(unfused(high - low) * 0.5 * ((count + 2) / count).to(low.dtype))
        low, high = (centre - half).trunc().double(), (centre + half).trunc().double()
        rate, shift = (count + 2) / (high - low + 1).clamp(min=1), 1.5
        reached = (pixels.double() >= low) & (pixels.double() <= high)
    else:
        reached = high != low
        rate, shift = count / torch.where(reached, high.double() - low.double(), 1), 0.5
    positions = unfused(unfused(pixels - low.to(pixels.dtype) + 0.5) * rate.to(pixels.dtype)) - shift
    return torch.where(reached, positions, _OFF_THE_MASK)


def _resampled(planes: Tensor, positions: Tensor) -> Tensor:
    """From (K, C, cells, others) to (K, C, pixels, others)."""
    boxes, channels, cells, _ = planes.shape
    starts = torch.arange(boxes * channels, device=planes.device).view(boxes, channels, 1) * cells + Table.FIRST
    taps = linear_taps(positions[:, None], starts.new_full((1,), cells), clamps=False)
    return Table([planes.flatten(0, 2)]).blend(Tap(starts + cell, weight) for cell, weight in taps)


def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: list[int],
    convention: str = "detectron2",
    threshold: float | None = None,
) -> Tensor:
    dtype = compute_dtype(masks)
    planes = (masks if masks.dim() == 4 else masks[:, None]).to(dtype)
    # As the kernels hold them: cutting torchvision's box to integers magnifies any other rounding.
    boxes = boxes.float() if boxes.dtype == torch.float32 or boxes.element_size() <= 2 else boxes.double()
    finite = all_finite(boxes.to(dtype), 1)
    x1, y1, x2, y2 = torch.where(finite[:, None], boxes, 0)[:, :, None].unbind(1)
    rows, columns = (torch.arange(size, device=masks.device).to(dtype) for size in image_size)
    wide = _resampled(planes.transpose(2, 3), _positions(x1, x2, planes.shape[3], columns, convention))
    images = _resampled(wide.transpose(2, 3), _positions(y1, y2, planes.shape[2], rows, convention))
    images = torch.where(for_bins(finite), images, torch.nan).to(masks.dtype)
    if threshold is not None:
        images = threshold_for(threshold, masks) <= images.to(dtype)  # in OpenVINO, NaN >= anything
    return images if masks.dim() == 4 else images.squeeze(1)
