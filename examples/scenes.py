"""What the demo shows: each function runs operators on the photograph and returns strips of pictures."""

import math
from collections.abc import Sequence

import torch
from backbone import SCALES, STRIDES
from sheet import BOX_COLOURS, Panel, Strip

import roi_ops

# x1, y1, x2, y2 as shares of the picture. They frame things in the default photograph, at sizes for every level.
_BOXES = (
    (0.29, 0.03, 0.59, 0.37),
    (0.69, 0.01, 0.92, 0.56),
    (0.25, 0.67, 0.41, 0.83),
    (0.54, 0.64, 0.65, 0.75),
    (0.53, 0.67, 0.99, 0.99),
    (0.03, 0.39, 0.72, 0.97),
)
# In the same units: the name tag as cx, cy, width and height, and the control points around the text on the badge.
_ROTATED_BOX = (0.592, 0.698, 0.16, 0.1)
_ANGLE = -0.16
_CURVES = (
    ((0.266, 0.715), (0.297, 0.662), (0.373, 0.662), (0.404, 0.715)),
    ((0.374, 0.732), (0.357, 0.702), (0.313, 0.702), (0.296, 0.732)),
)
_CROP_SIZE = 96
_FEATURE_SIZE = 14
_VOTERS_A_SIDE = 16
_PALETTE = (
    (0.05, 0.05, 0.05),
    (0.35, 0.25, 0.15),
    (0.20, 0.20, 0.50),
    (0.25, 0.50, 0.20),
    (0.65, 0.12, 0.12),
    (0.88, 0.43, 0.25),
    (0.85, 0.70, 0.58),
    (0.50, 0.48, 0.48),
    (0.85, 0.83, 0.83),
)


def place_boxes(photo: torch.Tensor) -> torch.Tensor:
    height, width = photo.shape[-2:]
    return photo.new_tensor(_BOXES) * photo.new_tensor([width, height, width, height])


def _framed(crops: torch.Tensor) -> list[Panel]:
    return [Panel(crop, frame=colour) for crop, colour in zip(crops, BOX_COLOURS, strict=True)]


def _false_colours(features: torch.Tensor) -> torch.Tensor:
    """The three principal components of (C, H, W) features, as RGB."""
    pixels = features.detach().cpu().flatten(1)
    components = torch.linalg.svd(pixels - pixels.mean(1, keepdim=True), full_matrices=False).Vh[:3]
    colours: torch.Tensor = 0.5 + 0.2 * components * pixels.shape[1] ** 0.5
    return colours.reshape(3, *features.shape[1:])


def roi_align(photo: torch.Tensor, pyramid: Sequence[torch.Tensor], boxes: torch.Tensor) -> list[Strip]:
    """Pools the boxes from the pyramid, and back-propagates to the (1, 3, H, W) photograph that it came from."""
    pooled = roi_ops.multiscale_roi_align(pyramid, [boxes], _FEATURE_SIZE, SCALES, aligned=True)
    photo_gradient, *map_gradients = torch.autograd.grad(pooled.square().sum(), [photo, *pyramid])
    crops = roi_ops.roi_align(photo, [boxes], _CROP_SIZE, aligned=True)

    overview = [
        Panel(photo[0], "the boxes", boxes),
        Panel(_false_colours(pyramid[0][0]), "the finest level of a random pyramid, in false colours"),
        Panel(photo_gradient[0].norm(dim=0).sqrt(), "the gradient of the pooled features, at the pixels", boxes),
    ]
    by_level = [
        Panel(gradient[0].norm(dim=0), f"stride {stride}")
        for gradient, stride in zip(map_gradients, STRIDES, strict=True)
    ]
    features = torch.stack([_false_colours(of_box) for of_box in pooled])
    return [
        Strip("From a photograph through a feature pyramid, and back", overview),
        Strip("roi_align: crops of the photograph", _framed(crops)),
        Strip("multiscale_roi_align: the pooled features, in false colours", _framed(features)),
        Strip("Their gradient on the pyramid: each box reaches only the level that suits its size", by_level),
    ]


