"""Whole detectors: accelerated R-CNNs beside the originals, the example, and its benchmark."""

import copy
import importlib
import io
import os
import pickle
import re
import subprocess
import sys
from collections import OrderedDict
from functools import partial
from pathlib import Path

import onnxruntime
import pytest
import torch
import torchvision
from harness.devices import setting
from scripting import script_save_and_load
from torch import nn
from torchvision.models.detection import FasterRCNN, KeypointRCNN, MaskRCNN, roi_heads
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor

import roi_ops
from benchmarks import mask_rcnn as benchmark
from roi_ops.compat import torchvision as ours

ROOT = Path(__file__).parents[2]
SMALL_RUN = ["--steps", "2", "--batch", "1", "--size", "64"]
CHANNELS, CLASSES, SIDE = 8, 4, 128


class Backbone(nn.Module):
    out_channels = CHANNELS

    def __init__(self):
        super().__init__()
        halvings = [nn.Conv2d(CHANNELS, CHANNELS, 2, 2) for _ in range(4)]
        self.stages = nn.ModuleList([nn.Conv2d(3, CHANNELS, 4, 4), *halvings])

    def forward(self, x):
        maps: dict[str, torch.Tensor] = OrderedDict()
        for level, stage in enumerate(self.stages):
            x = stage(x).tanh()
            maps[str(level)] = x
        return maps


def small_rcnn(kind=MaskRCNN, library=torchvision.ops):
    """Its heads are smooth, because at a ReLU's kink one rounding would switch a whole term of the gradient."""
    names = ["0", "1", "2", "3"]
    branch = {MaskRCNN: "mask", KeypointRCNN: "keypoint"}.get(kind)
    parts = {
        "roi_pool": library.MultiScaleRoIAlign(names, 14, 2, canonical_scale=48),
        "head": nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.GELU()),
        # A softmax over a heatmap gives a bias no gradient but rounding.
        "predictor": nn.ConvTranspose2d(CHANNELS, CLASSES, 2, 2, bias=kind is MaskRCNN),
    }
    model = kind(
        Backbone(),
        min_size=SIDE,
        max_size=SIDE,
        rpn_post_nms_top_n_train=50,
        rpn_post_nms_top_n_test=20,
        box_roi_pool=library.MultiScaleRoIAlign(names, 7, 2, canonical_scale=48),
        box_head=nn.Sequential(nn.Flatten(), nn.Linear(CHANNELS * 49, 32), nn.GELU()),
        box_predictor=FastRCNNPredictor(32, CLASSES),
        box_batch_size_per_image=32,
        box_detections_per_img=5,
        **{f"{branch}_{name}": part for name, part in parts.items() if branch},
    )
    # So that scores lie too far apart to tie or swap places.
    nn.init.normal_(model.rpn.head.cls_logits.weight, std=3)
    nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight)
    return model


def without_tf32(backend):
    return setting(lambda: backend.allow_tf32, lambda value: setattr(backend, "allow_tf32", value), False)


@pytest.fixture(autouse=True)
def restored_globals(monkeypatch):
    monkeypatch.setattr(roi_heads, "roi_align", roi_heads.roi_align)
    monkeypatch.setattr(roi_heads, "project_masks_on_boxes", roi_heads.project_masks_on_boxes)
    monkeypatch.syspath_prepend(ROOT / "examples")
    with without_tf32(torch.backends.cudnn), without_tf32(torch.backends.cuda.matmul):
        yield


@pytest.fixture
def batch(device):
    generator = torch.Generator().manual_seed(1)
    pairs = [importlib.import_module("shapes").draw(SIDE, generator) for _ in range(2)]
    targets = [{key: value.to(device) for key, value in target.items()} for _, target in pairs]
    return [image.to(device) for image, _ in pairs], targets


def step(model, batch):
    """The losses and the gradients, with the same boxes sampled each time."""
    torch.manual_seed(1)
    losses = model.train()(*batch)
    losses = losses[0] if isinstance(losses, tuple) else losses
    parameters = dict(model.named_parameters())
    gradients = torch.autograd.grad(sum(losses.values()), list(parameters.values()))
    return {**losses, **dict(zip(parameters, gradients, strict=True))}


