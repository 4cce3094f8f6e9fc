"""Slow, obvious twins of the operators: same names and arguments, float64 on the CPU, gradients by autograd."""

from .align import choose_level, multiscale_roi_align, roi_align
from .align_variants import deform_roi_pool, ps_roi_align
from .bezier import bezier_align
from .deform import deform_ps_roi_pool
from .iou import box_iou
from .keypoints import decode_keypoints
from .paste import paste_masks
from .pool import ps_roi_pool, roi_pool
from .precise import precise_roi_pool
from .rotated import align_orientations, multiscale_roi_align_rotated, roi_align_rotated
from .scores import roi_score_pool, roi_score_reshape
from .suppression import nms, padded_nms, soft_nms
from .volume import roi_align_3d
from .windows import fold, images2neibs, sliding_window, sliding_window_transpose, unfold

__all__ = [
    "align_orientations",
    "bezier_align",
    "box_iou",
    "choose_level",
    "decode_keypoints",
    "deform_ps_roi_pool",
    "deform_roi_pool",
    "fold",
    "images2neibs",
    "multiscale_roi_align",
    "multiscale_roi_align_rotated",
    "nms",
    "padded_nms",
    "paste_masks",
    "precise_roi_pool",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_align_3d",
    "roi_align_rotated",
    "roi_pool",
    "roi_score_pool",
    "roi_score_reshape",
    "sliding_window",
    "sliding_window_transpose",
    "soft_nms",
    "unfold",
]
