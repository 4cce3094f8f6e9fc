"""Runs a training step and inference of stock configs, before and after `accelerate`.

Its arguments are mmdet or mmrotate, which the environment must have, a device, and the configs.
"""

import copy
import importlib
import sys
from pathlib import Path

import torch
from mmengine import Config, init_default_scope
from torch.profiler import ProfilerActivity, profile

import roi_ops


def losses(model, batch):
    torch.manual_seed(0)
    loss, parts = model.parse_losses(model.train()(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss"))
    loss.backward()
    assert loss.isfinite()
    assert all(own.grad.isfinite().all() for own in model.parameters() if own.grad is not None)
    return parts


@torch.no_grad()
def detections(model, batch):
    return model.eval().test_step(copy.deepcopy(batch))[0].pred_instances


def build(library, name):
    torch.manual_seed(0)
    settings = Config.fromfile(Path(importlib.import_module(library).__file__).parent / ".mim/configs" / name).model
    stages = (settings.get("train_cfg") or {}).get("rcnn") or []
    for stage in stages if isinstance(stages, list) else [stages]:
        stage.sampler.num = 32
    # Random weights would otherwise detect nothing.
    (settings.test_cfg.get("rcnn") or settings.test_cfg).update(score_thr=0.0)
    if "rpn" in settings.test_cfg:
        settings.test_cfg.rpn.max_per_img = 50
    return importlib.import_module(f"{library}.registry").MODELS.build(settings)


def run(library, name, device):
    model, fast = build(library, name).to(device), roi_ops.accelerate(build(library, name).to(device))
    inputs = importlib.import_module(f"{library}.testing").demo_mm_inputs
    kinds = {"use_box_type": True} if library == "mmrotate" else {"with_mask": True, "with_semantic": True}
    training, testing = inputs(2, [[3, 256, 256]] * 2, num_items=[2, 3], **kinds), inputs(1, [[3, 256, 256]])

    expected = detections(model, testing)
    expected_losses = losses(model, training)
    with profile(activities=[ProfilerActivity.CPU]) as calls:
        found = detections(fast, testing)
        torch.testing.assert_close(losses(fast, training), expected_losses, rtol=1e-4, atol=1e-4)
    assert len(found) > 0
    torch.testing.assert_close(found.scores, expected.scores)
    if "masks" in found:
        assert (found.masks != expected.masks).float().mean() < 1e-4  # those within rounding of the threshold
    ours = {own.key.removeprefix("roi_ops::") for own in calls.key_averages() if own.key.startswith("roi_ops::")}
    print(f"{name} ran", *sorted(ours), flush=True)


if __name__ == "__main__":
    init_default_scope(sys.argv[1])
    for config in sys.argv[3:]:
        run(sys.argv[1], config, sys.argv[2])
