"""roi_ops.compat.torchvision beside torchvision itself."""

import copy
import inspect

import numpy as np
import pytest
import torch
from harness.checks import assert_close, assert_identical
from harness.inputs import arbitrary_boxes, noise_like
from scripting import eager_and_scripted, script, script_save_and_load
from torchvision import ops as original
from torchvision.models.detection import fcos, retinanet, roi_heads, rpn, ssd, transform

import roi_ops
from roi_ops.compat import torchvision as ours

SETTINGS = {
    "RoIAlign": {"output_size": (2, 3), "spatial_scale": 0.5, "sampling_ratio": -1, "aligned": True},
    "RoIPool": {"output_size": (2, 3), "spatial_scale": 0.5},
    "PSRoIAlign": {"output_size": 2, "spatial_scale": 0.5, "sampling_ratio": 2},
    "PSRoIPool": {"output_size": 2, "spatial_scale": 0.5},
}
FUNCTIONS = ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"]
IMAGE_SHAPES = [(200, 256), (256, 190)]


def one_map(device):
    input = torch.randn(2, 12, 14, 18, dtype=torch.float64, device=device)
    return input, arbitrary_boxes(20, 2, (28, 36)).to(device)


def as_list(rois):
    return [rois[rois[:, 0] == image, 1:] for image in range(2)]


def pyramid(device, strides=(4, 8, 16, 32)):
    """Maps named by their place, and boxes of every level when the canonical scale is 64."""
    sizes = [256 // stride for stride in strides]
    maps = {str(k): torch.randn(2, 3, size, size, dtype=torch.float64, device=device) for k, size in enumerate(sizes)}
    corners = 200 * torch.rand(40, 2, dtype=torch.float64) - 20
    sides = torch.logspace(3, 8, 40, 2)[torch.randperm(40), None] * (0.8 + 0.4 * torch.rand(40, 2))
    return maps, list(torch.cat([corners, corners + sides], 1).to(device).split([25, 15]))


def assert_same_values_and_gradients(actual, expected, leaves):
    assert_close(actual, expected)
    incoming = noise_like(expected)
    gradients = [torch.autograd.grad(result, leaves, incoming, materialize_grads=True) for result in (actual, expected)]
    for pair in zip(*gradients, strict=True):
        assert_close(*pair, "gradient")


def parameters(function):
    return [(entry.name, entry.kind, entry.default) for entry in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", sorted(set(ours.__all__) - {"PaddedDetector", "unpad_detections"}))
def test_signatures_are_the_originals(name):
    home = next(
        module for module in (original, roi_heads, rpn, transform, retinanet, fcos, ssd) if hasattr(module, name)
    )
    mine, theirs = getattr(ours, name), getattr(home, name)
    added = [("scales", inspect.Parameter.KEYWORD_ONLY, None)] if name == "MultiScaleRoIAlign" else []
    assert parameters(mine) == parameters(theirs) + added
    if inspect.isclass(mine):
        assert issubclass(mine, theirs)
        assert parameters(mine.forward) == parameters(theirs.forward)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_with_their_defaults(name, device):
    input, rois = one_map(device)
    for boxes in (rois, as_list(rois), as_list(rois)[:1]):
        assert_close(getattr(ours, name)(input, boxes, 2), getattr(original, name)(input, boxes, 2))


@pytest.mark.parametrize("name", SETTINGS)
def test_modules(name, device):
    input, rois = one_map(device)
    if name == "PSRoIPool":  # torchvision's gradient is wrong in bins that reach the last row or column
        rois[:, 1:] = rois[:, 1:].clamp(max=22)
    mine, theirs = (getattr(library, name)(**SETTINGS[name]) for library in (ours, original))
    assert repr(mine) == repr(theirs)
    assert_same_values_and_gradients(mine(input.requires_grad_(), rois), theirs(input, rois), [input])


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_quantized_tensors_that_torchvision_refuses_too_are_named(name):
    input, rois = torch.rand(1, 4, 5, 5), torch.tensor([[0.0, 1, 1, 3, 3]])
    quantized_input, quantized_rois = (torch.quantize_per_tensor(t, 0.1, 0, torch.quint8) for t in (input, rois))
    with pytest.raises(TypeError, match="input is quantized"):
        getattr(ours, name)(quantized_input, rois, 2)
    with pytest.raises(TypeError, match="boxes is quantized"):
        getattr(ours, name)(input, quantized_rois, 2)
    with pytest.raises(TypeError, match="x is quantized"):
        ours.MultiScaleRoIAlign(["0"], 2, 2)({"0": quantized_input}, [rois[:, 1:]], [(5, 5)])


def test_more_lists_of_boxes_than_images_are_refused():
    with pytest.raises(ValueError, match=r"boxes.*1 images.*holds 2"):
        ours.roi_align(torch.rand(1, 1, 4, 4), [torch.ones(1, 4)] * 2, 2)


@eager_and_scripted
@pytest.mark.parametrize(
    ("strides", "names"),
    [
        ((4, 8, 16, 32), "0123"),
        ((4, 8, 16, 32), "21x"),
        ((4, 8, 16, 32), "2"),
        ((32, 32, 64), "01"),
        ((8, 8, 16), "012"),
        ((7, 14, 28), "012"),
    ],
    ids=["full", "unordered_and_unknown_names", "one", "equal", "repeated", "odd_strides"],
)
def test_the_pyramid(strides, names, scripted, device):
    maps, boxes = pyramid(device, strides)
    mine, theirs = (kind.MultiScaleRoIAlign(list(names), (2, 3), 2, canonical_scale=64) for kind in (ours, original))
    mine = script(mine) if scripted else mine
    leaves = [feature.requires_grad_() for feature in maps.values()]
    assert_same_values_and_gradients(mine(maps, boxes, IMAGE_SHAPES), theirs(maps, boxes, IMAGE_SHAPES), leaves)
    assert mine.scales == theirs.scales


def test_scales_are_inferred_once():
    maps, boxes = pyramid("cpu")
    pooler = ours.MultiScaleRoIAlign(list(maps), 2, 2)
    assert_identical(pooler(maps, boxes, IMAGE_SHAPES), pooler(maps, boxes, [(999, 999)] * 2))


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float16])
def test_image_shapes_of_a_narrow_dtype(dtype):
    module = ours.MultiScaleRoIAlign(["0", "1", "2", "3"], 2, 2)
    module(*pyramid("cpu"), np.array(IMAGE_SHAPES, dtype=dtype))
    assert module.scales == [1 / 4, 1 / 8, 1 / 16, 1 / 32]


