"""Pairwise IoU against torchvision's."""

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
