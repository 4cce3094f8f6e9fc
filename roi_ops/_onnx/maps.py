"""Reads pixels and bilinear samples from the maps of a pyramid, which lie one after another in a single table."""

from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.rows import compute_dtype

# As a row or a column, this makes any sum of the two negative.
_ABSENT = -(2**48)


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

    def pixels(self, y: Tensor, has_y: Tensor, x: Tensor, has_x: Tensor) -> Tensor:
        return self._read(self._row(y, has_y), torch.where(has_x, x, _ABSENT))

    def samples(self, y: Tensor, x: Tensor, *, clamps: bool) -> Tensor:
        """With `clamps`, samples within a pixel of the map are moved onto it. Otherwise it is padded with zeros."""
        rows = [(self._row(pixel, present), weight) for pixel, present, weight in _taps(y, self._height, clamps)]
        columns = [
            (torch.where(present, pixel, _ABSENT), weight) for pixel, present, weight in _taps(x, self._width, clamps)
        ]
        first, *others = (
            self._read(row, column) * (row_weight * column_weight).unsqueeze(3)
            for row, row_weight in rows
            for column, column_weight in columns
        )
        return sum(others, first)

    def _row(self, y: Tensor, present: Tensor) -> Tensor:
        return torch.where(present, self._start + y * self._width, _ABSENT)

    def _read(self, row: Tensor, column: Tensor) -> Tensor:
        return torch.nn.functional.embedding((row + column).clamp(min=0), self._table)


def _taps(position: Tensor, size: Tensor, clamps: bool) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The pixel before and the pixel after each position: its index, whether it is read, and its weight."""
    end = size.to(position.dtype)
    near = (position >= -1) & (position <= end)
    position = torch.minimum(position.clamp(min=0), end - 1) if clamps else torch.where(near, position, 0)
    below = position.floor()
    share, low = position - below, below.long()
    high = low + 1
    has_low = near if clamps else near & (low >= 0) & (low < size)
    return [(low, has_low, 1 - share), (high, near & (high < size), share)]
