"""What the demo shows of a detector's last steps: suppression, and masks pasted into the photograph."""

import torch
from matplotlib.colors import to_rgb
from sheet import BOX_COLOURS, Panel, Strip

import roi_ops

_CANDIDATES_A_BOX = 12
_JITTER = 0.1
_IOU_THRESHOLD = 0.4  # two candidates of one box overlap more than this, so one is left
_MASK_SIZE = 28


def propose(boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Stands in for a box head: candidates around each box in turn, which score higher the better they fit it."""
    targets = boxes.repeat_interleave(_CANDIDATES_A_BOX, 0)
    sides = (targets[:, 2:] - targets[:, :2]).repeat(1, 2)
    candidates = targets + sides * torch.empty_like(targets).uniform_(-_JITTER, _JITTER)
    return candidates, roi_ops.box_iou(candidates, boxes).amax(1)


def segment(photo: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """Stands in for a mask head: (K, M, M) values, high near the middle of a box and where the colour is like it."""
    crops = roi_ops.roi_align(photo, [boxes], _MASK_SIZE, aligned=True)
    middle = slice(_MASK_SIZE // 4, -_MASK_SIZE // 4)
    typical = crops[..., middle, middle].flatten(2).median(2).values
    unlike = (crops - typical[..., None, None]).square().sum(1).sqrt()
    steps = torch.linspace(-1, 1, _MASK_SIZE, device=photo.device)
    return torch.sigmoid(6 - 10 * unlike - 4 * steps.hypot(steps[:, None]) ** 2)


def _tinted(picture: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """The picture in grey, with each mask in its box's colour."""
    grey = picture.mean(0).expand(3, -1, -1)
    tinted = 0.6 * grey
    for mask, colour in reversed(list(zip(masks, BOX_COLOURS, strict=True))):
        tinted = torch.where(mask, grey.lerp(grey.new_tensor(to_rgb(colour)).view(3, 1, 1), 0.6), tinted)
    return tinted


def suppress_and_paste(photo: torch.Tensor, boxes: torch.Tensor) -> list[Strip]:
    candidates, scores = propose(boxes)
    # In the order of the boxes, so that each keeps its colour.
    kept = candidates[roi_ops.nms(candidates, scores, _IOU_THRESHOLD).sort().values]
    masks = segment(photo, kept)
    pasted = roi_ops.paste_masks(masks, kept, (photo.shape[2], photo.shape[3]), threshold=0.5)

    steps = [
        Panel(photo[0], f"{len(candidates)} candidates, scored by box_iou", candidates=candidates),
        Panel(photo[0], f"nms keeps {len(kept)}", kept),
        Panel(_tinted(photo[0], pasted), "paste_masks puts the masks below into their boxes", kept),
    ]
    small = [Panel(mask, frame=colour) for mask, colour in zip(masks, BOX_COLOURS, strict=True)]
    return [
        Strip("nms and paste_masks: from candidates to instances", steps),
        Strip(f"The {_MASK_SIZE} x {_MASK_SIZE} masks, made from each crop's colours in place of a mask head", small),
    ]
