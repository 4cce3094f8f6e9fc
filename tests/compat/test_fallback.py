"""What roi_ops cannot serve goes to the original, in swapped modules and in compat.torchvision."""

import copy
import io
import math
import pickle
import sys
from functools import partial
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
from harness.calls import RecordedOps
from harness.checks import assert_close, assert_identical
from harness.swapping import runs_ours
from scripting import script, trace
from torch import nn
from torch.utils._pytree import tree_map_only
from torchvision import ops, tv_tensors

import roi_ops
from roi_ops import _library, compat
from roi_ops.compat import _fallback

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*quantize", "ignore:.*legacy")

IMAGE = torch.arange(4 * 8 * 8.0).view(1, 4, 8, 8).sin()
ROIS = torch.tensor([[0, 1, 1, 6, 5.0], [0, 0, 2, 3, 4]])
WINDOW = {"kernel_size": 2, "stride": 2}


class Pyramid(nn.Module):
    def __init__(self, levels=2, kind=ops.MultiScaleRoIAlign, **settings):
        super().__init__()
        self.names = [str(level) for level in range(levels)]
        settings = {"output_size": 2, "sampling_ratio": 2, "canonical_scale": 4, "canonical_level": 1} | settings
        self.pool = kind(self.names, **settings)

    def forward(self, input, rois):
        maps = {name: input if name == "0" else input[:, :, ::2, ::2] for name in self.names}
        return self.pool(maps, [rois[:, 1:]], [input.shape[-2:]])


MODULES = {
    "Unfold": (nn.Unfold(**WINDOW), (IMAGE,)),
    "Fold": (nn.Fold(8, **WINDOW), (IMAGE.view(1, 16, 16),)),
    "RoIAlign": (ops.RoIAlign(2, 1.0, 2), (IMAGE, ROIS)),
    "RoIPool": (ops.RoIPool(2, 1.0), (IMAGE, ROIS)),
    "PSRoIAlign": (ops.PSRoIAlign(2, 1.0, 2), (IMAGE, ROIS)),
    "PSRoIPool": (ops.PSRoIPool(2, 1.0), (IMAGE, ROIS)),
    "MultiScaleRoIAlign": (Pyramid(), (IMAGE, ROIS)),
}
each_module = pytest.mark.parametrize("name", MODULES)


def swapped(module):
    return roi_ops.accelerate(copy.deepcopy(module))


def prepare(name):
    """The swapped module, which has never run, its arguments, and the original's result."""
    module, arguments = MODULES[name]
    return swapped(module), arguments, copy.deepcopy(module)(*arguments)


@each_module
def test_an_ordinary_call_is_ours_and_silent(name, log):
    module, arguments, _ = prepare(name)
    assert runs_ours(module, *arguments)
    assert log.messages == []


def through_the_older_exporter(module, *arguments):
    file = io.BytesIO()
    torch.onnx.export(module, arguments, file, dynamo=False, opset_version=18)
    session = onnxruntime.InferenceSession(file.getvalue())
    feeds = {entry.name: tensor.numpy() for entry, tensor in zip(session.get_inputs(), arguments, strict=True)}
    return torch.from_numpy(session.run(None, feeds)[0])


@pytest.mark.parametrize("name", ["Unfold", "Fold", "RoIAlign", "RoIPool", "MultiScaleRoIAlign"])
def test_the_older_exporter(name, log):
    module, arguments, expected = prepare(name)
    assert_close(through_the_older_exporter(module, *arguments), expected)
    assert ["dynamo=False" in message for message in log.messages] == [True]
    assert runs_ours(module, *arguments)
    assert_close(module(*arguments), expected)


@pytest.mark.parametrize("scales", [[1, 0.5], [1, 0.3]], ids=["halving", "other"])
def test_given_scales_fall_back_only_if_torchvision_chooses_the_same_maps(scales, monkeypatch):
    module = Pyramid(kind=compat.torchvision.MultiScaleRoIAlign, scales=scales)
    expected = module(IMAGE, ROIS)
    monkeypatch.setattr(_fallback, "obstacle", lambda input: "of a test")
    assert runs_ours(module, IMAGE, ROIS) == (scales[1] == 0.3)
    assert_close(module(IMAGE, ROIS), expected)
    assert module.pool.map_levels is None


def quantized(tensor):
    return torch.quantize_per_tensor(tensor, 0.05, 0, torch.qint8)


