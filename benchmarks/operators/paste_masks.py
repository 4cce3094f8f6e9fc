"""Pasting against torchvision's and against `grid_sample`. The floor is the measured time to clear the result."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection.roi_heads import paste_masks_in_image

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting
from ..meters import Meter
from ..results import Passes
from ..workloads import IMAGE


def _inputs(load: tuple[int, int], setting: Setting) -> tuple[Tensor, Tensor]:
    """Masks (K, 1, side, side) and boxes (K, 4)."""
    count, side = load
    masks = torch.rand(count, 1, side, side).to(setting.device, setting.dtype)
    return masks, setting.coordinates(workloads.candidates(count, 1)[0])


def _floor(ours: Contender, meter: Meter) -> Passes:
    pasted = ours.forward()
    clear = partial(torch.zeros, pasted.shape, dtype=pasted.dtype, device=pasted.device)
    covered_bytes = int(pasted.count_nonzero()) * pasted.itemsize  # all that the backward pass must read
    del pasted
    clear()
    return Passes(
        meter.read(lambda: [clear()]).seconds, meter.floor(covered_bytes, ours.inputs) if ours.inputs else None
    )


def _case(masks: Tensor, boxes: Tensor, peer: Contender, convention: str, threshold: float | None = None) -> Case:
    paste = partial(roi_ops.paste_masks, masks, boxes, IMAGE, convention=convention, threshold=threshold)
    ours = Contender("roi_ops", paste, peer.inputs)
    return Case(ours, [peer], masks.nbytes + boxes.nbytes, floor=partial(_floor, ours))


def torchvision(load: tuple[int, int], setting: Setting, gradient: bool = False) -> Case:
    masks, boxes = _inputs(load, setting)
    inputs = [masks.requires_grad_()] if gradient else []
    peer = Contender("torchvision", partial(paste_masks_in_image, masks, boxes, IMAGE), inputs)
    return _case(masks, boxes, peer, "torchvision")


def _sampled(masks: Tensor, boxes: Tensor, threshold: float | None, rows: slice, columns: slice) -> Tensor:
    """Those rows and columns of the result."""

    def axis(pixels: slice, first: Tensor, last: Tensor) -> Tensor:
        centres = torch.arange(pixels.start, pixels.stop, dtype=boxes.dtype, device=boxes.device) + 0.5
        return (centres - first) / (last - first) * 2 - 1

    x1, y1, x2, y2 = boxes.split(1, 1)
    grid = torch.stack(torch.broadcast_tensors(axis(columns, x1, x2)[:, None], axis(rows, y1, y2)[:, :, None]), 3)
    values = functional.grid_sample(masks.to(boxes.dtype), grid, align_corners=False).to(masks.dtype)
    return values if threshold is None else values >= threshold


def _sample_whole_images(masks: Tensor, boxes: Tensor, threshold: float | None) -> Tensor:
    return _sampled(masks, boxes, threshold, slice(0, IMAGE[0]), slice(0, IMAGE[1]))


def _sample_box_by_box(masks: Tensor, boxes: Tensor, threshold: float | None) -> Tensor:
    def reach(first: float, last: float, size: int) -> slice:
        fringe = (last - first) / masks.shape[-1] / 2  # a mask fades out over half of its pixel beyond the box
        return slice(max(math.floor(first - fringe), 0), min(math.ceil(last + fringe), size))

    pasted = masks.new_zeros((len(masks), 1, *IMAGE), dtype=masks.dtype if threshold is None else torch.bool)
    for index, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        one, rows, columns = slice(index, index + 1), reach(y1, y2, IMAGE[0]), reach(x1, x2, IMAGE[1])
        pasted[one, :, rows, columns] = _sampled(masks[one], boxes[one], threshold, rows, columns)
    return pasted


def detectron2(load: tuple[int, int], setting: Setting, threshold: float | None = None) -> Case:
    masks, boxes = _inputs(load, setting)
    sample = _sample_box_by_box if setting.device == "cpu" else _sample_whole_images  # as detectron2 chooses
    peer = Contender("grid_sample", partial(sample, masks, boxes, threshold))
    return _case(masks, boxes, peer, "detectron2", threshold)