@pytest.mark.parametrize("height", [float("inf"), float("nan"), 1e200, "800"])
def test_an_impossible_image_height_is_refused(height):
    with pytest.raises((TypeError, ValueError), match="image_shapes must"):
        ours.MultiScaleRoIAlign(["0", "1"], 2, 2)(*pyramid("cpu"), [(height, 256)] * 2)


@pytest.mark.parametrize("called", [False, True], ids=["new", "called"])
@pytest.mark.parametrize(
    ("name", "value"), [("canonical_scale", 32), ("canonical_level", 3), ("scales", [0.2, 0.1, 0.05, 0.025])]
)
def test_an_edited_pyramid_is_accelerated_as_it_behaves(called, name, value):
    module = original.MultiScaleRoIAlign(["0", "1", "2", "3"], 2, 2, canonical_scale=64)
    arguments = (*pyramid("cpu"), IMAGE_SHAPES)
    if called:
        module(*arguments)
    setattr(module, name, value)
    assert_close(roi_ops.accelerate(copy.deepcopy(module))(*arguments), module(*arguments))


with_a_gap_or_reversed = pytest.mark.parametrize("strides", [(4, 16), (4, 8, 32), (16, 8), (32, 16, 8, 4)], ids=str)


@eager_and_scripted
@with_a_gap_or_reversed
def test_no_box_is_pooled_to_zeros(strides, scripted, device):
    maps, boxes = pyramid(device, strides)
    pooler = ours.MultiScaleRoIAlign(list(maps), 2, 2, canonical_scale=64)
    scales = [1 / stride for stride in strides]
    expected = roi_ops.multiscale_roi_align(list(maps.values()), boxes, 2, scales, 2, canonical_size=64)
    pooler = script(pooler) if scripted else pooler
    for _ in range(2):
        assert_identical(pooler(maps, boxes, IMAGE_SHAPES), expected)


@eager_and_scripted
@with_a_gap_or_reversed
def test_a_swapped_pyramid_keeps_the_originals_zeros(strides, scripted, device, log):
    maps, boxes = pyramid(device, strides)
    pooler, swapped = (original.MultiScaleRoIAlign(list(maps), 2, 2, canonical_scale=64) for _ in range(2))
    expected = pooler(maps, boxes, IMAGE_SHAPES)
    assert not expected.flatten(1).any(1).all()
    swapped = script(roi_ops.accelerate(swapped)) if scripted else roi_ops.accelerate(swapped)
    assert_close(swapped(maps, boxes, IMAGE_SHAPES), expected)
    assert ["skips or reverses levels" in message for message in log.messages] == [True] * (not scripted)


