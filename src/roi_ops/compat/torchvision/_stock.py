"""Whether a detector still computes what torchvision's does, in the stages that `PaddedDetector` replaces."""

from collections.abc import Iterator
from typing import Any

from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN

from roi_ops.compat import _patches
from roi_ops.compat.torchvision._stage import DECODING, DISTANCE_DECODING, TRAINING_ONLY

KINDS = (GeneralizedRCNN, detection.RetinaNet, detection.FCOS, detection.ssd.SSD)


def _stages(model: Any) -> Iterator[tuple[str, Any, str]]:
    """The place of each stage, the object there, and the method of torchvision that it must have."""
    kind = next(kind for kind in KINDS if isinstance(model, kind))
    yield "model", model, f"{kind.__name__}.forward"
    yield "model.transform", model.transform, "GeneralizedRCNNTransform.forward"
    yield "model.transform", model.transform, "GeneralizedRCNNTransform.postprocess"
    place, dense = "model", model
    if kind is GeneralizedRCNN:
        place, dense, heads = "model.rpn", model.rpn, model.roi_heads
        yield place, dense, "RegionProposalNetwork.forward"
        yield "model.roi_heads", heads, "RoIHeads.forward"
        yield "model.roi_heads.box_coder", heads.box_coder, DECODING["box_coder"]
        for name in ("box_roi_pool", "mask_roi_pool", "keypoint_roi_pool"):
            if (pooler := getattr(heads, name)) is not None:
                yield f"model.roi_heads.{name}", pooler, "MultiScaleRoIAlign.forward"
                if getattr(pooler, "map_levels", None) is not None:
                    yield f"model.roi_heads.{name}.map_levels", pooler.map_levels, "LevelMapper.__call__"
    yield (
        f"{place}.box_coder",
        dense.box_coder,
        (DISTANCE_DECODING if kind is detection.FCOS else DECODING)["box_coder"],
    )
    generator = "DefaultBoxGenerator" if isinstance(dense.anchor_generator, DefaultBoxGenerator) else "AnchorGenerator"
    yield f"{place}.anchor_generator", dense.anchor_generator, f"{generator}.forward"


def _head_norms(model: Any) -> list[Any]:
    heads = model.roi_heads.modules() if isinstance(model, GeneralizedRCNN) else ()
    return [own for own in heads if isinstance(own, nn.modules.batchnorm._BatchNorm)]


def customisation(model: Any) -> str | None:
    for place, stage, method in _stages(model):
        if patch := _patches.find(stage, method, "torchvision", TRAINING_ONLY):
            return f"{place} is subclassed or patched: {patch}"
        if isinstance(stage, nn.Module) and (stage._forward_hooks or stage._forward_pre_hooks):
            return f"{place} has a hook, which would not be called"
        if isinstance(stage, nn.Module) and type(stage).__call__ is not nn.Module.__call__:
            return f"{place} is subclassed: it has a __call__ of its own"
    if any(norm.running_mean is None for norm in _head_norms(model)):
        return "model.roi_heads has a batch norm with no running statistics, which would count the padding rows"
    return None


def is_training(model: Any) -> bool:
    """In training mode, a batch norm of an R-CNN's heads would also learn from the padding rows."""
    stages = (model.rpn, model.roi_heads) if isinstance(model, GeneralizedRCNN) else ()
    return any(own.training for own in (model, model.transform, *stages, *_head_norms(model)))
