"""Arithmetic that rounds as the kernels' does, whatever a runtime's optimizer makes of the graph.

One rounding can move a coordinate across a floor, a ceil or the border of the map. OpenVINO turns a division into a
product with the reciprocal, fuses a product into the sum after it, and multiplies out (x + a) * b.
"""

import torch
from torch import Tensor

_PAST_ANY_COORDINATE = 2.0**120
_SHORT_SUM = 128  # terms, whose roundings in float32 stay under 1e-5 together


def unfused(values: Tensor) -> Tensor:
    """A clamp that changes no coordinate, but keeps the operations before and after it apart."""
    if values.dtype == torch.float64:  # which OpenVINO lacks
        return values
    return values.clamp(-_PAST_ANY_COORDINATE, _PAST_ANY_COORDINATE)


def _halves(values: Tensor) -> tuple[Tensor, Tensor]:
    """Veltkamp's split of float32 into two terms of 12 bits, whose products with others are exact."""
    spread = unfused(values * (2**12 + 1))
    head = spread - (spread - values)
    return head, values - head


def quotient(dividend: Tensor, count: Tensor, excess: float = 0) -> Tensor:
    """The correctly rounded quotient by a positive number: an estimate, mended by its exact remainder.

    `excess` is the part of the divisor that a float32 `count` cannot hold.
    """
    if dividend.dtype == torch.float64:  # which OpenVINO lacks
        return dividend / count
    estimate = unfused(dividend / count)
    (head, tail), (count_head, count_tail) = _halves(estimate), _halves(count)
    remainder = dividend - head * count_head - head * count_tail - tail * count_head - tail * count_tail
    return estimate + (remainder - estimate * excess if excess else remainder) / count


def whole_quotient(dividend: Tensor, divisor: Tensor) -> Tensor:
    """The exporter divides integers in float32, which can be off by one either way."""
    estimate = dividend.div(divisor, rounding_mode="trunc")
    remainder = dividend - estimate * divisor
    return estimate + (remainder >= divisor).long() - (remainder < 0).long()


def summable(values: Tensor, terms: int | None) -> Tensor:
    """In float64 unless a sum of them is known to be short, because runtimes add one term after another."""
    return values if isinstance(terms, int) and terms <= _SHORT_SUM else values.double()
