"""BezierAlign with one sample a bin, against grid_sample at the same points."""

import torch
from torch.nn import functional

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting
from ..workloads import Workload
from .one_map import OneMap


def _by_grid_sample(input: torch.Tensor, curves: torch.Tensor, bins: list[int], scale: float) -> torch.Tensor:
    """Each image has as many curves, and they come in its order."""
    (images, channels, height, width), (rows, columns) = input.shape, bins
    u = torch.arange(columns, device=curves.device, dtype=curves.dtype)[:, None] / columns
    v = torch.arange(rows, device=curves.device, dtype=curves.dtype)[:, None, None] / rows
    basis = torch.cat([(1 - u) ** 3, 3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3], 1)
    points = curves[:, 1:].reshape(-1, 1, 8, 2) * scale
    x, y = torch.lerp(basis @ points[:, :, :4], basis @ points[:, :, 4:].flip(2), v).unbind(-1)
    grid = torch.stack([2 * x / width - 1, 2 * y / height - 1], -1).view(images, -1, columns, 2)
    samples = functional.grid_sample(input.to(grid.dtype), grid, padding_mode="border", align_corners=False)
    return samples.reshape(images, channels, -1, rows, columns).transpose(1, 2).flatten(0, 1).to(input.dtype)


def build(load: Workload, setting: Setting) -> Case:
    inputs, curves = OneMap(load, setting), setting.coordinates(workloads.text_curves(load))
    ours = inputs.ours(roi_ops.bezier_align, curves, sampling_ratio=1)
    bins = torch.tensor(load.output_size).expand(2).tolist()
    peer = Contender("grid_sample", lambda: _by_grid_sample(inputs.input, curves, bins, inputs.scale), [inputs.input])
    return Case(ours, [peer], ours.reached_bytes())
