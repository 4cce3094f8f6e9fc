"""From the corners of upright boxes, which name x first, to their axes on a map, which name it last."""

from collections.abc import Sequence

from torch import Tensor

from roi_ops._onnx.arithmetic import unfused
from roi_ops._onnx.rows import constant, constants, saturated


def corner_scales(scales: Sequence[float], like: Tensor) -> Tensor:
    """The factor for each column of the corners, or one for all."""
    return constant(scales[0], like) if len(set(scales)) == 1 else constants(2 * [*reversed(scales)], like)


def shifted(scaled: Tensor, offset: float) -> Tensor:
    return saturated(unfused(scaled) - constant(offset, scaled) if offset else scaled)


def start_and_extent(corners: Tensor) -> tuple[Tensor, Tensor]:
    axes = corners.shape[1] // 2
    start = corners[:, :axes].flip(1)
    return start, corners[:, axes:].flip(1) - start


def placed(corners: Tensor, scales: Sequence[float], offset: float) -> tuple[Tensor, Tensor]:
    """The start and the extent, each (K, axes), in pixels of the map."""
    return start_and_extent(shifted(corners * corner_scales(scales, corners), offset))


def rounded(values: Tensor) -> Tensor:
    """Halves go away from zero, whereas ONNX's Round sends them to the even neighbour."""
    whole = values.abs().floor()
    return values.sign() * (whole + (values.abs() - whole >= 0.5).to(values.dtype))
