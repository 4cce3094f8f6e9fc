"""roi_ops.accelerate changes the classes of a model's modules, and nothing else."""

import copy
import logging
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torchvision
from harness.checks import assert_close, assert_identical
from harness.inputs import arbitrary_boxes
from scripting import eager_and_scripted, script, script_save_and_load
from torch import nn

import roi_ops
from roi_ops import compat

# The file of each class in mmcv 2.2 and detectron2 0.6, and the attributes that its instances have.
BASE = {"output_size": (2, 3), "spatial_scale": 0.5}
SAMPLED = {**BASE, "sampling_ratio": 2}
DEFORMED = {**SAMPLED, "gamma": 0.2}
PACKED = {**DEFORMED, "output_channels": 4, "deform_fc_channels": 5}
INVARIANT = {"out_size": 2, "spatial_scale": 0.5, "num_samples": 2, "num_orientations": 4, "clockwise": True}
PEERS = {
    "mmcv.ops.roi_align.RoIAlign": {**SAMPLED, "pool_mode": "max", "aligned": False, "use_torchvision": False},
    "mmcv.ops.roi_pool.RoIPool": BASE,
    "mmcv.ops.roi_align_rotated.RoIAlignRotated": {**SAMPLED, "aligned": True, "clockwise": True},
    "mmcv.ops.riroi_align_rotated.RiRoIAlignRotated": INVARIANT,
    "mmcv.ops.bezier_align.BezierAlign": {**SAMPLED, "aligned": False},
    "mmcv.ops.prroi_pool.PrRoIPool": BASE,
    "mmcv.ops.deform_roi_pool.DeformRoIPool": DEFORMED,
    "mmcv.ops.deform_roi_pool.DeformRoIPoolPack": PACKED,
    "mmcv.ops.deform_roi_pool.ModulatedDeformRoIPoolPack": PACKED,
    "detectron2.layers.roi_align.ROIAlign": {**SAMPLED, "aligned": False},
    "detectron2.layers.roi_align_rotated.ROIAlignRotated": SAMPLED,
}
ALIGN = "detectron2.layers.roi_align.ROIAlign"


def stand_in(full_name, **attributes):
    """A module that looks like the peer's, and has no forward."""
    file, _, name = full_name.rpartition(".")
    module = type(name, (nn.Module,), {"__module__": file})()
    for key, value in attributes.items():
        setattr(module, key, value)
    return module


def stand_in_pooler(make_level):
    levels = nn.ModuleList(make_level(scale) for scale in (0.5, 0.25))
    settings = {"output_size": (2, 3), "min_level": 1, "max_level": 2, "canonical_level": 2, "canonical_box_size": 16}
    return stand_in("detectron2.modeling.poolers.ROIPooler", level_poolers=levels, **settings)


def aligned_level(scale):
    return stand_in(ALIGN, **{**PEERS[ALIGN], "spatial_scale": scale, "aligned": True})


def inputs(device="cpu", channels=4):
    input = torch.randn(2, channels, 14, 18, dtype=torch.float64, device=device)
    return input, arbitrary_boxes(9, 2, (28, 36)).to(device)


@pytest.fixture
def log(log):
    log.set_level(logging.INFO, "roi_ops")
    return log


@eager_and_scripted
@pytest.mark.parametrize(
    ("name", "settings"),
    [("RoIAlign", (2, 0.5, 2, True)), ("RoIPool", (2, 0.5)), ("PSRoIAlign", (2, 0.5, 2)), ("PSRoIPool", (2, 0.5))],
)
def test_torchvisions_modules(name, settings, scripted, device):
    module, arguments = getattr(torchvision.ops, name)(*settings), inputs(device)
    expected = module(*arguments)
    assert roi_ops.accelerate(module) is module
    assert type(module) is getattr(compat.torchvision, name)
    module = script_save_and_load(module) if scripted else module
    assert_close(module(*arguments), expected)