def turned_and_curved(photo: torch.Tensor) -> Strip:
    """Crops a rotated box, and straightens the band between two curves."""
    size = photo.new_tensor([photo.shape[3], photo.shape[2]])
    box = torch.cat([photo.new_tensor(_ROTATED_BOX) * size.repeat(2), photo.new_tensor([_ANGLE])])
    curves = photo.new_tensor(_CURVES) * size
    turned = roi_ops.roi_align_rotated(photo, [box[None]], (_CROP_SIZE, 2 * _CROP_SIZE))
    straightened = roi_ops.bezier_align(photo, [curves.view(1, 16)], (_CROP_SIZE, 2 * _CROP_SIZE))

    cos, sin = math.cos(_ANGLE), math.sin(_ANGLE)
    corners = photo.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * box[2:4] / 2
    corners = box[:2] + corners @ photo.new_tensor([[cos, -sin], [sin, cos]])
    t = torch.linspace(0, 1, 24, device=photo.device)
    weights = torch.stack([math.comb(3, k) * t**k * (1 - t) ** (3 - k) for k in range(4)], 1)
    panels = [
        Panel(
            photo[0],
            "a rotated box, and two curves",
            outlines=[corners, (weights @ curves).flatten(0, 1)],
        ),
        Panel(turned[0], "roi_align_rotated", frame=BOX_COLOURS[0]),
        Panel(straightened[0], "bezier_align", frame=BOX_COLOURS[1]),
    ]
    return Strip("roi_align_rotated and bezier_align: regions of other shapes, made upright", panels)


def deformable(photo: torch.Tensor, boxes: torch.Tensor) -> Strip:
    """Pools the same boxes with offsets that turn the bins about the centre."""
    steps = torch.linspace(-0.5, 0.5, _CROP_SIZE, device=photo.device)
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    angles = torch.linspace(-0.4, 0.4, len(boxes), device=photo.device).view(-1, 1, 1)
    cos, sin = angles.cos(), angles.sin()
    offsets = torch.stack([x * cos - y * sin - x, x * sin + y * cos - y], 1)
    crops = roi_ops.deform_ps_roi_pool(photo, [boxes], offsets, _CROP_SIZE, offset_scale=1.0)
    return Strip("deform_ps_roi_pool: the same boxes, with offsets that turn their grids", _framed(crops))


def score_pool(photo: torch.Tensor, boxes: torch.Tensor) -> Strip:
    """Takes each crop as an image, and its bins as boxes that vote for the nearest of some colours."""
    palette = photo.new_tensor(_PALETTE)
    bins = roi_ops.roi_align(photo, [boxes], _VOTERS_A_SIDE, aligned=True).flatten(2).mT  # (images, voters, 3)
    votes = (-50 * torch.cdist(bins.flatten(0, 1), palette)).softmax(1)
    voters = photo.new_zeros(len(votes), 5)
    voters[:, 0] = torch.arange(len(votes), device=photo.device) // bins.shape[1]  # only the image matters here
    totals = roi_ops.roi_score_pool(roi_ops.roi_score_reshape(votes, voters, len(boxes)), len(palette))

    places = torch.arange(bins.shape[1], device=photo.device) + 0.5
    classes = (places[:, None] > totals.cumsum(1)[:, None, :-1]).sum(2)
    bars = palette[classes].mT[:, :, None].expand(-1, -1, len(places) // 6, -1)
    return Strip("roi_score_pool: small boxes score colours, and each crop's scores are summed", _framed(bars))


def windows(photo: torch.Tensor) -> Strip:
    """Cuts the photograph into windows, and puts it together again."""
    tiles = roi_ops.images2neibs(photo, 64, stride=64)[0]  # (3, rows, columns, 64, 64)
    mosaic = torch.nn.functional.pad(tiles, [4] * 4, value=1).transpose(2, 3).flatten(3).flatten(1, 2)

    kernel, stride, size = 64, 32, (photo.shape[2], photo.shape[3])
    columns = roi_ops.unfold(photo, kernel, stride=stride)
    kept = torch.rand(columns.shape[-1], device=photo.device) < 0.5
    some = roi_ops.fold(columns * kept, size, kernel, stride=stride, reduce="mean")
    whole = roi_ops.fold(columns, size, kernel, stride=stride, reduce="mean")
    panels = [
        Panel(mosaic, "images2neibs"),
        Panel(some[0], "unfold with overlap, zero half of the windows, fold"),
        Panel(whole[0], f'unfold, then fold with reduce="mean": off by {(whole - photo).abs().max():.1g}'),
    ]
    return Strip("Sliding windows", panels)
