"""Operators that torchvision lacks, against its RoIAlign on the same boxes or against our own nearest call."""

from dataclasses import replace

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting
from ..workloads import Workload
from .one_map import OneMap


def _case(ours: Contender, inputs: OneMap, load: Workload, *, comparable: bool = False) -> Case:
    peer = inputs.torchvision("roi_align", sampling_ratio=load.sampling_ratio, aligned=True)
    return Case(ours, [peer], ours.reached_bytes() + sum(tensor.nbytes for tensor in ours.inputs[1:]), comparable)


def deformable(load: Workload, setting: Setting) -> Case:
    inputs = OneMap(load, setting)
    ours = inputs.ours(roi_ops.deform_roi_pool, inputs.rois, inputs.offsets(), sampling_ratio=load.sampling_ratio)
    return _case(ours, inputs, load)


def precise(load_and_gradient: tuple[Workload, bool], setting: Setting) -> Case:
    load, box_gradient = load_and_gradient
    inputs = OneMap(load, setting)
    return _case(inputs.ours(roi_ops.precise_roi_pool, inputs.rois.clone().requires_grad_(box_gradient)), inputs, load)


def rotated(load_and_angle: tuple[Workload, float], setting: Setting) -> Case:
    load, greatest_degrees = load_and_angle
    inputs = OneMap(load, setting)
    boxes = workloads.rotated_rois(inputs.rois, greatest_degrees)
    ours = inputs.ours(roi_ops.roi_align_rotated, boxes, sampling_ratio=load.sampling_ratio)
    return _case(ours, inputs, load, comparable=greatest_degrees == 0)


def orientations(load_and_count: tuple[Workload, int], setting: Setting) -> Case:
    load, count = load_and_count
    inputs = OneMap(load, setting)
    boxes = workloads.rotated_rois(inputs.rois, 180)
    ours, plain = (
        inputs.ours(roi_ops.roi_align_rotated, boxes, sampling_ratio=load.sampling_ratio, aligned=False, orientations=n)
        for n in (count, 1)
    )
    return Case(
        ours, [replace(plain, name="own single orientation")], ours.reached_bytes(), comparable=False, close=True
    )