@pytest.mark.parametrize(
    "ours", [swapped(ops.RoIAlign(2, 1.0, 2)), lambda *tensors: compat.torchvision.roi_align(*tensors, 2, 1.0, 2)]
)
def test_quantized_tensors_are_reported_once(ours, log):
    arguments = quantized(IMAGE), quantized(ROIS)
    for _ in range(2):
        assert torch.equal(ours(*arguments), ops.roi_align(*arguments, 2, 1.0, 2))
    assert [(record.name, "quantized" in record.message) for record in log.records] == [("roi_ops", True)]


@each_module
def test_a_trace_as_the_first_call_is_ours(name):
    module, arguments, expected = prepare(name)
    traced = trace(module, arguments)
    assert "roi_ops::" in str(traced.inlined_graph)
    assert_close(traced(*arguments), expected)


def test_fx_traces_a_pyramid_and_leaves_it_usable():
    module = swapped(Pyramid().pool)
    arguments = {"0": IMAGE, "1": IMAGE[:, :, ::2, ::2]}, [ROIS[:, 1:]], [(8, 8)]
    expected = Pyramid().pool(*arguments)
    assert_close(torch.fx.symbolic_trace(module)(*arguments), expected)
    assert_close(module(*arguments), expected)


@pytest.mark.parametrize("name", ["Unfold", "Fold", "RoIAlign"])
def test_a_graph_from_fx_can_be_scripted(name):
    module, arguments, expected = prepare(name)
    assert_close(script(torch.fx.symbolic_trace(module))(*arguments), expected)


class Wrapper(torch.Tensor):
    """Knows the operators of torch and torchvision alone, as DTensor does."""

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, types, arguments=(), keywords=None):
        assert op.namespace != "roi_ops"
        result = op(*tree_map_only(cls, lambda wrapper: wrapper.inner, arguments), **(keywords or {}))
        return tree_map_only(torch.Tensor, cls, result)


@pytest.mark.parametrize("name", [name for name in MODULES if name != "MultiScaleRoIAlign"])
def test_a_tensor_that_does_its_own_dispatch(name, log):
    module, (input, *others), expected = prepare(name)
    assert_identical(module(Wrapper(input), *others).inner, expected)
    assert "Wrapper" in log.text


def test_plain_subclasses_stay_ours():
    module = swapped(MODULES["RoIAlign"][0])
    assert runs_ours(module, nn.Parameter(IMAGE), ROIS)
    assert runs_ours(module, tv_tensors.Image(IMAGE), ROIS)


ON_ONE_MAP = ["RoIAlign", "RoIPool", "PSRoIAlign", "PSRoIPool"]


# torch's own unfold needs the backend even for a fake XLA tensor.
@pytest.mark.parametrize(
    ("name", "device", "built"),
    [
        *((name, "cuda", []) for name in ["Unfold", "Fold", *ON_ONE_MAP]),
        *((name, "xla", ["sm_75"]) for name in ["Fold", *ON_ONE_MAP]),
    ],
    ids=str,
)
def test_a_device_without_kernels(name, device, built, monkeypatch, log):
    monkeypatch.setitem(_library._facts, "cuda_architectures", built)
    monkeypatch.setattr(_fallback, "_served_devices", {})
    module, arguments, expected = prepare(name)
    with torch._subclasses.FakeTensorMode():
        arguments = [torch.empty(tensor.shape, device=device) for tensor in arguments]
        assert not runs_ours(module, *arguments)
        assert module(*arguments).shape == expected.shape
    assert [f"no kernels for {device}" in message for message in log.messages] == [True]


@pytest.mark.parametrize(
    ("architecture", "suited"),
    [
        ("sm_80", [80, 86]),
        ("sm_86", [86]),
        ("compute_86", [86, 90, 100, 103]),
        ("compute_90a", [90]),
        ("compute_100f", [100, 103]),
    ],
)
def test_which_gpus_a_build_has_kernels_for(architecture, suited):
    assert [gpu for gpu in (75, 80, 86, 90, 100, 103) if _fallback._runs_on(architecture, divmod(gpu, 10))] == suited


