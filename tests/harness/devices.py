import ctypes
import gc
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

LIBC, PR_SET_THP_DISABLE = ctypes.CDLL(None), 41

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))

on_cpu = pytest.mark.parametrize("device", ["cpu"])
on_cuda = pytest.mark.parametrize("device", [CUDA])


@contextmanager
def setting(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def deterministic_algorithms(enabled=True):
    return setting(torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, enabled)


def thread_count(count):
    return setting(torch.get_num_threads, torch.set_num_threads, count)


def no_host_synchronisation():
    return setting(torch.cuda.get_sync_debug_mode, torch.cuda.set_sync_debug_mode, "error")


@contextmanager
def steady_resident_memory():
    """Huge pages would round each block up to 2 MB."""
    LIBC.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    try:
        yield
    finally:
        LIBC.prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)


@contextmanager
def no_garbage_collection():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


@no_garbage_collection()  # collected tensors would count as scratch
def with_scratch_bytes(function, device):
    """The function's result, and the most memory that it held beyond what it kept."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        # Autograd's own thread lets go of the gradients a little later, which may be during the next measurement.
        with torch.autograd.set_multithreading_enabled(False):
            result = function()
        statistics = torch.cuda.memory_stats()
        return result, statistics["requested_bytes.all.peak"] - statistics["requested_bytes.all.current"]
    # The engines also allocate past torch, so this asks the kernel. Freed memory has to go back to it first.
    with steady_resident_memory():
        LIBC.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        mapped = resident_bytes("RssFile")
        result = function()
        LIBC.malloc_trim(0)
        # Pages of libraries that the system reclaims meanwhile are not scratch.
        reclaimed = max(mapped - resident_bytes("RssFile"), 0)
        return result, resident_bytes("VmHWM") - resident_bytes("VmRSS") - reclaimed
