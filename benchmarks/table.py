"""Turns rows into text, for the terminal and for Markdown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .results import Cost, Passes, Row, Run

_UNITS = {"cpu": ("ms", 1e3), "cuda": ("µs", 1e6)}


@dataclass(frozen=True)
class Column:
    heading: str
    alignment: str  # a format specification
    cell: Callable[[Row], str]
    cuda_only: bool = False


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def _passes(row: Row, passes: Passes | None) -> str:
    if passes is None:
        return "-"
    _, scale = _UNITS[row.device]
    return " + ".join(_figure(seconds * scale) for seconds in (passes.forward, passes.backward) if seconds is not None)


def _time(row: Row, cost: Cost | None) -> str:
    return _passes(row, cost.seconds if cost else None)


def _host_time(row: Row, cost: Cost | None) -> str:
    return _passes(row, cost.host_seconds if cost else None)


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.{2 if ratio < 10 else 1}f}×"


_COLUMNS = [
    Column("workload", "<17", lambda row: row.workload),
    Column("layout", "<13", lambda row: row.layout),
    Column("ours", ">12", lambda row: _time(row, row.ours)),
    Column("peer", ">13", lambda row: _time(row, row.peer)),
    Column("floor", ">11", lambda row: _passes(row, row.floor_seconds)),
    Column("speed-up", ">8", lambda row: times(row.speed_up)),
    Column("÷ floor", ">7", lambda row: times(row.over_floor)),
    Column("our host", ">9", lambda row: _host_time(row, row.ours), cuda_only=True),
    Column("peer host", ">11", lambda row: _host_time(row, row.peer), cuda_only=True),
    Column("scratch", ">7", lambda row: times(row.scratch_share), cuda_only=True),
    Column("peer is", "<", lambda row: row.peer.name if row.peer else "-"),
]


def columns(device: str) -> list[Column]:
    return [column for column in _COLUMNS if device == "cuda" or not column.cuda_only]


def provenance(run: Run) -> str:
    return ", ".join(f"{name} {version}" for name, version in run.versions.items())


def caption(run: Run, row: Row) -> str:
    """What the rows of this one's operator, device and dtype share."""
    unit, _ = _UNITS[row.device]
    machine = f"{run.hardware[row.device]} (copy {run.copy_bytes_per_second[row.device] / 1e9:.0f} GB/s)"
    return f"{row.subject}, {machine}; {unit} as {row.timing}"


def _aligned(device: str, cells: Sequence[str]) -> str:
    return " ".join(format(cell, column.alignment) for column, cell in zip(columns(device), cells, strict=False))


def heading_line(device: str) -> str:
    return _aligned(device, [column.heading for column in columns(device)])


def line(row: Row) -> str:
    if row.error:
        return f"{_aligned(row.device, [row.workload, row.layout])} FAILED {row.error}"
    return _aligned(row.device, [column.cell(row) for column in columns(row.device)])
