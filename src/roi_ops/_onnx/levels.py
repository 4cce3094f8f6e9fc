"""Which map of a pyramid a box goes to, by the thresholds of csrc/regions/geometry/levels.h."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from roi_ops._onnx.rows import Rows, constant


def _levels_by_area(area: Tensor, scales: Sequence[float], canonical_size: float, canonical_level: int) -> Tensor:
    fine_to_coarse = sorted(set(scales), reverse=True)
    levels = area.new_full(area.shape, scales.index(fine_to_coarse[0]), dtype=torch.int64)
    if len(fine_to_coarse) == 1:
        return levels
    side = area.clamp(min=0).sqrt()
    for finer, scale in pairwise(fine_to_coarse):
        first_level = math.floor((-math.log2(scale) - math.log2(finer)) / 2) + 1
        smallest_side = canonical_size * 2 ** (first_level - canonical_level - 1e-6)
        levels = torch.where(side >= constant(smallest_side, side), scales.index(scale), levels)
    return levels


def assign_levels(
    rows: Rows, given: Tensor | None, area: Tensor, scales: Sequence[float], canonical_size: float, canonical_level: int
) -> tuple[Rows, Tensor]:
    """The rows without those whose `given` level is bad, and the index of each one's map."""
    if given is None:
        return rows, _levels_by_area(area, scales, canonical_size, canonical_level)
    given = given.long()
    rows = rows.only((given >= 0) & (given < len(scales)))
    return rows, torch.where(rows.pooled, given, 0)
