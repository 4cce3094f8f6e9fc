"""Whole detectors of torchvision: `PaddedDetector`, and `accelerate`, which shares its code."""

import io
import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from harness.calls import RecordedOps
from harness.detectors import BUILDERS, assert_same_detections, calibrated, pictures, settings_of, small_detector
from harness.devices import no_host_synchronisation, on_cuda
from scripting import script
from torchvision import models
from torchvision.models.detection import _utils, anchor_utils, faster_rcnn, roi_heads, rpn, transform

import roi_ops
from roi_ops.compat import torchvision as compat
from roi_ops.compat.torchvision import PaddedDetector, unpad_detections

every_kind = pytest.mark.parametrize("kind", BUILDERS)


@pytest.fixture(autouse=True)
def exact_inference(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.no_grad():
        yield


def assert_reproduced(model, images):
    """Returns the counts."""
    padded, fast = PaddedDetector(model), roi_ops.accelerate(deepcopy(model))
    result, expected = padded(images), model(list(images))
    assert_same_detections(unpad_detections(result), expected)
    assert_same_detections(fast(list(images)), expected)
    assert_same_detections(unpad_detections(PaddedDetector(fast)(images)), expected)
    padding = torch.arange(settings_of(model).detections_per_img, device=images.device) >= result["counts"][:, None]
    for name in expected[0]:
        assert (result[name][padding] == (-1 if name == "labels" else 0)).all(), name
    return result["counts"].tolist()


@every_kind
@pytest.mark.parametrize(("count", "size"), [(2, (50, 70)), (1, (64, 96)), (3, (131, 47))])
def test_the_originals_detections(kind, count, size, device, log):
    assert sum(assert_reproduced(small_detector(kind).to(device), pictures(1, count, size).to(device))) > 0
    assert not log.records


@every_kind
@pytest.mark.parametrize(
    "settings",
    [
        {"score_thresh": 1.0},
        {"score_thresh": 0.0, "nms_thresh": 0.2},
        {"score_thresh": 0.0, "detections_per_img": 3, "topk_candidates": 2},
        {"detections_per_img": 5000, "topk_candidates": 5000},
    ],
    ids=["nothing", "everything", "low_limits", "high_limits"],
)
def test_settings_are_read_from_the_model(kind, settings, device):
    model = small_detector(kind).to(device)
    vars(settings_of(model)).update(settings)
    counts = assert_reproduced(model, pictures(2).to(device))
    assert (counts == [0, 0]) == (settings.get("score_thresh") == 1)


@pytest.mark.parametrize("settings", [{"score_thresh": 0.9}, {"score_thresh": 1.0}, {"min_size": 20}], ids=str)
def test_fewer_proposals_than_the_limit(settings, device):
    model = small_detector("mask").to(device)
    vars(model.rpn).update(settings)
    model.roi_heads.score_thresh = 0.0
    assert_reproduced(model, pictures(2).to(device))


def test_one_object_takes_any_size_and_later_settings():
    model = small_detector("mask")
    padded = PaddedDetector(model)
    for seed, size in enumerate([(50, 70), (90, 33), (50, 70)]):
        images = pictures(seed, seed + 1, size)
        assert_same_detections(unpad_detections(padded(images)), model(list(images)))
        model.transform.image_mean, model.roi_heads.detections_per_img = [0.4, 0.5, 0.6], 7


@pytest.mark.parametrize("kind", ["retinanet", "fcos", "ssd"])
def test_logits_that_are_nan_hide_no_others(kind, device):
    def spoil(_, inputs, outputs):
        outputs["cls_logits"][:, ::2, 1] = math.nan

    model = small_detector(kind).to(device)
    model.head.register_forward_hook(spoil)
    assert sum(assert_reproduced(model, pictures(1).to(device))) > 0


def test_a_predictor_for_other_classes():
    model = small_detector("faster")
    model.roi_heads.box_predictor = faster_rcnn.FastRCNNPredictor(16, 2)  # which is in training mode
    assert sum(assert_reproduced(model, pictures(1))) > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", models.list_models(models.detection))
def test_every_model_that_torchvision_builds(name, device):
    torch.manual_seed(0)
    sizes = {} if name.startswith("ssd") else {"min_size": 200, "max_size": 300}
    few = {"rpn_post_nms_top_n_test": 50, "box_detections_per_img": 20} if "rcnn" in name else {}
    images = pictures(1, 2, (150, 211))
    model = calibrated(models.get_model(name, weights=None, weights_backbone=None, **sizes, **few), images, 8)
    assert 8 in assert_reproduced(model.to(device), images.to(device))


@pytest.mark.parametrize("threshold", [None, 0.5, 0.0])
@pytest.mark.parametrize("pastes", [True, False])
def test_forms_of_masks(pastes, threshold, device):
    model, images = small_detector("mask").to(device), pictures(1).to(device)
    result = PaddedDetector(model, paste_masks=pastes, mask_threshold=threshold)(images)
    assert not result["masks"][result["labels"] < 0].any()
    if not pastes:
        model.transform.postprocess = lambda found, *_: found
    for own, theirs in zip(unpad_detections(result), model(list(images)), strict=True):
        if threshold is None:
            torch.testing.assert_close(own["masks"], theirs["masks"], rtol=0, atol=1e-3)
        else:
            differs = own["masks"] != (theirs["masks"] >= threshold)
            assert ((theirs["masks"][differs] - threshold).abs() < 1e-3).all()


@every_kind
@pytest.mark.parametrize("autocasts", [True, False], ids=["autocast", "cast"])
def test_16_bits(kind, autocasts, device):
    model, images = small_detector(kind).to(device), pictures(1).to(device)
    best = PaddedDetector(model)(images)
    if not autocasts:
        model, images = model.bfloat16(), images.bfloat16()
    with torch.autocast(device, torch.bfloat16, enabled=autocasts):
        result = PaddedDetector(model)(images)
        assert all(len(found["boxes"]) > 0 for found in roi_ops.accelerate(model)(list(images)))
    assert result["boxes"].dtype == result["scores"].dtype == torch.float32
    distances = torch.cdist(best["boxes"][:, :5], result["boxes"], p=math.inf).amin(2)
    assert distances.median() < 0.5


@every_kind
def test_no_value_is_read(kind):
    padded = PaddedDetector(small_detector(kind).to("meta"))
    assert padded(pictures(0).to("meta"))["boxes"].shape == (2, 30, 4)


@on_cuda
@every_kind
def test_in_a_cuda_graph(kind, device):
    model, held, graph = small_detector(kind).to(device), pictures(0).to(device), torch.cuda.CUDAGraph()
    padded = PaddedDetector(model)
    with no_host_synchronisation():
        padded(held)  # cuDNN chooses its kernels outside the capture
    with torch.cuda.graph(graph):
        result = padded(held)
    for seed in 1, 2:
        padded(pictures(seed, 1, (40, 40)).to(device))
        held.copy_(pictures(seed))
        graph.replay()
        assert_same_detections(unpad_detections(result), model(list(held)))


def test_accelerate_decodes_all_keypoints_at_once():
    fast = roi_ops.accelerate(small_detector("keypoint"))
    with RecordedOps() as recorded:
        fast(list(pictures(1)))
    assert [op.name() for op, *_ in recorded.calls].count("roi_ops::decode_keypoints") == 1


@pytest.mark.parametrize("name", ["heatmaps_to_keypoints", "keypointrcnn_inference"])
def test_accelerate_calls_a_programs_own_decoding_of_keypoints(name, monkeypatch):
    fast, original = roi_ops.accelerate(small_detector("keypoint")), getattr(roi_heads, name)
    monkeypatch.setattr(roi_heads, name, lambda maps, boxes: original(torch.zeros_like(maps), boxes))
    assert not fast(list(pictures(1)))[0]["keypoints_scores"].any()


def test_accelerated_keypoints_keep_their_gradient():
    with torch.enable_grad():
        assert roi_ops.accelerate(small_detector("keypoint"))(list(pictures(1)))[0]["keypoints_scores"].requires_grad


@every_kind
@pytest.mark.filterwarnings("ignore:.*always returns a")
def test_an_accelerated_model_is_scripted(kind):
    model, images = small_detector(kind), list(pictures(1))
    assert_same_detections(script(roi_ops.accelerate(deepcopy(model)))(images)[1], script(model)(images)[1])


@every_kind
def test_float64_and_statistics_from_numpy(kind, device):
    model = small_detector(kind).to(device, torch.float64)
    model.transform.image_mean = np.array(model.transform.image_mean)
    assert sum(assert_reproduced(model, pictures(1).to(device, torch.float64))) > 0


@every_kind
def test_pickles(kind):
    padded, file = PaddedDetector(roi_ops.accelerate(small_detector(kind))), io.BytesIO()
    torch.save(padded, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same_detections(*(unpad_detections(own(pictures(1))) for own in (loaded, padded)))


class Shifted(anchor_utils.AnchorGenerator):
    def grid_anchors(self, *arguments):
        return [level + 1 for level in super().grid_anchors(*arguments)]


def nothing(*arguments):
    return None


CUSTOMISATIONS = {
    "subclass": lambda model, patch: patch(model.rpn.anchor_generator, "__class__", Shifted),
    "method": lambda model, patch: patch(model.roi_heads, "postprocess_detections", nothing),
    "forward": lambda model, patch: patch(model, "forward", nothing),
    "class": lambda model, patch: patch(transform.GeneralizedRCNNTransform, "normalize", nothing),
    "coder": lambda model, patch: patch(_utils.BoxCoder, "decode_single", nothing),
    "nms": lambda model, patch: patch(rpn.box_ops, "batched_nms", nothing),
    "masks": lambda model, patch: patch(roi_heads, "maskrcnn_inference", nothing),
    "pooler": lambda model, patch: patch(models.detection.faster_rcnn.MultiScaleRoIAlign, "forward", nothing),
    "call": lambda model, patch: patch(
        model.transform, "__class__", type("Own", (type(model.transform),), {"__call__": nothing})
    ),
    "norm": lambda model, patch: model.roi_heads.mask_head.append(
        torch.nn.BatchNorm2d(8, track_running_stats=False).eval()
    ),
    "hook": lambda model, patch: model.rpn.register_forward_hook(nothing),
}


@pytest.mark.parametrize("accelerates", [False, True])
@pytest.mark.parametrize("name", CUSTOMISATIONS)
def test_a_customised_model_is_refused(name, accelerates, monkeypatch):
    model = roi_ops.accelerate(small_detector("mask")) if accelerates else small_detector("mask")
    padded = PaddedDetector(model)
    CUSTOMISATIONS[name](model, monkeypatch.setattr)
    for call in (lambda: padded(pictures(0)), lambda: PaddedDetector(model)):
        with pytest.raises(NotImplementedError, match=r"cannot reproduce this model, because model"):
            call()


@every_kind
def test_a_model_that_only_trains_differently_is_served(kind, monkeypatch):
    model = small_detector(kind)
    model.__class__ = type("Mine", (type(model),), {"compute_loss": nothing})
    monkeypatch.setattr(roi_heads, "fastrcnn_loss", nothing)
    monkeypatch.setattr(roi_heads, "heatmaps_to_keypoints", compat.heatmaps_to_keypoints)
    assert_same_detections(unpad_detections(PaddedDetector(model)(pictures(1))), model(list(pictures(1))))


@every_kind
def test_training_mode_is_refused(kind):
    padded = PaddedDetector(small_detector(kind).train())
    with pytest.raises(RuntimeError, match="training mode"):
        padded(pictures(0))
    assert padded.eval()(pictures(0))["counts"].any()


@pytest.mark.parametrize(
    ("call", "error", "name"),
    [
        (lambda model: PaddedDetector(model.backbone), TypeError, "model"),
        (lambda model: PaddedDetector(model, mask_threshold="half"), TypeError, "mask_threshold"),
        (lambda model: PaddedDetector(model, mask_threshold=math.nan), ValueError, "mask_threshold"),
        (lambda model: PaddedDetector(model, paste_masks="no"), TypeError, "paste_masks"),
        (lambda model: PaddedDetector(model)(list(pictures(0))), TypeError, "images"),
        (lambda model: PaddedDetector(model)(pictures(0, 0)), ValueError, "images"),
        (lambda model: PaddedDetector(model)(pictures(0)[0]), ValueError, "images"),
        (lambda model: PaddedDetector(model)(pictures(0).permute(0, 2, 3, 1)), ValueError, "images"),
        (lambda model: PaddedDetector(model)(pictures(0).byte()), TypeError, "images"),
        (lambda model: unpad_detections(model(list(pictures(0)))), TypeError, "result"),
    ],
)
def test_bad_arguments(call, error, name):
    with pytest.raises(error, match=f"^{name} must"):
        call(small_detector("mask"))
