"""torch.jit.script of the modules, and torch.jit.trace."""

import copy

import pytest
import torch
from harness import samples
from harness.checks import assert_identical, assert_results_identical
from harness.inputs import channels_last, exact_values
from harness.table import OPERATORS, every_operator, for_operators, region_operators
from scripting import save_and_load, script, script_save_and_load, trace
from torch import Tensor, nn

import roi_ops
from roi_ops.compat import detectron2, megengine, mmcv, torchvision


def assert_scripted_equals_function(operator, call):
    scripted = script_save_and_load(operator.module(**call.options))
    results = call.results(function=lambda **arguments: scripted(*(arguments[name] for name in call.tensors)))
    assert_results_identical(results, call.results())
    assert results[0].stride() == call.outputs()[0].stride()


def test_every_public_module_is_covered():
    public = {value for name in roi_ops.__all__ if isinstance(value := getattr(roi_ops, name), type)}
    assert public == {operator.module for operator in OPERATORS} | {roi_ops.DeformPSRoIPoolPack}


@every_operator
def test_a_saved_module_equals_the_function(operator, device):
    assert_scripted_equals_function(operator, operator.sample().to(device))


@for_operators(lambda operator: operator.has_image_column)
def test_boxes_as_a_list(operator, device):
    call = operator.sample().to(device)
    call = call.replace(boxes=[call.boxes[:4, 1:], call.boxes[4:, 1:]])
    assert_scripted_equals_function(operator, call)
    with pytest.raises(torch.jit.Error, match=call.spelt("boxes") + " must hold a tensor for each of the 2 images"):
        script(operator.module(**call.options))(*call.replace(boxes=call.boxes[:1]).tensors.values())


@region_operators
def test_ints_as_settings_and_each_memory_format(operator):
    call = operator.sample(output_size=2).map_features(channels_last)
    if "spatial_scale" in call.options:
        call = call.replace(spatial_scale=1)
    last = torch.channels_last if operator.box_form.axes == 2 else torch.channels_last_3d
    assert_scripted_equals_function(operator, call.replace(memory_format=torch.contiguous_format))
    assert_scripted_equals_function(operator, call)
    assert_scripted_equals_function(operator, call.map_features(Tensor.contiguous).replace(memory_format=last))


class OnOneTensor(nn.Module):
    def __init__(self, child):
        super().__init__()
        self.child = child

    def forward(self, input: Tensor):
        return self.child(input).relu()


class OnBoxes(OnOneTensor):
    def forward(self, input: Tensor, boxes: Tensor):
        return self.child(input, boxes).relu()


class OnAPyramid(OnOneTensor):
    def forward(self, maps: list[Tensor], boxes: Tensor):
        return self.child(maps, boxes).relu()


class OnAList(OnOneTensor):
    def forward(self, inputs: list[Tensor]):
        return self.child(inputs).relu()


@for_operators(lambda operator: operator.module not in (roi_ops.PaddedNMS, roi_ops.SoftNMS, roi_ops.DecodeKeypoints))
def test_a_parent_uses_the_result_as_a_tensor_and_is_not_changed(operator):
    call = operator.sample()
    arguments = list(call.tensors.values())[:2]
    parents = (OnOneTensor, OnBoxes) if torch.is_tensor(arguments[0]) else (OnAList, OnAPyramid)
    child = operator.module(**call.options)
    same_tensors = {id(buffer): buffer for buffer in child.buffers()}
    model, before = parents[len(arguments) - 1](child), copy.deepcopy(vars(child), same_tensors)
    assert_identical(script_save_and_load(model)(*arguments), model(*arguments))
    assert model.child is child
    assert type(child) is operator.module
    assert vars(child) == before | {"__overloads__": {}}  # which TorchScript leaves on every module


@pytest.mark.parametrize(
    ("module", "call"),
    [
        (roi_ops.RoIAlign, samples.roi_align(mode="max", offset=0.25, return_indices=True)),
        (roi_ops.DeformPSRoIPool, samples.deform_ps_roi_pool(return_counts=True)),
    ],
    ids=["indices", "counts"],
)
def test_second_results(module, call):
    assert_results_identical(script_save_and_load(module(**call.options))(*call.tensors.values()), call.forward())


def test_masks_under_a_threshold():
    call = samples.paste_masks(threshold=0.25)
    assert_identical(script_save_and_load(roi_ops.PasteMasks(**call.options))(*call.tensors.values()), call.forward())


@pytest.mark.parametrize(
    ("module", "call"),
    [
        (roi_ops.MultiScaleRoIAlign, samples.multiscale_roi_align(spatial_scales=[1.0, (0.5, 0.25), 0.25])),
        (roi_ops.MultiScaleRoIAlignRotated, samples.multiscale_roi_align_rotated(orientations=2, degrees=True)),
    ],
    ids=["upright", "rotated"],
)
def test_levels(module, call):
    module, arguments = module(**call.options), (*call.tensors.values(), torch.arange(9) % 3)
    assert_identical(script_save_and_load(module)(*arguments), module(*arguments))


@pytest.mark.parametrize("modulated", [False, True])
def test_the_pack(modulated):
    call = samples.deform_ps_roi_pool()
    pack = roi_ops.DeformPSRoIPoolPack(2, 4, 0.5, hidden_channels=5, modulated=modulated)
    for parameter in pack.parameters():
        nn.init.normal_(parameter)
    arguments = *call.features, call.boxes
    assert_identical(script_save_and_load(OnBoxes(pack))(*arguments), pack(*arguments).relu())


