"""Lays titled strips of pictures out on one sheet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerTuple
from matplotlib.patches import Patch, Polygon, Rectangle

BOX_COLOURS = ("#ff3b30", "#ffcc00", "#34c759", "#00c7ff", "#d070ff", "#ff8ab4")
_CANDIDATE_COLOUR = "#00ffd0"
_MAGNITUDES = colormaps["inferno"]
# In inches.
_WIDTH = 12.0
_GAP = 0.12
_TITLE = 0.42
_CAPTION = 0.26
_LEGEND = 0.45
_TALLEST_PANEL = 4.2


@dataclass(frozen=True)
class Panel:
    pixels: torch.Tensor  # (3, H, W) colours in [0, 1], or (H, W) magnitudes
    caption: str = ""
    boxes: torch.Tensor | None = None  # (K, 4) in these pixels, outlined in BOX_COLOURS
    frame: str | None = None  # a colour
    candidates: torch.Tensor | None = None  # (K, 4) too, outlined thinly in one colour
    outlines: Sequence[torch.Tensor] = ()  # (points, 2) each, in BOX_COLOURS


@dataclass(frozen=True)
class Strip:
    title: str
    panels: Sequence[Panel]

    @property
    def aspects(self) -> list[float]:
        return [panel.pixels.shape[-1] / panel.pixels.shape[-2] for panel in self.panels]

    @property
    def panel_height(self) -> float:
        return min((_WIDTH - _GAP * (len(self.panels) + 1)) / sum(self.aspects), _TALLEST_PANEL)

    @property
    def height(self) -> float:
        return _TITLE + self.panel_height + (_CAPTION if any(panel.caption for panel in self.panels) else 0)


def _outline(axes: Axes, boxes: torch.Tensor, colours: Iterable[str], width: float) -> None:
    for (x1, y1, x2, y2), colour in zip(boxes.tolist(), colours, strict=False):
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, linewidth=width))


def _draw_panel(axes: Axes, panel: Panel) -> None:
    pixels = panel.pixels.detach().cpu()
    extent = (0, pixels.shape[-1], pixels.shape[-2], 0)
    if pixels.dim() == 3:
        axes.imshow(pixels.clamp(0, 1).permute(1, 2, 0).numpy(), extent=extent)
    else:
        brightest = float(pixels.quantile(0.998)) or 1.0  # a few outliers would leave the rest black
        axes.imshow(pixels.numpy(), extent=extent, cmap=_MAGNITUDES, vmin=0, vmax=brightest)
    if panel.boxes is not None:
        _outline(axes, panel.boxes, BOX_COLOURS, 1.6)
    if panel.candidates is not None:
        _outline(axes, panel.candidates, repeat(_CANDIDATE_COLOUR), 0.6)
    for points, colour in zip(panel.outlines, BOX_COLOURS, strict=False):
        axes.add_patch(Polygon(points.tolist(), fill=False, edgecolor=colour, linewidth=1.6))
    axes.set(xticks=[], yticks=[])
    axes.set_xlabel(panel.caption, fontsize=9, color="0.25")
    axes.spines[:].set(visible=panel.frame is not None, edgecolor=panel.frame, linewidth=3)


def _draw_legend(figure: Figure) -> None:
    entries = {
        "each region has a colour, which also frames its crop": [Patch(fill=False, ec=own) for own in BOX_COLOURS],
        "a candidate before NMS": [Patch(fill=False, ec=_CANDIDATE_COLOUR)],
        "a gradient or a mask, from 0 up": [Patch(fc=_MAGNITUDES(step / 5)) for step in range(6)],
    }
    handles: list[Any] = [tuple(own) for own in entries.values()]
    figure.legend(
        handles,
        list(entries),
        handler_map={tuple: HandlerTuple(ndivide=None)},
        loc="upper center",
        ncols=len(entries),
        handlelength=6,
        fontsize=9,
    )


def save_sheet(strips: Sequence[Strip], path: Path) -> None:
    height = sum(strip.height for strip in strips) + _GAP + _LEGEND
    figure = Figure((_WIDTH, height))
    _draw_legend(figure)
    top = height - _LEGEND
    for strip in strips:
        figure.text(_GAP / _WIDTH, (top - _TITLE + 0.1) / height, strip.title, fontsize=11, fontweight="bold")
        left, bottom = _GAP, top - _TITLE - strip.panel_height
        for panel, aspect in zip(strip.panels, strip.aspects, strict=True):
            width = aspect * strip.panel_height
            place = (left / _WIDTH, bottom / height, width / _WIDTH, strip.panel_height / height)
            _draw_panel(figure.add_axes(place), panel)
            left += width + _GAP
        top -= strip.height
    figure.savefig(path, dpi=110)
