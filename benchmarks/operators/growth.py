"""Calls that grow along two axes at once, to ten and a hundred times the work.

The smallest fit in the caches, and reuse freed memory, so the second step shows better how the cost grows.
"""

from collections.abc import Callable

from ..case import Shape
from ..workloads import Volume
from . import nms
from .shapes import curves, fold, region, volume


def _scaled(side: int, work: int, axes: int = 2) -> int:
    return round(side * float(work ** (1 / axes)))


def _small_boxes(work: int) -> Shape:
    side = _scaled(1280, work)
    return region("roi_align", (1, 3, side, side), 6400 * work, 7, 1, (8, 24), 2)


def _large_boxes(work: int) -> Shape:
    side = _scaled(1280, work)
    return region("roi_align", (1, 3, side, side), 1000 * work, 7, 1, (side / 4, side / 2), 2)


def _spans(work: int) -> Shape:
    return region("roi_align", (1, 1, 1, 160_000 * work), 1600 * work, (1, 16), 1, (100, 500), 2)


def _images(work: int) -> Shape:
    return region("roi_align", (5000 * work, 3, 8, 8), 5000 * work, 4, 1, (3, 8), 2)


def _tiny_images(work: int) -> Shape:
    return region("deform_roi_pool", (20_000 * work, 1, 2, 2), 20_000 * work, 1, 1, (1, 2), 2)


def _bins(name: str, channels: int = 16) -> Callable[[int], Shape]:
    def of_work(work: int) -> Shape:
        side = _scaled(400, work)
        return region(name, (1, channels, side, side), 4, side // 4, 1, (side / 2, side), 2)

    return of_work


def _gray_curves(work: int) -> Shape:
    side = _scaled(400, work)
    return curves((1, 1, side, side), 4, side // 4, (side / 2, side))


def _bins_3d(work: int) -> Shape:
    side = _scaled(72, work, axes=3)
    return volume(Volume(1, 16, (side, side, side), 4, (side // 3, side // 3, side // 3), 2))


def _dilation(work: int) -> Shape:
    return fold((1, 1, 1, 1_000_000 * work), (1, 3), 1, dilation=(1, 100_000 * work), reduce="mean")


_SERIES = {
    "small_boxes": _small_boxes,
    "large_boxes": _large_boxes,
    "spans": _spans,
    "images": _images,
    "tiny_images": _tiny_images,
    "bins": _bins("roi_align"),
    "deformed_bins": _bins("deform_roi_pool"),
    "deformed_gray_bins": _bins("deform_roi_pool", channels=1),
    "gray_curves": _gray_curves,
    "3d_bins": _bins_3d,
    "dilation": _dilation,
}

GROWTH = {f"{name}_{work}x": of_work(work) for name, of_work in _SERIES.items() for work in (1, 10, 100)}

NMS_GROWTH = {
    f"{layout}_{work}x": nms.small_boxes(10_000 * work, layout)
    for layout in ("scattered", "row", "column", "one_huge", "groups")
    for work in (1, 10, 100)
}
