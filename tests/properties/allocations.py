import math

import torch
from harness.calls import flatten
from torch.utils._python_dispatch import TorchDispatchMode

MOST_ELEMENTS = 2**20  # of one tensor, so 16 MB at the most

BELOW_PYTHON = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)


class TooLargeError(Exception):
    pass


def tensors_among(values):
    return [value for value in flatten(values) if torch.is_tensor(value)]


def refuse_more_than_the_cap(elements):
    if elements > MOST_ELEMENTS:
        raise TooLargeError


def elements_made_by(op, args):
    named = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False))
    largest = max((tensor.numel() for tensor in tensors_among(args)), default=0)
    if "size" in named:
        return math.prod(named["size"])
    return largest * math.prod(named.get("repeats", []))


class WatchedAllocations(TorchDispatchMode):
    """Caps the tensors that the operators make inside their kernels, and fills the uninitialised ones with a byte."""

    def __init__(self, byte):
        super().__init__()
        self.byte = byte

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.namespace == "roi_ops":
            keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
            for tensor in tensors_among(args):
                keys = keys | torch._C._dispatch_keys(tensor)
            with self:
                return op.redispatch(keys & BELOW_PYTHON, *args, **kwargs)
        if not op.is_view:
            refuse_more_than_the_cap(elements_made_by(op, args))
        result = op(*args, **kwargs)
        if op.overloadpacket is torch.ops.aten.empty and result.numel() and not result.is_meta:
            result.untyped_storage().fill_(self.byte)
        return result
