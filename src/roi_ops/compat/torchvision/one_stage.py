"""RetinaNet, FCOS and SSD, each with one NMS for all images."""

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import fcos, retinanet, ssd

from roi_ops.compat.torchvision import _inference
from roi_ops.compat.torchvision._selection import ImageShapes, Selection, check_image_count, trimmed
from roi_ops.compat.torchvision._stage import DECODING, DISTANCE_DECODING, Staged, stage

_Detections = list[dict[str, Tensor]]


def _as_dicts(selection: Selection) -> _Detections:
    fields = trimmed([(range(len(selection.counts)), selection)], 3)
    return [dict(zip(("boxes", "scores", "labels"), found, strict=True)) for found in zip(*fields, strict=True)]


def _of_levels(
    model: Any, outputs: Any, anchors: list[list[Tensor]], image_shapes: ImageShapes, *, is_fcos: bool
) -> _Detections:
    check_image_count(image_shapes, len(outputs["cls_logits"][0]))
    joined = torch.cat([level for own in anchors for level in own]).view(len(image_shapes), -1, 4)
    return _as_dicts(_inference.level_detections(model, outputs, joined, image_shapes, is_fcos=is_fcos))


class RetinaNet(Staged, retinanet.RetinaNet):  # type: ignore[misc]
    """``torchvision.models.detection.RetinaNet``, whose detections wait for the device once."""

    @stage(DECODING)
    def postprocess_detections(
        self, head_outputs: dict[str, list[Tensor]], anchors: list[list[Tensor]], image_shapes: list[tuple[int, int]]
    ) -> list[dict[str, Tensor]]:
        return _of_levels(self, head_outputs, anchors, image_shapes, is_fcos=False)


class FCOS(Staged, fcos.FCOS):  # type: ignore[misc]
    """``torchvision.models.detection.FCOS``, whose detections wait for the device once."""

    @stage(DISTANCE_DECODING)
    def postprocess_detections(
        self, head_outputs: dict[str, list[Tensor]], anchors: list[list[Tensor]], image_shapes: list[tuple[int, int]]
    ) -> list[dict[str, Tensor]]:
        return _of_levels(self, head_outputs, anchors, image_shapes, is_fcos=True)


class SSD(Staged, ssd.SSD):  # type: ignore[misc]
    """``torchvision.models.detection.ssd.SSD``, whose detections wait for the device once."""

    @stage(DECODING)
    def postprocess_detections(
        self, head_outputs: dict[str, Tensor], image_anchors: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> list[dict[str, Tensor]]:
        logits, deltas = head_outputs["cls_logits"], head_outputs["bbox_regression"]
        check_image_count(image_shapes, len(logits))
        return _as_dicts(_inference.ssd_detections(self, logits, deltas, torch.stack(image_anchors), image_shapes))