@pytest.mark.parametrize(
    ("modules", "shapes"),
    [
        ([roi_ops.Unfold(2, padding="same", stride=2)], [(3, 5, 6), (2, 3, 5, 6), (2, 3, 4, 5, 6)]),
        ([roi_ops.Unfold((3,)), roi_ops.Fold(6, [3], reduce="mean")], [(3, 6), (2, 3, 6)]),
        ([roi_ops.Unfold(2), roi_ops.Fold(torch.Size([4, 5, 6]), 2)], [(2, 3, 4, 5, 6)]),
        ([roi_ops.SlidingWindow(2, padding="valid"), roi_ops.SlidingWindowTranspose(5)], [(2, 3, 5), (1, 2, 5, 5, 5)]),
        ([roi_ops.Images2Neibs([2, 3]), roi_ops.SlidingWindowTranspose([5, 6])], [(2, 3, 5, 6), (2, 5, 3, 6, 4)]),
        ([roi_ops.RoIScorePool(2)], [(2, 4), (2, 5, 3)]),
    ],
)
def test_each_rank_of_input(modules, shapes):
    model = nn.Sequential(*modules)
    scripted = script_save_and_load(model)
    for shape in shapes:
        assert_identical(scripted(exact_values(*shape)), model(exact_values(*shape)))


def test_scores_count_their_room():
    tensors, module = samples.roi_score_reshape().tensors.values(), roi_ops.RoIScoreReshape(2)
    assert_identical(script_save_and_load(module)(*tensors), module(*tensors))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("output_size", (1, 2, 3), ValueError),
        ("return_indices", True, ValueError),
        ("spatial_scale", "half", TypeError),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value, error):
    module = roi_ops.RoIAlign(2)
    setattr(module, name, value)
    with pytest.raises(error, match=name):
        script(module)


traces = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


def assert_trace_follows_shapes(function, first, second):
    assert_identical(save_and_load(trace(function, first))(*second), function(*second))


@traces
@for_operators(lambda operator: "output_size" in operator.sample().options)
@pytest.mark.parametrize("as_module", [False, True], ids=["function", "module"])
def test_a_trace_takes_output_size_from_a_shape(operator, as_module):
    call = operator.sample()
    size = call.options["output_size"]
    if operator.pools_boxes:  # other bins, as many as before, which suit the same channels
        other = call.replace(output_size=size[::-1])
        if call.tensors.get("offsets") is not None:
            other = other.replace(offsets=call.tensors["offsets"].mT)
    else:
        other = operator.sample(size=tuple(side + 2 for side in size))
    names = [name for name, value in call.tensors.items() if value is not None]

    def function(like, *tensors):
        own = call.replace(output_size=like.shape, **dict(zip(names, tensors, strict=True)))
        return operator.module(**own.options)(*own.tensors.values()) if as_module else own.forward()

    first, second = ((torch.empty(own.options["output_size"]), *map(own.tensors.get, names)) for own in (call, other))
    assert_trace_follows_shapes(function, first, second)


def boxes_of(x):
    """One for each row of the first image."""
    return x.new_zeros(x.shape[2], 5) + torch.tensor([0, 1, 1, 5, 4])


SIZES_FROM_SHAPES = {
    "one_for_all_axes": lambda x: roi_ops.roi_align(x, boxes_of(x), x.shape[2] // 2, sampling_ratio=x.shape[0]),
    "beside_an_int": lambda x: roi_ops.roi_pool(x, boxes_of(x), (2, x.shape[3])),
    "in_one_tensor": lambda x: roi_ops.roi_pool(x, boxes_of(x), torch.ones_like(x[:2, 0, 0]).long().sum(1)),
    "kernel_size": lambda x: roi_ops.unfold(x, (x.shape[2], 1), stride=x.shape[0]),
    "kernel_of_windows": lambda x: roi_ops.sliding_window_transpose(roi_ops.sliding_window(x, x.shape[0]), x.shape[2:]),
    "num_classes": lambda x: roi_ops.roi_score_pool(x, x.shape[0]),
    "images_and_room": lambda x: roi_ops.roi_score_reshape(x[0, 0], boxes_of(x), x.shape[0], x.shape[3]),
    "counted_room": lambda x: roi_ops.roi_score_reshape(x[0, 0], boxes_of(x), x.shape[0]),
    "image_size": lambda x: roi_ops.paste_masks(x[0].transpose(0, 1), boxes_of(x)[:, 1:], x.shape[2:], threshold=0.1),
    "max_kept": lambda x: roi_ops.nms(boxes_of(x)[:, 1:], x[0, 0, :, 0], 1.0, max_kept=x.shape[0]),
    "padded_max_kept": lambda x: roi_ops.PaddedNMS(0.5, x.shape[3])(x[:, 0, :, :4], x[:, 1, :, 0])[0],
    "swapped_fold": lambda x: roi_ops.accelerate(nn.Fold(x.shape[2:], 1))(x.flatten(2)),
    "torchvision": lambda x: torchvision.roi_align(x, boxes_of(x), x.shape[2:]),
    "mmcv": lambda x: mmcv.RoIAlign(x.shape[2:])(x, boxes_of(x)),
    "detectron2": lambda x: detectron2.ROIAlign(x.shape[2:], 1, 2)(x, boxes_of(x)),
    "megengine": lambda x: megengine.sliding_window_transpose(x[..., None, None], x.shape[2:], 1),
}


@traces
@pytest.mark.parametrize("name", SIZES_FROM_SHAPES)
def test_a_trace_takes_other_sizes_from_shapes(name):
    assert_trace_follows_shapes(SIZES_FROM_SHAPES[name], (exact_values(2, 4, 6, 7),), (exact_values(3, 5, 9, 11),))
