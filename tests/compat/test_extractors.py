"""The RoI extractors of mmdet and mmrotate, beside a stand-in that pools one box at a time."""

import copy
import logging
import pickle
import sys
from types import ModuleType

import pytest
import torch
from harness.calls import RecordedOps
from harness.checks import assert_close, assert_identical, assert_results_close
from harness.inputs import noise_like
from torch import nn

import roi_ops
from roi_ops.compat import _fallback, mmcv, mmdet, mmrotate

UPRIGHT = "mmdet.models.roi_heads.roi_extractors.single_level_roi_extractor.SingleRoIExtractor"
ROTATED = "mmrotate.models.roi_heads.roi_extractors.rotate_single_level_roi_extractor.RotatedSingleRoIExtractor"
SIZE, CHANNELS, FINEST = (2, 3), 4, 16
STRIDES = [3, 8, 10]  # the operators' own rule would choose other maps
SIDES = [70, 3, 32, 31.9, 64, 63.9, 200, 40]
LAYERS = {
    "avg": {"type": "RoIAlign", "output_size": SIZE},
    "max": {"type": "RoIAlign", "output_size": SIZE, "sampling_ratio": 2, "pool_mode": "max", "aligned": False},
    "torchvision": {"type": "RoIAlign", "output_size": SIZE, "pool_mode": "max", "use_torchvision": True},
    "rotated": {"type": "RoIAlignRotated", "out_size": SIZE, "sample_num": 2, "clockwise": True},
    "unaligned": {"type": "RoIAlignRotated", "output_size": SIZE, "aligned": False},
    "invariant": {"type": "RiRoIAlignRotated", "out_size": SIZE, "num_samples": 2, "num_orientations": 4},
}
each_layer = pytest.mark.parametrize("layer", LAYERS)
each_library = pytest.mark.parametrize("layer", ["avg", "invariant"])


def is_rotated(layer):
    return "Rotated" in LAYERS[layer]["type"]


# The extractor's file, as a library would have it.
SOURCE = """
import math

import torch
from torch import nn


def sides(roi):
    return roi[3:5] if len(roi) == 6 else roi[3:] - roi[1:3]


class {name}(nn.Module):
    def map_roi_levels(self, rois, count):
        levels = [math.floor(math.log2(sides(roi).prod().sqrt() / self.finest_scale + 1e-6)) for roi in rois]
        return torch.tensor(levels).clamp(0, count - 1)

    def roi_rescale(self, rois, factor):
        rois = rois.clone()
        for roi in rois:
            growth = sides(roi) * (roi.new_tensor(factor).expand(2).flip(0) - 1.0)
            roi[1:5] += torch.cat([0 * growth, growth] if len(roi) == 6 else [-growth / 2, growth / 2])
        return rois

    def forward(self, feats, rois, roi_scale_factor=None):
        rois, levels = rois.detach(), self.map_roi_levels(rois, len(feats)).tolist()
        if roi_scale_factor is not None and len(feats) > 1:
            rois = self.roi_rescale(rois, roi_scale_factor)
        rows = [self.roi_layers[level](feats[level], roi[None]) for level, roi in zip(levels, rois)]
        pooled = torch.cat(rows)
        return pooled.half() if getattr(self, "fp16_enabled", False) else pooled
"""
LAYER_SOURCE = """
from torch import nn


class {name}(nn.Module):
    def forward(self, *tensors):
        return self.twin_class(**self.twin_settings)(*tensors)
"""


@pytest.fixture
def original(monkeypatch):
    """Makes an extractor that has the names of the library's, with layers that have the names of mmcv's."""

    def install(full_name, source):
        file, _, name = full_name.rpartition(".")
        monkeypatch.setitem(sys.modules, file, ModuleType(file))
        exec(source.format(name=name), vars(sys.modules[file]))
        return getattr(sys.modules[file], name)

    def original(layer, source=SOURCE, **changes):
        settings = LAYERS[layer] | changes
        ours = getattr(mmcv, settings.pop("type"))
        name = next(
            name for name in roi_ops.compat.swap._REPLACEMENTS if name.endswith(f".{ours.__name__}") and "mmcv" in name
        )
        theirs, kind = install(name, LAYER_SOURCE), install(ROTATED if is_rotated(layer) else UPRIGHT, source)
        extractor = kind()
        vars(extractor).update(out_channels=CHANNELS, featmap_strides=STRIDES, finest_scale=FINEST)
        extractor.roi_layers = nn.ModuleList(theirs() for _ in STRIDES)
        for level, stride in zip(extractor.roi_layers, STRIDES, strict=True):
            own = ours(spatial_scale=1 / stride, **settings)._keywords()
            vars(level).update(own, twin_class=ours, twin_settings=own)
        return extractor

    return original


def constructed(layer):
    kind = mmrotate.RotatedSingleRoIExtractor if is_rotated(layer) else mmdet.SingleRoIExtractor
    return kind(LAYERS[layer], CHANNELS, STRIDES, FINEST)


