"""Measures one call on a device, and the least time in which that device could move its bytes."""

import contextlib
import math
import mmap
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import torch

Call = Callable[[], Sequence[torch.Tensor]]
Sample = TypeVar("Sample")

MIN_REPEATS = 3
PATIENCE = 10  # budgets after which a slow call is let off its remaining repeats


@dataclass(frozen=True)
class Reading:
    seconds: float
    host_seconds: float | None = None
    scratch_bytes: int | None = None


class Meter(Protocol):
    bandwidth: float  # bytes a second, read plus written, of a large copy
    turns: int  # that two close contenders take, so that drift in the device's speed hits both alike

    def read(self, call: Call, wall_time: bool = False, turns: int = 1) -> Reading:
        """Measures a call that has run before. Wall time lasts until both the host and the device have finished.

        This is one of `turns` readings, which share the budget.
        """

    def floor(self, bytes_read: int, results: Sequence[torch.Tensor]) -> float:
        """Seconds to read that much, and to allocate and write tensors like the results."""


def _samples(sample: Callable[[], Sample], budget: float, least: int = MIN_REPEATS) -> list[Sample]:
    """As many as fit in `budget` seconds."""
    start = time.perf_counter()
    samples = []
    while True:
        samples.append(sample())
        spent = time.perf_counter() - start
        if spent >= (budget if len(samples) >= least else PATIENCE * budget):
            return samples


def median_of(sample: Callable[[], float], budget: float, least: int = MIN_REPEATS) -> float:
    return statistics.median(_samples(sample, budget, least))


def _wall_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    del result  # held until now, so that freeing it is not timed
    return seconds


def synchronized_seconds(call: Callable[[], object], device: str) -> float:
    """Wall time of a call, from an idle device until it is idle again."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    return _wall_seconds(lambda: (call(), synchronize()))


def cuda_waits(call: Callable[[], object]) -> int:
    """How often a call waits for the device, as far as torch's debug mode sees."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return sum("called a synchronizing CUDA operation" in str(warning.message) for warning in caught)


class CpuMeter:
    DEFAULT_BUDGET = 0.5
    turns = 31
    _PROBE_BYTES = 256 << 20
    _PROBE_BUDGETS = 6  # long enough to outlast a spell in which a virtual machine's host has taken its free pages
    _RECYCLED_BYTES = 32 << 20  # malloc reuses blocks up to this size, so they need not be fresh pages

    def __init__(self, budget: float | None = None) -> None:
        self._budget = self.DEFAULT_BUDGET if budget is None else budget
        source = torch.ones(self._PROBE_BYTES // 4)
        copy = partial(source.clone().copy_, source)
        self.bandwidth = 2 * source.nbytes / min(_wall_seconds(copy) for _ in range(5))
        first_touch = min(self._first_touch_seconds(huge_pages) for huge_pages in (False, True))
        self._first_touch_per_byte = first_touch / self._PROBE_BYTES

    def read(self, call: Call, wall_time: bool = False, turns: int = 1) -> Reading:
        return Reading(median_of(partial(_wall_seconds, call), self._budget / turns, math.ceil(MIN_REPEATS / turns)))

    def floor(self, bytes_read: int, results: Sequence[torch.Tensor]) -> float:
        written = [result.nbytes for result in results]
        fresh = sum(size for size in written if size > self._RECYCLED_BYTES)
        return (bytes_read + sum(written)) / self.bandwidth + fresh * self._first_touch_per_byte

    def _first_touch_seconds(self, huge_pages: bool) -> float:
        """How much longer the first fill of new pages takes than the second."""

        def fill_twice() -> tuple[float, float]:
            pages = mmap.mmap(-1, self._PROBE_BYTES, flags=mmap.MAP_PRIVATE)
            if huge_pages:
                with contextlib.suppress(AttributeError, OSError):  # the system has none
                    pages.madvise(mmap.MADV_HUGEPAGE)
            fill = partial(torch.frombuffer(pages, dtype=torch.float32).fill_, 1.0)
            return _wall_seconds(fill), _wall_seconds(fill)

        first, second = zip(*_samples(fill_twice, self._PROBE_BUDGETS * self._budget), strict=True)
        return max(min(first) - min(second), 0.0)


class CudaMeter:
    """Times the device with events, and the host apart.

    Each repeat queues behind reads of a buffer far larger than the L2 cache. They evict the inputs and leave no
    dirty lines for the call to write back, and they last until the host has queued the whole call, so that the
    device never waits for a launch. A call that synchronises still pays for the waits that it causes.
    """

    DEFAULT_BUDGET = 0.05
    turns = 1
    _FLUSH_BYTES = 1 << 30
    _LONGEST_LEAD = 2e-3  # a call that holds the host for longer is waiting for the device

    def __init__(self, budget: float | None = None) -> None:
        self._budget = self.DEFAULT_BUDGET if budget is None else budget
        event = partial(torch.cuda.Event, enable_timing=True)
        self._start, self._end = event(), event()
        self._flush = torch.rand(self._FLUSH_BYTES // 4, device="cuda")
        copy = partial(torch.empty_like(self._flush).copy_, self._flush)
        self.bandwidth = 2 * self._FLUSH_BYTES / min(self._device_seconds(copy, flushes=1) for _ in range(20))

    def read(self, call: Call, wall_time: bool = False, turns: int = 1) -> Reading:
        scratch_bytes = self._scratch_bytes(call)
        host_seconds = median_of(partial(self._host_seconds, call), self._budget / 4)
        if wall_time:
            seconds = median_of(partial(synchronized_seconds, call, "cuda"), self._budget / turns)
            return Reading(seconds, host_seconds, scratch_bytes)
        lead = min(2 * host_seconds, self._LONGEST_LEAD)
        flushes = 1 + math.floor(lead * self.bandwidth / self._FLUSH_BYTES)
        seconds = median_of(partial(self._device_seconds, call, flushes), self._budget / turns)
        return Reading(seconds, host_seconds, scratch_bytes)

    def floor(self, bytes_read: int, results: Sequence[torch.Tensor]) -> float:
        return (bytes_read + sum(result.nbytes for result in results)) / self.bandwidth

    def _device_seconds(self, call: Callable[[], object], flushes: int) -> float:
        for _ in range(flushes):
            self._flush.sum()
        self._start.record()
        call()
        self._end.record()
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1e3

    @staticmethod
    def _host_seconds(call: Call) -> float:
        torch.cuda.synchronize()
        return _wall_seconds(call)

    @staticmethod
    def _scratch_bytes(call: Call) -> int:
        """Peak memory beyond the results, before the allocator's rounding."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        result_bytes = sum(result.nbytes for result in call())
        return max(int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before) - result_bytes, 0)


METERS: dict[str, Callable[[float | None], Meter]] = {"cpu": CpuMeter, "cuda": CudaMeter}
