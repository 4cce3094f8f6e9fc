"""Runs the selected benchmarks, and prints each row as it finishes."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from statistics import geometric_mean

import torch

import roi_ops

from . import machine, table
from .case import DTYPES, LAYOUTS, Setting
from .measure import measure
from .meters import METERS, Meter
from .operators import OPERATORS
from .options import parse, selected_rows, workloads_of
from .results import Row, Run


def _run_row(row: Row, meter: Meter, options: argparse.Namespace) -> Row:
    try:
        torch.manual_seed(0)
        setting = Setting(row.device, DTYPES[row.dtype], LAYOUTS[row.layout], compiled_peers=not options.no_compile)
        case = OPERATORS[row.operator].build(workloads_of(row.operator, options)[row.workload], setting)
        return measure(row, replace(case, peers=[]) if options.no_peer else case, meter)
    except Exception as error:  # one broken case must not cost the rest of a long run
        first_line = str(error).strip().partition("\n")[0]
        return replace(row, error=f"{type(error).__name__}: {first_line}")


def main(arguments: Sequence[str]) -> int:
    """Returns the exit status: 1 if a row failed."""
    options = parse(arguments)
    if options.threads:
        torch.set_num_threads(options.threads)
    meters = {device: METERS[device](options.seconds) for device in options.device}
    run = Run(
        command=shlex.join(["python", "-m", "benchmarks", *arguments]),
        versions=machine.versions(),
        build=dict(roi_ops.build_info()),
        threads=torch.get_num_threads(),
        hardware={device: machine.hardware(device) for device in meters},
        copy_bytes_per_second={device: meter.bandwidth for device, meter in meters.items()},
    )

    print(table.provenance(run))
    for (caption, device), rows in groupby(selected_rows(options), lambda row: (table.caption(run, row), row.device)):
        print(f"\n{caption}\n{table.heading_line(device)}", flush=True)
        for row in rows:
            run.rows.append(_run_row(row, meters[device], options))
            print(table.line(run.rows[-1]), flush=True)
            if options.json:
                run.save(options.json)  # after every row, so that an interrupted run keeps its figures

    if speed_ups := [row.speed_up for row in run.rows if row.speed_up]:
        print(f"\ngeometric mean of the speed-ups: {table.times(geometric_mean(speed_ups))}")
    failures = sum(row.error is not None for row in run.rows)
    if failures:
        print(f"\n{failures} of {len(run.rows)} rows failed", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