@eager_and_scripted
def test_a_pyramid_keeps_the_scales_that_it_has_inferred(scripted, device):
    input, rois = inputs(device)
    maps, boxes = {"a": input, "b": input[:, :, ::2, ::2]}, [rois[:4, 1:], rois[4:, 1:]]
    pooler = torchvision.ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=16, canonical_level=2)
    expected = pooler(maps, boxes, [(28, 36)] * 2)
    assert type(roi_ops.accelerate(pooler)) is compat.torchvision.MultiScaleRoIAlign
    pooler = script(pooler) if scripted else pooler
    assert_close(pooler(maps, boxes, [(99, 99)] * 2), expected)


@eager_and_scripted
@pytest.mark.parametrize("batch", [(), (2,)], ids=["unbatched", "batched"])
def test_unfold_and_fold(batch, scripted, device):
    window = {"kernel_size": (2, 3), "dilation": 2, "padding": (1, 0), "stride": (1, 2)}
    model = nn.Sequential(nn.Unfold(**window), nn.Fold((7, 9), **window))
    image = torch.randn(*batch, 3, 7, 9, device=device)
    expected = model(image)
    roi_ops.accelerate(model)
    assert all(map(isinstance, model, (roi_ops.Unfold, roi_ops.Fold)))
    assert all(map(isinstance, model, (nn.Unfold, nn.Fold)))
    assert_close(model(image), expected)
    loaded = script_save_and_load(model) if scripted else pickle.loads(pickle.dumps(model))
    assert_close(loaded(image), expected)


@pytest.mark.parametrize("full_name", PEERS)
def test_modules_of_mmcv_and_detectron2(full_name):
    library, *_, name = full_name.split(".")
    twin = getattr(getattr(compat, library), name)(**PEERS[full_name]).double()
    for parameter in twin.parameters():
        nn.init.normal_(parameter)
    module = stand_in(full_name, **PEERS[full_name], **copy.deepcopy(dict(twin.named_children())))
    before = module.state_dict(keep_vars=True)

    assert type(roi_ops.accelerate(module)) is type(twin)
    after = module.state_dict(keep_vars=True)
    assert [(key, id(value)) for key, value in after.items()] == [(key, id(value)) for key, value in before.items()]
    assert repr(module) == repr(twin)
    input, rois = inputs()
    rois = torch.cat([rois.abs(), rois[:, 1:2]], 1) if "Rotated" in name else rois
    rois = torch.cat([rois, 30 * torch.rand(len(rois), 12)], 1) if "Bezier" in name else rois
    assert_identical(pickle.loads(pickle.dumps(module))(input, rois), twin(input, rois))


@pytest.mark.parametrize(
    ("kind", "make_level"),
    [("ROIAlignV2", aligned_level), ("ROIPool", lambda scale: torchvision.ops.RoIPool((2, 3), scale))],
)
def test_detectron2s_pooler(kind, make_level):
    input, rois = inputs()
    arguments = [input, input[:, :, ::2, ::2]], [SimpleNamespace(tensor=own) for own in rois[:, 1:].split(5)]
    twin = compat.detectron2.ROIPooler((2, 3), [0.5, 0.25], 2, kind, 16, 2)
    assert_identical(roi_ops.accelerate(stand_in_pooler(make_level))(*arguments), twin(*arguments))


@pytest.mark.parametrize(
    "customise",
    [
        lambda levels: levels[1].register_forward_hook(print),
        lambda levels: setattr(levels[1], "forward", print),
        lambda levels: setattr(levels, "1", nn.Identity()),
    ],
    ids=["hook", "forward", "module"],
)
def test_a_pooler_with_a_customised_level_is_left_to_call_its_levels(customise, log):
    pooler = stand_in_pooler(aligned_level)
    kind = type(pooler)
    customise(pooler.level_poolers)
    assert type(roi_ops.accelerate(pooler)) is kind
    assert type(pooler.level_poolers[0]) is compat.detectron2.ROIAlign
    assert "level_poolers" in log.messages[0]


def test_fx_still_traces_unfold_and_fold():
    model, input = nn.Sequential(nn.Unfold(3), nn.ReLU(), nn.Fold((5, 6), 3)), torch.randn(2, 3, 5, 6)
    expected = model(input)
    assert_close(torch.fx.symbolic_trace(roi_ops.accelerate(model))(input), expected)