@torch.no_grad()
def detect(model, batch):
    detections = model.eval()(batch[0])
    detections = detections[1] if isinstance(detections, tuple) else detections
    return {key: torch.cat([found[key] for found in detections]) for key in detections[0]}


def assert_equal_but_for_rounding(actual, expected):
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        largest = value.abs().max().item()
        assert largest > 0, key
        torch.testing.assert_close(actual[key], value, rtol=0, atol=2e-5 * largest, msg=lambda m, k=key: f"{k}: {m}")


def operators_of(function, pattern="roi_"):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return {event.name for event in profile.events() if re.match(rf"(roi_ops|torchvision)::.*{pattern}", event.name)}


@pytest.mark.parametrize("kind", [FasterRCNN, MaskRCNN, KeypointRCNN])
def test_losses_gradients_and_detections_are_the_originals(kind, batch, device):
    for target in batch[1]:
        starts, ends = target["boxes"].unsqueeze(1).chunk(2, 2)
        points = starts.lerp(ends, torch.rand(len(starts), CLASSES, 2).to(device))
        target["keypoints"] = nn.functional.pad(points, (0, 1), value=1)
    model = small_rcnn(kind).to(device)
    accelerated = roi_ops.accelerate(copy.deepcopy(model))
    expected = step(model, batch)
    roi_heads.roi_align = ours.roi_align
    assert_equal_but_for_rounding(step(accelerated, batch), expected)
    assert_equal_but_for_rounding(detect(accelerated, batch), detect(model, batch))


@pytest.mark.parametrize("name", ["project_masks_on_boxes", "roi_align"])
def test_either_documented_line_covers_the_last_call_of_torchvisions_kernel(name, batch, device):
    model = roi_ops.accelerate(small_rcnn().to(device))
    own = {"roi_ops::roi_align", "roi_ops::roi_align_backward"}
    assert operators_of(lambda: step(model, batch)) == own | {"torchvision::roi_align"}
    expected = step(model, batch)
    setattr(roi_heads, name, getattr(ours, name))
    assert_equal_but_for_rounding(step(model, batch), expected)
    assert operators_of(lambda: step(model, batch)) == own


def test_filtering_matching_and_pasting_are_ours_even_in_a_copy(batch, device, caplog):
    model = roi_ops.accelerate(small_rcnn())
    stored = pickle.dumps(model)
    assert b"roi_ops.compat._" not in stored
    for twin in (model, copy.deepcopy(model), pickle.loads(stored)):
        trained, run = (partial(function, twin.to(device), batch) for function in (step, detect))
        assert operators_of(trained, "(nms|iou|paste)") == {"roi_ops::padded_nms", "roi_ops::box_iou"}
        assert operators_of(run, "(nms|iou|paste)") == {"roi_ops::padded_nms", "roi_ops::paste_masks"}
    assert caplog.messages == []


@pytest.mark.slow
def test_an_accelerated_detector_compiles(batch, device):
    model = roi_ops.accelerate(small_rcnn().to(device))
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager")
    assert_equal_but_for_rounding(detect(compiled, batch), detect(model, batch))
    assert operators_of(lambda: detect(compiled, batch), "nms") == {"roi_ops::padded_nms"}


