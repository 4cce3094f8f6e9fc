"""Small detectors of torchvision, with random weights whose scores differ."""

import functools
from collections import OrderedDict
from copy import deepcopy

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, keypoint_rcnn, mask_rcnn, ssd
from torchvision.ops import MultiScaleRoIAlign

from .inputs import seeded

CHANNELS, CLASSES = 32, 5
SIZES = {"min_size": 64, "max_size": 100}


class Pyramid(nn.Module):
    out_channels = CHANNELS

    def __init__(self):
        super().__init__()
        self.levels = nn.ModuleList([nn.Conv2d(3, CHANNELS, 8, 8), nn.Conv2d(CHANNELS, CHANNELS, 3, 2, 1)])

    def forward(self, images):
        fine = self.levels[0](images).tanh()
        return OrderedDict({"0": fine, "1": self.levels[1](fine).tanh()})


def generator(ratios=(0.5, 1.0, 2.0)):
    return anchor_utils.AnchorGenerator(((12,), (28,)), (ratios,) * 2)


def pooler(size):
    return MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=24)


def rcnn(kind, **parts):
    return kind(
        Pyramid(),
        rpn_anchor_generator=generator(),
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=60,
        box_roi_pool=pooler(3),
        box_head=faster_rcnn.TwoMLPHead(CHANNELS * 9, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, CLASSES),
        box_detections_per_img=30,
        **SIZES,
        **parts,
    )


LIMITS = {"topk_candidates": 40, "detections_per_img": 30}
BUILDERS = {
    "faster": lambda: rcnn(detection.FasterRCNN),
    "mask": lambda: rcnn(
        detection.MaskRCNN,
        mask_roi_pool=pooler(4),
        mask_head=mask_rcnn.MaskRCNNHeads(CHANNELS, [8], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(8, 8, CLASSES),
    ),
    "keypoint": lambda: rcnn(
        detection.KeypointRCNN,
        keypoint_roi_pool=pooler(4),
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(CHANNELS, [8]),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(8, 3),
    ),
    "retinanet": lambda: detection.RetinaNet(Pyramid(), CLASSES, anchor_generator=generator(), **SIZES, **LIMITS),
    "fcos": lambda: detection.FCOS(Pyramid(), CLASSES, anchor_generator=generator((1.0,)), **SIZES, **LIMITS),
    "ssd": lambda: ssd.SSD(
        Pyramid(),
        anchor_utils.DefaultBoxGenerator([[2], [2, 3]], steps=[8, 16]),
        (72, 64),
        CLASSES,
        head=ssd.SSDHead([CHANNELS] * 2, [4, 6], CLASSES),
        **LIMITS,
    ),
}


def pictures(seed, count=2, size=(50, 70)):
    return torch.rand(count, 3, *size, generator=seeded(seed))


def settings_of(model):
    """The module that has the detections' threshold and count."""
    return getattr(model, "roi_heads", model)


@torch.no_grad()
def calibrated(model, images, found=15):
    """Scales each layer to give values near 1, and sets the threshold that leaves the first image `found` boxes."""

    def normalise(layer, _, output):
        if layer not in done and output.numel() > 1:
            done.add(layer)
            if layer.bias is not None:
                output = output - (layer.bias if output.dim() == 2 else layer.bias[:, None, None])
                layer.bias.zero_()
            factor = 1 / output.square().mean().sqrt()
            layer.weight.mul_(factor)
            return output * factor

    done, settings = set(), settings_of(model.eval())
    layers = [own for own in model.modules() if isinstance(own, (nn.Conv2d, nn.ConvTranspose2d, nn.Linear))]
    hooks = [layer.register_forward_hook(normalise) for layer in layers]
    settings.score_thresh = 0.0
    scores = model(list(images))[0]["scores"]
    for hook in hooks:
        hook.remove()
    settings.score_thresh = scores[found - 1 : found + 1].mean().item()
    return model


@functools.cache
def _small_detector(kind):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return calibrated(BUILDERS[kind](), pictures(0))


def small_detector(kind):
    return deepcopy(_small_detector(kind))


def assert_same_detections(actual, expected):
    """Lists of dicts. Scores within rounding of each other may come in either order."""
    for own, theirs in zip(actual, expected, strict=True):
        assert {name: (value.shape, value.dtype) for name, value in own.items()} == {
            name: (value.shape, value.dtype) for name, value in theirs.items()
        }
        if len(own["scores"]) > 0:
            torch.testing.assert_close(own["scores"], theirs["scores"], rtol=0, atol=1e-4)
            rows = [
                torch.cat([100 * one["scores"][:, None], one["labels"][:, None], one["boxes"]], 1)
                for one in (theirs, own)
            ]
            order = torch.cdist(*rows, p=1).argmin(1)
            for name, value in theirs.items():
                tolerance = 1e-2 if name in ("boxes", "keypoints") else 1e-3
                torch.testing.assert_close(own[name][order], value, rtol=0, atol=tolerance, msg=f"{name}: {{}}".format)
