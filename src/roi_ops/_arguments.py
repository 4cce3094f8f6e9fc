"""Turns the forms that arguments may take in Python into the one that the operators take.

Only Python types are checked here. Shapes, dtypes and values are checked by the operators themselves. The usual
type of an argument returns at once, since a small call takes only a few times as long as these checks.
"""

import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from roi_ops._library import MAX_COUNT
from roi_ops._torch import tracing

if TYPE_CHECKING:
    Tensors = Sequence[Tensor]

    def is_scripting() -> bool: ...

else:
    Tensors = list[Tensor]  # TorchScript has no Sequence
    is_scripting = torch.jit.is_scripting  # which torch does not declare to type checkers

Boxes = Tensor | Tensors
PerAxis = int | Sequence[int]
Scale = float | Sequence[float]

_T = TypeVar("_T")
_PYTHON = (int, float, bool, list, tuple, torch.SymInt, torch.SymFloat)
_INTEGERS = (int, torch.SymInt, numbers.Integral)
_NUMBERS = (float, int, torch.SymFloat, torch.SymInt, numbers.Real)


def _wrong_type(name: str, expected: str, value: object) -> TypeError:
    came = "a tensor" if isinstance(value, Tensor) else f"{type(value).__name__} {value!r:.60}"
    return TypeError(f"{name} must be {expected}, but is {came}")


def plain(value: Any) -> Any:
    """A number or a row of numbers from numpy or torch as Python's own, which cannot overflow. Others stay."""
    if type(value) in _PYTHON or getattr(value, "ndim", 2) > 1:
        return value
    if isinstance(value, Tensor) and (value.requires_grad or value.is_meta):
        return value  # to be refused, since no setting gets a gradient
    return value.tolist()


def instance(value: _T, kind: type, name: str) -> _T:
    if not isinstance(value, kind):
        raise _wrong_type(name, f"a {kind.__name__}", value)
    return value


def optional(convert: Callable[[_T, str], _T], value: _T | None, name: str) -> _T | None:
    return None if value is None else convert(value, name)


def tensor(value: Tensor, name: str) -> Tensor:
    if instance(value, Tensor, name).is_nested:
        raise TypeError(f"{name} must be a dense tensor, but is nested")
    return value


def tensors(values: Sequence[Tensor], name: str) -> list[Tensor]:
    if not isinstance(values, (list, tuple)):
        raise _wrong_type(name, "a list or tuple of tensors", values)
    return [tensor(value, f"{name}[{index}]") for index, value in enumerate(values)]


def flag(value: bool, name: str) -> bool:
    if type(value) is bool:
        return value
    value = plain(value)
    if not isinstance(value, int):
        raise _wrong_type(name, "a bool", value)
    return bool(value)


def memory_format(value: torch.memory_format) -> torch.memory_format:
    return instance(value, torch.memory_format, "memory_format")


def integer(value: int, name: str) -> int:
    if type(value) is int and -(2**63) < value < 2**63:
        return value
    if tracing.is_size(value):
        return tracing.Size.of(value)
    value = plain(value)
    if not isinstance(value, _INTEGERS):
        raise _wrong_type(name, "an int", value)
    if type(value) is int and not -(2**63) < value < 2**63:
        raise ValueError(f"{name} must fit in 64 bits, but is {value}")
    return value


def positive(value: int, name: str) -> int:
    value = integer(value, name)
    if value < 1:
        raise ValueError(f"{name} must be at least 1, but is {value}")
    return value


def number(value: float, name: str) -> float:
    if type(value) is float:
        return value
    value = plain(value)
    if not isinstance(value, _NUMBERS):
        raise _wrong_type(name, "a number", value)
    return float(value)


def number_list(values: Sequence[float], name: str) -> list[float]:
    values = plain(values)
    if not isinstance(values, (list, tuple)):
        raise _wrong_type(name, "a list or tuple of numbers", values)
    return [number(value, name) for value in values]


def scale(value: Scale, name: str = "spatial_scale") -> list[float]:
    """One scale for both axes, or those of y and x."""
    if type(value) is float:
        return [value]
    value = plain(value)
    if not isinstance(value, (list, tuple)):
        return [number(value, name)]  # type: ignore[arg-type]
    if len(value) != 2:
        raise ValueError(f"{name} must be a number or a pair (sy, sx), but is {value}")
    return [number(entry, name) for entry in value]


def rotated_scale(value: float, name: str = "spatial_scale") -> float:
    value = plain(value)
    if isinstance(value, (list, tuple)):
        raise ValueError(f"{name} must be one number for rotated boxes, which a pair would shear, but is {value}")
    return number(value, name)


def per_map(convert: Callable[[Any, str], _T], values: Sequence[Any], name: str = "spatial_scales") -> list[_T]:
    values = [plain(row) for row in values] if getattr(values, "ndim", 0) == 2 else plain(values)
    if not isinstance(values, (list, tuple)):
        raise _wrong_type(name, "a list or tuple of numbers", values)
    return [convert(value, name) for value in values]


