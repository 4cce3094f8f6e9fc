"""Reads pixels and bilinear samples from the maps of a pyramid, which lie one after another in a single table."""

from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.rows import compute_dtype


def of_own_map(values: Sequence[int], level: Tensor) -> Tensor:
    """The value of the map at each entry of `level`; for a single map, one value that broadcasts."""
    table = torch.cat([level.new_full((1,), value) for value in values])
    return table if len(values) == 1 else table.index_select(0, level)


class Maps:
    """y and x broadcast to (T, PH, PW), and results are (T, PH, PW, C). `image` and `level` are (T,)."""

    def __init__(self, features: Sequence[Tensor], image: Tensor, level: Tensor) -> None:
        tables = [feature.to(compute_dtype(feature)).permute(0, 2, 3, 1).flatten(0, 2) for feature in features]
        starts = [1]  # after a row of zeros, for all that is absent
        for table in tables[:-1]:
            starts.append(starts[-1] + table.shape[0])
        self._table = torch.cat([tables[0].new_zeros((1, tables[0].shape[1])), *tables])
        height, width = (of_own_map([feature.shape[dim] for feature in features], level) for dim in (2, 3))
        start = of_own_map(starts, level) + image * (height * width)
        self._start, self._height, self._width = (values.view(-1, 1, 1) for values in (start, height, width))

    def pixels(self, y: Tensor, x: Tensor, present: Tensor) -> Tensor:
        """Zeros where not `present`."""
        return torch.nn.functional.embedding((self._start + y * self._width + x) * present.long(), self._table)

    def samples(self, y: Tensor, x: Tensor, *, clamps: bool) -> Tensor:
        """With `clamps`, samples within a pixel of the map are moved onto it. Otherwise it is padded with zeros."""
        rows, columns = _taps(y, self._height, clamps), _taps(x, self._width, clamps)
        taps = [(row, column, down * across) for row, down in rows for column, across in columns]
        # A pixel of weight 0 is not read, as it may be NaN or infinite.
        first, *others = (self.pixels(row, column, weight > 0) * weight.unsqueeze(3) for row, column, weight in taps)
        return sum(others, first)


def _taps(position: Tensor, size: Tensor, clamps: bool) -> list[tuple[Tensor, Tensor]]:
    """The pixel before and the pixel after each position, with its weight, which is 0 off the map."""
    end = size.to(position.dtype)
    near = (position >= -1) & (position <= end)
    position = torch.minimum(position.clamp(min=0), end - 1) if clamps else torch.where(near, position, 0)
    below = position.floor()
    share, low = position - below, below.long()
    high = low + 1
    has_low = near if clamps else near & (low >= 0) & (low < size)
    return [(low, torch.where(has_low, 1 - share, 0)), (high, torch.where(near & (high < size), share, 0))]
