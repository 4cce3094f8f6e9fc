"""Tells the compiler that the results of NMS have a length that depends on data, which a Meta kernel cannot say."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from roi_ops import _library  # noqa: F401 (defines the operators)


def _of_unknown_length(meta_kernel: Any, boxes: Tensor, *others: Any) -> Any:
    """The Meta kernel checks the arguments and gives the greatest length. The fake kernel takes its place."""
    longest = partial(meta_kernel.call_boxed, torch.DispatchKeySet(torch.DispatchKey.Meta))
    try:
        context = torch.library.get_ctx()
    except RuntimeError:  # plain meta tensors, which have no unknown sizes
        return longest(boxes, *others)
    # A fake tensor names a real device, on which the kernel would run its engine.
    found = longest(*(value.to("meta") if isinstance(value, Tensor) else value for value in (boxes, *others)))
    results = (found,) if isinstance(found, Tensor) else found
    length = most = results[0].shape[0]
    if not (isinstance(most, int) and most == 0):
        length = context.new_dynamic_size()
        torch._check(length <= most)
    results = tuple(boxes.new_empty(length, dtype=result.dtype) for result in results)
    return results[0] if isinstance(found, Tensor) else results


for _name in ("roi_ops::nms", "roi_ops::soft_nms"):
    _kernel = torch.library.get_kernel(_name, "Meta")
    torch.library.register_fake(_name, partial(_of_unknown_length, _kernel), allow_override=True)