PAST_OUR_LIMITS = {
    "many_bins": (ops.RoIAlign((1, 4097), 1.0, 1), (IMAGE, ROIS)),
    "no_bins": (ops.RoIPool(0, 1.0), (IMAGE, ROIS)),
    "three_sides": (ops.RoIPool((2, 2, 2), 1.0), (IMAGE, ROIS)),
    "many_samples": (ops.RoIAlign(1, 1.0, 1025), (IMAGE[:, :1], ROIS[:1])),
    "zero_scale": (ops.PSRoIAlign(2, 0.0, 2), (IMAGE, ROIS)),
    "no_flag": (ops.RoIAlign(2, 1.0, 2, None), (IMAGE, ROIS)),
    "no_pixels": (ops.RoIPool(2, 1.0), (IMAGE[:, :, :0], ROIS)),
    "no_pixels_or_boxes": (ops.RoIAlign(2, 1.0, 2), (IMAGE[:, :, :0], ROIS[:0])),
    "long_map": (ops.RoIAlign(2, 1.0, 2), (torch.ones(1, 1, 1, 1).expand(1, 1, 1, 2**24 + 1), ROIS)),
    "integers_but_no_boxes": (ops.RoIAlign(2, 1.0, 2), (IMAGE.long(), ROIS[:0].long())),
    "many_maps": (Pyramid(17), (IMAGE, ROIS)),
    "between_levels": (Pyramid(canonical_level=0.5), (IMAGE, ROIS)),
    "long_stride": (nn.Unfold(2, stride=2**31), (IMAGE,)),
    "range": (nn.Unfold(range(2, 4)), (IMAGE,)),
}


@pytest.mark.parametrize("name", PAST_OUR_LIMITS)
def test_what_only_the_original_takes(name, log):
    module, arguments = PAST_OUR_LIMITS[name]
    assert_identical(swapped(module)(*arguments), copy.deepcopy(module)(*arguments))
    assert len(log.messages) == 1


def test_empty_lists_after_the_last_image():
    boxes = [ROIS[:, 1:], ROIS[:0, 1:]]
    assert_close(compat.torchvision.roi_align(IMAGE, boxes, 2), ops.roi_align(IMAGE, boxes, 2))


@pytest.mark.parametrize(
    ("function", "arguments", "error", "name"),
    [
        ("roi_align", (IMAGE, ROIS + 1, 2), IndexError, "image index"),
        ("roi_align", (IMAGE[:, :, :0], ROIS, 2), ValueError, "input"),
        ("roi_align", (IMAGE, ROIS, 2, float("nan")), ValueError, "spatial_scale"),
        ("ps_roi_pool", (IMAGE, ROIS, 0), ValueError, "output_size"),
    ],
)
def test_what_would_crash_the_original_is_still_refused(function, arguments, error, name, monkeypatch):
    monkeypatch.setitem(
        compat.torchvision.pooling._ORIGINALS, function, lambda *_: pytest.fail("torchvision was called")
    )
    with pytest.raises(error, match=name):
        getattr(compat.torchvision, function)(*arguments)


BAD_ROWS = torch.tensor([[-1, 1, 1, 6, 5.0], [0, 0, 2, 3, 4], [0, 1, math.nan, 3, 4], [-1, math.inf, 0, 0, 0]])
FALLING_BACK = {
    "function": lambda *tensors: compat.torchvision.roi_align(*tensors, (1, 4097), 1.0, 1),
    "module": swapped(ops.PSRoIPool(2, 0.0)),
    "subclass": lambda input, rois: swapped(ops.RoIAlign(2, 1.0, 2))(Wrapper(input), rois).inner,
    "mask_targets": lambda input, rois: (
        compat.torchvision.project_masks_on_boxes(Wrapper(input[:, 0]), rois[:, 1:], rois[:, 0].long(), 2).inner
    ),
}


@pytest.mark.parametrize("name", FALLING_BACK)
def test_the_original_gets_no_row_that_it_would_crash_on(name, device):
    pool, input, rois = FALLING_BACK[name], IMAGE.to(device), BAD_ROWS.to(device)
    with RecordedOps() as recorded:
        pooled = pool(input, rois)
    given = [arguments[1] for op, arguments, _ in recorded.calls if op.namespace == "torchvision"]
    assert [bool(table.isfinite().all() and not table[:, 0].any()) for table in given] == [True]
    assert not pooled[[0, 3]].any()
    assert_identical(pooled[1:2], pool(input, rois[1:2]))
    assert pooled[2].isnan().all()
    beyond = rois[1:2] + 1
    if device == "cpu":
        with pytest.raises(IndexError, match="row 0 has image index 1"):
            pool(input, beyond)
    else:
        assert pool(input, beyond).isnan().all()


