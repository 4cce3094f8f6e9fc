"""Tells the compiler that the length of nms's result depends on data, which a Meta kernel in C++ cannot say."""

from typing import Any

import torch
from torch import Tensor

from roi_ops import _library  # noqa: F401 (defines the operators)

# It checks the arguments and gives the greatest length. Registering the fake kernel takes its place.
_meta_kernel = torch.library.get_kernel("roi_ops::nms", "Meta")


def _longest_result(*arguments: Any) -> Tensor:
    indices: Tensor = _meta_kernel.call_boxed(torch.DispatchKeySet(torch.DispatchKey.Meta), *arguments)
    return indices


def _nms(boxes: Tensor, *others: Any) -> Tensor:
    try:
        context = torch.library.get_ctx()
    except RuntimeError:  # plain meta tensors, which have no unknown sizes
        return _longest_result(boxes, *others)
    # A fake tensor names a real device, on which the kernel would run its engine.
    most = _longest_result(
        *(value.to("meta") if isinstance(value, Tensor) else value for value in (boxes, *others))
    ).shape[0]
    if isinstance(most, int) and most == 0:
        return boxes.new_empty(0, dtype=torch.int64)
    length = context.new_dynamic_size()
    torch._check(length <= most)
    return boxes.new_empty(length, dtype=torch.int64)


torch.library.register_fake("roi_ops::nms", _nms, allow_override=True)
