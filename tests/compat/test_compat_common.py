"""What every module of roi_ops.compat promises, whichever library it stands in for."""

import copy
import inspect
import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from harness.checks import assert_identical
from harness.devices import no_host_synchronisation
from harness.inputs import channels_last

import roi_ops
from roi_ops.compat import detectron2, megengine, mmcv, mmdet, mmrotate, torchvision

SIZE = (2, 3)
UPRIGHT = [[0, 2.5, 3, 20, 27], [0, -4, 6, 9, 13], [1, 1, 2, 37, 35]]
ROTATED = [[0, 12, 14, 20, 9, 0.5], [0, 3, 6, 9, 7, -1], [1, 15, 16, 37, 35, 2]]
CURVES = [[image, *(2.0 * point + image * point % 5 for point in range(16))] for image in (0, 0, 1)]


def on_one_map(module, input, rois):
    return module(input, rois)


def on_a_dict(module, input, rois):
    maps = {"fine": input, "middle": input[:, :, ::2, ::2], "coarse": input[:, :, ::4, ::4]}
    return module(maps, [rois[:2, 1:], rois[2:, 1:]], [(32, 32)] * 2)


def on_a_list(module, input, rois):
    boxes = [SimpleNamespace(tensor=own[:, 1:]) for own in (rois[:2], rois[2:])]
    return module([input, input[:, :, ::2, ::2]], boxes)


def on_a_tuple(module, input, rois):
    return module((input, input[:, :, ::2, ::2]), rois)


def by_function(function, input, rois):
    return function(input, rois, SIZE)


def pyramid(*names):
    return torchvision.MultiScaleRoIAlign(list(names), SIZE, 2, canonical_scale=16, canonical_level=2)


def pooler(kind):
    return detectron2.ROIPooler(SIZE, [0.5, 0.25], 2, kind, canonical_box_size=16, canonical_level=2)


def extractor(kind, layer):
    return kind({"type": layer, "output_size": SIZE}, 12, [2, 4], finest_scale=8)


# How to make it, how to call it, and its boxes.
CASES = {
    "torchvision.RoIAlign": (lambda: torchvision.RoIAlign(SIZE, 0.5, 2), on_one_map, UPRIGHT),
    "torchvision.RoIPool": (lambda: torchvision.RoIPool(SIZE, 0.5), on_one_map, UPRIGHT),
    "torchvision.PSRoIAlign": (lambda: torchvision.PSRoIAlign(SIZE, 0.5, 2), on_one_map, UPRIGHT),
    "torchvision.PSRoIPool": (lambda: torchvision.PSRoIPool(SIZE, 0.5), on_one_map, UPRIGHT),
    "torchvision.MultiScaleRoIAlign": (lambda: pyramid("fine", "middle", "coarse"), on_a_dict, UPRIGHT),
    "torchvision.MultiScaleRoIAlign-gap": (lambda: pyramid("fine", "coarse"), on_a_dict, UPRIGHT),
    "mmcv.RoIAlign": (lambda: mmcv.RoIAlign(SIZE, 0.5), on_one_map, UPRIGHT),
    "mmcv.RoIPool": (lambda: mmcv.RoIPool(SIZE, 0.5), on_one_map, UPRIGHT),
    "mmcv.RoIAlignRotated": (lambda: mmcv.RoIAlignRotated(SIZE, 0.5), on_one_map, ROTATED),
    "mmcv.RiRoIAlignRotated": (lambda: mmcv.RiRoIAlignRotated(SIZE, 0.5, 2, 4), on_one_map, ROTATED),
    "mmcv.BezierAlign": (lambda: mmcv.BezierAlign(SIZE, 0.5, 2), on_one_map, CURVES),
    "mmcv.PrRoIPool": (lambda: mmcv.PrRoIPool(SIZE, 0.5), on_one_map, UPRIGHT),
    "mmcv.DeformRoIPool": (lambda: mmcv.DeformRoIPool(SIZE, 0.5), on_one_map, UPRIGHT),
    "mmcv.DeformRoIPoolPack": (lambda: mmcv.DeformRoIPoolPack(SIZE, 12, 8, 0.5), on_one_map, UPRIGHT),
    "mmcv.ModulatedDeformRoIPoolPack": (lambda: mmcv.ModulatedDeformRoIPoolPack(SIZE, 12, 8, 0.5), on_one_map, UPRIGHT),
    "mmdet": (lambda: extractor(mmdet.SingleRoIExtractor, "RoIAlign"), on_a_tuple, UPRIGHT),
    "mmrotate": (lambda: extractor(mmrotate.RotatedSingleRoIExtractor, "RoIAlignRotated"), on_a_tuple, ROTATED),
    "detectron2.ROIAlign": (lambda: detectron2.ROIAlign(SIZE, 0.5, 0), on_one_map, UPRIGHT),
    "detectron2.ROIAlignRotated": (lambda: detectron2.ROIAlignRotated(SIZE, 0.5, 0), on_one_map, ROTATED),
    "detectron2.ROIPooler-ROIAlignV2": (lambda: pooler("ROIAlignV2"), on_a_list, UPRIGHT),
    "detectron2.ROIPooler-ROIPool": (lambda: pooler("ROIPool"), on_a_list, UPRIGHT),
    "detectron2.ROIPooler-ROIAlignRotated": (lambda: pooler("ROIAlignRotated"), on_a_list, ROTATED),
    "megengine.roi_align": (lambda: megengine.roi_align, by_function, UPRIGHT),
    "megengine.roi_pooling": (lambda: megengine.roi_pooling, by_function, UPRIGHT),
}

