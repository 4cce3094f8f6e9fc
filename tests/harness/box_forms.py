"""The kinds of box, so that a test can state its cases once, as upright (image, x1, y1, x2, y2) rows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


def rotated(boxes, angle=1.0):
    """The same rectangles turned about their centres. The default angle fits every dtype."""
    low, high = boxes[:, 1:3].double(), boxes[:, 3:].double()
    largest = torch.finfo(torch.float32).max
    angles = torch.as_tensor(angle).to(low).expand(len(boxes))[:, None]
    return torch.cat([boxes[:, :1], (low + high) / 2, (high - low).clamp(-largest, largest), angles], 1).to(boxes)


def as_deep_as_wide(boxes):
    return boxes[:, [0, 1, 2, 1, 3, 4, 3]]


def curved(boxes):
    """Curves whose ends are as far apart as the sides of the boxes. Copies of the corners fit every dtype."""
    return boxes[:, [0, 1, 2, 1, 2, 3, 2, 3, 4, 3, 4, 3, 4, 1, 4, 1, 4]]


@dataclass(frozen=True)
class BoxForm:
    columns: int  # with the image index
    axes: int  # of the map
    from_upright: Callable

    def boxes(self, rows, **tensor_options):
        return self.from_upright(torch.tensor(rows, **tensor_options))


UPRIGHT = BoxForm(5, 2, lambda boxes: boxes)
ROTATED = BoxForm(6, 2, rotated)
CURVED = BoxForm(17, 2, curved)
BOX_3D = BoxForm(7, 3, as_deep_as_wide)
