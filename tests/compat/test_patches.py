"""A swapped module calls whatever a program has patched into its original's library."""

import ast
import base64
import copy
import functools
import hashlib
import importlib
import inspect
import sys
import textwrap
from types import SimpleNamespace

import pytest
import torch
from harness.checks import assert_identical
from harness.detectors import pictures, small_detector
from harness.swapping import STAGES, prepare, runs_ours
from scripting import script
from torch import nn
from torch.utils._pytree import tree_map_only
from torchvision import ops
from torchvision.models.detection import roi_heads, rpn, transform

import roi_ops
from roi_ops import compat
from roi_ops.compat import _patches

IMAGE = torch.arange(4 * 8 * 8.0).view(1, 4, 8, 8).sin()
ROIS = torch.tensor([[0, 1, 1, 6, 5.0], [0, 0, 2, 3, 4]])
PYRAMID = {"a": IMAGE, "b": IMAGE[..., ::2, ::2]}, [ROIS[:, 1:]], [(8, 8)]
MODULES = {
    "Unfold": (lambda: nn.Unfold(2), (IMAGE,)),
    "Fold": (lambda: nn.Fold(8, 2, stride=2), (IMAGE.view(1, 16, 16),)),
    "RoIAlign": (lambda: ops.RoIAlign(2, 1.0, 2), (IMAGE, ROIS)),
    "RoIPool": (lambda: ops.RoIPool(2, 1.0), (IMAGE, ROIS)),
    "PSRoIAlign": (lambda: ops.PSRoIAlign(2, 1.0, 2), (IMAGE, ROIS)),
    "PSRoIPool": (lambda: ops.PSRoIPool(2, 1.0), (IMAGE, ROIS)),
    "MultiScaleRoIAlign": (lambda: ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=32), PYRAMID),
}
ONE_STAGE = ["retinanet", "fcos", "ssd"]
each_method = pytest.mark.parametrize("name", [*MODULES, *STAGES, *ONE_STAGE])


def original(name):
    """A fresh module, the name of the method that roi_ops overrides, and its arguments."""
    if name in STAGES:
        module, arguments = prepare(name, dtype=torch.float32)
        return module, name, arguments
    if name in ONE_STAGE:
        model, seen = small_detector(name).requires_grad_(False), []
        model.postprocess_detections = lambda *arguments: seen.append(arguments) or []
        model.transform.postprocess = lambda *_: None
        model(list(pictures(1)))
        return small_detector(name), "postprocess_detections", seen[0]
    return MODULES[name][0](), "forward", MODULES[name][1]


def call(module, method, arguments):
    return getattr(module, method)(*tree_map_only(torch.Tensor, torch.clone, arguments))


def functions_run_by(work):
    """The Python functions of torchvision and torch.nn.Fold that run, as the profiler sees them."""
    found = {}

    def record(frame, event, _):
        module = frame.f_globals.get("__name__", "")
        if event == "call" and module.startswith(("torchvision.", "torch.nn.modules.fold")):
            found[frame.f_code] = sys.modules[module], frame.f_locals.get("self")

    sys.setprofile(record)
    try:
        work()
    finally:
        sys.setprofile(None)
    return {code: owners for code, owners in found.items() if not code.co_name.startswith("<")}


def places_to_patch(name):
    """(holder, attribute) for each link of each dotted name that the original calls, taken from its source."""
    module, method, arguments = original(name)
    places = {(type(module), method): None}
    for code, (library, self) in functions_run_by(lambda: call(module, method, arguments)).items():
        if self is not None:
            places[type(self), code.co_name] = None
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))):
            path = ast.unparse(node.func).split(".") if isinstance(node, ast.Call) else []
            holder = library
            if path[:1] == ["self"] and self is module and path[1] in vars(module):
                places["module", path[1]] = None
            for link in path:
                if not inspect.ismodule(holder) or link not in vars(holder):
                    break
                if holder.__name__.startswith(("torchvision", "torch.nn", "torch.ops.")):
                    places[holder, link] = None
                holder = getattr(holder, link)
    return list(places)


class Spy:
    """Stands for a module, class, function or part, and notes that it was used."""

    def __init__(self, real, uses):
        vars(self).update(real=real, uses=uses)

    def __getattr__(self, name):
        if not name.startswith("__"):
            self.uses.append(name)
        return getattr(self.real, name)

    def __call__(self, *arguments, **keywords):
        self.uses.append("call")
        return self.real(*arguments, **keywords)


def spy_on(real, uses):
    if not inspect.isfunction(real):
        return Spy(real, uses)

    @functools.wraps(real)
    def spy(*arguments, **keywords):
        uses.append("call")
        return real(*arguments, **keywords)

    return spy


