"""The benchmarked operators. One joins with a function that builds its case, and a row here."""

from functools import partial

import torch

from ..case import Operator
from ..results import FORWARD_ONLY, WALL_TIME
from ..sweep import SWEEP
from ..workloads import (
    BEZIER,
    BYTE_MAPS,
    DEFORMABLE,
    DEFORMABLE_ALIGN,
    IOU,
    NMS,
    ORIENTATIONS,
    PASTE,
    POSITION_SENSITIVE,
    PRECISE,
    ROI_POOL,
    ROTATED,
    ROTATED_IOU,
    ROTATED_NMS,
    ROTATED_PYRAMIDS,
    SCALE_PAIRS,
    SCORES,
    SOFT_NMS,
    VOLUMES,
    WINDOWS,
    WORKLOADS,
)
from . import (
    align_variants,
    bezier_align,
    box_iou,
    deform_ps_roi_pool,
    keypoints,
    map_forms,
    nms,
    paste_masks,
    position_sensitive,
    roi_align,
    roi_align_3d,
    roi_pool,
    roi_score_pool,
    windows,
)
from .growth import GROWTH, NMS_GROWTH
from .other_models import OTHER_MODELS

_on_boxes = partial(Operator, layouts=["contiguous"], dtypes=["float32", "float64"])
_on_bytes = partial(Operator, workloads=BYTE_MAPS, dtypes=["float32"], timing=FORWARD_ONLY)
_pasting = partial(Operator, workloads=PASTE, layouts=["contiguous"])

OPERATORS = {
    "roi_align": Operator(roi_align.average, WORKLOADS, SWEEP),
    "roi_align_max": Operator(roi_align.maximum, WORKLOADS, SWEEP),
    "roi_align_box_gradient": Operator(roi_align.box_gradient, WORKLOADS, SWEEP),
    "roi_align_to_contiguous": Operator(roi_align.to_contiguous, WORKLOADS, SWEEP, layouts=["channels_last"]),
    "roi_align_rotated": Operator(align_variants.rotated, ROTATED),
    "multiscale_roi_align_rotated": Operator(roi_align.rotated_pyramid, ROTATED_PYRAMIDS),
    "orientations": Operator(align_variants.orientations, ORIENTATIONS),
    "bezier_align": Operator(bezier_align.build, BEZIER),
    "roi_align_3d": Operator(roi_align_3d.build, VOLUMES),
    "roi_pool": Operator(roi_pool.maximum, ROI_POOL),
    "roi_pool_avg": Operator(roi_pool.average, ROI_POOL),
    "ps_roi_align": Operator(position_sensitive.align, POSITION_SENSITIVE),
    "ps_roi_pool": Operator(position_sensitive.pool, POSITION_SENSITIVE),
    "precise_roi_pool": Operator(align_variants.precise, PRECISE),
    "deform_roi_pool": Operator(align_variants.deformable, DEFORMABLE_ALIGN),
    "deform_ps_roi_pool": Operator(deform_ps_roi_pool.build, DEFORMABLE),
    "uint8_maps": _on_bytes(partial(map_forms.of_bytes, dtype=torch.uint8)),
    "bool_maps": _on_bytes(partial(map_forms.of_bytes, dtype=torch.bool)),
    "scale_pairs": Operator(map_forms.pair_of_scales, SCALE_PAIRS),
    "unfold": Operator(windows.unfold, WINDOWS, layouts=["contiguous"]),
    "sliding_window": Operator(windows.sliding_window, WINDOWS, layouts=["contiguous"]),
    **{name: Operator(build, windows.PADDED, layouts=["contiguous"]) for name, build in windows.OPTIONS.items()},
    "roi_score_pool": Operator(roi_score_pool.build, SCORES, layouts=["contiguous"]),
    "padded_nms": _on_boxes(nms.padded, NMS, timing=WALL_TIME),
    "nms_rotated": _on_boxes(nms.rotated, ROTATED_NMS, timing=WALL_TIME),
    "soft_nms": _on_boxes(nms.soft, SOFT_NMS, timing=WALL_TIME),
    "box_iou": _on_boxes(box_iou.upright, IOU, timing=FORWARD_ONLY),
    "box_iou_rotated": _on_boxes(box_iou.rotated, ROTATED_IOU, timing=FORWARD_ONLY),
    "box_iou_gradient": _on_boxes(box_iou.upright_gradient, IOU),
    "box_iou_rotated_loss": _on_boxes(box_iou.rotated_loss, {"20000_pairs": 20_000}),
    "paste_masks": _pasting(paste_masks.torchvision, timing=FORWARD_ONLY),
    "paste_masks_detectron2": _pasting(paste_masks.detectron2, timing=FORWARD_ONLY),
    "paste_masks_bool": _pasting(partial(paste_masks.detectron2, threshold=0.5), timing=FORWARD_ONLY),
    "paste_masks_gradient": _pasting(partial(paste_masks.torchvision, gradient=True)),
    "decode_keypoints": Operator(keypoints.build, {"20_boxes": 20, "100_boxes": 100}, timing=WALL_TIME),
    "other_models": Operator(lambda shape, setting: shape.build(setting), OTHER_MODELS),
    "growth": Operator(lambda shape, setting: shape.build(setting), {}, GROWTH),
    "nms_growth": Operator(lambda shape, setting: shape.build(setting), {}, NMS_GROWTH, timing=WALL_TIME),
}
