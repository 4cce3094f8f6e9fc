"""RoIAlign on one map or a pyramid: against torchvision, and its variants against its own plain form."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
import torchvision

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting
from ..workloads import Workload


class _Inputs:
    """A workload's tensors, shared by the implementations that are compared on them."""

    def __init__(self, load: Workload, setting: Setting) -> None:
        self.load = load
        self.setting = setting
        self.maps = [setting.leaf(level) for level in workloads.features(load, setting.device)]
        self.rois = setting.coordinates(workloads.rois(load))
        self.scales = [1 / stride for stride in load.strides]

    def ours(self, name: str = "roi_ops", **options: Any) -> Contender:
        size, ratio = self.load.output_size, self.load.sampling_ratio
        if len(self.maps) == 1:
            pool = partial(roi_ops.roi_align, self.maps[0], self.rois, size, self.scales[0], ratio, **options)
        else:
            pool = partial(roi_ops.multiscale_roi_align, self.maps, self.rois, size, self.scales, ratio, **options)
        return Contender(name, pool, [*self.maps, self.rois] if self.rois.requires_grad else self.maps)

    def torchvision(self) -> Contender:
        size, ratio = self.load.output_size, self.load.sampling_ratio
        if len(self.maps) == 1:
            pool = partial(torchvision.ops.roi_align, self.maps[0], self.rois, size, self.scales[0], ratio)
        else:
            named_maps = {str(index): level for index, level in enumerate(self.maps)}
            boxes = [self.setting.coordinates(of_image) for of_image in workloads.boxes(self.load)]
            module = torchvision.ops.MultiScaleRoIAlign(list(named_maps), size, ratio)
            pool = partial(module, named_maps, boxes, [workloads.IMAGE] * self.load.images)
        return Contender("torchvision", pool, self.maps, needs_autocast=True)

    def case(self, ours: Contender, peer: Contender, *, comparable: bool = True, close: bool = True) -> Case:
        return Case(ours, [peer], touched_bytes(self.load, self.setting.dtype), comparable, close=close)


@cache
def _touched_pixels(load: Workload) -> int:
    """Counts the pixels of one channel that a gradient reaches."""
    pooling = _Inputs(replace(load, channels=1), Setting("cpu", torch.float32, torch.contiguous_format)).torchvision()
    return sum(int(level.count_nonzero()) for level in torch.autograd.grad(pooling.forward().sum(), pooling.inputs))


def touched_bytes(load: Workload, dtype: torch.dtype) -> int:
    """Bytes of the feature pixels that some box samples."""
    return _touched_pixels(load) * load.channels * dtype.itemsize


def average(load: Workload, setting: Setting) -> Case:
    inputs = _Inputs(load, setting)
    return inputs.case(inputs.ours(), inputs.torchvision(), close=False)


def maximum(load: Workload, setting: Setting) -> Case:
    inputs = _Inputs(load, setting)
    return inputs.case(inputs.ours(mode="max"), inputs.ours("own average"), comparable=False)


def box_gradient(load: Workload, setting: Setting) -> Case:
    inputs = _Inputs(load, setting)
    fixed = inputs.ours("own fixed boxes")
    inputs.rois = inputs.rois.clone().requires_grad_()
    return replace(inputs.case(inputs.ours(), fixed), same_gradients=False)


def rotated_pyramid(load: Workload, setting: Setting) -> Case:
    inputs = _Inputs(load, setting)
    arguments = (inputs.maps, workloads.rotated_rois(inputs.rois, 180), load.output_size, inputs.scales)
    pool = partial(roi_ops.multiscale_roi_align_rotated, *arguments, load.sampling_ratio)
    upright = inputs.ours("own upright pyramid", aligned=True)
    return inputs.case(Contender("roi_ops", pool, inputs.maps), upright, comparable=False)


def to_contiguous(load: Workload, setting: Setting) -> Case:
    inputs = _Inputs(load, setting)
    return inputs.case(inputs.ours(memory_format=torch.contiguous_format), inputs.ours("own channels_last"))
