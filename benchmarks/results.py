"""The figures of a run, and their JSON form."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

# What a row's figures are. Wall time is of the forward pass, and on CUDA includes the host and its waits.
BOTH_PASSES, FORWARD_ONLY, WALL_TIME = "forward + backward", "forward only", "wall time"


@dataclass
class Passes:
    forward: float
    backward: float | None  # None if no input takes a gradient

    @property
    def total(self) -> float:
        return self.forward + (self.backward or 0.0)


@dataclass
class Cost:
    """What one implementation takes. Host time and scratch memory are measured on CUDA only."""

    name: str
    seconds: Passes
    host_seconds: Passes | None = None
    scratch_bytes: int | None = None


@dataclass
class Row:
    """One case: its figures, or the error that it ran into."""

    operator: str
    workload: str
    device: str
    dtype: str
    layout: str
    deterministic: bool = False  # ours ran under torch.use_deterministic_algorithms(True)
    timing: str = BOTH_PASSES
    ours: Cost | None = None
    peer: Cost | None = None
    floor_seconds: Passes | None = None
    tensor_bytes: int | None = None  # inputs plus result, which scratch memory is compared with
    error: str | None = None

    @property
    def subject(self) -> str:
        return f"{self.operator}, {self.dtype}{', deterministic mode' if self.deterministic else ''}"

    @property
    def speed_up(self) -> float | None:
        return self.peer.seconds.total / self.ours.seconds.total if self.ours and self.peer else None

    @property
    def over_floor(self) -> float | None:
        return self.ours.seconds.total / self.floor_seconds.total if self.ours and self.floor_seconds else None

    @property
    def scratch_share(self) -> float | None:
        if self.ours and self.ours.scratch_bytes is not None and self.tensor_bytes:
            return self.ours.scratch_bytes / self.tensor_bytes
        return None


@dataclass
class Run:
    command: str
    versions: dict[str, str]
    build: dict[str, Any]
    threads: int
    hardware: dict[str, str]  # by device
    copy_bytes_per_second: dict[str, float]  # by device
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: str | Path) -> "Run":
        run = json.loads(Path(path).read_text(), object_hook=_record)
        if not isinstance(run, Run):
            raise ValueError(f"{path} was not written by `python -m benchmarks --json`")
        return run

    def groups(self) -> dict[tuple[str, str, str], list[Row]]:
        """The rows of each operator, device and dtype."""
        groups: dict[tuple[str, str, str], list[Row]] = {}
        for row in self.rows:
            groups.setdefault((row.operator, row.device, row.dtype), []).append(row)
        return groups


def _record(fields: dict[str, Any]) -> object:
    for kind in (Passes, Cost, Row, Run):
        with suppress(TypeError):  # the fields of another kind
            return kind(**fields)
    return fields
