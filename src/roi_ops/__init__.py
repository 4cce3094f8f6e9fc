"""Fast, repeatable region and window operators for PyTorch."""

from roi_ops._library import build_info
from roi_ops._torch import batching as _batching  # noqa: F401 (these three register rules with torch)
from roi_ops._torch import decomposition as _decomposition  # noqa: F401
from roi_ops._torch import fake as _fake  # noqa: F401
from roi_ops._version import __version__
from roi_ops.boxes import NMS, BoxIoU, PaddedNMS, SoftNMS, box_iou, nms, padded_nms, soft_nms
from roi_ops.keypoints import DecodeKeypoints, decode_keypoints
from roi_ops.masks import PasteMasks, paste_masks
from roi_ops.regions.align import MultiScaleRoIAlign, RoIAlign, multiscale_roi_align, roi_align
from roi_ops.regions.bezier import BezierAlign, bezier_align
from roi_ops.regions.deform import (
    DeformPSRoIPool,
    DeformPSRoIPoolPack,
    DeformRoIPool,
    deform_ps_roi_pool,
    deform_roi_pool,
)
from roi_ops.regions.pool import PreciseRoIPool, RoIPool, precise_roi_pool, roi_pool
from roi_ops.regions.position_sensitive import PSRoIAlign, PSRoIPool, ps_roi_align, ps_roi_pool
from roi_ops.regions.rotated import (
    MultiScaleRoIAlignRotated,
    RoIAlignRotated,
    multiscale_roi_align_rotated,
    roi_align_rotated,
)
from roi_ops.regions.volume import RoIAlign3d, roi_align_3d
from roi_ops.scores import RoIScorePool, RoIScoreReshape, roi_score_pool, roi_score_reshape
from roi_ops.windows import (
    Fold,
    Images2Neibs,
    SlidingWindow,
    SlidingWindowTranspose,
    Unfold,
    fold,
    images2neibs,
    sliding_window,
    sliding_window_transpose,
    unfold,
)

# isort: split
# These are built on the above.
from roi_ops import compat
from roi_ops.compat.swap import accelerate

__all__ = [
    "NMS",
    "BezierAlign",
    "BoxIoU",
    "DecodeKeypoints",
    "DeformPSRoIPool",
    "DeformPSRoIPoolPack",
    "DeformRoIPool",
    "Fold",
    "Images2Neibs",
    "MultiScaleRoIAlign",
    "MultiScaleRoIAlignRotated",
    "PSRoIAlign",
    "PSRoIPool",
    "PaddedNMS",
    "PasteMasks",
    "PreciseRoIPool",
    "RoIAlign",
    "RoIAlign3d",
    "RoIAlignRotated",
    "RoIPool",
    "RoIScorePool",
    "RoIScoreReshape",
    "SlidingWindow",
    "SlidingWindowTranspose",
    "SoftNMS",
    "Unfold",
    "__version__",
    "accelerate",
    "bezier_align",
    "box_iou",
    "build_info",
    "compat",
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
