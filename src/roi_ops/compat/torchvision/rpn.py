"""The region proposal network."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import rpn

from roi_ops.compat.torchvision import _inference
from roi_ops.compat.torchvision._selection import check_image_count, rows_at, trimmed
from roi_ops.compat.torchvision._stage import MATCHING, SAMPLING, Staged, stage
from roi_ops.compat.torchvision._targets import match, sample


class RegionProposalNetwork(Staged, rpn.RegionProposalNetwork):  # type: ignore[misc]
    """``torchvision.models.detection.rpn.RegionProposalNetwork``, with one NMS for all images and levels."""

    @stage({})
    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: list[tuple[int, int]],
        num_anchors_per_level: list[int],
    ) -> tuple[list[Tensor], list[Tensor]]:
        check_image_count(image_shapes, len(proposals))
        logits, boxes_at = objectness.detach().reshape(len(proposals), -1), partial(rows_at, proposals)
        selection = _inference.proposals(self, logits, num_anchors_per_level, boxes_at, image_shapes)
        kept_boxes, kept_scores = trimmed([(range(len(proposals)), selection)], 2)
        return kept_boxes, kept_scores

    @stage(MATCHING | {"box_similarity": "box_iou"})
    def assign_targets_to_anchors(
        self, anchors: list[Tensor], targets: list[dict[str, Tensor]]
    ) -> tuple[list[Tensor], list[Tensor]]:
        all_labels, all_matches = [], []
        for own, target in zip(anchors, targets, strict=True):
            truth = target["boxes"]
            rows, labels = match(self.proposal_matcher, truth, None, own)
            all_labels.append(labels.float())
            all_matches.append(truth[rows] if truth.numel() else torch.zeros_like(own, dtype=torch.float32))
        return all_labels, all_matches

    @stage(SAMPLING)
    def compute_loss(
        self, objectness: Tensor, pred_bbox_deltas: Tensor, labels: list[Tensor], regression_targets: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        if len({len(own) for own in labels}) != 1:
            raise ValueError("labels must have the same length for every image")
        positives, negatives, _ = sample(self.fg_bg_sampler, labels)
        drawn = torch.cat(positives + negatives)
        objects = drawn[: sum(map(len, positives))]
        # index_select has a far cheaper backward pass than indexing has.
        logits, truth = (values.index_select(0, drawn) for values in (objectness.flatten(), torch.cat(labels)))
        deltas, wanted = (rows.index_select(0, objects) for rows in (pred_bbox_deltas, torch.cat(regression_targets)))
        box_loss = functional.smooth_l1_loss(deltas, wanted, reduction="sum", beta=1 / 9) / len(drawn)
        return functional.binary_cross_entropy_with_logits(logits, truth), box_loss
