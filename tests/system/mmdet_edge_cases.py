"""Unusual calls give the same before and after `accelerate`. It needs an environment that has mmdet."""

import copy
import pickle
from types import SimpleNamespace

import torch
from mmdet.models.roi_heads.mask_heads import FCNMaskHead, HTCMaskHead, fcn_mask_head
from mmdet.models.task_modules.assigners import MaxIoUAssigner, iou2d_calculator
from mmengine import init_default_scope

import roi_ops

init_default_scope("mmdet")
torch.manual_seed(0)
model = torch.nn.ModuleList([FCNMaskHead(num_classes=2), HTCMaskHead(num_classes=2, class_agnostic=True)])
model.assigners = [MaxIoUAssigner(0.5, 0.5)]
fast = pickle.loads(pickle.dumps(roi_ops.accelerate(copy.deepcopy(model))))
calculators = [own.assigners[0].iou_calculator for own in (fast, model)]
assert all(type(own).__module__.startswith("roi_ops") for own in (*fast, calculators[0]))

boxes = torch.tensor([[1.3, 2.1, 17.6, 15.2], [8.4, 0.7, 21.9, 9.5]])
flat, endless = boxes[:, [0, 1, 0, 3]], boxes * torch.tensor([1, 1, torch.inf, 1])
logits = 3 * torch.randn(2, 2, 6, 6)


def check():
    for others in (boxes + 1, flat, endless, boxes[:0], boxes[:, [0, 1, 2, 3, 0]], boxes.double()):
        for mode in ("iou", "iof", "giou"):
            found, expected = (own(boxes.to(others), others, mode) for own in calculators)
            torch.testing.assert_close(found, expected, equal_nan=True)
    for heads in zip(fast, model, strict=True):
        for own, threshold, rescale in ((boxes, 0.5, True), (boxes, 0.7, False), (boxes, -1, True), (flat, 0.5, True)):
            image = {"ori_shape": (15, 21), "scale_factor": (1.5, 1.1)}
            others = torch.tensor([1, 0]), image, SimpleNamespace(mask_thr_binary=threshold), rescale
            moved, masks = [own.clone(), own.clone()], logits
            if heads[0].class_agnostic:  # and with probabilities, as a cascade calls it
                masks, others = logits[:, :1].sigmoid().numpy(), (*others, True)
            found, expected = (head._predict_by_feat_single(masks, moved[k], *others) for k, head in enumerate(heads))
            torch.testing.assert_close((found, moved[0]), (expected, moved[1]))


check()
paste, overlaps = fcn_mask_head._do_paste_mask, iou2d_calculator.bbox_overlaps
fcn_mask_head._do_paste_mask = lambda masks, *others, **options: paste(1 - masks, *others, **options)
iou2d_calculator.bbox_overlaps = lambda *arguments: overlaps(*arguments) / 2
check()

# An edit in a checkout leaves every name as it was, so only a trial can show it.
fcn_mask_head._do_paste_mask, iou2d_calculator.bbox_overlaps = paste, overlaps
paste.__code__ = overlaps.__code__ = (lambda *arguments, **options: torch.ones(1)).__code__
left = roi_ops.accelerate(model)
assert not any(type(own).__module__.startswith("roi_ops") for own in (*left, calculators[1]))