def test_checkpoints_load_both_ways(batch, device):
    original = small_rcnn().to(device)
    for switched in (roi_ops.accelerate(small_rcnn()), small_rcnn(library=ours)):
        switched.to(device).load_state_dict(original.state_dict())
        assert_equal_but_for_rounding(detect(switched, batch), detect(original, batch))
        assert not any(original.load_state_dict(switched.state_dict()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(dtype, batch, device):
    model = roi_ops.accelerate(small_rcnn().to(device))
    roi_heads.roi_align = ours.roi_align
    with torch.autocast(device, dtype):
        losses = model(*batch)
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in model.parameters())
    with torch.autocast(device, dtype):
        actual, expected = detect(model, batch), detect(small_rcnn().to(device), batch)
    assert {key: value.dtype for key, value in actual.items()} == {key: value.dtype for key, value in expected.items()}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:RCNN always returns")
def test_an_accelerated_detector_scripts(batch, device):
    model = small_rcnn().to(device)
    expected = step(model, batch), detect(model, batch)
    roi_heads.roi_align = ours.roi_align
    scripted = script_save_and_load(roi_ops.accelerate(model))
    with torch.jit.optimized_execution(False):  # the fuser would take long, and round in its own way
        assert_equal_but_for_rounding(step(scripted, batch), expected[0])
        assert_equal_but_for_rounding(detect(scripted, batch), expected[1])
        assert operators_of(lambda: detect(scripted, batch)) == {"roi_ops::roi_align"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # the exporter's, of torchvision's code
def test_an_accelerated_detector_goes_through_the_older_exporter():
    model, image, file = small_rcnn().float().eval(), torch.rand(3, SIDE, SIDE), io.BytesIO()
    with torch.no_grad():
        expected = copy.deepcopy(model)([image])[0]
    torch.onnx.export(roi_ops.accelerate(model), ([image],), file, dynamo=False, opset_version=16)
    session = onnxruntime.InferenceSession(file.getvalue())
    results = session.run(None, {session.get_inputs()[0].name: image.numpy()})
    assert len(expected["boxes"]) > 0
    for actual, wanted in zip(results, expected.values(), strict=True):
        torch.testing.assert_close(torch.from_numpy(actual), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_the_example_runs(device, capsys, caplog):
    caplog.set_level("INFO", "roi_ops")
    model = importlib.import_module("train_mask_rcnn").main([*SMALL_RUN, "--device", device])
    printed = capsys.readouterr()
    assert re.search(r"Mean loss: \d+\.\d+ in the first quarter of the steps, \d+\.\d+ in the last", printed.out)
    assert "2/2" in printed.err
    assert "swapped model.roi_heads.mask_roi_pool" in caplog.text
    assert roi_heads.project_masks_on_boxes is ours.project_masks_on_boxes
    assert all(parameter.isfinite().all() for parameter in model.parameters())


@pytest.mark.slow
def test_two_processes_end_with_equal_weights(tmp_path):
    # The ranks start from different seeds and see different pictures, so only communication can make them agree.
    (tmp_path / "worker.py").write_text(
        "import os, sys, torch, train_mask_rcnn\n"
        "model = train_mask_rcnn.main(sys.argv[1:])\n"
        "torch.save(model.state_dict(), os.environ['RANK'] + '.pt')\n"
    )
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    meet = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--rdzv-conf", "is_host=1"]
    paths = os.pathsep.join(map(str, [Path(roi_ops.__file__).parents[1], ROOT / "examples"]))
    run = subprocess.run(
        [sys.executable, *launch, *meet, "worker.py", *SMALL_RUN, "--device", "cpu"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("Mean loss") == 1
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["roi_heads.mask_predictor.conv5_mask.weight"].isfinite().all()
    assert first["backbone.fpn.layer_blocks.0.0.bias"].any()  # it starts at zero


@pytest.mark.slow
def test_the_benchmark_times_both_models_on_the_same_work(capsys):
    benchmark.main(["--device", "cpu", "--size", "64", "96", "--boxes", "4", "--steps", "1", "--detections"])
    printed = capsys.readouterr().out
    before, after = (re.search(rf"{name} +\d+\.\d ms.*last loss (\d+\.\d+)", printed) for name in ("before", "after"))
    assert float(after[1]) == pytest.approx(float(before[1]), abs=2e-4)
    assert re.search(r"speed-up: \d+\.\d+x", printed)
    assert roi_heads.roi_align is torchvision.ops.roi_align


@pytest.mark.parametrize("script", ["train_mask_rcnn", "benchmarks.mask_rcnn"])
def test_a_bad_option_is_named(script, capsys):
    with pytest.raises(SystemExit):
        importlib.import_module(script).main(["--steps", "0"])
    assert "--steps must be at least 1" in capsys.readouterr().err