@each_method
@pytest.mark.parametrize("when", ["before", "after"])
def test_every_name_that_the_original_calls_is_noticed(name, when):
    noticed = 0
    for holder, attribute in places_to_patch(name):
        counts = []
        for switch in (lambda module: module, roi_ops.accelerate):
            (module, method, arguments), uses = original(name), []
            if when == "after":
                call(switch(copy.deepcopy(module)), method, arguments)  # so that a search is remembered
                switch(module)
            owner = module if holder == "module" else holder
            if getattr(owner, attribute) is None:  # a part that the first call makes
                call(module, method, arguments)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(owner, attribute, spy_on(getattr(owner, attribute), uses))
                call(switch(module), method, arguments)
            counts.append(len(uses))
        assert counts[1] >= counts[0], f"{holder}: {attribute}"
        noticed += counts[0] > 0
    assert noticed >= 3


@each_method
def test_the_fast_path_returns_with_the_name(name, monkeypatch, log):
    module, method, arguments = original(name)
    kind = type(module)
    roi_ops.accelerate(module)
    with monkeypatch.context() as patch:
        patch.setattr(kind, method, lambda *_: "patched")
        assert call(module, method, arguments) == "patched"
    log.clear()
    assert runs_ours(call, module, method, arguments) or name in ("compute_loss", "subsample")
    assert log.messages == []


@pytest.mark.parametrize(
    ("name", "holder", "attribute", "ours", "is_same"),
    [
        ("postprocess", transform, "paste_masks_in_image", compat.torchvision.paste_masks_in_image, True),
        ("filter_proposals", ops.boxes, "batched_nms", compat.torchvision.batched_nms, True),
        ("postprocess_detections", ops.boxes, "nms", roi_ops.nms, True),
        ("assign_targets_to_proposals", ops.boxes, "box_iou", compat.torchvision.box_iou, True),
        ("MultiScaleRoIAlign", ops.poolers, "roi_align", compat.torchvision.roi_align, True),
        ("Unfold", nn.functional, "unfold", roi_ops.unfold, True),
        ("MultiScaleRoIAlign", ops.poolers, "roi_align", compat.mmcv.roi_align, False),  # which is aligned
        ("assign_targets_to_proposals", ops.boxes, "box_iou", ops.generalized_box_iou, False),
        ("postprocess", transform, "resize_boxes", torch.no_grad()(transform.resize_boxes), False),
    ],
)
def test_only_our_own_version_keeps_the_fast_path(name, holder, attribute, ours, is_same, monkeypatch, log):
    module, method, arguments = original(name)
    monkeypatch.setattr(holder, attribute, ours)
    call(roi_ops.accelerate(module), method, arguments)
    assert [f"{attribute} has been replaced" in message for message in log.messages] == [True] * (not is_same)


def test_an_error_of_a_patch_stands(monkeypatch):
    module, method, arguments = original("RoIAlign")
    monkeypatch.setattr(sys.modules["torchvision.ops.roi_align"], "roi_align", lambda *_: [][0])
    with pytest.raises(IndexError):
        call(roi_ops.accelerate(module), method, arguments)


def doubled(input: torch.Tensor, boxes: torch.Tensor | list[torch.Tensor], size: int, scale: float) -> torch.Tensor:
    return 2 * input


def test_a_patched_module_is_scripted_as_the_original(monkeypatch):
    model = roi_ops.accelerate(ops.RoIPool(3, 1.0))
    monkeypatch.setattr(sys.modules["torchvision.ops.roi_pool"], "roi_pool", doubled)
    assert_identical(script(model)(IMAGE, ROIS), 2 * IMAGE)


def test_the_losses_of_a_detector_may_be_patched_at_no_cost(monkeypatch, log):
    monkeypatch.setattr(roi_heads, "fastrcnn_loss", print)
    monkeypatch.setattr(rpn.RegionProposalNetwork, "forward", print)
    for name in ("filter_proposals", "postprocess_detections"):
        module, method, arguments = original(name)
        assert runs_ours(call, roi_ops.accelerate(module), method, arguments)
    assert log.messages == []