def test_all_but_the_class_is_kept():
    shared = torchvision.ops.RoIAlign(2, 0.5, 2).eval()
    shared.gain, shared.note = nn.Parameter(torch.tensor(3.0)), "mine"
    shared.register_buffer("count", torch.zeros(()))
    handle = shared.register_forward_hook(lambda module, _, pooled: module.gain * pooled)
    model = nn.ModuleDict({"first": shared, "nested": nn.Sequential(nn.Linear(1, 1), shared)})
    state, arguments = model.state_dict(keep_vars=True), inputs()
    expected = shared(*arguments)

    assert roi_ops.accelerate(model) is model
    assert model["first"] is model["nested"][1] is shared
    assert type(shared) is compat.torchvision.RoIAlign
    assert (model.training, shared.training, shared.note) == (True, False, "mine")
    assert list(model.state_dict()) == list(state)
    assert all(value is state[key] for key, value in model.state_dict(keep_vars=True).items())
    assert_close(shared(*arguments), expected)
    handle.remove()
    assert_close(shared(*arguments), expected / 3)


def test_customised_modules_are_left_alone(log):
    class Doubled(nn.Unfold):
        def forward(self, input):
            return 2 * super().forward(input)

    patched = nn.Unfold(2)
    patched.forward = torch.neg
    old = stand_in("mmcv.ops.roi_pool.RoIPool", out_size=2, spatial_scale=1.0)
    namesake = stand_in("my_project.RoIPool", **BASE)
    model = nn.Sequential(Doubled(2), patched, old, namesake)
    kinds = [type(module) for module in model]
    assert [type(module) for module in roi_ops.accelerate(model)] == kinds
    assert [message.rpartition("because ")[2] for message in log.messages] == [
        "it is a subclass",
        "its forward has been replaced",
        "it has no attribute output_size",
        "found nothing to swap in Sequential",
    ]


def test_each_swap_is_logged_once(log, capsys):
    unfold = nn.Unfold(2)
    model = nn.ModuleDict({"head": nn.Sequential(torchvision.ops.RoIPool(2, 1.0)), "cut": unfold, "again": unfold})
    roi_ops.accelerate(roi_ops.accelerate(model))
    assert log.messages == [
        "swapped model.head.0 from torchvision.ops.roi_pool.RoIPool to roi_ops.compat.torchvision.RoIPool",
        "swapped model.cut from torch.nn.modules.fold.Unfold to roi_ops.compat.nn.Unfold",
        "found nothing to swap in ModuleDict",
    ]
    assert capsys.readouterr().out == ""


def test_no_global_is_patched():
    from torchvision.models.detection import roi_heads

    spaces = [torchvision.ops, torchvision.ops.poolers, torchvision.ops.RoIAlign, roi_heads, nn, nn.Unfold]
    before = [dict(vars(space)) for space in spaces]
    roi_ops.accelerate(nn.Sequential(torchvision.ops.RoIAlign(2, 1.0, 2), nn.Unfold(2)))
    assert [dict(vars(space)) for space in spaces] == before


def test_what_is_no_module_is_refused():
    with pytest.raises(TypeError, match="model must be a Module"):
        roi_ops.accelerate({"pool": nn.Unfold(2)})


def test_a_scripted_model_is_refused():
    with pytest.raises(TypeError, match=r"model is already compiled by torch\.jit"):
        roi_ops.accelerate(script(nn.Unfold(2)))


@pytest.mark.slow
def test_no_peer_is_imported_until_it_is_asked_for():
    code = """
import sys, torch, roi_ops
roi_ops.accelerate(torch.nn.Sequential(torch.nn.Unfold(2), roi_ops.compat.detectron2.ROIPooler(2, [1], 0, "ROIPool")))
print(sorted({"torchvision", "mmcv", "mmdet", "mmrotate", "detectron2", "megengine"} & set(sys.modules)))
print(roi_ops.compat.torchvision.__name__, hasattr(roi_ops.compat, "other"))
"""
    run = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.stdout.splitlines() == ["[]", "roi_ops.compat.torchvision False"], run.stderr
