"""Maps and their scales as the other libraries take them.

The operators also take uint8, bool and pairs of scales. A program that relied on that here would fail wherever a call
falls back to the original.
"""

from torch import Tensor

from roi_ops import _arguments as check
from roi_ops._arguments import is_scripting


def floating(input: Tensor, name: str = "input") -> Tensor:
    """TorchScript can compile it."""
    if not is_scripting():
        check.tensor(input, name)
    if not input.is_floating_point():
        raise TypeError(f"{name} must be float32, float64, float16 or bfloat16, but is {input.dtype}")
    return input


def scale(value: float, name: str = "spatial_scale") -> float:
    return check.number(value, name)


def alike(maps: list[Tensor], name: str) -> list[Tensor]:
    """In the dtype of the first, since autocast can give the layers of a pyramid different ones."""
    return [floating(feature, name).to(maps[0].dtype) for feature in maps]
