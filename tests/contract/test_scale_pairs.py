"""spatial_scale=(sy, sx). Some rows of the table have a pair too, and tests/properties draws them."""

import pytest
import torch
from harness.calls import as_function_of
from harness.checks import assert_close, assert_identical, assert_results_close, fast_variants
from harness.devices import on_cuda
from harness.inputs import exact_values, ramp
from harness.paths import calls_on_every_path, has_paths_of_its_own
from harness.table import for_operators
from reference.common import per_axis
from scripting import script

import roi_ops

pytestmark = pytest.mark.kernels

STRETCH = 4  # which moves the maps of a pyramid and its boxes by one whole level


def takes_a_pair(operator):
    return operator.pools_boxes and operator.box_form.axes == 2 and not operator.sample().is_rotated


one_row_a_function = for_operators(lambda operator: takes_a_pair(operator) and operator.refusals)


def stretched(call, axis):
    """The same regions of the same maps, in an image that is longer along y (0) or x (1)."""

    def smaller(scale):
        return tuple(value / STRETCH if index == axis else value for index, value in enumerate(per_axis(scale)))

    boxes = call.boxes.clone()
    boxes[:, 2 - axis :: 2] *= STRETCH
    if call.name == "deform_ps_roi_pool" or call.options.get("convention") == "mmcv":
        boxes[:, 4 - axis] += STRETCH - 1  # their boxes include their last pixel
    if "spatial_scales" in call.options:
        return call.replace(boxes=boxes, spatial_scales=list(map(smaller, call.options["spatial_scales"])))
    return call.replace(boxes=boxes, spatial_scale=smaller(call.options["spatial_scale"]))


def assert_stretching_changes_nothing(sample, device, axis, dtypes, path=""):
    if sample.name == "deform_ps_roi_pool":
        sample = sample.map(torch.round, ["boxes"])
    for call, label in fast_variants(sample, device, dtypes):
        results = stretched(call, axis).results()
        if call.differentiates_boxes:
            results[-1][:, 2 - axis :: 2] *= STRETCH
        assert_results_close(results, call.results(), f"{path} {label}")


def test_the_first_scale_is_that_of_y(device):
    boxes = torch.tensor([[0.0, 4, 4, 12, 8]], device=device)
    assert_identical(roi_ops.roi_align(ramp(device), boxes, 2, (0.5, 0.25), aligned=True), ramp()[..., 2:4, 1:3])


@for_operators(lambda operator: takes_a_pair(operator) and has_paths_of_its_own(operator))
def test_every_path(operator, device):
    dtypes = [torch.float32, torch.bfloat16] if device == "cuda" else [torch.float32]  # for the tensor cores
    for index, (sample, path) in enumerate(calls_on_every_path(operator)):
        assert_stretching_changes_nothing(sample, device, index % 2, dtypes, path)


@on_cuda
@for_operators(takes_a_pair)
@pytest.mark.parametrize("channels", [1, 3, 20, 72])
@pytest.mark.parametrize("axis", [0, 1], ids=["y", "x"])
def test_among_many_images(operator, device, channels, axis):
    sample = operator.sample(channels=channels, count=200, output_size=(4, 2)).to(device).with_empty_images(600)
    assert_stretching_changes_nothing(sample, device, axis, [torch.float32, torch.bfloat16])


@one_row_a_function
def test_tangents_vmap_and_torchscript(operator, device):
    call = stretched(operator.sample().to(device, torch.float64), axis=1)
    expected = call.expected()
    assert_close(script(operator.module(**call.options))(*call.tensors.values()), expected[0])
    function, leaves = as_function_of(call, call.differentiable_names)
    incoming = exact_values(*expected[0].shape, seed=1).to(leaves[0])
    gradients = torch.vmap(torch.func.vjp(function, *leaves)[1])(torch.stack([0 * incoming, incoming]))
    assert_results_close([gradient[1] for gradient in gradients], expected[1:])
    directions = tuple(exact_values(*leaf.shape, seed=7).to(leaf) for leaf in leaves)
    tangent = torch.func.jvp(function, leaves, directions)[1]
    change = sum(
        (direction.cpu() * gradient).sum() for direction, gradient in zip(directions, expected[1:], strict=True)
    )
    assert_close((tangent * incoming).sum().float(), change)