pytestmark = pytest.mark.filterwarnings("ignore:The maps have the levels")
each_case = pytest.mark.parametrize("name", CASES)
each_library = pytest.mark.parametrize(
    "library", [detectron2, megengine, mmcv, mmdet, mmrotate, torchvision], ids=lambda module: module.__name__
)


def prepare(name, device):
    make, call, rows = CASES[name]
    module = make()
    if isinstance(module, torch.nn.Module):
        module.to(device)
    return module, call, torch.randn(2, 12, 16, 16, device=device), torch.tensor(rows, device=device)


@each_case
def test_results_are_contiguous(name, device):
    module, call, input, rois = prepare(name, device)
    pooled = call(module, channels_last(input), rois)
    assert pooled.is_contiguous()
    torch.testing.assert_close(pooled, call(module, input, rois))


@each_case
def test_only_precise_pooling_gives_boxes_a_gradient(name, device):
    module, call, input, rois = prepare(name, device)
    call(module, input.requires_grad_(), rois.requires_grad_()).square().sum().backward()
    assert input.grad.any()
    if name == "mmcv.PrRoIPool":
        assert rois.grad[:, 1:].any()
    else:
        assert rois.grad is None


@each_case
def test_no_value_is_read_on_the_host(name, device):
    # Meta tensors have no values, so they prove on any machine what the sync check proves on a GPU.
    module, call, input, rois = prepare(name, "meta" if device == "cpu" else device)
    with no_host_synchronisation() if device == "cuda" else nullcontext():
        pooled = call(module, input.requires_grad_(), rois)
        pooled.sum().backward()
    assert (len(pooled), *pooled.shape[2:]) == (3, *SIZE)
    assert input.grad.shape == input.shape


@each_case
def test_no_boxes_give_an_empty_result(name, device):
    module, call, input, rois = prepare(name, device)
    pooled = call(module, input.requires_grad_(), rois[:0])
    pooled.sum().backward()
    assert (len(pooled), *pooled.shape[2:]) == (0, *SIZE)
    assert not input.grad.any()


@each_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_features_keep_their_dtype_under_autocast(name, dtype, device):
    module, call, input, rois = prepare(name, device)
    input = input.bfloat16().float()
    with torch.autocast(device, torch.bfloat16):
        pooled = call(module, input.to(dtype), rois)
    torch.testing.assert_close(pooled, call(module, input, rois).to(dtype))


@each_case
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool], ids=str)
def test_maps_must_hold_floats_as_in_the_originals(name, dtype):
    module, call, input, rois = prepare(name, "cpu")
    with pytest.raises(TypeError, match=r"^(input|inp|features|feats|x) must be float"):
        call(module, input.to(dtype), rois)


@each_case
def test_pickles_and_copies(name):
    module, call, input, rois = prepare(name, "cpu")
    expected = call(module, input, rois)
    for twin in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert repr(twin) == repr(module)
        assert_identical(call(twin, input, rois), expected)


@each_library
def test_all_that_is_public_is_listed(library):
    own = [
        name for name, value in vars(library).items() if getattr(value, "__module__", "").startswith(library.__name__)
    ]
    assert sorted(name for name in own if not name.startswith("_")) == sorted(library.__all__)


@each_library
def test_no_operator_with_other_defaults_can_be_imported_by_mistake(library):
    assert set(vars(library)) & set(roi_ops.__all__) <= set(library.__all__)


DEFORMABLE = {"trans": torch.zeros(3, 2, 2, 2), "no_trans": False, "part_size": 2, "pooled_h": 2, "pooled_w": 2}
ROWS = {mmcv.riroi_align_rotated: ROTATED, mmcv.bezier_align: CURVES}
GOOD_SETTINGS = {
    megengine.roi_align: {"output_shape": 2},
    megengine.roi_pooling: {"output_shape": 2},
    megengine.deformable_psroi_pooling: DEFORMABLE | {"sample_per_part": 2, "spatial_scale": 1},
    mmcv.roi_align: {"output_size": 2},
    mmcv.roi_pool: {"output_size": 2},
    mmcv.riroi_align_rotated: {"out_size": 2, "spatial_scale": 1, "num_orientations": 4},
    mmcv.bezier_align: {"output_size": 2},
    mmcv.prroi_pool: {"output_size": 2},
    mmcv.deform_roi_pool: {"offset": torch.zeros(3, 2, 2, 2), "output_size": 2},
}


