"""Rotated boxes are clipped in exact fractions, so that only their sines and cosines are rounded."""

import math
from fractions import Fraction

import torch


def corners(box, degrees, clockwise):
    """In the order that gives a positive `area`."""
    angle = (math.radians(box[4]) if degrees else box[4]) * (-1 if clockwise else 1)
    x, y, width, height, cos, sin = map(Fraction, (*box[:4], math.cos(angle), math.sin(angle)))
    offsets = [(width * i / 2, height * j / 2) for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [(x + u * cos + v * sin, y - u * sin + v * cos) for u, v in offsets]


def edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def area(polygon):
    return sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in edges(polygon)) / 2


def clipped(polygon, start, end):
    """The part on the inner side of a line."""

    def depth(point):
        return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])

    part = []
    for (here, depth_here), (there, depth_there) in edges([(point, depth(point)) for point in polygon]):
        if depth_here >= 0:
            part.append(here)
        if depth_here * depth_there < 0:
            share = depth_here / (depth_here - depth_there)
            part.append(tuple(a + share * (b - a) for a, b in zip(here, there, strict=True)))
    return part


def rotated_iou(first, second, mode, degrees, clockwise):
    if not all(map(math.isfinite, first + second)):
        return math.nan
    apart = math.dist(first[:2], second[:2]) > math.hypot(*first[2:4]) / 2 + math.hypot(*second[2:4]) / 2
    if apart or min(first[2:4] + second[2:4]) <= 0:
        return 0.0
    first, second = corners(first, degrees, clockwise), corners(second, degrees, clockwise)
    common = first
    for edge in edges(second):
        common = clipped(common, *edge)
    shared = Fraction(area(common))
    return float(shared / (area(first) if mode == "iof" else area(first) + area(second) - shared))


def upright_iou(first, second, mode):
    def areas(starts, ends):
        return (ends - starts).clamp(min=0).prod(-1)

    shared = areas(first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:]))
    own, other = (areas(boxes[..., :2], boxes[..., 2:]) for boxes in (first, second))
    ratios = (shared / (own if mode == "iof" else own + other - shared)).where(shared > 0, 0)
    return ratios.where(first.isfinite().all(-1) & second.isfinite().all(-1), math.nan)


def box_iou(boxes1, boxes2, *, mode="iou", aligned=False, rotated=False, degrees=None, clockwise=None):
    first, second = boxes1.double(), boxes2.double()
    if not aligned:
        first, second = first[:, None], second[None]
    if first.shape[-1] == 4:
        return upright_iou(first, second, mode)
    first, second = torch.broadcast_tensors(first, second)
    pairs = zip(first.reshape(-1, 5).tolist(), second.reshape(-1, 5).tolist(), strict=True)
    return first.new_tensor([rotated_iou(*pair, mode, degrees, clockwise) for pair in pairs]).view(first.shape[:-1])
