"""NMS of a batch against torchvision's, image by image, and rotated and soft NMS, which torchvision lacks."""

from collections.abc import Iterable
from functools import partial

import torch
from torchvision.ops import batched_nms

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting, Shape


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


def soft(load: tuple[int, int, int | None, str], setting: Setting) -> Case:
    count, classes, max_kept, method = load
    boxes, scores, groups = workloads.candidates(count, classes)
    boxes, scores = setting.coordinates(boxes), setting.coordinates(scores)
    held = groups.to(setting.device) if classes > 1 else None
    ours = Contender(
        "roi_ops", lambda: roi_ops.soft_nms(boxes, scores, method=method, groups=held, max_kept=max_kept)[1]
    )
    return Case(ours, [], boxes.nbytes + scores.nbytes)


def small_boxes(count: int, layout: str) -> Shape:
    """Boxes of 8 to 24 pixels, of which most are kept, in a field that grows with their number. It has no peer."""

    def build(setting: Setting) -> Case:
        side = 32 * count**0.5
        field = {"row": (32 * count, 0), "column": (0, 32 * count), "groups": (100, 100)}.get(layout, (side, side))
        corners = torch.rand(count, 2) * torch.tensor(field)
        boxes = torch.cat([corners, corners + 8 + 16 * torch.rand(count, 2)], 1)
        if layout == "one_huge":
            boxes[0] = torch.tensor([0, 0, 1e12, 1e12])
        groups = (torch.arange(count, device=setting.device) // 10 << 40) if layout == "groups" else None
        boxes, scores = setting.coordinates(boxes), setting.coordinates(torch.rand(count))
        ours = Contender("roi_ops", partial(roi_ops.nms, boxes, scores, 0.5, groups=groups))
        return Case(ours, [], boxes.nbytes + scores.nbytes)

    return Shape(build)
