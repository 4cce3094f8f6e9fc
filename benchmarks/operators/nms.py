"""NMS of a batch against torchvision's, image by image, and rotated NMS, which torchvision lacks."""

from collections.abc import Iterable
from functools import partial

import torch
from torchvision.ops import batched_nms

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting


def _kept(count: int, indices: Iterable[torch.Tensor]) -> torch.Tensor:
    """(images, count) bool. Orders are not compared, since torchvision's is open where scores tie."""
    return torch.stack([torch.isin(torch.arange(count, device=row.device), row) for row in indices])


def padded(load: tuple[int, int, int, float, int], setting: Setting) -> Case:
    images, count, group_count, threshold, max_kept = load
    each = [workloads.candidates(count, group_count, seed) for seed in range(images)]
    boxes, scores, groups = map(torch.stack, zip(*each, strict=True))
    boxes, scores, groups = setting.coordinates(boxes), setting.coordinates(scores), groups.to(setting.device)
    by_image = list(zip(boxes, scores, groups, strict=True))

    ours = Contender("roi_ops", lambda: roi_ops.padded_nms(boxes, scores, threshold, max_kept, groups=groups)[0])
    peer = Contender("torchvision", lambda: [batched_nms(*image, threshold)[:max_kept] for image in by_image])
    return Case(ours, [peer], boxes.nbytes + scores.nbytes + groups.nbytes, compared_as=partial(_kept, count))


def rotated(load: tuple[int, int, float], setting: Setting) -> Case:
    count, classes, threshold = load
    _, scores, groups = workloads.candidates(count, classes)
    boxes = setting.coordinates(workloads.rotated(count))
    scores, groups = setting.coordinates(scores), groups.to(setting.device)
    ours = Contender("roi_ops", partial(roi_ops.nms, boxes, scores, threshold, groups=groups, rotated=True))
    return Case(ours, [], boxes.nbytes + scores.nbytes + groups.nbytes)
