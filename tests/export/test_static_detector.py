"""examples/static_detector.py gives the same detections from every way of deploying it."""

import importlib
from pathlib import Path

import pytest
import torch
from harness.devices import on_cuda
from harness.inputs import seeded
from onnx_export import OpenVino, Runtime, exports

pytestmark = exports


@pytest.fixture
def detector(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    # TF32 would round differently from one convolution kernel to the next.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    return importlib.import_module("static_detector").StaticDetector().eval().requires_grad_(False)


def pictures(seed, device="cpu"):
    return torch.rand(2, 3, 48, 64, generator=seeded(seed)).to(device)


def assert_same_detections(deployed, detector, device="cpu"):
    all_counts = set()
    for seed in 1, 2, 3:
        actual = deployed(pictures(seed, device))
        boxes, scores, labels, masks, counts = detector(pictures(seed, device))
        torch.testing.assert_close(actual[0], boxes, rtol=0, atol=1e-3)
        torch.testing.assert_close(actual[1], scores)
        assert torch.equal(actual[2], labels)
        assert torch.equal(actual[4], counts)
        # The convolutions round differently, which can take a pixel across the threshold.
        assert (actual[3] != masks).sum() < masks.sum() / 1000
        all_counts.update(counts.tolist())
    assert len(all_counts) > 1


def test_padding_rows_are_empty(detector):
    *results, counts = detector(pictures(1))
    padding = torch.arange(results[0].shape[1]) >= counts[:, None]
    assert padding.any()
    for values in results:
        assert values[~padding].any()
        assert not values[padding].any()


def test_compiled_as_one_graph(detector, device):
    torch.compiler.reset()
    assert_same_detections(torch.compile(detector.to(device), fullgraph=True), detector, device)


@on_cuda
def test_in_a_cuda_graph(detector, device):
    held, graph = pictures(0, device), torch.cuda.CUDAGraph()
    detector.to(device)(held)  # cuDNN chooses its kernels outside the capture
    with torch.cuda.graph(graph):
        results = detector(held)

    def replay(batch):
        held.copy_(batch)
        graph.replay()
        return results

    assert_same_detections(replay, detector, device)


def test_exported_and_compiled_ahead_of_time(detector, device, tmp_path):
    program = torch.export.export(detector.to(device), (pictures(0, device),))
    package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "detector.pt2"))
    assert_same_detections(torch._inductor.aoti_load_package(package), detector, device)


def test_in_onnx(detector):
    program = torch.onnx.export(detector, (pictures(0),), dynamo=True)
    for runtime in Runtime(program), OpenVino(program):
        assert_same_detections(runtime, detector)
