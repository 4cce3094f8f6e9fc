"""Reads pixels and samples from a volume or the maps of a pyramid, which lie one after another in a single table."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import whole_quotient
from roi_ops._onnx.rows import compute_dtype
from roi_ops._onnx.taps import Table, Tap, linear_taps


def of_own_map(values: Sequence[int], level: Tensor) -> Tensor:
    """The value of the map at each entry of `level`; for a single map, one value that broadcasts."""
    table = torch.cat([level.new_full((1,), value) for value in values])
    return table if len(values) == 1 else table.index_select(0, level)


def cell_of_bins(bins: Sequence[int], cells: Sequence[int], like: Tensor) -> Tensor:
    """(PH, PW): the row-major number of each bin's cell, in another grid over the same box."""
    row, column = (
        whole_quotient(torch.arange(count, device=like.device) * parts, like.new_full((1,), count, dtype=torch.int64))
        for count, parts in zip(bins, cells, strict=True)
    )
    return row[:, None] * cells[1] + column


class Maps:
    """Coordinates, x last, broadcast to (T, *bins). `image` is (T,) or does so too. Results are (T, *bins, C)."""

    def __init__(self, features: Sequence[Tensor], image: Tensor, level: Tensor | None = None) -> None:
        axes = range(2, features[0].dim())
        parts = [feature.to(compute_dtype(feature)).permute(0, *axes, 1).flatten(0, len(axes)) for feature in features]
        starts = [Table.FIRST]
        for part in parts[:-1]:
            starts.append(starts[-1] + part.shape[0])

        def own(values: Sequence[int]) -> Tensor:
            return of_own_map(values, image if level is None else level).view(-1, *[1] * len(axes))

        self._table = Table(parts)
        self._sizes = [own([feature.shape[axis] for feature in features]) for axis in axes]
        pixels = own([math.prod(feature.shape[2:]) for feature in features])
        self._start = own(starts) + (image.view(-1, *[1] * len(axes)) if image.dim() == 1 else image) * pixels

    @classmethod
    def position_sensitive(cls, input: Tensor, image: Tensor, bins: Sequence[int], groups: Sequence[int]) -> "Maps":
        """Each bin reads only the channels of its group, which count as an image of their own."""
        (images, channels, *size), planes = input.shape, math.prod(groups)
        by_plane = input.reshape(images, channels // planes, planes, *size).transpose(1, 2).flatten(0, 1)
        return cls([by_plane], image[:, None, None] * planes + cell_of_bins(bins, groups, image))

    def pixels(self, y: Tensor, x: Tensor, present: Tensor) -> Tensor:
        """Zeros where not `present`."""
        return self._table.read(self._start + y * self._sizes[1] + x, present)

    def samples(self, positions: Sequence[Tensor], *, clamps: bool = True) -> Tensor:
        taps = linear_taps(positions[0], self._sizes[0], clamps=clamps)
        for position, size in zip(positions[1:], self._sizes[1:], strict=True):
            starts, along = [tap.pixel * size for tap in taps], linear_taps(position, size, clamps=clamps)
            taps = [
                Tap(start + inner.pixel, outer.weight * inner.weight)
                for start, outer in zip(starts, taps, strict=True)
                for inner in along
            ]
        return self._table.blend(Tap(self._start + pixel, weight) for pixel, weight in taps)
