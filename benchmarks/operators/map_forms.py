"""uint8 and bool maps, and pairs of scales, against the plain float call that gives the same result."""

from functools import partial

import torch

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting
from ..workloads import Workload
from .roi_align import touched_bytes


def _contender(
    name: str, function: str, load: Workload, maps: list[torch.Tensor], boxes: torch.Tensor, stretch: float = 1
) -> Contender:
    """`stretch` widens the boxes and flattens them, and the scales undo both. Areas, and so levels, stay."""
    scales = [1 / stride if stretch == 1 else (stretch / stride, 1 / stretch / stride) for stride in load.strides]
    boxes = boxes * boxes.new_tensor([1, *[stretch, 1 / stretch] * 2])
    if function == "roi_align_rotated":
        boxes = workloads.rotated_rois(boxes, 180)
    options = {"sampling_ratio": load.sampling_ratio} if "align" in function else {}
    input, scale = (maps, scales) if len(maps) > 1 else (maps[0], scales[0])
    pool = partial(getattr(roi_ops, function), input, boxes, load.output_size, scale, **options)
    return Contender(name, pool, [level for level in maps if level.requires_grad])


def _bytes_read(function: str, load: Workload, maps: list[torch.Tensor], boxes: torch.Tensor) -> int:
    if len(maps) > 1:
        return touched_bytes(load, maps[0].dtype)
    wide = maps[0].detach().float().requires_grad_()
    return _contender("", function, load, [wide], boxes).reached_bytes() // wide.itemsize * maps[0].itemsize


def of_bytes(function_and_load: tuple[str, Workload], setting: Setting, dtype: torch.dtype) -> Case:
    """The float map is made beforehand, so its copy is not timed."""
    function, load = function_and_load
    values = 2 if dtype == torch.bool else 256
    maps = [
        level.random_(values).to(dtype, memory_format=setting.layout)
        for level in workloads.features(load, setting.device)
    ]
    boxes = setting.coordinates(workloads.rois(load))
    plain = _contender("own float32", function, load, [level.float() for level in maps], boxes)
    return Case(
        _contender("roi_ops", function, load, maps, boxes),
        [plain],
        _bytes_read(function, load, maps, boxes),
        close=True,
    )


def pair_of_scales(function_and_load: tuple[str, Workload], setting: Setting) -> Case:
    function, load = function_and_load
    maps = [setting.leaf(level) for level in workloads.features(load, setting.device)]
    boxes = setting.coordinates(workloads.rois(load))
    ours = _contender("roi_ops", function, load, maps, boxes, stretch=2)
    plain = _contender("own single scale", function, load, maps, boxes)
    return Case(ours, [plain], _bytes_read(function, load, maps, boxes), close=True)
