"""Long runs hold on to no memory."""

import ctypes
import gc
import math
import sys
from itertools import pairwise

import pytest
import torch
from harness.calls import incoming_gradient
from harness.table import OPERATORS

pytestmark = pytest.mark.slow

STEPS = 10_000  # each a forward and a backward pass of one operator
STRETCHES = 10
ROUNDS = math.ceil(STEPS / STRETCHES / len(OPERATORS))  # through all operators, in a stretch
SMALLEST_BLOCK = 16  # bytes, of malloc and of Python

PROCESS = ctypes.CDLL(None)


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before_mapped", ctypes.c_uint * 4),
        ("mapped", ctypes.c_uint),
        ("before_used", ctypes.c_uint * 2),
        ("used", ctypes.c_uint),
        ("rest", ctypes.c_uint * 2),
    )


def malloc_bytes():
    """Bytes in use, modulo 2**32. Unlike the resident size, this ignores what the allocator keeps for later."""
    if hasattr(PROCESS, "__sanitizer_get_current_allocated_bytes"):
        return PROCESS["__sanitizer_get_current_allocated_bytes"]()
    PROCESS.mallinfo.restype = MallocInfo
    info = PROCESS.mallinfo()
    return info.used + info.mapped


def bytes_in_use(device):
    gc.collect()
    on_device = 0
    if device == "cuda":
        torch.cuda.synchronize()
        on_device = torch.cuda.memory_allocated()
    return {"malloc": malloc_bytes(), "Python": sys.getallocatedblocks() * SMALLEST_BLOCK, "device": on_device}


def leaking(one_round, device):
    """The kinds of memory that grow in every stretch of a run. A cache that fills up grows in only some."""
    readings = []
    for _ in range(STRETCHES + 1):
        for _ in range(ROUNDS):
            one_round()
        readings.append(bytes_in_use(device))

    def least_growth(kind):
        changes = (after[kind] - before[kind] for before, after in pairwise(readings))
        return min(ctypes.c_int32(change).value for change in changes)

    return [kind for kind in readings[0] if least_growth(kind) >= ROUNDS * SMALLEST_BLOCK]


def test_steps_leak_nothing(device):
    calls = [operator.sample().to(device) for operator in OPERATORS]
    gradients = [incoming_gradient(call.outputs()[0]) for call in calls]

    def one_round():
        for call, gradient in zip(calls, gradients, strict=True):
            # Fresh arguments, so that a reference to them that is never dropped shows too.
            call.map(torch.clone).results(gradient.clone().to)

    assert leaking(one_round, device) == []


def test_a_leak_of_one_small_tensor_a_round_is_seen(device):
    kept = []

    def leak():
        kept.append(torch.zeros(1, device=device))

    # What earlier tests left to be freed hides so small a leak, until it has been used up.
    for _ in range(4):
        if "malloc" in (kinds := leaking(leak, device)):
            break
    assert "malloc" in kinds
    assert ("device" in kinds) == (device == "cuda")
