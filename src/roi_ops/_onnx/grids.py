"""The samples of all boxes as one list, and their reduction to bins.

An entry of the list is a box with a place in its grid, and stands for that sample of each of the box's bins. So boxes
with grids of different sizes need no padding to the largest.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from roi_ops._onnx.arithmetic import quotient, summable, unfused, whole_quotient
from roi_ops._onnx.maps import of_own_map
from roi_ops._onnx.rows import Rows, constants, for_bins

# A runtime visits every sample of an adaptive grid, on the map or not, so one wild box could exhaust its memory.
_MOST_MAP_AREAS = 16
_MOST_PIXELS = 2**20


def without_vast(
    rows: Rows, extent: Tensor, ratios: Sequence[int], features: Sequence[Tensor], level: Tensor | None = None
) -> Rows:
    """Leaves out the boxes whose adaptive grid is too large to visit."""
    if min(ratios) > 0:
        return rows
    first, *others = (side for side, ratio in zip(extent.clamp(min=1).unbind(1), ratios, strict=True) if ratio <= 0)
    area = math.prod(others, start=first)
    pixels = of_own_map([math.prod(feature.shape[2:]) for feature in features], rows.image if level is None else level)
    return rows.only((area <= _MOST_PIXELS) | (area / _MOST_MAP_AREAS <= pixels))


class Grids:
    """`counts` is (K, axes): the samples along each axis of a bin of each box. `each` is their product, if fixed."""

    def __init__(self, counts: Tensor, each: int | None = None) -> None:
        self._each = each
        outer, *inner = counts.unbind(1)
        self.sizes = math.prod(inner, start=outer)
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
        self.places = [self.number]  # of each entry, along each axis of its grid
        for count in map(self.spread, reversed(inner)):
            before = whole_quotient(self.places[0], count)
            self.places[:1] = before, self.places[0] - before * count

    @classmethod
    def fixed(cls, ratios: Sequence[int], like: Tensor) -> "Grids":
        """The same grid for each row of `like`, which is (K, axes)."""
        return cls(constants(ratios, like).long().expand(like.shape), math.prod(ratios))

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


def for_axes(values: Tensor) -> Sequence[Tensor]:
    """Each column of (K, axes), in a shape that broadcasts to (K, *bins)."""
    return values[(..., *[None] * values.shape[1])].unbind(1)


def bin_starts(start: Tensor | None, bin: Tensor, bins: Sequence[int]) -> list[Tensor]:
    """From (K, axes) to a tensor for each axis, such as (K, PH, 1) and (K, 1, PW). `start` defaults to 0."""
    starts = []
    for axis, (size, count) in enumerate(zip(for_axes(bin), bins, strict=True)):
        index = torch.arange(count, device=bin.device).to(bin.dtype).view(count, *[1] * (len(bins) - 1 - axis))
        starts.append(unfused(index * size))
    return starts if start is None else [first + own for first, own in zip(for_axes(start), starts, strict=True)]


def _samples_in_bins(bin: Tensor, ratios: Sequence[int], pooled: Tensor) -> tuple[Grids, Sequence[Tensor]]:
    """RoIAlign's grids in bins of the sizes (K, axes), and along each axis how far into its bin a sample lies."""
    given = constants(ratios, bin)
    if min(ratios) > 0:
        grids, counts = Grids.fixed(ratios, bin), given
    else:
        counts = torch.where(pooled[:, None], torch.where(given > 0, given, bin.ceil().clamp(min=0)), 0)
        grids = Grids(counts.long())
        counts = grids.spread(counts)
    # The kernels' order of operations, which decides on which side of the border a sample falls.
    return grids, for_axes(quotient((torch.stack(grids.places, 1).to(bin.dtype) + 0.5) * grids.spread(bin), counts))


def sample_grids(
    start: Tensor | None,
    extent: Tensor,
    bins: Sequence[int],
    ratios: Sequence[int],
    pooled: Tensor,
    shifts: Sequence[Tensor] = (),
) -> tuple[Grids, list[Tensor]]:
    """RoIAlign's grids on (K, axes) boxes, and the samples' positions, such as y (T, PH, 1) and x (T, 1, PW).

    `shifts` move the bins, by a (K, *bins) for each axis.
    """
    bin = quotient(extent, constants(bins, extent))
    origins = bin_starts(start, bin, bins)
    if shifts:
        origins = [origin + shift for origin, shift in zip(origins, shifts, strict=True)]
    grids, in_bin = _samples_in_bins(bin, ratios, pooled)
    return grids, [grids.spread(origin) + sample for origin, sample in zip(origins, in_bin, strict=True)]
