"""Reads pixels and bilinear samples from the maps of a pyramid, which lie one after another in a single table."""

from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.rows import compute_dtype


def _of_own_map(values: Sequence[int], level: Tensor) -> Tensor:
    # Sizes may be symbolic, which torch.tensor would fix.
    return torch.cat([level.new_full((1,), value) for value in values]).index_select(0, level)


def map_sizes(features: Sequence[Tensor], level: Tensor) -> tuple[Tensor, Tensor]:
    """The height and width of the map at each entry of `level`."""
    heights, widths = zip(*(feature.shape[2:] for feature in features), strict=True)
    return _of_own_map(heights, level), _of_own_map(widths, level)


class Maps:
    """Positions are (T, PH, PW) or broadcast to it, and results (T, PH, PW, C). `image` and `level` are (T,)."""

    def __init__(self, features: Sequence[Tensor], image: Tensor, level: Tensor) -> None:
        tables = [feature.to(compute_dtype(feature)).permute(0, 2, 3, 1).flatten(0, 2) for feature in features]
        starts = [1]  # row 0 is zeros, for all that lies off its map
        for table in tables[:-1]:
            starts.append(starts[-1] + table.shape[0])
        self._table = torch.cat([tables[0].new_zeros((1, tables[0].shape[1])), *tables])
        self._height, self._width = (size[:, None, None] for size in map_sizes(features, level))
        self._start = _of_own_map(starts, level)[:, None, None] + image[:, None, None] * self._height * self._width

    def pixels(self, y: Tensor, x: Tensor, present: Tensor) -> Tensor:
        rows = torch.where(present, self._start + y * self._width + x, 0)
        return torch.nn.functional.embedding(rows, self._table)

    def samples(self, y: Tensor, x: Tensor, *, clamps: bool) -> Tensor:
        """With `clamps`, samples within a pixel of the map are moved onto it. Otherwise it is padded with zeros."""
        row_taps, column_taps = _taps(y, self._height, clamps), _taps(x, self._width, clamps)
        first, *others = (
            self.pixels(row, column, has_row & has_column) * (row_weight * column_weight)[..., None]
            for row, row_weight, has_row in row_taps
            for column, column_weight, has_column in column_taps
        )
        return sum(others, first)


def _taps(position: Tensor, size: Tensor, clamps: bool) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The pixel before and after each position: its index, its weight, and whether it is read."""
    end = size.to(position.dtype)
    near = (position >= -1) & (position <= end)
    position = torch.where(near, position, 0)
    if clamps:
        position = torch.minimum(position.clamp(min=0), end - 1)
    below = position.floor()
    share, low = position - below, below.long()
    return [(low, 1 - share, near & (low >= 0) & (low < size)), (low + 1, share, near & (low + 1 < size))]
