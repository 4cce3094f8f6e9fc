"""mmdet's mask heads, pasting with roi_ops. This file imports mmdet, so only `accelerate` and pickles load it."""

from types import SimpleNamespace
from typing import Any

import torch
from mmdet.models.roi_heads import mask_heads
from torch import Tensor

import roi_ops
from roi_ops.compat import _fallback, _patches

_METHOD = "FCNMaskHead._predict_by_feat_single"


class _Pasting:
    class_agnostic: bool

    def _predict_by_feat_single(
        self,
        mask_preds: Any,
        bboxes: Tensor,
        labels: Tensor,
        img_meta: dict[str, Any],
        rcnn_test_cfg: Any,
        rescale: bool = False,
        activate_map: bool = False,
    ) -> Tensor:
        threshold = rcnn_test_cfg.mask_thr_binary
        # On the CPU, mmdet cuts off the fringe that a lower threshold would show. It smears a box that has no area.
        served = threshold >= 0.5 and bool(((bboxes[:, 2:] - bboxes[:, :2]) > 0).all())
        patch = _patches.find(mask_heads.FCNMaskHead, _METHOD, "mmdet")
        if served and (cause := patch or _fallback.obstacle(bboxes)):
            served = not _fallback.report(_METHOD, cause)
        if not served:
            images: Tensor = super()._predict_by_feat_single(  # type: ignore[misc]
                mask_preds, bboxes, labels, img_meta, rcnn_test_cfg, rescale, activate_map
            )
            return images
        size = img_meta["ori_shape"][:2]
        if rescale:
            bboxes /= bboxes.new_tensor(img_meta["scale_factor"]).repeat(2)  # in place, which the caller relies on
        else:
            factors = torch.tensor(img_meta["scale_factor"], dtype=bboxes.dtype, device="cpu").tolist()
            size = round(size[0] * factors[1]), round(size[1] * factors[0])
        masks = torch.as_tensor(mask_preds).to(bboxes) if activate_map else mask_preds  # probabilities, or else logits
        masks = masks[:, 0] if self.class_agnostic else masks[torch.arange(len(labels), device=labels.device), labels]
        return roi_ops.paste_masks(
            (masks if activate_map else masks.sigmoid()).float(), bboxes, size, threshold=threshold
        )

    def _agrees_with(self, original: Any) -> bool:
        logits = torch.arange(64, dtype=torch.float32, device="cpu").sin().view(2, 2, 4, 4)
        boxes = logits.new_tensor([[1.3, 2.1, 17.6, 15.2], [8.4, 0.7, 21.9, 9.5]])
        others = torch.tensor([1, 0], device="cpu"), {"ori_shape": (12, 14), "scale_factor": (1.7, 1.4)}
        settings = SimpleNamespace(mask_thr_binary=0.5)
        ours, theirs = (
            lambda rescale, head=head: head._predict_by_feat_single(logits, boxes.clone(), *others, settings, rescale)
            for head in (self, original)
        )
        return all(_fallback.agree(ours, theirs, rescale) for rescale in (False, True))


class FCNMaskHead(_Pasting, mask_heads.FCNMaskHead):  # type: ignore[misc]
    pass


class CoarseMaskHead(_Pasting, mask_heads.CoarseMaskHead):  # type: ignore[misc]
    pass


class DynamicMaskHead(_Pasting, mask_heads.DynamicMaskHead):  # type: ignore[misc]
    pass


class HTCMaskHead(_Pasting, mask_heads.HTCMaskHead):  # type: ignore[misc]
    pass


class SCNetMaskHead(_Pasting, mask_heads.SCNetMaskHead):  # type: ignore[misc]
    pass