def test_lists_of_boxes_are_checked_for_the_original_too():
    with pytest.raises(IndexError, match="2 tensors, but there are only 1 images"):
        FALLING_BACK["function"](IMAGE, [ROIS[:, 1:]] * 2)
    assert swapped(Pyramid(17))(IMAGE, BAD_ROWS[1:3]).isnan().flatten(1).all(1).tolist() == [False, True]


def test_quantized_padding_is_refused():
    with pytest.raises(IndexError, match="image index -1"):
        compat.torchvision.roi_align(quantized(IMAGE), quantized(BAD_ROWS[:2]), 2)


def test_the_older_exporter_keeps_padding_rows():
    module, rois = swapped(ops.RoIAlign(2, 1.0, 2)), BAD_ROWS[:2]
    assert_close(through_the_older_exporter(module, IMAGE, rois), roi_ops.roi_align(IMAGE, rois, 2, 1.0, 2))


def test_a_constructed_pyramid_with_a_gap_never_falls_back_to_zeros(monkeypatch):
    arguments = {"0": IMAGE, "1": IMAGE[:, :, ::4, ::4]}, [ROIS[:, 1:]], [(8, 8)]
    expected = roi_ops.multiscale_roi_align(list(arguments[0].values()), ROIS, 2, [1, 0.25], 2, canonical_size=4)
    module = partial(compat.torchvision.MultiScaleRoIAlign, ["0", "1"], 2, 2, canonical_scale=4)
    with pytest.raises(AssertionError, match="some boxes to zeros"):
        torch.fx.symbolic_trace(module())(*arguments)
    monkeypatch.setattr(_fallback, "obstacle", lambda input: "of a test")
    assert_identical(module()(*arguments), expected)


@each_module
def test_what_both_refuse_gets_our_error(name, log):
    module, (input, *others), _ = prepare(name)
    with pytest.raises(TypeError, match=r"^(input|x) must"):
        module(quantized(input) if name in ("Unfold", "Fold") else input.long(), *others)
    assert log.messages == []


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool], ids=str)
@pytest.mark.parametrize("name", [*ON_ONE_MAP, "MultiScaleRoIAlign"])
def test_masks_are_refused_as_by_torchvision_even_when_scripted(name, dtype):
    module, (input, rois), _ = prepare(name)
    with pytest.raises(RuntimeError):
        copy.deepcopy(MODULES[name][0])(input.to(dtype), rois)
    with pytest.raises(TypeError, match=r"^(input|x) must be float"):
        module(input.to(dtype), rois)
    if name in ON_ONE_MAP:
        with pytest.raises(torch.jit.Error, match="input must be float"):
            script(module)(input.to(dtype), rois)


def test_a_fold_that_was_set_to_average_does_not_fall_back(monkeypatch):
    module, arguments, _ = prepare("Fold")
    module.reduce = "mean"
    monkeypatch.setattr(_fallback, "obstacle", lambda input: "of a test")
    assert runs_ours(module, *arguments)


@pytest.mark.slow
@each_module
def test_swapped_modules_compile_and_export_as_ours(name):
    module, arguments, expected = prepare(name)
    graphs = [torch.export.export(copy.deepcopy(module), arguments).module()]
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(compiled(*arguments), expected)
    assert_close(graphs[0](*arguments), expected)
    assert ["torch.ops.roi_ops" in graph.code for graph in graphs] == [True, True]


@pytest.mark.slow
def test_the_fallback_compiles_as_one_graph(log):
    module, arguments = PAST_OUR_LIMITS["many_bins"]
    assert_identical(torch.compile(swapped(module), fullgraph=True, backend="eager")(*arguments), module(*arguments))
    assert len(log.messages) == 1


class Peer(nn.Module):
    """Stands in for a class of mmcv or detectron2."""

    def __init__(self, **settings):
        super().__init__()
        for name, value in settings.items():
            setattr(self, name, value)

    def forward(self, *arguments):
        return self, arguments


@pytest.fixture
def install(monkeypatch):
    def install(full_name):
        file, _, name = full_name.rpartition(".")
        kind = type(name, (Peer,), {"__module__": file})
        monkeypatch.setitem(sys.modules, file, SimpleNamespace(**{name: kind}))
        return kind

    return install


