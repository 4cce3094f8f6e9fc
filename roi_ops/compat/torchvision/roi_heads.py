"""The heads for boxes, masks and keypoints."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import roi_heads

from roi_ops.compat.torchvision._selection import decode, of_similar_length, select, trimmed
from roi_ops.compat.torchvision._stage import DECODING, MATCHING, SAMPLING, Staged, stage
from roi_ops.compat.torchvision._targets import match, sample

_MIN_SIZE = 1e-2  # torchvision has no setting for it


class RoIHeads(Staged, roi_heads.RoIHeads):  # type: ignore[misc]
    """``torchvision.models.detection.roi_heads.RoIHeads``, with one NMS for all images and classes."""

    @stage(MATCHING)
    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        matches = [match(self.proposal_matcher, *image) for image in zip(gt_boxes, gt_labels, proposals, strict=True)]
        return [rows for rows, _ in matches], [labels for _, labels in matches]

    @stage(SAMPLING)
    def subsample(self, labels: list[Tensor]) -> list[Tensor]:
        positives, negatives, length = sample(self.fg_bg_sampler, labels)
        drawn = torch.cat(positives + negatives).sort().values % max(length, 1)
        return list(drawn.split([len(some) + len(others) for some, others in zip(positives, negatives, strict=True)]))

    @stage(DECODING)
    def postprocess_detections(
        self, class_logits: Tensor, box_regression: Tensor, proposals: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        counts, classes = [len(own) for own in proposals], class_logits.shape[1]
        if len(image_shapes) != len(counts):
            raise ValueError(f"image_shapes must list {len(counts)} images, but lists {len(image_shapes)}")
        # Class 0 is the background.
        deltas = box_regression.reshape(sum(counts), classes, 4)[:, 1:]
        all_boxes = decode(self.box_coder, deltas, torch.cat(proposals)).split(counts)
        all_scores = class_logits.softmax(1)[:, 1:].split(counts)
        selections = []
        for images in of_similar_length(counts):
            # As [images, candidates, ...]. A box of padding is too small to be kept.
            boxes, scores = (
                pad_sequence([rows[image] for image in images], batch_first=True).flatten(1, 2)
                for rows in (all_boxes, all_scores)
            )
            labels = torch.arange(1, classes, device=scores.device).expand(len(images), counts[images[0]], -1)
            selection = select(
                boxes,
                scores,
                labels.flatten(1),
                scores > self.score_thresh,
                [image_shapes[image] for image in images],
                min_size=_MIN_SIZE,
                iou_threshold=self.nms_thresh,
                max_kept=self.detections_per_img,
            )
            selections.append((images, selection))
        kept_boxes, kept_scores, kept_labels = trimmed(selections, 3)
        return kept_boxes, kept_scores, kept_labels