def scene(layer, device="cpu", dtype=torch.float64):
    feats = [torch.randn(2, CHANNELS, 120 // stride, 130 // stride).to(device, dtype) for stride in STRIDES]
    images, centres = torch.randint(2, (len(SIDES), 1)), torch.randint(120, (len(SIDES), 2)) + 0.375
    sides = torch.tensor(SIDES)[:, None] * torch.tensor([2, 0.5])
    angles = 7 * torch.randn(len(SIDES), 1)
    columns = [centres, sides, angles] if is_rotated(layer) else [centres - sides / 2, centres + sides / 2]
    return [feature.requires_grad_() for feature in feats], torch.cat([images, *columns], 1).to(device, dtype)


def with_gradients(pooled, feats):
    return [pooled, *torch.autograd.grad(pooled, feats, noise_like(pooled))]


@each_layer
@pytest.mark.parametrize("factor", [None, 1.3])
@pytest.mark.parametrize("maps", [1, 2, 3])
def test_results_and_gradients_are_the_originals(layer, factor, maps, original, device, log):
    extractor, (feats, rois) = original(layer), scene(layer, device)
    feats = tuple(feats[:maps])
    expected = with_gradients(extractor(feats, rois, factor), feats)
    assert type(roi_ops.accelerate(extractor)) is type(constructed(layer))
    for ours in (extractor, constructed(layer)):
        assert_results_close(with_gradients(ours(feats, rois, roi_scale_factor=factor), feats), expected)
    assert log.messages == []


def test_a_rotated_box_takes_a_factor_for_its_height_and_one_for_its_width(original):
    feats, rois = scene("rotated")
    assert_close(constructed("rotated")(feats, rois, (1.4, 1.2)), original("rotated")(feats, rois, (1.4, 1.2)))


@each_layer
def test_all_maps_are_pooled_in_one_call_that_reads_no_value(layer, original):
    extractor, arguments = roi_ops.accelerate(original(layer)), scene(layer, "meta")
    with RecordedOps() as recorded:
        extractor(*arguments, 1.2)
    assert len([op for op, _, _ in recorded.calls if "roi_align" in op.name()]) == 1


@each_library
def test_a_map_without_boxes_gets_a_gradient_as_distributed_training_needs(layer):
    feats, rois = scene(layer)
    _, finest, *others = with_gradients(constructed(layer)(feats, rois[1:2]), feats)
    assert finest.any()
    assert not any(gradient.any() for gradient in others)


@each_library
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_boxes_keep_their_precision_beside_16_bit_features(layer, dtype, original, device):
    feats, rois = scene(layer, device, torch.float32)
    feats = [feature.to(dtype) for feature in feats]
    expected = original(layer)(feats, rois)
    assert not torch.equal(expected, original(layer)(feats, rois.to(dtype).float()))
    torch.testing.assert_close(roi_ops.accelerate(original(layer))(feats, rois), expected)


def test_the_mixed_precision_of_mmcv_1_gets_float16(original):
    extractor, arguments = original("avg"), scene("avg", dtype=torch.float32)
    extractor.fp16_enabled = True
    assert_identical(roi_ops.accelerate(extractor)(*arguments), constructed("avg")(*arguments).half())


@each_library
def test_what_heads_read_is_kept_and_a_pickle_needs_no_library(layer, original, monkeypatch):
    extractor, arguments = roi_ops.accelerate(original(layer)), scene(layer)
    extractor.init_weights()
    assert (extractor.num_inputs, extractor.roi_layers[0].output_size, extractor.state_dict()) == (3, SIZE, {})
    stored = pickle.dumps(extractor)
    monkeypatch.undo()
    assert b"roi_ops.compat._" not in stored
    assert_identical(pickle.loads(stored)(*arguments), constructed(layer)(*arguments))


def hook(extractor):
    extractor.roi_layers[1].register_forward_hook(lambda module, arguments, pooled: 2 * pooled)


def edit(extractor):
    extractor.roi_layers[1].spatial_scale = 0.5  # which alone would be served
    vars(extractor.roi_layers[1]).update(sampling_ratio=3, num_samples=3)


def replace(extractor):
    first = extractor.roi_layers[0]
    extractor.roi_layers[1] = (mmcv.RoIPool if type(first) is mmcv.RoIAlign else mmcv.RoIAlignRotated)(SIZE, 0.125)


@each_library
@pytest.mark.parametrize("customise", [hook, edit, replace])
def test_layers_that_are_customised_later_are_called_by_the_original(layer, customise, original, log):
    extractor, arguments = original(layer), scene(layer)
    kind = type(extractor)
    roi_ops.accelerate(extractor)
    plain = extractor(*arguments)
    customise(extractor)
    for twin in (extractor, copy.deepcopy(extractor)):
        assert_identical(twin(*arguments), kind.forward(_fallback.unswapped(extractor), *arguments))
    assert not torch.allclose(extractor(*arguments), plain)
    assert ["roi_layers" in message for message in log.messages] == [True]

    without_original = constructed(layer)
    customise(without_original)
    with pytest.raises(ValueError, match="roi_layers"):
        without_original(*arguments)


def test_a_setting_past_our_limits_goes_to_the_original(original, log):
    extractor = roi_ops.accelerate(original("avg", sampling_ratio=1025))
    extractor.roi_layers.apply(lambda layer: vars(layer).get("twin_settings", {}).update(sampling_ratio=0))
    arguments = scene("avg")
    assert_close(extractor(*arguments), constructed("avg")(*arguments))
    assert "sampling_ratio is past our limits" in log.text


@pytest.mark.parametrize(
    ("customise", "reason"),
    [
        (hook, "one of its roi_layers is customised"),
        (lambda extractor: extractor.roi_layers.append(mmcv.RoIPool(2)), "its roi_layers have no pyramid form"),
        (lambda extractor: setattr(extractor, "map_roi_levels", print), "its map_roi_levels has been replaced"),
        (
            lambda extractor: setattr(type(extractor), "roi_rescale", print),
            "SingleRoIExtractor.roi_rescale has been replaced",
        ),
        (lambda extractor: setattr(type(extractor), "forward", print), "its forward has been replaced"),
    ],
)
def test_a_customised_extractor_is_left_to_call_its_swapped_layers(customise, reason, original, log):
    log.set_level(logging.INFO, "roi_ops")
    extractor = original("avg")
    kind = type(extractor)
    customise(extractor)
    assert type(roi_ops.accelerate(extractor)) is kind
    assert type(extractor.roi_layers[0]) is mmcv.RoIAlign
    assert log.messages[0].endswith(reason)


@each_library
@pytest.mark.parametrize("method", ["forward", "map_roi_levels", "roi_rescale"])
def test_a_method_that_is_patched_after_the_swap_is_called(layer, method, original):
    extractor, calls = original(layer), []
    kind, arguments = type(extractor), (*scene(layer), 1.2)
    real, expected = getattr(kind, method), roi_ops.accelerate(extractor)(*arguments)
    setattr(kind, method, lambda *given: calls.append(type(given[0])) or real(*given))
    assert_close(extractor(*arguments), expected)
    assert set(calls) == {kind}


@each_library
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("math.floor", "round"),
        ("- 1.0)", "- 0.9)"),
        ("pooled = torch.cat(rows)", "pooled = torch.cat(rows) + self.training"),
        ("pooled = torch.cat(rows)", "pooled = self.attention(torch.cat(rows))"),
    ],
    ids=["levels", "factor", "training", "new_part"],
)
def test_an_extractor_whose_source_was_edited_is_left_alone(layer, old, new, original, log):
    log.set_level(logging.INFO, "roi_ops")
    extractor = original(layer, SOURCE.replace(old, new)).eval()
    kind = type(extractor)
    assert (type(roi_ops.accelerate(extractor)), extractor.training) == (kind, False)
    assert log.messages[0].endswith("its source computes something else")


