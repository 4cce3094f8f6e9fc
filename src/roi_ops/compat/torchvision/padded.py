"""A whole detector of torchvision, in shapes that do not depend on data."""

import itertools
import math
import operator
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import detection
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.rpn import concat_box_prediction_layers

import roi_ops
from roi_ops import _arguments as check
from roi_ops.compat import _fallback
from roi_ops.compat._boxes import widened
from roi_ops.compat.torchvision import _inference, _stock
from roi_ops.compat.torchvision._anchors import anchors
from roi_ops.compat.torchvision._selection import Selection, constant, decode, rows_at
from roi_ops.compat.torchvision.pyramid import pool_table
from roi_ops.compat.torchvision.transform import scaled

_Size = tuple[int, int]

# By number, because what runs while torch 2.11 compiles can be given constants, but no module.
_detectors: "weakref.WeakValueDictionary[int, PaddedDetector]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


@_fallback.run_while_compiling
def _customisation(number: int) -> str | None:
    return _stock.customisation(_detectors[number].model)


def _resized(transform: Any, height: int, width: int) -> _Size:
    if transform.fixed_size is not None:
        return transform.fixed_size[1], transform.fixed_size[0]
    scale = min(transform.min_size[-1] / min(height, width), transform.max_size / max(height, width))
    return math.floor(height * scale), math.floor(width * scale)


def _prepared(transform: Any, images: Tensor, size: _Size) -> Tensor:
    """Normalised, resized, and padded to whole strides."""
    mean, std = (
        constant(values, images.dtype, images.device)[:, None, None]
        for values in (transform.image_mean, transform.image_std)
    )
    images = (images - mean) / std
    if size != images.shape[2:]:
        images = functional.interpolate(images, size, mode="bilinear", align_corners=False)
    below, right = (-side % int(transform.size_divisible) for side in size)
    return functional.pad(images, (0, right, 0, below)) if below or right else images


def _is_found(selection: Selection) -> Tensor:
    """(B, rows): False in the padding rows."""
    return torch.arange(selection.scores.shape[1], device=selection.counts.device) < selection.counts.unsqueeze(1)


def _or_zeros(values: Tensor, found: Tensor) -> Tensor:
    return values.masked_fill(~found.reshape(*found.shape, *[1] * (values.dim() - 2)), 0)


def _table(boxes: Tensor, found: Tensor) -> Tensor:
    """(B × rows, 5), with the image -1 in the padding rows, which are then not pooled."""
    images = torch.arange(boxes.shape[0], dtype=boxes.dtype, device=boxes.device).unsqueeze(1)
    return torch.cat([torch.where(found, images, -1).unsqueeze(2), boxes], 2).flatten(0, 1)


def _rcnn_boxes(model: Any, features: dict[str, Tensor], size: _Size, padded_size: _Size) -> Selection:
    rpn, heads, maps = model.rpn, model.roi_heads, list(features.values())
    logits, deltas = rpn.head(maps)
    level_sizes = [math.prod(level.shape[1:]) for level in logits]
    logits, deltas = (own.unflatten(0, (-1, sum(level_sizes))) for own in concat_box_prediction_layers(logits, deltas))

    def boxes_at(best: Tensor) -> Tensor:
        own = widened(rows_at(deltas, best))
        return decode(rpn.box_coder, own, anchors(rpn.anchor_generator, maps, padded_size, own.dtype)[best])

    proposals = _inference.proposals(rpn, logits.squeeze(2), level_sizes, boxes_at, [size], widened)
    found = _is_found(proposals)
    rois = _or_zeros(proposals.boxes, found)
    pooled = pool_table(heads.box_roi_pool, features, _table(rois, found), size)
    logits, deltas = (widened(own).unflatten(0, found.shape) for own in heads.box_predictor(heads.box_head(pooled)))
    deltas = deltas.flatten(2).unflatten(2, (logits.shape[2], 4))
    return _inference.box_head_detections(heads, logits, deltas, rois, [size], heads.detections_per_img)


