"""The operators that the contract suite runs on. A new operator joins by adding a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pytest
import torch

import roi_ops

from . import refusals, samples
from .box_forms import BOX_3D, CURVED, ROTATED, UPRIGHT, BoxForm
from .inputs import noise_like


@dataclass(frozen=True)
class Operator:
    id: str
    sample: Callable  # (images, channels, count) -> Call
    module: type
    refusals: Sequence = ()  # on one row of each function
    box_form: BoxForm | None = None  # of the boxes that it pools
    takes_memory_format: bool = False
    is_linear: bool = True  # in its first argument, or else the suite leaves its gradient out
    waits: bool = False  # for the length of its result

    @property
    def pools_boxes(self):
        return self.box_form is not None

    @property
    def has_image_column(self):
        return self.pools_boxes or self.id == "roi_score_reshape"

    @property
    def takes_sampling_ratio(self):
        return "sampling_ratio" in self.sample().options

    def sample_of_length(self, length):
        """A call with this many boxes or, if it takes none, images."""
        takes_boxes = any(name.startswith("boxes") for name in self.sample().tensors)
        return self.sample(**{"count" if takes_boxes else "images": length})


def region_row(id, sample, module, refusals=(), box_form=UPRIGHT, **options):
    return Operator(id, partial(sample, **options), module, refusals, box_form, takes_memory_format=True)


def deform_row(id, refusals=(), **options):
    return region_row(id, samples.deform_ps_roi_pool, roi_ops.DeformPSRoIPool, refusals, **options)


def rotated_row(id, refusals=(), **options):
    return region_row(id, samples.roi_align_rotated, roi_ops.RoIAlignRotated, refusals, ROTATED, **options)


def nms_row(id, refusals=(), **options):
    return Operator(id, partial(samples.nms, **options), roi_ops.NMS, refusals, is_linear=False, waits=True)


def padded_nms_row(id, refusals=(), **options):
    return Operator(id, partial(samples.padded_nms, **options), roi_ops.PaddedNMS, refusals, is_linear=False)


def soft_nms_row(id, refusals=(), **options):
    return Operator(id, partial(samples.soft_nms, **options), roi_ops.SoftNMS, refusals, is_linear=False, waits=True)


def iou_row(id, refusals=(), **options):
    return Operator(id, partial(samples.box_iou, **options), roi_ops.BoxIoU, refusals, is_linear=False)


PAIR = {"spatial_scale": (0.5, 0.25)}
PAIRS = {"spatial_scales": [(1.0, 0.5), (0.5, 0.5), (0.25, 0.25)]}
MEGENGINE = {"convention": "megengine"}
VOLUME = {"size": (4, 5, 6), "kernel_size": (2, 3, 2), "padding": 1, "stride": (1, 2, 1)}
REFLECTED = {"kernel_size": (3, 2), "padding": ((2, 1), (0, 3)), "stride": (2, 1), "padding_mode": "reflect"}

OPERATORS = [
    region_row("roi_align", samples.roi_align, roi_ops.RoIAlign, refusals.ROI_ALIGN, sampling_ratio=-1),
    region_row("roi_align_max", samples.roi_align, roi_ops.RoIAlign, mode="max", sampling_ratio=-1),
    region_row("roi_align_megengine", samples.roi_align, roi_ops.RoIAlign, aligned=False, **MEGENGINE, **PAIR),
    region_row("multiscale", samples.multiscale_roi_align, roi_ops.MultiScaleRoIAlign, refusals.MULTISCALE_ROI_ALIGN),
    region_row(
        "multiscale_max", samples.multiscale_roi_align, roi_ops.MultiScaleRoIAlign, mode="max", **MEGENGINE, **PAIRS
    ),
    deform_row("deform", refusals.DEFORM_PS_ROI_POOL),
    deform_row("deform_groups", group_size=2, classes=2, parts=(2, 3), **PAIR),
    deform_row("deform_no_offsets", parts=None),
    region_row("roi_pool", samples.roi_pool, roi_ops.RoIPool, refusals.ROI_POOL),
    region_row("roi_pool_avg", samples.roi_pool, roi_ops.RoIPool, mode="avg"),
    region_row("roi_pool_mmcv", samples.roi_pool, roi_ops.RoIPool, convention="mmcv"),
    region_row("roi_pool_mmcv_avg", samples.roi_pool, roi_ops.RoIPool, mode="avg", convention="mmcv", **PAIR),
    region_row("ps_roi_align", samples.ps_roi_align, roi_ops.PSRoIAlign, refusals.PS_ROI_ALIGN, sampling_ratio=-1),
    region_row("ps_roi_pool", samples.ps_roi_pool, roi_ops.PSRoIPool, refusals.PS_ROI_POOL),
    region_row(
        "deform_roi_pool", samples.deform_roi_pool, roi_ops.DeformRoIPool, refusals.DEFORM_ROI_POOL, sampling_ratio=-1
    ),
    region_row("deform_roi_pool_no_offsets", samples.deform_roi_pool, roi_ops.DeformRoIPool, deformed=False),
    region_row("precise_roi_pool", samples.precise_roi_pool, roi_ops.PreciseRoIPool, refusals.PRECISE_ROI_POOL),
    rotated_row("rotated", refusals.ROI_ALIGN_ROTATED, sampling_ratio=-1),
    rotated_row("rotated_unaligned", aligned=False, degrees=True, clockwise=True),
    rotated_row("rotated_orientations", orientations=3),
    region_row(
        "multiscale_rotated",
        samples.multiscale_roi_align_rotated,
        roi_ops.MultiScaleRoIAlignRotated,
        refusals.MULTISCALE_ROI_ALIGN_ROTATED,
        ROTATED,
    ),
    region_row("bezier", samples.bezier_align, roi_ops.BezierAlign, refusals.BEZIER_ALIGN, CURVED, sampling_ratio=-1),
    region_row(
        "roi_align_3d", samples.roi_align_3d, roi_ops.RoIAlign3d, refusals.ROI_ALIGN_3D, BOX_3D, sampling_ratio=-1
    ),
    Operator("images2neibs", partial(samples.windows, "images2neibs"), roi_ops.Images2Neibs, refusals.IMAGES2NEIBS),
    Operator("images2neibs_packed", samples.packed_images2neibs, roi_ops.Images2Neibs),
    Operator(
        "sliding_window", partial(samples.windows, "sliding_window"), roi_ops.SlidingWindow, refusals.SLIDING_WINDOW
    ),
    Operator(
        "sliding_window_transpose",
        partial(samples.transposed_windows, "sliding_window"),
        roi_ops.SlidingWindowTranspose,
        refusals.SLIDING_WINDOW_TRANSPOSE,
    ),
    Operator("unfold", partial(samples.windows, "unfold"), roi_ops.Unfold, refusals.UNFOLD),
    Operator("unfold_reflect", partial(samples.windows, "unfold", **REFLECTED), roi_ops.Unfold),
    Operator("fold", partial(samples.transposed_windows, "unfold"), roi_ops.Fold, refusals.FOLD),
    Operator("fold_mean_volume", partial(samples.transposed_windows, "unfold", "mean", **VOLUME), roi_ops.Fold),
    Operator("fold_weighted", samples.weighted_fold, roi_ops.Fold),
    Operator("roi_score_pool", samples.roi_score_pool, roi_ops.RoIScorePool, refusals.ROI_SCORE_POOL),
    Operator("roi_score_reshape", samples.roi_score_reshape, roi_ops.RoIScoreReshape, refusals.ROI_SCORE_RESHAPE),
    Operator("paste_masks", samples.paste_masks, roi_ops.PasteMasks, refusals.PASTE_MASKS),
    Operator("paste_masks_torchvision", partial(samples.paste_masks, convention="torchvision"), roi_ops.PasteMasks),
    Operator(
        "decode_keypoints",
        samples.decode_keypoints,
        roi_ops.DecodeKeypoints,
        refusals.DECODE_KEYPOINTS,
        is_linear=False,
    ),
    nms_row("nms", refusals.NMS, score_threshold=-1.5, max_kept=200),
    nms_row("nms_rotated", rotated=True, groups=None),
    padded_nms_row("padded_nms", refusals.PADDED_NMS, score_threshold=-1.5),
    padded_nms_row("padded_nms_rotated", rotated=True, groups=None, degrees=True, clockwise=True),
    soft_nms_row("soft_nms", refusals.SOFT_NMS, method="gaussian", sigma=0.4, min_score=0.05, max_kept=200),
    soft_nms_row("soft_nms_rotated", rotated=True, groups=None),
    iou_row("box_iou", refusals.BOX_IOU),
    iou_row("box_iou_rotated", rotated=True),
    iou_row("box_iof_aligned", rotated=True, mode="iof", aligned=True, degrees=True, clockwise=True),
]


def smooth_sample(operator, device):
    """A float64 call whose samples lie on no kink of the interpolation."""
    call = operator.sample(channels=2, count=4).to(device, torch.float64).with_noise()
    if call.differentiates_boxes:
        boxes = call.boxes.double()
        boxes[:, 0] += 0.5  # so that a small step either way keeps the image
        return call.replace(boxes=boxes + 0.01 * noise_like(boxes))
    return call


def for_operators(where=lambda operator: True):
    return pytest.mark.parametrize("operator", list(filter(where, OPERATORS)), ids=lambda operator: operator.id)


every_operator = for_operators()
linear_operators = for_operators(lambda operator: operator.is_linear)
region_operators = for_operators(lambda operator: operator.pools_boxes)
