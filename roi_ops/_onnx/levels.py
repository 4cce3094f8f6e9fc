"""Which map of a pyramid a box goes to, by the thresholds of csrc/geometry/levels.h."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from roi_ops._onnx.rows import constant


def levels_by_size(corners: Tensor, scales: Sequence[float], canonical_size: float, canonical_level: int) -> Tensor:
    fine_to_coarse = sorted(set(scales), reverse=True)
    levels = corners.new_full(corners.shape[:1], scales.index(fine_to_coarse[0]), dtype=torch.int64)
    if len(fine_to_coarse) == 1:
        return levels
    x1, y1, x2, y2 = corners.unbind(1)
    side = ((x2 - x1) * (y2 - y1)).clamp(min=0).sqrt()
    for finer, scale in pairwise(fine_to_coarse):
        first_level = math.floor((-math.log2(scale) - math.log2(finer)) / 2) + 1
        smallest_side = canonical_size * 2 ** (first_level - canonical_level - 1e-6)
        levels = torch.where(side >= constant(smallest_side, side), scales.index(scale), levels)
    return levels
