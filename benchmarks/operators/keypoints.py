"""Decoding keypoints, against torchvision's loop over the boxes."""

import torch
from torchvision.models.detection.roi_heads import heatmaps_to_keypoints

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting


def build(count: int, setting: Setting) -> Case:
    """Keypoint R-CNN's 17 heatmaps of 56 × 56. Only scores are compared, since rounding can move a near tie."""
    heatmaps = torch.randn(count, 17, 56, 56).to(setting.device, setting.dtype, memory_format=setting.layout)
    boxes = setting.coordinates(workloads.candidates(count, 1, 0)[0])
    return Case(
        Contender("roi_ops", lambda: roi_ops.decode_keypoints(heatmaps, boxes)[1]),
        [Contender("torchvision", lambda: heatmaps_to_keypoints(heatmaps, boxes)[1])],
        heatmaps.nbytes,
    )