# A library in the manner of mmcv and detectron2: a module, an autograd Function and a compiled extension.
LIBRARY = {
    "mmcv/ops/roi_pool.py": """
        import torch
        from torch import nn

        from mmcv import _ext as ext_module

        class RoIPoolFunction(torch.autograd.Function):
            @staticmethod
            def forward(ctx, input, rois):
                return ext_module.roi_pool_forward(input, rois)

        roi_pool = RoIPoolFunction.apply

        class RoIPool(nn.Module):
            output_size, spatial_scale = (2, 2), 1.0

            def forward(self, input, rois):
                return roi_pool(input, rois)
    """,
    "mmcv/_ext.py": """
        def roi_pool_forward(input, rois):
            return input.new_ones(len(rois), 1, 1, 1)
    """,
    "detectron2/modeling/poolers.py": """
        from torch import nn

        class Boxes:
            def area(self):
                return 1

        def assign_boxes_to_levels(box_lists):
            return [boxes.area() for boxes in box_lists]

        class ROIPooler(nn.Module):
            def forward(self, x, box_lists):
                return self.level_poolers[0](x[0], box_lists[0].rois) * assign_boxes_to_levels(box_lists)[0]
    """,
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Installs LIBRARY, with a RECORD as pip writes one."""
    record = ""
    for name, source in LIBRARY.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source))
        digest = hashlib.sha256((tmp_path / name).read_bytes()).digest()
        record += f"{name},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},1\n"
    (tmp_path / "mmcv_full-1.7.dist-info").mkdir()
    (tmp_path / "mmcv_full-1.7.dist-info/RECORD").write_text(record)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(_patches, "_clean", {})
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith(("mmcv", "detectron2"))]:
        del sys.modules[name]


def swapped_roi_pool():
    library = importlib.import_module("mmcv.ops.roi_pool")
    module = library.RoIPool()
    vars(module).update(output_size=(2, 2), spatial_scale=1.0)
    return library, roi_ops.accelerate(module)


def sevens(*arguments):
    return torch.full((2, 1, 1, 1), 7.0)


@pytest.mark.parametrize(
    ("holder", "attribute", "patch"),
    [
        (lambda library: library, "roi_pool", sevens),
        (lambda library: library.RoIPoolFunction, "forward", staticmethod(sevens)),
        (lambda library: library.ext_module, "roi_pool_forward", sevens),
        (lambda library: library, "ext_module", SimpleNamespace(roi_pool_forward=sevens)),
        (lambda library: library.RoIPool, "forward", lambda self, *_: super(type(self), self).eval() and sevens()),
    ],
    ids=["function", "autograd", "kernel", "extension", "forward"],
)
def test_patches_of_mmcv(holder, attribute, patch, site, monkeypatch):
    library, module = swapped_roi_pool()
    expected = compat.mmcv.roi_pool(IMAGE, ROIS, 2)
    assert_identical(module(IMAGE, ROIS), expected)
    monkeypatch.setattr(holder(library), attribute, patch)
    assert_identical(module(IMAGE, ROIS), sevens())


def test_mmcv_patched_with_our_own_function_keeps_the_fast_path(site, log):
    library, module = swapped_roi_pool()
    library.roi_pool = compat.mmcv.roi_pool
    assert_identical(module(IMAGE, ROIS), compat.mmcv.roi_pool(IMAGE, ROIS, 2))
    assert log.messages == []


def test_an_edit_of_the_installed_source_is_noticed(site, log):
    file = site / "mmcv/ops/roi_pool.py"
    file.write_text(file.read_text().replace("return roi_pool(", "return 7 * roi_pool("))
    assert_identical(swapped_roi_pool()[1](IMAGE, ROIS), sevens())
    assert "the source of mmcv.ops.roi_pool has been edited" in log.text


@pytest.mark.parametrize("what", ["levels", "area", "level", "hook"])
def test_patches_of_detectron2s_pooler(what, site, monkeypatch):
    library = importlib.import_module("detectron2.modeling.poolers")
    pooler, boxes = library.ROIPooler(), library.Boxes()
    vars(pooler).update(output_size=(2, 2), min_level=0, max_level=1, canonical_level=1, canonical_box_size=4)
    vars(boxes).update(tensor=ROIS[:, 1:], rois=ROIS)
    pooler.level_poolers = nn.ModuleList([ops.RoIPool(2, 1.0), ops.RoIPool(2, 0.5)])
    roi_ops.accelerate(pooler)
    maps, finest = [IMAGE, -IMAGE], ops.roi_pool(IMAGE, ROIS, 2)
    assert_identical(pooler(maps, [boxes]), compat.detectron2.ROIPooler(2, [1, 0.5], 0, "ROIPool", 4, 1)(maps, [boxes]))
    if what == "levels":
        monkeypatch.setattr(library, "assign_boxes_to_levels", lambda _: [7])
    elif what == "area":
        monkeypatch.setattr(library.Boxes, "area", lambda _: 7)
    elif what == "level":
        monkeypatch.setattr(ops.RoIPool, "forward", lambda *_: 7 * finest)
    else:
        pooler.level_poolers[0].register_forward_hook(lambda *call: 7 * call[-1])
    assert_identical(pooler(maps, [boxes]), 7 * finest)
