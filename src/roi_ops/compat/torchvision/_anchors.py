"""The anchors of one image, with no copy that would wait for a GPU or stop the capture of a CUDA graph."""

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator

from roi_ops.compat._fallback import run_while_compiling
from roi_ops.compat.torchvision._selection import constant


@run_while_compiling
def _listed(table: Tensor) -> list[list[float]]:
    return table.tolist()


def _tables(generator: Any, name: str, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    """A generator has a small table for each level. They are no buffers, so they need not lie with the model."""
    tables = getattr(generator, name)
    if not tables[0].is_cpu or tables[0].device == device:
        return [table.to(device, dtype) for table in tables]
    return [constant(_listed(table), dtype, device) for table in tables]


def _grid(across: Tensor, down: Tensor) -> Tensor:
    """(rows, columns, 1, 4): each cell's (x, y, x, y)."""
    x, y = across.expand(down.shape[0], -1), down.unsqueeze(1).expand(-1, across.shape[0])
    return torch.stack([x, y, x, y], 2).unsqueeze(2)


def anchors(generator: Any, maps: list[Tensor], image_size: tuple[int, int], dtype: torch.dtype) -> Tensor:
    """(anchors, 4), of an ``AnchorGenerator`` or a ``DefaultBoxGenerator``. The size includes the padding."""
    device, (height, width) = maps[0].device, image_size
    is_ssd = isinstance(generator, DefaultBoxGenerator)
    tables = _tables(generator, "_wh_pairs" if is_ssd else "cell_anchors", dtype, device)
    if len(tables) < len(maps) or (len(tables) > len(maps) and not is_ssd):
        raise ValueError(f"anchor_generator must have a level for each of the {len(maps)} maps, but has {len(tables)}")
    cells = torch.arange(max(height, width, *maps[0].shape[2:]), dtype=dtype, device=device)
    centres, levels = cells + 0.5, []
    for level, (own, table) in enumerate(zip(maps, tables, strict=False)):
        rows, columns = own.shape[2:]
        if is_ssd:  # in shares of the image
            step = None if generator.steps is None else generator.steps[level]
            across, down = (columns, rows) if step is None else (width / step, height / step)
            halves = 0.5 * (table.clamp(0, 1) if generator.clip else table)
            boxes = _grid(centres[:columns] / across, centres[:rows] / down) + torch.cat([-halves, halves], 1)
        else:
            boxes = _grid(cells[:columns] * (width // columns), cells[:rows] * (height // rows)) + table
        levels.append(boxes.flatten(0, 2))
    return torch.cat(levels) * constant([width, height] * 2, dtype, device) if is_ssd else torch.cat(levels)
