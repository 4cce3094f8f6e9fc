"""Runs a training step and inference of stock mmdet configs. It needs an environment that has mmdet."""

import sys
from pathlib import Path

import mmdet
import torch
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmengine import Config, init_default_scope

import roi_ops

CONFIGS = Path(mmdet.__file__).parent / ".mim/configs"


def detections(model, batch):
    torch.manual_seed(0)
    with torch.no_grad():
        return [sample.pred_instances.scores for sample in model.eval().test_step(batch)]


def run(name, device):
    torch.manual_seed(0)
    settings = Config.fromfile(CONFIGS / name).model
    if settings.get("train_cfg") and "rcnn" in settings.train_cfg and "sampler" in settings.train_cfg.rcnn:
        settings.train_cfg.rcnn.sampler.num = 32
    model = MODELS.build(settings).to(device)
    batch = demo_mm_inputs(2, [[3, 128, 160]] * 2, num_items=[2, 3], with_mask=True, with_semantic=True)
    loss, _ = model.parse_losses(model(**model.data_preprocessor(batch, training=True), mode="loss"))
    loss.backward()
    assert loss.isfinite()
    assert all(own.grad.isfinite().all() for own in model.parameters() if own.grad is not None)
    batch = demo_mm_inputs(1, [[3, 256, 256]])
    expected = detections(model, batch)
    torch.testing.assert_close(detections(roi_ops.accelerate(model), batch), expected)
    print(f"{name} ran", flush=True)


if __name__ == "__main__":
    init_default_scope("mmdet")
    for config in sys.argv[2:]:
        run(config, sys.argv[1])