def _one_stage_boxes(model: Any, maps: list[Tensor], size: _Size, padded_size: _Size) -> Selection:
    outputs = model.head(maps)
    logits, deltas = outputs["cls_logits"], outputs["bbox_regression"]
    own = anchors(model.anchor_generator, maps, padded_size, torch.promote_types(deltas.dtype, torch.float32))
    own = own.expand(logits.shape[0], -1, -1)
    if isinstance(model, detection.ssd.SSD):
        return _inference.ssd_detections(model, widened(logits), widened(deltas), own, [size], pads=True)
    cells = [level.shape[2] * level.shape[3] for level in maps]
    level_sizes = [count * (logits.shape[1] // sum(cells)) for count in cells]
    levels = {name: values.split(level_sizes, 1) for name, values in outputs.items()}
    is_fcos = isinstance(model, detection.FCOS)
    return _inference.level_detections(model, levels, own, [size], is_fcos=is_fcos, cast=widened, pads=True)


class PaddedDetector(nn.Module):
    """Runs a Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD for inference, and never waits for the device.

    No shape depends on data, so it can be captured as a CUDA graph, compiled as one graph, and exported. It calls the
    model's own backbone and heads, and reads every setting from the model on each call. A model in training mode, or
    one with a subclassed, patched or hooked stage, raises an error.

    It is called with one tensor (B, 3, H, W). With D the model's ``detections_per_img``, it returns a dict of
    ``counts`` (B,), ``boxes`` (B, D, 4), ``scores`` (B, D) and ``labels`` (B, D). A Mask R-CNN adds ``masks``
    (B, D, 1, H, W), and a Keypoint R-CNN ``keypoints`` (B, D, N, 3) and ``keypoints_scores`` (B, D, N). An image's rows
    from its count on are padding: -1 in ``labels``, and 0 elsewhere.

    Args:
        model: Accelerated or not. Its weights are shared.
        paste_masks: Without it, masks keep the size of the head's output.
        mask_threshold: Makes the masks ``value >= mask_threshold``.
    """

    def __init__(self, model: nn.Module, *, paste_masks: bool = True, mask_threshold: float | None = None) -> None:
        super().__init__()
        if not isinstance(model, _stock.KINDS):
            raise TypeError(
                f"model must be an R-CNN, RetinaNet, FCOS or SSD of torchvision, but is a {type(model).__name__}"
            )
        self.model: Any = model
        self.paste_masks = check.flag(paste_masks, "paste_masks")
        self.mask_threshold = check.optional(check.number, mask_threshold, "mask_threshold")
        if self.mask_threshold is not None and math.isnan(self.mask_threshold):
            raise ValueError("mask_threshold must not be NaN")
        self.training = self.model.training
        self._register()
        self._check_stages()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._register()

    def _register(self) -> None:
        self._number = next(_numbers)
        _detectors[self._number] = self

    def _check_stages(self) -> None:
        if cause := _customisation(self._number):
            raise NotImplementedError(f"PaddedDetector cannot reproduce this model, because {cause}")

    def _check_call(self, images: Tensor) -> None:
        channels = len(self.model.transform.image_mean)  # one channel broadcasts, in the images or the mean
        is_batch = check.tensor(images, "images").dim() == 4 and all(side > 0 for side in images.shape)
        if not is_batch or (images.shape[1] != channels and images.shape[1] != 1 and channels != 1):
            raise ValueError(
                f"images must have shape (B, {channels}, H, W) with no 0, but has shape {check.shape_text(images)}"
            )
        if not images.is_floating_point():
            raise TypeError(f"images must have a float dtype, with values from 0 to 1, but has {images.dtype}")
        if _stock.is_training(self.model):
            raise RuntimeError("PaddedDetector is for inference, but the model is in training mode: call eval()")
        self._check_stages()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        self._check_call(images)
        with torch.no_grad():
            return self._detect(images)

    def _detect(self, images: Tensor) -> dict[str, Tensor]:
        # index() makes a compiler specialise on the size, from which every other follows by rounding.
        model, height, width = self.model, operator.index(images.shape[2]), operator.index(images.shape[3])
        size = _resized(model.transform, height, width)
        batch = _prepared(model.transform, images, size)
        features = model.backbone(batch)
        features = {"0": features} if isinstance(features, Tensor) else features
        padded_size, is_rcnn = (batch.shape[2], batch.shape[3]), isinstance(model, GeneralizedRCNN)
        if is_rcnn:
            selection = _rcnn_boxes(model, features, size, padded_size)
        else:
            selection = _one_stage_boxes(model, list(features.values()), size, padded_size)
        found, factors = _is_found(selection), [width / size[1], height / size[0]]
        result = {
            "counts": selection.counts,
            "boxes": _or_zeros(scaled(selection.boxes, factors * 2), found),
            "scores": _or_zeros(selection.scores, found),
            "labels": selection.groups.masked_fill(~found, -1),
        }
        heads = model.roi_heads if is_rcnn else None
        if heads is None or not (heads.has_mask() or heads.has_keypoint()):
            return result
        table = _table(_or_zeros(selection.boxes, found), found)
        if heads.has_mask():
            logits = heads.mask_predictor(heads.mask_head(pool_table(heads.mask_roi_pool, features, table, size)))
            classes = selection.groups.reshape(-1, 1, 1, 1).expand(-1, 1, *logits.shape[2:])
            masks = logits.gather(1, classes).to(images.dtype).sigmoid().unflatten(0, found.shape)
            result["masks"] = self._finished_masks(masks, result["boxes"], found, (height, width))
        if heads.has_keypoint():
            pooled = pool_table(heads.keypoint_roi_pool, features, table, size)
            keypoints, scores = roi_ops.decode_keypoints(
                heads.keypoint_predictor(heads.keypoint_head(pooled)), table[:, 1:]
            )
            result["keypoints"] = _or_zeros(scaled(keypoints.float(), [*factors, 1.0]).unflatten(0, found.shape), found)
            result["keypoints_scores"] = _or_zeros(scores.float().unflatten(0, found.shape), found)
        return result

    def _finished_masks(self, masks: Tensor, boxes: Tensor, found: Tensor, size: _Size) -> Tensor:
        threshold = self.mask_threshold
        if not self.paste_masks:
            return _or_zeros(masks if threshold is None else masks >= threshold, found)
        if masks.shape[3] != masks.shape[4]:  # torchvision would paste them to the wrong place
            raise NotImplementedError("masks that are not square can only be returned with paste_masks=False")
        if threshold is not None:  # a NaN box gives False, even under a threshold of 0
            boxes = boxes.masked_fill(~found.unsqueeze(2), math.nan)
        masks, boxes = _or_zeros(masks, found).flatten(0, 1), boxes.flatten(0, 1)
        pasted = roi_ops.paste_masks(masks, boxes, size, convention="torchvision", threshold=threshold)
        return pasted.view(*found.shape, 1, *size)

    def extra_repr(self) -> str:
        return f"paste_masks={self.paste_masks}, mask_threshold={self.mask_threshold}"


def unpad_detections(result: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    """Turns a result of :class:`PaddedDetector` into torchvision's list, with a dict for each image.

    The values may be arrays, as from onnxruntime. It waits once, for the counts. The tensors are copies,
    so the next replay of a CUDA graph does not change them.
    """
    if not isinstance(result, Mapping) or "counts" not in result:
        raise TypeError("result must be the dict that a PaddedDetector returns, with its counts")
    fields = {name: torch.as_tensor(values) for name, values in result.items()}
    counts = fields.pop("counts").tolist()
    return [{name: own[image, :count].clone() for name, own in fields.items()} for image, count in enumerate(counts)]
