"""The heads for boxes, masks and keypoints."""

import copy
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import roi_heads

from roi_ops._arguments import is_scripting
from roi_ops.compat import _fallback, _patches
from roi_ops.compat.torchvision import _inference
from roi_ops.compat.torchvision._selection import check_image_count, of_similar_length, trimmed
from roi_ops.compat.torchvision._stage import DECODING, MATCHING, SAMPLING, TRAINING_ONLY, Staged, stage
from roi_ops.compat.torchvision._targets import match, sample
from roi_ops.compat.torchvision.detections import heatmaps_to_keypoints

_Original = roi_heads.RoIHeads  # taken now, because a program may later put ours in its place


class _OriginalForward:
    """The one that torchvision's class has at the time of scripting. TorchScript cannot call ``super()``."""

    def __get__(self, heads: Any, kind: Any = None) -> Any:
        own = _Original.forward  # under another name, by which TorchScript tells the methods apart
        renamed = FunctionType(own.__code__, own.__globals__, "_scripted_forward", own.__defaults__, own.__closure__)
        renamed.__annotations__ = own.__annotations__
        return renamed.__get__(heads, kind)


@_fallback.run_while_compiling
def _patch_in_forward() -> str | None:
    return _patches.find(_Original, "RoIHeads.forward", "torchvision", TRAINING_ONLY)


class RoIHeads(Staged, roi_heads.RoIHeads):  # type: ignore[misc]
    """``torchvision.models.detection.roi_heads.RoIHeads``, with the boxes and keypoints of all images at once."""

    _scripted_forward = _OriginalForward()

    def forward(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        if not is_scripting():
            return self._forward(features, proposals, image_shapes, targets)
        return self._scripted_forward(features, proposals, image_shapes, targets)  # type: ignore[no-any-return]

    def _forward(self, *arguments: Any) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        is_recorded = _fallback.trace_obstacle() is not None or _fallback.is_exporting()
        is_ours = self.has_keypoint() and not self.training and not is_recorded
        return self._with_keypoints(*arguments) if is_ours else _Original.forward(self, *arguments)  # type: ignore[no-any-return]

    def _with_keypoints(self, features: Any, proposals: Any, image_shapes: Any, targets: Any) -> Any:
        """torchvision decodes keypoints in a function that no subclass can replace, so it runs without that head."""
        if patch := _patch_in_forward():
            _fallback.report("RoIHeads.forward", patch)
            return _Original.forward(self, features, proposals, image_shapes, targets)
        without = copy.copy(self)
        without._modules = {**self._modules, "keypoint_head": None}
        results, losses = _Original.forward(without, features, proposals, image_shapes, targets)
        boxes = [found["boxes"] for found in results]
        heatmaps = self.keypoint_predictor(self.keypoint_head(self.keypoint_roi_pool(features, boxes, image_shapes)))
        keypoints, scores = (
            own.split(list(map(len, boxes))) for own in heatmaps_to_keypoints(heatmaps, torch.cat(boxes))
        )
        for found, own_keypoints, own_scores in zip(results, keypoints, scores, strict=True):
            found.update(keypoints=own_keypoints, keypoints_scores=own_scores)
        return results, losses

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
        check_image_count(image_shapes, len(counts))
        by_image = class_logits.split(counts), box_regression.reshape(sum(counts), classes, 4).split(counts), proposals
        selections = []
        for images in of_similar_length(counts):
            logits, deltas, rois = (
                pad_sequence([rows[image] for image in images], batch_first=True) for rows in by_image
            )
            most = min(self.detections_per_img, counts[images[0]] * (classes - 1))
            shapes = [image_shapes[image] for image in images]
            selections.append((images, _inference.box_head_detections(self, logits, deltas, rois, shapes, most)))
        kept_boxes, kept_scores, kept_labels = trimmed(selections, 3)
        return kept_boxes, kept_scores, kept_labels
