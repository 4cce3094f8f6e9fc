"""Switches the modules of an existing model to roi_ops."""

import copy
import logging
import pkgutil
from typing import TypeVar, cast

import torch
from torch import nn

from roi_ops import _arguments as check
from roi_ops.compat import _patches
from roi_ops.compat._extractor import Extractor
from roi_ops.compat._fallback import full_name
from roi_ops.compat._swapped import is_customised
from roi_ops.compat.mmdet import assigners

_Model = TypeVar("_Model", bound=nn.Module)

_log = logging.getLogger("roi_ops")

# Both sides go by name, so that no library is imported just to ask whether a model uses it.
_REPLACEMENTS = {
    "torch.nn.modules.fold.Fold": "compat.nn.Fold",
    "torch.nn.modules.fold.Unfold": "compat.nn.Unfold",
    "torchvision.models.detection.fcos.FCOS": "compat.torchvision.FCOS",
    "torchvision.models.detection.retinanet.RetinaNet": "compat.torchvision.RetinaNet",
    "torchvision.models.detection.ssd.SSD": "compat.torchvision.SSD",
    "torchvision.models.detection.roi_heads.RoIHeads": "compat.torchvision.RoIHeads",
    "torchvision.models.detection.rpn.RegionProposalNetwork": "compat.torchvision.RegionProposalNetwork",
    "torchvision.models.detection.transform.GeneralizedRCNNTransform": "compat.torchvision.GeneralizedRCNNTransform",
    "torchvision.ops.poolers.MultiScaleRoIAlign": "compat.torchvision.MultiScaleRoIAlign",
    "torchvision.ops.ps_roi_align.PSRoIAlign": "compat.torchvision.PSRoIAlign",
    "torchvision.ops.ps_roi_pool.PSRoIPool": "compat.torchvision.PSRoIPool",
    "torchvision.ops.roi_align.RoIAlign": "compat.torchvision.RoIAlign",
    "torchvision.ops.roi_pool.RoIPool": "compat.torchvision.RoIPool",
    "mmcv.ops.bezier_align.BezierAlign": "compat.mmcv.BezierAlign",
    "mmcv.ops.deform_roi_pool.DeformRoIPool": "compat.mmcv.DeformRoIPool",
    "mmcv.ops.deform_roi_pool.DeformRoIPoolPack": "compat.mmcv.DeformRoIPoolPack",
    "mmcv.ops.deform_roi_pool.ModulatedDeformRoIPoolPack": "compat.mmcv.ModulatedDeformRoIPoolPack",
    "mmcv.ops.prroi_pool.PrRoIPool": "compat.mmcv.PrRoIPool",
    "mmcv.ops.riroi_align_rotated.RiRoIAlignRotated": "compat.mmcv.RiRoIAlignRotated",
    "mmcv.ops.roi_align.RoIAlign": "compat.mmcv.RoIAlign",
    "mmcv.ops.roi_align_rotated.RoIAlignRotated": "compat.mmcv.RoIAlignRotated",
    "mmcv.ops.roi_pool.RoIPool": "compat.mmcv.RoIPool",
    "mmdet.models.roi_heads.roi_extractors.single_level_roi_extractor.SingleRoIExtractor": (
        "compat.mmdet.SingleRoIExtractor"
    ),
    **{
        f"mmdet.models.roi_heads.mask_heads.{kind.lower()}_mask_head.{kind}MaskHead": (
            f"compat.mmdet.mask_heads.{kind}MaskHead"
        )
        for kind in ("FCN", "Coarse", "Dynamic", "HTC", "SCNet")
    },
    "mmrotate.models.roi_heads.roi_extractors.rotate_single_level_roi_extractor.RotatedSingleRoIExtractor": (
        "compat.mmrotate.RotatedSingleRoIExtractor"
    ),
    "detectron2.layers.roi_align.ROIAlign": "compat.detectron2.ROIAlign",
    "detectron2.layers.roi_align_rotated.ROIAlignRotated": "compat.detectron2.ROIAlignRotated",
    "detectron2.modeling.poolers.ROIPooler": "compat.detectron2.ROIPooler",
}
# Settings that a replacement has, with no default on its class, and that its original lacks.
_ADDED_SETTINGS = {"compat.nn.Fold": {"reduce": "sum"}}


def _is_ours(module: nn.Module) -> bool:
    return type(module).__module__.partition(".")[0] == "roi_ops"


def _final_class(module: nn.Module) -> type:
    """The class that a plain module has after `accelerate`."""
    target = _REPLACEMENTS.get(full_name(type(module)))
    return type(module) if target is None else cast(type, pkgutil.resolve_name(f"roi_ops.{target}"))