@eager_and_scripted
def test_given_scales_send_boxes_to_the_nearest_map(scripted, device):
    maps, boxes = pyramid(device, (7, 28))
    pooler = ours.MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=32, canonical_level=3, scales=(1 / 7, 1 / 28))
    expected = roi_ops.multiscale_roi_align(
        list(maps.values()), boxes, 3, [1 / 7, 1 / 28], 2, canonical_size=32, canonical_level=3
    )
    pooler = script_save_and_load(pooler) if scripted else pooler
    assert_identical(pooler(maps, boxes, IMAGE_SHAPES), expected)


def test_maps_of_mixed_dtypes_give_that_of_the_first(device):
    maps, boxes = pyramid(device)
    maps = {name: feature.bfloat16().float() for name, feature in maps.items()}
    pooler = ours.MultiScaleRoIAlign(list(maps), 2, 2, canonical_scale=64)
    expected = pooler(maps, boxes, IMAGE_SHAPES)
    assert_identical(pooler({**maps, "1": maps["1"].bfloat16()}, boxes, IMAGE_SHAPES), expected)


@pytest.mark.parametrize(
    ("settings", "arguments", "error", "message"),
    [
        ({"featmap_names": ["p2"]}, {}, ValueError, "featmap_names.*p2"),
        ({"scales": [0.25]}, {}, ValueError, "scales.*2 maps"),
        ({"scales": 0.25}, {}, TypeError, "scales"),
        ({"output_size": (1, 2, 3)}, {}, ValueError, "output_size"),
        ({}, {"image_shapes": []}, ValueError, "image_shapes"),
        ({}, {"x": [torch.ones(2, 1, 4, 4)]}, TypeError, "x must be a dict"),
        ({}, {"x": {"0": None}}, TypeError, r"x\['0'\]"),
        ({}, {"boxes": torch.ones(3, 4)}, TypeError, "boxes"),
        ({}, {"boxes": [torch.ones(3, 5)] * 2}, ValueError, r"boxes\[0\]"),
    ],
)
def test_the_pyramid_names_a_bad_argument(settings, arguments, error, message):
    maps, boxes = pyramid("cpu")
    settings = {"featmap_names": ["0", "1"], "output_size": 2, "sampling_ratio": 2, **settings}
    with pytest.raises(error, match=message):
        ours.MultiScaleRoIAlign(**settings)(**{"x": maps, "boxes": boxes, "image_shapes": IMAGE_SHAPES, **arguments})


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("output_size", [2, (2, 3)], ids=str)
def test_a_scripted_module_survives_saving(name, output_size, device):
    input, rois = one_map(device)
    module = getattr(ours, name)(**{**SETTINGS[name], "output_size": output_size})
    loaded = script_save_and_load(module)
    input = input.contiguous(memory_format=torch.channels_last)
    for boxes in (rois.requires_grad_(), as_list(rois)):
        pooled = loaded(input, boxes)
        assert pooled.is_contiguous()
        assert not pooled.requires_grad
        assert_identical(pooled, module(input, boxes))


def test_16_bit_boxes_keep_their_image_when_scripted(device):
    input = torch.arange(300.0, device=device).view(300, 1, 1, 1)
    boxes = [torch.zeros(1, 4, dtype=torch.bfloat16, device=device)] * 300
    assert_identical(script(ours.RoIAlign(1, 1.0, 1))(input, boxes), input)


@pytest.mark.parametrize("name", SETTINGS)
def test_fx_records_one_call(name):
    module = getattr(ours, name)(**SETTINGS[name])
    traced = torch.fx.symbolic_trace(module)
    assert [node.op for node in traced.graph.nodes].count("call_function") == 1
    input, rois = one_map("cpu")
    assert_identical(traced(input, rois), module(input, rois))


@pytest.mark.slow
def test_the_pyramid_compiles_as_one_graph_on_its_first_call():
    maps, boxes = pyramid("cpu")
    mine, theirs = (kind.MultiScaleRoIAlign(list(maps), 2, 2, canonical_scale=64) for kind in (ours, original))
    compiled = torch.compile(mine, fullgraph=True, backend="eager")
    assert_close(compiled(maps, boxes, IMAGE_SHAPES), theirs(maps, boxes, IMAGE_SHAPES))


@eager_and_scripted
def test_whole_floats_count_as_ints(scripted):
    compiled = script if scripted else lambda module: module
    input, rois = one_map("cpu")
    for kind in (ours.RoIAlign, ours.PSRoIAlign):
        assert_identical(compiled(kind(2, 0.5, 2.0))(input, rois), kind(2, 0.5, 2)(input, rois))
    floats, ints = (ours.MultiScaleRoIAlign(["0", "1"], n, n, canonical_level=n) for n in (2.0, 2))
    arguments = *pyramid("cpu"), IMAGE_SHAPES
    assert_identical(compiled(floats)(*arguments), ints(*arguments))
