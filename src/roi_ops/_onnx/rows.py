"""The rows of a box table. A graph cannot raise, so bad rows give NaN, as they do on CUDA."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from roi_ops._library import FAR_AWAY


def compute_dtype(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)


def coordinate_dtype(boxes: Tensor) -> torch.dtype:
    """That of NMS and IoU. float32 would round integers from 2**24 on."""
    return torch.float32 if boxes.dtype == torch.float32 or boxes.element_size() <= 2 else torch.float64


def as_float32(value: float) -> float:
    rounded: float = struct.unpack("f", struct.pack("f", value))[0]
    return rounded


def constant(value: float, like: Tensor) -> Tensor:
    """The exporter rounds Python numbers to float32, so a float64 is added up from parts that survive that."""
    head = as_float32(max(min(value, FAR_AWAY), -FAR_AWAY))
    part = like.new_full((1,), head)
    exact = like.dtype != torch.float64 or head == value or abs(head) in (0, FAR_AWAY)
    return part if exact else part + constant(value - head, like)


def constants(values: Sequence[float], like: Tensor) -> Tensor:
    # In some versions of torch, a graph that is being decomposed cannot take up a torch.tensor.
    return torch.cat([constant(value, like) for value in values])


def threshold_for(value: float, values: Tensor) -> Tensor:
    """As the dtype of `values` would hold it, in the dtype that they are computed in."""
    like = values.new_empty(0, dtype=compute_dtype(values))
    if abs(value) <= FAR_AWAY:
        held = constant(value, like)
    else:
        held = like.new_full((1,), value if abs(value) <= torch.finfo(torch.float32).max else value * math.inf)
    return held.to(values.dtype).to(like.dtype)


def all_finite(values: Tensor, dim: int) -> Tensor:
    # Runtimes have few reductions of bool.
    return (values.abs() < torch.inf).long().sum(dim % values.dim()) == values.shape[dim]


def saturated(coordinates: Tensor) -> Tensor:
    return coordinates.clamp(-FAR_AWAY, FAR_AWAY)


def for_bins(of_boxes: Tensor) -> Tensor:
    return of_boxes.view(-1, 1, 1, 1)


def image_column(boxes: Tensor) -> Tensor:
    return boxes[:, 0].to(compute_dtype(boxes))


@dataclass(frozen=True)
class Rows:
    """Boxes that are all safe to pool. Those that are not `pooled` are stand-ins, whose results `finish` replaces."""

    image: Tensor  # (K,) int64
    coordinates: Tensor  # (K, columns - 1), finite
    pooled: Tensor  # (K,) bool
    padding: Tensor  # (K,) bool
    dtype: torch.dtype  # of the result

    @classmethod
    def of(cls, boxes: Tensor, features: Tensor) -> "Rows":
        image, coordinates = image_column(boxes), boxes[:, 1:]
        coordinates = coordinates.to(torch.promote_types(compute_dtype(features), coordinates.dtype))
        pooled = (image >= 0) & (image < features.shape[0]) & all_finite(coordinates, 1)
        coordinates = saturated(torch.where(pooled[:, None], coordinates, 0)).to(compute_dtype(features))
        dtype = features.dtype if features.is_floating_point() else torch.float32
        return cls(torch.where(pooled, image, 0).long(), coordinates, pooled, image == -1, dtype)

    def only(self, kept: Tensor) -> "Rows":
        return replace(self, pooled=self.pooled & kept)

    def on_each_part_of_image(self, parts: int) -> "Rows":
        """Each row `parts` times, for maps whose images have each been split into so many."""
        count, device = self.image.shape[0], self.image.device
        row = torch.arange(count, device=device)[:, None].expand(count, parts).flatten()
        image = (self.image[:, None] * parts + torch.arange(parts, device=device)).flatten()
        coordinates, pooled, padding = (
            own.index_select(0, row) for own in (self.coordinates, self.pooled, self.padding)
        )
        return Rows(image, coordinates, pooled, padding, self.dtype)

    def finish(self, bins: Tensor) -> Tensor:
        blank = torch.where(self.padding, 0.0, torch.nan).to(bins.dtype)
        return torch.where(for_bins(self.pooled), bins, for_bins(blank)).to(self.dtype)

    def finish_argmax(self, argmax: Tensor) -> Tensor:
        return torch.where(for_bins(self.pooled), argmax, -1).int()
