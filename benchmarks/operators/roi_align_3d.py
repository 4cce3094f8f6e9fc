"""RoIAlign on volumes against the same samples from grid_sample, averaged by avg_pool3d."""

from dataclasses import replace
from functools import partial

import torch
from torch.nn import functional

import roi_ops

from .. import workloads
from ..case import Case, Contender, Setting
from ..workloads import Volume


def _plain(input: torch.Tensor, rois: torch.Tensor, load: Volume) -> torch.Tensor:
    """For boxes inside the volume, as many on each image and in its order. An image's grids are stacked in depth."""

    def positions(axis: int) -> torch.Tensor:
        first, last = rois[:, 3 - axis, None], rois[:, 6 - axis, None]
        count = load.output_size[axis] * load.sampling_ratio
        steps = (torch.arange(count, dtype=rois.dtype, device=rois.device) + 0.5) / count
        return 2 * (first + steps * (last - first)) / load.size[axis] - 1

    z, y, x = positions(0)[:, :, None, None], positions(1)[:, None, :, None], positions(2)[:, None, None, :]
    grid = torch.stack(torch.broadcast_tensors(x, y, z), -1)
    grid = grid.view(load.images, -1, *grid.shape[2:])
    samples = functional.grid_sample(input.to(rois.dtype), grid, padding_mode="border", align_corners=False)
    pooled = functional.avg_pool3d(samples, load.sampling_ratio).to(input.dtype)
    by_box: torch.Tensor = pooled.unflatten(2, (load.boxes_per_image, -1))
    return by_box.transpose(1, 2).flatten(0, 1)


def build(load: Volume, setting: Setting) -> Case:
    if setting.layout == torch.channels_last:
        setting = replace(setting, layout=torch.channels_last_3d)
    input = setting.leaf(torch.randn(load.images, load.channels, *load.size, device=setting.device))
    rois = setting.coordinates(workloads.rois_3d(load))
    pool = partial(roi_ops.roi_align_3d, input, rois, load.output_size, sampling_ratio=load.sampling_ratio)
    ours = Contender("roi_ops", pool, [input])
    peers = [Contender("grid_sample", partial(_plain, input, rois, load), [input])]
    if setting.compiled_peers:
        compiled = torch.compile(_plain, dynamic=False)
        peers.append(Contender("compiled grid_sample", partial(compiled, input, rois, load), [input]))
    return Case(ours, peers, ours.reached_bytes())
