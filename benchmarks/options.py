"""The benchmark's command line, and the rows that it selects."""

import argparse
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from . import machine
from .case import DTYPES, LAYOUTS, Shape
from .meters import METERS, MIN_REPEATS, PATIENCE, CpuMeter, CudaMeter
from .operators import OPERATORS
from .results import Row


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Times roi_ops, forward and backward, beside the fastest peer and the memory floor.",
        epilog="The floor is the time to move the bytes that must move; for pasting, it is the measured time of "
        "torch.zeros for the result. Host is the time until a CUDA call returns, and wall time is that until the "
        "device has finished too. Scratch is peak memory beyond the results, over the size of the inputs plus the "
        "output. `python -m benchmarks.mask_rcnn` times a whole model.",
    )
    add = parser.add_argument
    add("--operator", nargs="+", choices=OPERATORS, metavar="NAME", help="of %(choices)s (default: all)")
    add("--workload", nargs="+", default=["*"], metavar="NAME", help="names, or patterns like 'box_*' (default: all)")
    add("--device", nargs="+", choices=METERS, default=machine.devices()[:1], help="default: the fastest")
    add(
        "--dtype",
        nargs="+",
        choices=DTYPES,
        default=["float32"],
        help="default: float32; some workloads have their own",
    )
    add("--layout", nargs="+", choices=LAYOUTS, default=list(LAYOUTS), help="default: both")
    add("--sweep", action="store_true", help="run odd shapes of RoIAlign, and growing sizes, instead")
    add("--threads", type=int, help="CPU threads (default: torch's)")
    add("--deterministic", action="store_true", help="run ours, but not the peer, with deterministic algorithms")
    add("--no-peer", action="store_true", help="neither check against the peer nor time it")
    add("--no-compile", action="store_true", help="leave out the torch.compile peers, which are slow to start")
    add(
        "--seconds",
        type=float,
        help=f"time to spend on a measurement (default: {CpuMeter.DEFAULT_BUDGET} on the CPU, "
        f"{CudaMeter.DEFAULT_BUDGET} on CUDA); up to {PATIENCE} times that to reach {MIN_REPEATS} repeats",
    )
    add("--json", type=Path, metavar="PATH", help="also write the figures there")
    return parser


def workloads_of(operator: str, options: argparse.Namespace) -> Mapping[str, Any]:
    return OPERATORS[operator].sweep if options.sweep else OPERATORS[operator].workloads


def selected_rows(options: argparse.Namespace) -> list[Row]:
    rows = []
    for device, dtype, operator in product(options.device, options.dtype, options.operator):
        entry = OPERATORS[operator]
        if dtype not in entry.dtypes:
            continue
        for (name, load), layout in product(workloads_of(operator, options).items(), options.layout):
            if layout not in entry.layouts or not any(map(partial(fnmatchcase, name), options.workload)):
                continue
            if not isinstance(load, Shape):
                rows.append(Row(operator, name, device, dtype, layout, options.deterministic, entry.timing))
            elif layout == load.layout and dtype == options.dtype[0]:  # once, however many dtypes are asked for
                rows.append(Row(operator, name, device, load.dtype, layout, options.deterministic, entry.timing))
    return rows


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(arguments)
    options.operator = options.operator or (["roi_align", "growth", "nms_growth"] if options.sweep else list(OPERATORS))

    if "cuda" in options.device and "cuda" not in machine.devices():
        parser.error("--device cuda needs a GPU and a CUDA build of roi_ops")
    if options.threads is not None and options.threads < 1:
        parser.error(f"--threads must be at least 1, got {options.threads}")
    known = dict.fromkeys(name for operator in options.operator for name in workloads_of(operator, options))
    for pattern in options.workload:
        if not any(fnmatchcase(name, pattern) for name in known):
            parser.error(f"no workload matches {pattern!r}; these operators have: {', '.join(known) or 'none'}")
    if not selected_rows(options):
        parser.error(f"none of {', '.join(options.operator)} is measured in that layout and dtype")
    return options
