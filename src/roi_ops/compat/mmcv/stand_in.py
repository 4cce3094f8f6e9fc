"""Makes mmcv-lite's ``mmcv.ops`` call roi_ops. Only the ``mmcv._ext`` of integrations/mmcv imports this.

The compiled module writes into tensors that its callers allocate, which would cost a copy of each result. So the
functions above it are replaced. mmcv's modules stay its own, and with them their pickles and checkpoints.
"""

import collections.abc
import importlib.util
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from roi_ops.compat.mmcv import _layers, detections, pooling

# For each file of mmcv.ops, its functions by ours of the same name, and the autograd Function that applies each.
_SERVED: list[tuple[str, Callable[..., Any], str | None]] = [
    ("bezier_align", pooling.bezier_align, "BezierAlignFunction"),
    ("deform_roi_pool", pooling.deform_roi_pool, "DeformRoIPoolFunction"),
    ("prroi_pool", pooling.prroi_pool, "PrRoIPoolFunction"),
    ("riroi_align_rotated", pooling.riroi_align_rotated, "RiRoIAlignRotatedFunction"),
    ("roi_align", pooling.roi_align, "RoIAlignFunction"),
    ("roi_align_rotated", pooling.roi_align_rotated, "RoIAlignRotatedFunction"),
    ("roi_pool", pooling.roi_pool, "RoIPoolFunction"),
    ("bbox", detections.bbox_overlaps, None),
    ("box_iou_rotated", detections.box_iou_rotated, None),
    ("diff_iou_rotated", detections.diff_iou_rotated_2d, None),
    ("nms", detections.batched_nms, None),
    ("nms", detections.nms, None),
    ("nms", detections.nms_rotated, None),
    ("nms", detections.soft_nms, None),
    ("deform_conv", _layers.deform_conv2d, "DeformConv2dFunction"),
    ("focal_loss", _layers.sigmoid_focal_loss, "SigmoidFocalLossFunction"),
    ("masked_conv", _layers.masked_conv2d, "MaskedConv2dFunction"),
    ("modulated_deform_conv", _layers.modulated_deform_conv2d, "ModulatedDeformConv2dFunction"),
    ("multi_scale_deform_attn", _layers.deformable_attention, "MultiScaleDeformableAttnFunction"),
]


def missing_operator(name: str) -> Callable[..., NoReturn]:
    """Each file of mmcv.ops asks for its kernels when it is imported, so the error has to wait for a call."""
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise NotImplementedError(
            f"roi_ops has no stand-in for mmcv's operator {name}. To get it, compile mmcv: "
            "pip uninstall mmcv-lite && pip install --no-build-isolation 'mmcv<2.2'"
        )

    return refuse


def install() -> None:
    if importlib.util.find_spec("mmrotate") is not None:  # its last release imports this name, which Python 3.10 moved
        vars(collections).setdefault("Sequence", collections.abc.Sequence)
    replacements = {}
    for file, ours, function_class in _SERVED:
        module = importlib.import_module(f"mmcv.ops.{file}")
        if function_class is not None:
            getattr(module, function_class).apply = staticmethod(ours)
        if hasattr(module, ours.__name__):
            replacements[id(getattr(module, ours.__name__))] = ours
    # Files that are already imported hold the functions under names of their own.
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("mmcv.ops")]
    for module in modules:
        vars(module).update(
            {name: replacements[id(own)] for name, own in vars(module).items() if id(own) in replacements}
        )
