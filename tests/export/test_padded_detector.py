"""A PaddedDetector gives the original's detections from every way of deploying it."""

import copy

import pytest
import torch
from harness.detectors import BUILDERS, assert_same_detections, pictures, settings_of, small_detector
from harness.devices import on_cuda
from torch._dynamo.utils import counters

import roi_ops
from roi_ops.compat.torchvision import PaddedDetector, unpad_detections

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*LeafSpec", "ignore:.*axis name", "ignore:.*TensorFloat32"),
]
every_kind = pytest.mark.parametrize("kind", BUILDERS)
ANY_BATCH = ({0: torch.export.Dim.DYNAMIC},)


@pytest.fixture(autouse=True)
def exact_inference(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.compiler.reset()


def assert_deployed(deployed, model, device="cpu", counts=(2, 3, 1), size=(50, 70)):
    for seed, count in enumerate(counts):
        images = pictures(seed, count, size).to(device)
        with torch.no_grad():
            assert_same_detections(unpad_detections(deployed(images)), model(list(images)))


@every_kind
def test_one_graph_for_any_batch_and_size(kind, device):
    model = small_detector(kind).to(device)
    compiled = torch.compile(PaddedDetector(model), fullgraph=True, backend="aot_eager")
    assert_deployed(compiled, model, device, (2, 3))
    assert_deployed(compiled, model, device, (2,), (90, 41))


@on_cuda
@every_kind
def test_compiled_to_a_cuda_graph(kind, device):
    model, skips = small_detector(kind).to(device), counters["inductor"]["cudagraph_skips"]
    compiled = torch.compile(PaddedDetector(model), fullgraph=True, mode="reduce-overhead")
    images = [pictures(seed).to(device) for seed in range(4)]
    found = [unpad_detections(compiled(own)) for own in images]
    assert counters["inductor"]["cudagraph_skips"] == skips
    with torch.no_grad():
        for own, batch in zip(found, images, strict=True):
            assert_same_detections(own, model(list(batch)))


@every_kind
@pytest.mark.parametrize("strict", [False, True])
def test_exported(kind, strict, device):
    model = small_detector(kind).to(device)
    padded = PaddedDetector(roi_ops.accelerate(small_detector(kind).to(device)) if strict else model)
    program = torch.export.export(padded, (pictures(0).to(device),), dynamic_shapes=ANY_BATCH, strict=strict)
    assert_deployed(program.module(), model, device)


@every_kind
def test_compiled_ahead_of_time(kind, device, tmp_path):
    model = small_detector(kind).to(device)
    program = torch.export.export(PaddedDetector(model), (pictures(0).to(device),), dynamic_shapes=ANY_BATCH)
    package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "detector.pt2"))
    assert_deployed(torch._inductor.aoti_load_package(package), model, device)


@pytest.mark.parametrize("kind", sorted(set(BUILDERS) - {"keypoint"}))
def test_in_onnx(kind):
    from onnx_export import Runtime

    model = small_detector(kind)
    padded = PaddedDetector(model)
    runtime = Runtime(torch.onnx.export(padded, (pictures(0),), dynamo=True, dynamic_shapes=ANY_BATCH))
    assert_deployed(
        lambda images: dict(zip(padded(images), (own.numpy() for own in runtime(images)), strict=True)), model
    )


@pytest.mark.parametrize("kind", ["mask", "retinanet", "ssd"])
@pytest.mark.parametrize(
    "settings", [{"score_thresh": 1.0}, {"detections_per_img": 700, "topk_candidates": 5}], ids=["nothing", "few"]
)
def test_no_detections_and_fewer_candidates_than_rows(kind, settings):
    from onnx_export import Runtime

    model = small_detector(kind)
    vars(settings_of(model)).update(settings)
    padded = PaddedDetector(model)
    program = torch.export.export(padded, (pictures(0),))
    runtime = Runtime(torch.onnx.export(program, dynamo=True))
    assert_deployed(program.module(), model, counts=(2,))
    assert_deployed(lambda images: dict(zip(padded(images), runtime(images), strict=True)), model, counts=(2,))


def test_onnx_refuses_keypoints_by_name():
    with pytest.raises(torch.onnx.OnnxExporterError, match="decode_keypoints cannot be exported"):
        torch.onnx.export(PaddedDetector(small_detector("keypoint")), (pictures(0),), dynamo=True)


@pytest.mark.parametrize("kind", ["keypoint", "retinanet", "fcos", "ssd"])
def test_an_accelerated_model_still_compiles(kind):
    model, images = small_detector(kind), list(pictures(1))
    with torch.no_grad():
        compiled = torch.compile(roi_ops.accelerate(small_detector(kind)), backend="eager")
        assert_same_detections(compiled(images), model(images))


def test_a_patch_made_before_compiling_is_refused():
    padded = copy.deepcopy(PaddedDetector(small_detector("ssd")))
    padded.model.postprocess_detections = print
    with pytest.raises(Exception, match="cannot reproduce this model"):
        torch.compile(padded, backend="eager")(pictures(0))
