"""Matching boxes to the ground truth, and sampling among them, for training."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import roi_ops


def match(matcher: Any, truth: Tensor, truth_labels: Tensor | None, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Each box's row of `truth`, or 0 without a match, and its int64 label.

    The label is that of its match (1 by default), 0 for background, or -1 between the matcher's thresholds.
    """
    if truth.numel() == 0:
        rows = boxes.new_zeros(len(boxes), dtype=torch.int64)
        return rows, torch.zeros_like(rows)
    overlaps = roi_ops.box_iou(truth.detach(), boxes.detach())
    best, rows = overlaps.max(0)
    background = best < matcher.low_threshold
    unmatched = best < max(matcher.low_threshold, matcher.high_threshold)
    if matcher.allow_low_quality_matches:  # an object's closest boxes count, however far they are
        unmatched &= (overlaps != overlaps.amax(1, keepdim=True)).all(0)
    labels = 1 if truth_labels is None else truth_labels.index_select(0, rows).long()
    return rows.masked_fill(unmatched, 0), torch.where(unmatched, background.long() - 1, labels)


def sample(sampler: Any, labels: list[Tensor]) -> tuple[list[Tensor], list[Tensor], int]:
    """Draws each image's positives and negatives, after one wait for how many there are.

    They are indices into the images' labels laid end to end, each image taking the length that is returned too.
    The generator is used exactly as the sampler uses it, so a seed gives the same samples.
    """
    padded = pad_sequence(labels, batch_first=True, padding_value=-1)
    members = torch.cat([padded >= 1, padded == 0])  # [2 * images, length]
    counts = members.sum(1).tolist()
    pools = (members.flatten().nonzero_static(size=sum(counts)).flatten() % max(padded.numel(), 1)).split(counts)

    def draw(pool: Tensor, most: int) -> Tensor:
        return pool.index_select(0, torch.randperm(len(pool), device=pool.device)[:most])

    size = sampler.batch_size_per_image
    positives, negatives = [], []
    for image in range(len(labels)):
        positives.append(draw(pools[image], int(size * sampler.positive_fraction)))
        negatives.append(draw(pools[len(labels) + image], size - len(positives[-1])))
    return positives, negatives, padded.shape[1]
