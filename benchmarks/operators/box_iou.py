"""IoU and its gradient against torchvision's."""

from functools import partial

import torch
from torchvision.ops import box_iou

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting


def _case(boxes: list[torch.Tensor], peers: list[Contender]) -> Case:
    ours = partial(roi_ops.box_iou, *boxes, rotated=boxes[0].shape[1] == 5)
    return Case(Contender("roi_ops", ours), peers, sum(side.nbytes for side in boxes))


def upright(counts: tuple[int, int], setting: Setting) -> Case:
    boxes = [setting.coordinates(workloads.candidates(count, 1, seed)[0]) for seed, count in enumerate(counts)]
    return _case(boxes, [Contender("torchvision", partial(box_iou, *boxes))])


def upright_gradient(counts: tuple[int, int], setting: Setting) -> Case:
    boxes = [setting.leaf(workloads.candidates(count, 1, seed)[0]) for seed, count in enumerate(counts)]
    ours = Contender("roi_ops", partial(roi_ops.box_iou, *boxes), boxes)
    return Case(ours, [Contender("torchvision", partial(box_iou, *boxes), boxes)], sum(side.nbytes for side in boxes))


def rotated_loss(count: int, setting: Setting) -> Case:
    """Predictions near their targets, pair by pair, both with a gradient. torchvision has none for rotated boxes."""
    targets = workloads.rotated(count)
    spread = torch.cat([targets[:, 2:4], targets[:, 2:4], torch.ones(count, 1)], 1)
    boxes = [setting.leaf(targets + 0.4 * spread * (torch.rand(count, 5) - 0.5)), setting.leaf(targets)]
    ours = Contender("roi_ops", partial(roi_ops.box_iou, *boxes, aligned=True, rotated=True), boxes)
    return Case(ours, [], sum(side.nbytes for side in boxes))


def has_rotated_peer(device: str) -> bool:
    box = torch.ones(1, 5, device=device)
    try:
        box_iou(box, box, fmt="cxcywhr")
    except (TypeError, ValueError, NotImplementedError):  # no fmt, not this one, or no kernel for the device
        return False
    return True


def rotated(counts: tuple[int, int], setting: Setting) -> Case:
    boxes = [setting.coordinates(workloads.rotated(count, seed)) for seed, count in enumerate(counts)]
    in_degrees = [torch.cat([side[:, :4], side[:, 4:].rad2deg()], 1) for side in boxes]
    peer = Contender("torchvision", partial(box_iou, *in_degrees, fmt="cxcywhr"))
    return _case(boxes, [peer] if has_rotated_peer(setting.device) else [])