PEERS = [name for name in roi_ops.compat.swap._REPLACEMENTS if name.startswith(("mmcv", "detectron2.layers"))]
SETTINGS = {
    **{"output_size": (2, 2), "spatial_scale": 1.0, "sampling_ratio": 2.0, "aligned": True, "clockwise": False},
    **{"pool_mode": "avg", "use_torchvision": False, "gamma": 0.1, "output_channels": 4, "deform_fc_channels": 3},
    **{"out_size": 2, "num_samples": 2, "num_orientations": 4},
}


@pytest.mark.parametrize("full_name", PEERS)
def test_mmcv_and_detectron2_get_their_calls_back_even_from_a_copy(full_name, install, log):
    module = roi_ops.accelerate(install(full_name)(**SETTINGS))
    for twin in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        input = Wrapper(IMAGE)
        owner, arguments = twin(input, ROIS)
        assert (owner, id(arguments[0]), id(arguments[1])) == (twin, id(input), id(ROIS))
    assert [full_name in message for message in log.messages] == [True]


def test_a_pickle_works_without_the_original_library(install, monkeypatch):
    stored = pickle.dumps(roi_ops.accelerate(install("mmcv.ops.roi_align.RoIAlign")(**SETTINGS)))
    monkeypatch.setitem(sys.modules, "mmcv", None)
    monkeypatch.delitem(sys.modules, "mmcv.ops.roi_align")
    module = pickle.loads(stored)
    assert_identical(module(IMAGE, ROIS), compat.mmcv.roi_align(IMAGE, ROIS, 2, 1.0, 2))
    with pytest.raises(TypeError, match="input must"):
        module(IMAGE.long(), ROIS)


def pooler_of(install, make_level):
    settings = {"output_size": (2, 2), "min_level": 0, "max_level": 1, "canonical_level": 1, "canonical_box_size": 4}
    levels = nn.ModuleList(make_level(scale) for scale in (1.0, 0.5))
    return roi_ops.accelerate(install("detectron2.modeling.poolers.ROIPooler")(level_poolers=levels, **settings))


def test_detectron2s_pooler_falls_back_as_a_whole(install):
    level = install("detectron2.layers.roi_align.ROIAlign")
    pooler = pooler_of(install, lambda scale: level(**SETTINGS | {"spatial_scale": scale}))
    arguments = [IMAGE, IMAGE], [SimpleNamespace(tensor=ROIS[:, 1:])]
    twin = compat.detectron2.ROIPooler(2, [1.0, 0.5], 2, "ROIAlignV2", 4, 1)
    assert_identical(pooler(*arguments), twin(*arguments))
    assert_identical(script(pooler.level_poolers[0])(IMAGE, ROIS), twin.level_poolers[0](IMAGE, ROIS))
    pooler.level_poolers[1].sampling_ratio = 1025
    assert pooler(*arguments)[0] is pooler


def test_padding_rows_never_reach_the_original_of_a_level(install, monkeypatch):
    pooler = pooler_of(install, lambda scale: ops.RoIPool(2, scale))
    del pooler._original  # as in a pickle of an earlier release
    monkeypatch.setitem(
        compat.torchvision.pooling._ORIGINALS, "roi_pool", lambda *_: pytest.fail("torchvision was called")
    )
    pooler.level_poolers[1].spatial_scale = 0.0
    with pytest.raises(ValueError, match="spatial_scale"):
        pooler([IMAGE, IMAGE], [SimpleNamespace(tensor=ROIS[:, 1:])])


@pytest.mark.slow
def test_a_swapped_module_of_mmcv_compiles_either_way(install):
    module = roi_ops.accelerate(install("mmcv.ops.roi_align.RoIAlign")(**SETTINGS))
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    assert_identical(compiled(IMAGE, ROIS), module(IMAGE, ROIS))
    module.sampling_ratio = 1025
    assert compiled(IMAGE, ROIS)[0] is module


@pytest.mark.parametrize("name", ["Unfold", "Fold"])
def test_swapped_windows_that_an_earlier_release_pickled_keep_the_fallback(name):
    module, arguments, expected = prepare(name)
    kind, module.__class__ = type(module), getattr(roi_ops, name)
    loaded = pickle.loads(pickle.dumps(module))
    assert type(loaded) is kind
    assert_close(loaded(*arguments), expected)
    del module._original
    assert type(pickle.loads(pickle.dumps(module))) is getattr(roi_ops, name)