def _obstacle(module: nn.Module) -> str | None:
    """Why swapping a module that derives from a known class could change what it does."""
    target = _REPLACEMENTS.get(full_name(type(module)))
    if target is None:
        return "it is a subclass"
    replacement = _final_class(module)
    inherits_forward = getattr(replacement, "forward", None) is type(module).forward
    if "forward" in vars(module) or (not inherits_forward and _patches.has_other_forward(type(module))):
        return "its forward has been replaced"
    for setting in getattr(replacement, "_settings", ()):
        has_default = hasattr(replacement, setting) or setting in _ADDED_SETTINGS.get(target, {})
        if not has_default and not hasattr(module, setting):
            return f"it has no attribute {setting}"
    # Our pyramids do not call their levels with their own boxes alone.
    for name in ("level_poolers", "roi_layers"):
        for level in getattr(module, name, ()):
            if is_customised(level) or not (_is_ours(level) or _can_swap(level)):
                return f"one of its {name} is customised"
    if hasattr(replacement, "_agrees_with") and not replacement._agrees_with(_plain_copy(module), module):
        return "its source computes something else"
    return _extractor_obstacle(module, replacement) if issubclass(replacement, Extractor) else None


def _extractor_obstacle(module: nn.Module, replacement: type[Extractor]) -> str | None:
    kinds = [_final_class(layer) for layer in getattr(module, "roi_layers", ())]
    if not kinds or any(kind not in replacement._layer_kinds for kind in kinds):
        return "its roi_layers have no pyramid form"
    kind = type(module)
    if patch := _patches.find(module, f"{kind.__name__}.forward", kind.__module__.partition(".")[0]):
        return patch
    # These libraries are mostly run from a checkout, which has no record of edits. So both versions get a trial.
    original = copy.copy(module)
    original._modules = {**module._modules, "roi_layers": nn.ModuleList(map(_plain_copy, module.roi_layers))}  # type: ignore[arg-type]
    return None if cast(Extractor, _plain_copy(original))._pools_as(original) else "its source computes something else"


def _plain_copy(module: nn.Module) -> nn.Module:
    """A shallow copy of our class, with no fallback."""
    twin = copy.copy(module)
    twin.__class__ = _final_class(module)
    vars(twin).pop("_original", None)
    return twin


def _can_swap(module: nn.Module) -> bool:
    return full_name(type(module)) in _REPLACEMENTS and _obstacle(module) is None


def accelerate(model: _Model) -> _Model:
    """Makes a model's RoI modules of torchvision, mmcv and detectron2, and its ``nn.Unfold`` and ``nn.Fold``, ours.

    The ``rpn``, ``roi_heads`` and ``transform`` of torchvision's Faster, Mask and Keypoint R-CNN are swapped too, and
    then filter, match, paste and decode keypoints with the operators of roi_ops. So are RetinaNet, FCOS and SSD, for
    their detections. The single-level RoI extractors of mmdet and mmrotate pool from all maps in one call, and
    mmdet's assigners and mask heads compare boxes and paste masks with roi_ops.

    Each module stays the same object and only changes its class, so parameters, state-dict keys, hooks and references
    to it are kept. Subclasses and modules with a replaced ``forward`` are left alone. The logger ``roi_ops`` reports
    both at the level INFO. A call goes to the original, with one warning there, if roi_ops cannot serve it or if the
    program has patched something that the original would call.

    Calls of functions are not changed. torchvision's Mask R-CNN makes one for its mask targets, and this covers it for
    the whole process::

        from torchvision.models.detection import roi_heads

        roi_heads.project_masks_on_boxes = roi_ops.compat.torchvision.project_masks_on_boxes

    ``compat.mmdet`` and ``compat.detectron2`` have a ``crop_and_resize`` for the same purpose.

    Returns:
        ``model`` itself.
    """
    if isinstance(check.instance(model, nn.Module, "model"), torch.jit.ScriptModule):
        raise TypeError("model is already compiled by torch.jit: accelerate it before scripting or tracing it")
    swapped = 0
    for path, module in model.named_modules():
        place, original = f"model.{path}" if path else "model", full_name(type(module))
        for name, calculator in assigners.calculators(module):
            if assigners.swap(calculator):
                swapped += 1
                _log.info("swapped %s.%s to roi_ops", place, name)
            else:
                _log.info("left %s.%s alone, because its source computes something else", place, name)
        if _is_ours(module) or not any(full_name(base) in _REPLACEMENTS for base in type(module).__mro__):
            continue
        if obstacle := _obstacle(module):
            _log.info("left %s (%s) alone, because %s", place, original, obstacle)
            continue
        target = _REPLACEMENTS[original]
        module.__class__ = _final_class(module)
        vars(module).update(_ADDED_SETTINGS.get(target, {}), _original=original)
        if vars(module).get("map_levels", ()) is None:  # torchvision then ignores its scales, and infers them
            vars(module)["scales"] = None
        swapped += 1
        _log.info("swapped %s from %s to roi_ops.%s", place, original, target)
    if not swapped:
        _log.info("found nothing to swap in %s", type(model).__name__)
    return model