@pytest.mark.slow
@each_library
def test_a_swapped_extractor_compiles_as_one_graph(layer, original):
    extractor, arguments = roi_ops.accelerate(original(layer)), scene(layer)
    torch.compiler.reset()
    compiled = torch.compile(extractor, fullgraph=True, backend="eager")
    assert_identical(compiled(*arguments, 1.2), extractor(*arguments, 1.2))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("roi_layer", {"type": kind, "output_size": 2}) for kind in ("RoIPool", "RoIAlignRotated", None)),
        ("out_channels", 0),
        ("featmap_strides", []),
        ("featmap_strides", [4, 0]),
        ("finest_scale", 0),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        mmdet.SingleRoIExtractor(**{"roi_layer": LAYERS["avg"], "out_channels": 4, "featmap_strides": [4], name: value})


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda feats, rois: (feats[0], rois), TypeError, "feats must be a list"),
        (lambda feats, rois: ([], rois), ValueError, "feats must hold 1 to 3"),
        (lambda feats, rois: (feats * 2, rois), ValueError, "feats must hold 1 to 3"),
        (lambda feats, rois: ([feature[:, :2] for feature in feats], rois), ValueError, "out_channels = 4"),
        (lambda feats, rois: (feats, rois[:, :5]), ValueError, r"rois must have shape \(K, 6\)"),
        (lambda feats, rois: (feats, rois + 2), IndexError, "rois"),
        (lambda feats, rois: (feats, rois, (1, 2, 3)), ValueError, "roi_scale_factor"),
        (lambda feats, rois: (feats, rois, "a"), TypeError, "roi_scale_factor"),
    ],
)
def test_a_bad_argument_is_named(spoil, error, message):
    with pytest.raises(error, match=message):
        constructed("rotated")(*spoil(*scene("rotated")))
