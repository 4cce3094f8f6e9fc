"""torchvision's RoI operators, NMS, box IoU, mask pasting and keypoints, and the parts of its detectors that call them.

Pooled results are contiguous, and give boxes no gradient. The modules subclass torchvision's, because its detection
models check for that. What roi_ops cannot serve goes to torchvision.
"""

import torch

from roi_ops.compat.torchvision.detections import (
    batched_nms,
    box_iou,
    heatmaps_to_keypoints,
    nms,
    paste_masks_in_image,
    project_masks_on_boxes,
)
from roi_ops.compat.torchvision.one_stage import FCOS, SSD, RetinaNet
from roi_ops.compat.torchvision.padded import PaddedDetector, unpad_detections
from roi_ops.compat.torchvision.pooling import (
    PSRoIAlign,
    PSRoIPool,
    RoIAlign,
    RoIPool,
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_pool,
)
from roi_ops.compat.torchvision.pyramid import MultiScaleRoIAlign
from roi_ops.compat.torchvision.roi_heads import RoIHeads
from roi_ops.compat.torchvision.rpn import RegionProposalNetwork
from roi_ops.compat.torchvision.transform import GeneralizedRCNNTransform

__all__ = [
    "FCOS",
    "SSD",
    "GeneralizedRCNNTransform",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "PaddedDetector",
    "RegionProposalNetwork",
    "RetinaNet",
    "RoIAlign",
    "RoIHeads",
    "RoIPool",
    "batched_nms",
    "box_iou",
    "heatmaps_to_keypoints",
    "nms",
    "paste_masks_in_image",
    "project_masks_on_boxes",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
    "unpad_detections",
]

# torch.fx records a single call only for a name that is wrapped in the module where it is looked up.
torch.fx.wrap("roi_align")
torch.fx.wrap("roi_pool")
torch.fx.wrap("ps_roi_align")
torch.fx.wrap("ps_roi_pool")