@pytest.mark.parametrize("function", GOOD_SETTINGS, ids=lambda function: f"{function.__module__}.{function.__name__}")
def test_errors_use_the_names_of_the_original(function):
    rois = torch.tensor(ROWS.get(function, UPRIGHT))
    good = inspect.signature(function).bind(torch.ones(2, 4, 8, 8), rois, **GOOD_SETTINGS[function])
    good.apply_defaults()
    function(**good.arguments)
    for name, value in good.arguments.items():
        if not isinstance(value, bool):
            bad = value.bool() if torch.is_tensor(value) else 5000 if isinstance(value, int) else float("inf")
            with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
                function(**good.arguments | {name: float("inf") if name == "spatial_scale" else bad})


@pytest.mark.parametrize("function", GOOD_SETTINGS, ids=lambda function: f"{function.__module__}.{function.__name__}")
def test_a_function_takes_no_pair_of_scales(function):
    name = "scale" if function is megengine.roi_pooling else "spatial_scale"
    rois = torch.tensor(ROWS.get(function, UPRIGHT))
    with pytest.raises(TypeError, match=f"^{name} must be a number"):
        function(torch.ones(2, 4, 8, 8), rois, **GOOD_SETTINGS[function] | {name: (1, 0.5)})


# Settings that each module takes, with an int for every count.
MODULES = {
    **{
        kind: {"spatial_scale": 1}
        for kind in (torchvision.RoIPool, torchvision.PSRoIPool, mmcv.RoIPool, mmcv.PrRoIPool)
    },
    **{
        kind: {"spatial_scale": 1, "sampling_ratio": 2}
        for kind in (
            *(torchvision.RoIAlign, torchvision.PSRoIAlign, detectron2.ROIAlign, detectron2.ROIAlignRotated),
            *(mmcv.RoIAlign, mmcv.RoIAlignRotated, mmcv.DeformRoIPool),
        )
    },
    **{
        kind: {"output_channels": 4, "deform_fc_channels": 3, "sampling_ratio": 0}
        for kind in (mmcv.DeformRoIPoolPack, mmcv.ModulatedDeformRoIPoolPack)
    },
    torchvision.MultiScaleRoIAlign: {"featmap_names": ["fine", "middle"], "sampling_ratio": 2, "canonical_level": 2},
    detectron2.ROIPooler: {"scales": [0.5, 0.25], "sampling_ratio": 0, "pooler_type": "ROIAlign", "canonical_level": 2},
}
each_module = pytest.mark.parametrize("kind", MODULES, ids=lambda kind: f"{kind.__module__}.{kind.__name__}")


@each_module
def test_whole_floats_count_as_ints(kind):
    settings = MODULES[kind] | {"output_size": 2}
    floats = {name: float(value) for name, value in settings.items() if type(value) is int and "channels" not in name}
    call = {torchvision.MultiScaleRoIAlign: on_a_dict, detectron2.ROIPooler: on_a_list}.get(kind, on_one_map)
    arguments = torch.randn(2, 4, 16, 16), torch.tensor(ROTATED if "Rotated" in kind.__name__ else UPRIGHT)
    assert_identical(call(kind(**settings | floats), *arguments), call(kind(**settings), *arguments))


@each_module
def test_a_constructor_refuses_what_the_original_could_never_run(kind):
    settings = MODULES[kind] | {"output_size": 2}
    for name, value in [("output_size", -3), *((name, "a") for name in settings if name != "featmap_names")]:
        with pytest.raises((TypeError, ValueError), match=name):
            kind(**settings | {name: value})


@each_module
def test_a_constructor_takes_no_pair_of_scales(kind):
    is_pyramid = kind in (torchvision.MultiScaleRoIAlign, detectron2.ROIPooler)
    pairs = {"scales": [(1, 0.5), (0.5, 0.25)]} if is_pyramid else {"spatial_scale": (1, 0.5)}
    with pytest.raises(TypeError, match=r"scales? must be a number"):
        kind(**MODULES[kind] | {"output_size": 2} | pairs)


@each_module
def test_a_constructor_takes_what_only_the_original_could_run(kind):
    module = kind(**MODULES[kind] | {"output_size": (1, 4097)})
    assert tuple(module.output_size) == (1, 4097)


@each_case
@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
def test_a_nested_tensor_is_refused(name, layout):
    module, call, input, rois = prepare(name, "cpu")
    nested = torch.nested.as_nested_tensor(list(input), layout=layout)
    if call is on_a_dict:
        spoilt = [({"fine": nested}, [rois[:, 1:]], [(32, 32)]), ({"fine": input}, [nested], [(32, 32)])]
    elif call is on_a_tuple:
        spoilt = [([nested] * 2, rois), ([input] * 2, nested)]
    elif call is on_a_list:
        spoilt = [([nested] * 2, []), ([input] * 2, [SimpleNamespace(tensor=nested)] * 2)]
    else:
        spoilt = [(*pair, *[SIZE] * (call is by_function)) for pair in [(nested, rois), (input, nested)]]
    for arguments in spoilt:
        with pytest.raises(TypeError, match="must be a dense tensor, but is nested"):
            module(*arguments)