def pyramid_scales(values: Sequence[Scale], name: str = "spatial_scales") -> list[list[float]]:
    """As `scale`, with a list in place of each number."""
    scales = per_map(scale, values, name)
    y = [own[0] for own in scales]
    return [y, [own[-1] for own in scales]] if any(len(own) == 2 for own in scales) else [y]


def entries(value: Any) -> Any:
    """As `plain`, but the sizes in a trace stay tensors."""
    if type(value) in _PYTHON:
        return value
    if isinstance(value, Tensor) and tracing.is_tracing() and value.dtype == torch.int64 and value.dim() <= 1:
        return value.unbind() if value.dim() == 1 else value
    return plain(value)


def per_axis(value: PerAxis, name: str, axes: int = 2) -> list[int]:
    if type(value) is int:
        return [integer(value, name)] * axes
    value = entries(value)
    if not isinstance(value, (list, tuple)):
        return [integer(value, name)] * axes  # type: ignore[arg-type]
    if len(value) != axes:
        raise ValueError(f"{name} must be an int or {axes} ints, one for each axis, but is {value}")
    return tracing.alike([integer(entry, name) for entry in value])


def shape_text(tensor: Tensor) -> str:
    if is_scripting():
        return str(tensor.shape)
    else:
        return str(tuple(tensor.shape))


def first_map(features: Tensors) -> Tensor:
    if len(features) == 0:
        raise ValueError("features must hold at least one map, but is empty")
    return features[0]


def box_count(count: int, name: str) -> None:
    """For boxes that are converted before the operator sees them, since that would first copy them all."""
    if type(count) is int and not torch.compiler.is_compiling() and count > MAX_COUNT:
        raise ValueError(f"{name} must have at most {MAX_COUNT} rows, but has {count}")


def box_columns(boxes: Tensor, name: str, rotated: bool, has_angle_options: bool) -> None:
    """A fifth column is often a score, so it is an angle only where the call says so. TorchScript can compile it."""
    columns = boxes.shape[-1] if boxes.dim() > 1 else 0
    if columns == 5 and not (rotated or has_angle_options):
        raise ValueError(
            f"{name} has 5 columns, which could be (x1, y1, x2, y2, score) or (centre x, centre y, width, height, "
            f"angle). Pass {name}[..., :4] for the first, or rotated=True for the second"
        )
    if columns == 4 and rotated:
        raise ValueError(f"{name} must have 5 columns, since rotated is True, but has shape {shape_text(boxes)}")


def angle_options(
    boxes: Tensor, name: str, rotated: bool, degrees: bool | None, clockwise: bool | None
) -> tuple[bool, bool]:
    """`degrees` and `clockwise` as NMS and IoU take them, after checking that they suit the boxes."""
    has_options = degrees is not None or clockwise is not None
    tracing.untraced(box_columns, boxes, name, flag(rotated, "rotated"), has_options)
    return degrees is not None and flag(degrees, "degrees"), clockwise is not None and flag(clockwise, "clockwise")


def _check_box_list(boxes: Tensors, values: int, name: str) -> None:
    if not isinstance(boxes, (list, tuple)):
        raise _wrong_type(name, f"a (K, {values + 1}) tensor or a list of (L, {values}) tensors", boxes)
    box_count(sum([own.shape[0] for own in tensors(boxes, name) if own.dim() > 0]), name)


def box_table(
    boxes: Boxes, features: Tensor, num_images: int | None = None, values: int = 4, name: str = "boxes"
) -> Tensor:
    """The boxes as one tensor with the image before each box's `values`. By default `features` gives the images.

    TorchScript can compile it.
    """
    if isinstance(boxes, Tensor):
        if not is_scripting():
            tensor(boxes, name)
        return boxes
    if not is_scripting():
        _check_box_list(boxes, values, name)
    if num_images is None and features.dim() == (5 if values == 6 else 4):
        num_images = features.shape[0]
    if num_images is not None and len(boxes) != num_images:
        raise ValueError(f"{name} must hold a tensor for each of the {num_images} images, but holds {len(boxes)}")
    dtype = torch.float32  # at least: 16 bits would round the image index
    for image, own in enumerate(boxes):
        if own.dim() != 2 or own.shape[1] != values:
            raise ValueError(f"{name}[{image}] must have shape (L, {values}), but has shape {shape_text(own)}")
        if own.dtype == torch.bool or own.is_complex():
            raise TypeError(f"{name}[{image}] must have a float or integer dtype, but has {own.dtype}")
        if own.device != features.device:
            raise ValueError(f"{name}[{image}] must be on the device {features.device}, but is on {own.device}")
        if own.dtype in (torch.float64, torch.int64, torch.int32):
            dtype = torch.float64
    if len(boxes) == 0:
        return features.new_empty((0, values + 1), dtype=dtype)
    images = [own.new_full((own.shape[0], 1), image, dtype=dtype) for image, own in enumerate(boxes)]
    return torch.cat([torch.cat(images), torch.cat([own.to(dtype) for own in boxes])], 1)
