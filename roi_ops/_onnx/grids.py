"""The samples of all boxes as one list, and their reduction to bins.

An entry of the list is a box with a place in its grid, and stands for that sample of each of the box's bins. So boxes
with grids of different sizes need no padding to the largest.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import quotient, summable, unfused, whole_quotient
from roi_ops._onnx.rows import constants, for_bins

# A runtime visits every sample of an adaptive grid, on the map or not, so one wild box could exhaust its memory.
_MOST_MAP_AREAS = 16
_MOST_PIXELS = 2**20


def is_vast(extent: Tensor, ratios: Sequence[int], map_pixels: Tensor | int) -> Tensor:
    """Whether the adaptive grid of each (height, width) is too large to visit."""
    height, width = extent.clamp(min=1).unbind(1)
    area = (height if ratios[0] <= 0 else 1) * (width if ratios[1] <= 0 else torch.ones_like(width))
    return (area > _MOST_PIXELS) & (area / _MOST_MAP_AREAS > map_pixels)


class Grids:
    """`counts` is (K, 2): the rows and columns of samples in a bin of each box. `each` is their product, if fixed."""

    def __init__(self, counts: Tensor, each: int | None = None) -> None:
        self._each = each
        rows, columns = counts.unbind(1)
        self.sizes = rows * columns
        boxes, device = counts.shape[0], counts.device
        if each is not None:
            self.box = torch.arange(boxes, device=device)[:, None].expand(boxes, each).flatten()
            self.number = torch.arange(each, device=device).expand(boxes, each).flatten()
        else:
            ends = self.sizes.cumsum(0)
            total: int = self.sizes.sum().item()  # type: ignore[assignment]
            torch._check(total >= 0)
            # An entry belongs to the box after all those that end at or before it.
            endings = ends.new_zeros(total + 1).scatter_add(0, ends, torch.ones_like(ends))
            self.box = endings.cumsum(0).narrow(0, 0, total)
            self.number = torch.arange(total, device=device) - self.spread(ends - self.sizes)
        columns = self.spread(columns)
        self.row = whole_quotient(self.number, columns)
        self.column = self.number - self.row * columns

    def spread(self, of_boxes: Tensor) -> Tensor:
        return of_boxes.index_select(0, self.box)

    def sum(self, values: Tensor) -> Tensor:
        """From (T, PH, PW, C) to (K, C, PH, PW), as the other reductions are."""
        terms = summable(values, self._each)
        if self._each is not None:
            sums = self._by_box(terms, self._each).sum(1)
        else:
            sums = self._filled(terms, 0).scatter_add(0, self._box_of(terms), terms)
        return _channels_first(sums.to(values.dtype))

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / for_bins(self.sizes.clamp(min=1).to(values.dtype))

    def max(self, values: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """The greatest value and the least of the `numbers` that have it; 0 and -1 for a box with no samples."""
        greatest = self._greatest(values)
        # Runtimes reduce few integer types.
        rivals = torch.where(values == self.spread(greatest), -numbers.double()[..., None], -torch.inf)
        argmax = -self._greatest(rivals)
        sampled = for_bins(self.sizes > 0)
        argmax = torch.where(argmax < torch.inf, argmax, -1).long()
        return _channels_first(torch.where(sampled, greatest, 0)), _channels_first(argmax)

    def _greatest(self, values: Tensor) -> Tensor:
        if self._each is not None:
            return self._by_box(values, self._each).amax(1)
        return self._filled(values, -torch.inf).scatter_reduce(0, self._box_of(values), values, "amax")

    def _by_box(self, values: Tensor, each: int) -> Tensor:
        return values.reshape(self.sizes.shape[0], each, *values.shape[1:])

    def _filled(self, values: Tensor, value: float) -> Tensor:
        return values.new_full((self.sizes.shape[0], *values.shape[1:]), value)

    def _box_of(self, values: Tensor) -> Tensor:
        return for_bins(self.box).expand(values.shape)


def _channels_first(bins: Tensor) -> Tensor:
    return bins.permute(0, 3, 1, 2)


def sample_grids(
    start: Tensor, extent: Tensor, bins: Sequence[int], ratios: Sequence[int], pooled: Tensor
) -> tuple[Grids, Tensor, Tensor]:
    """RoIAlign's grids on boxes of (K, 2) pairs (y, x), with the samples' y (T, PH, 1) and x (T, 1, PW)."""
    bin = quotient(extent, constants(bins, extent))
    if min(ratios) > 0:
        counts = constants(ratios, bin).expand(bin.shape)
        grids = Grids(counts.long(), ratios[0] * ratios[1])
    else:
        given = constants(ratios, bin)
        counts = torch.where(pooled[:, None], torch.where(given > 0, given, bin.ceil().clamp(min=0)), 0)
        grids = Grids(counts.long())
    start, bin, counts = (grids.spread(values) for values in (start, bin, counts))
    # The kernels' order of operations, which decides on which side of the border a sample falls.
    in_bin = quotient((torch.stack([grids.row, grids.column], 1).to(bin.dtype) + 0.5) * bin, counts)

    def positions(axis: int) -> Tensor:
        origin, size, sample = (values[:, axis : axis + 1] for values in (start, bin, in_bin))
        index = torch.arange(bins[axis], device=size.device).to(size.dtype)
        return origin + unfused(index * size) + sample

    return grids, positions(0)[:, :, None], positions(1)[:, None, :]
