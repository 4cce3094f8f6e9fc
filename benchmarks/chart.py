"""Draws the speed-ups of benchmark runs: a row of panels for each operator and dtype, a column for each machine."""

import argparse
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .results import Row, Run
from .run_files import add_runs_argument
from .table import times

_COLOURS = {"contiguous": "#e69f00", "channels_last": "#0072b2"}
# Text stays text and ids stay fixed, so the file is small and changes only with the figures.
_STYLE: dict[Any, Any] = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "roi_ops"}
_BAR = 0.4

Panels = dict[tuple[str, str], list[Row]]  # by subject and machine


def _panels(runs: Sequence[Run], operators: Sequence[str] | None) -> Panels:
    panels: Panels = {}
    for run in runs:
        for row in run.rows:
            if row.speed_up and (not operators or row.operator in operators):
                panels.setdefault((row.subject, run.hardware[row.device]), []).append(row)
    return panels


def _workloads(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row.workload for row in rows))


def _draw_panel(axes: Axes, title: str, rows: Sequence[Row]) -> None:
    workloads = _workloads(rows)
    layouts = [layout for layout in _COLOURS if any(row.layout == layout for row in rows)]
    for index, layout in enumerate(layouts):
        speed_ups = {row.workload: row.speed_up or 0.0 for row in rows if row.layout == layout}
        places = [workloads.index(name) + (index - (len(layouts) - 1) / 2) * _BAR for name in speed_ups]
        bars = axes.barh(places, list(speed_ups.values()), _BAR, color=_COLOURS[layout])
        axes.bar_label(bars, [times(ratio) for ratio in speed_ups.values()], padding=3, fontsize=8)
    axes.axvline(1, color="0.25", linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(workloads)), workloads)
    axes.set_ylim(len(workloads) - 0.5, -0.5)
    axes.margins(x=0.14)
    axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
    axes.set_xlabel("speed-up over " + " or ".join(sorted({row.peer.name for row in rows if row.peer})))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def draw(panels: Panels) -> Figure:
    subjects = list(dict.fromkeys(subject for subject, _ in panels))
    machines = list(dict.fromkeys(machine for _, machine in panels))
    heights = [
        0.34 * max(len(_workloads(panels.get((subject, machine), []))) for machine in machines) for subject in subjects
    ]
    figure = Figure((4.6 * len(machines), sum(heights) + 0.95 * len(subjects) + 0.4), layout="constrained")
    grid = figure.add_gridspec(len(subjects), len(machines), height_ratios=heights)
    for (subject, machine), rows in panels.items():
        axes = figure.add_subplot(grid[subjects.index(subject), machines.index(machine)])
        _draw_panel(axes, f"{subject}, {rows[0].timing}\n{textwrap.fill(machine, 44)}", rows)
    keys = [Patch(color=colour, label=layout) for layout, colour in _COLOURS.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    add_runs_argument(parser)
    parser.add_argument("output", type=Path, metavar="OUT.svg", help="or .png")
    parser.add_argument("--operator", nargs="+", help="draw only these")
    options = parser.parse_args(arguments)
    if options.output.suffix not in (".svg", ".png"):
        parser.error(f"the last argument is the chart to write and must end in .svg or .png, got {options.output}")
    panels = _panels(options.runs, options.operator)
    if not panels:
        parser.error("no row has a speed-up to draw")
    with matplotlib.rc_context(_STYLE):
        draw(panels).savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
