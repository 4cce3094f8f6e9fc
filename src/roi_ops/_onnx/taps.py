"""Linear interpolation, as weighted rows of a table."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Tap(NamedTuple):
    pixel: Tensor  # int64, and arbitrary where the weight is 0
    weight: Tensor


def linear_taps(position: Tensor, size: Tensor, *, clamps: bool) -> list[Tap]:
    """The pixel before and the pixel after each position, with its weight, which is 0 off the map.

    With `clamps`, positions within a pixel of the map are moved onto it. Otherwise it is padded with zeros.
    """
    end = size.to(position.dtype)
    near = (position >= -1) & (position <= end)
    position = torch.minimum(position.clamp(min=0), end - 1) if clamps else torch.where(near, position, 0)
    below = position.floor()
    share, low = position - below, below.long()
    high = low + 1
    has_low = near if clamps else near & (low >= 0) & (low < size)
    return [Tap(low, torch.where(has_low, 1 - share, 0)), Tap(high, torch.where(near & (high < size), share, 0))]


class Table:
    """The rows of `parts`, one after another, from row `FIRST`. Reading adds an axis for the columns."""

    FIRST = 1  # after a row of zeros, for all that is absent

    def __init__(self, parts: Sequence[Tensor]) -> None:
        self._rows = torch.cat([parts[0].new_zeros((1, parts[0].shape[1])), *parts])

    def read(self, row: Tensor, present: Tensor) -> Tensor:
        """Zeros where not `present`."""
        return torch.nn.functional.embedding(row * present.long(), self._rows)

    def blend(self, taps: Iterable[Tap]) -> Tensor:
        # A row of weight 0 is not read, as it may be NaN or infinite.
        first, *others = (self.read(row, weight > 0) * weight.unsqueeze(weight.dim()) for row, weight in taps)
        return sum(others, first)
