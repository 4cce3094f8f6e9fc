"""Sums and means of windows with a weight."""

import copy
import math
import pickle
from functools import partial

import pytest
import reference
import torch
from harness import samples
from harness.calls import Call, as_function_of, incoming_gradient
from harness.checks import (
    assert_close,
    assert_identical,
    assert_results_close,
    assert_results_identical,
)
from harness.devices import thread_count
from harness.inputs import FLOAT_DTYPES, exact_values
from harness.windows import GEOMETRIES, both_forms, weights, window
from scripting import script_save_and_load
from torch import nn

import roi_ops

pytestmark = pytest.mark.kernels


def weighted(name, reduce="mean", **geometry):
    """The weight is among the tensors, and so its gradient among the results."""
    taking = samples.packed_images2neibs(**geometry) if name == "packed" else samples.windows(name, **geometry)
    call = samples.transpose_of(taking, reduce)
    size = taking.features[0].shape[1:4:2] if name == "packed" else call.options["output_size"]
    weight = weights(*reference.common.per_axis(taking.options["kernel_size"], len(size)))
    return Call(call.name, call.tensors | {"weight": weight}, call.options | {"output_size": tuple(size)})


def with_fixed_weight(call, device):
    tensors = call.to(device).tensors
    return Call(call.name, tensors, call.options | {"weight": tensors.pop("weight")})


BLENDED = GEOMETRIES | {
    "tiles": window((150, 700), (32, 200), stride=(24, 130), padding="same", images=1, channels=2),
    "tiles_that_leave_a_margin": window((71, 400), (8, 20), stride=(6, 17), images=1, channels=2),
    "tiles_with_gaps": window((40, 500), (3, 9), stride=(5, 11), padding=(1, 4), images=1, channels=2),
    "dilated_tiles": window((60, 300), 3, stride=(2, 3), dilation=(4, 2), padding=(5, 3), images=1, channels=2),
    "a_deep_volume": window((20, 3, 4), (3, 2, 2), stride=(2, 1, 1)),
    "a_row_in_two_segments": window((70000,), (5,), stride=3, images=1, channels=1),
    "a_huge_stride": window((5, 6), 2, stride=2**30),
}


@both_forms
@pytest.mark.parametrize("geometry", BLENDED)
def test_weighted_mean_matches_reference(device, name, geometry):
    sample = weighted(name, **BLENDED[geometry])
    expected = with_fixed_weight(sample, "cpu").expected()
    for dtype in (torch.float32, torch.bfloat16):
        assert_results_close(with_fixed_weight(sample, device).to(device, dtype).results(), expected, dtype)


every_layout = pytest.mark.parametrize("name", ["sliding_window", "unfold", "packed"])
sum_and_mean = pytest.mark.parametrize("reduce", ["sum", "mean"])


@every_layout
@sum_and_mean
@pytest.mark.parametrize("geometry", ["3x3_on_many_tiny_planes", "overlapping_tiles", "uneven_padding"])
def test_weights_and_their_gradient_in_every_dtype(device, name, reduce, geometry):
    sample = weighted(name, reduce, **GEOMETRIES[geometry] | {"images": 2, "channels": 8})
    expected = sample.expected()
    for dtype in FLOAT_DTYPES:
        assert_results_close(sample.to(device, dtype).results(), expected, dtype)


# Large enough for threads, and for sums over the taps in several parts.
LARGE = {
    "planes": window((60, 70), 3, padding=1, images=2, channels=4),
    "tiles": window((300, 350), (100, 150), stride=(75, 130), padding=((15, 125), (0, 7)), images=1, channels=1),
    "gaps": window((500, 570), (4, 3), stride=(150, 197), dilation=(33, 137), padding=(5, 3), images=1, channels=1),
    "one_row": window((1, 2**20), (1, 3), stride=(1, 2**18 + 1), dilation=(1, 2**18 + 1), images=1, channels=1),
}


@pytest.mark.slow
@every_layout
@sum_and_mean
@pytest.mark.parametrize("geometry", LARGE)
def test_large_calls(device, name, reduce, geometry):
    sample = weighted(name, reduce, **LARGE[geometry])
    expected = sample.expected()
    for dtype in (torch.float32, torch.bfloat16):
        assert_results_close(sample.to(device, dtype).results(), expected, dtype)
    noisy = sample.with_noise().to(device)
    with thread_count(1):
        on_one_thread = noisy.results()
    with thread_count(3):
        assert_results_identical(noisy.results(), on_one_thread)

    # A tangent is the transpose of a gradient, in either direction.
    function, (windows, weight) = as_function_of(sample.to(device, torch.float64), sample.tensors)
    incoming, change = incoming_gradient(expected[0]).to(device), exact_values(*weight.shape).to(weight)

    def transposed(weight):
        return torch.func.vjp(lambda windows: function(windows, weight), windows)[1](incoming)[0]

    for of_weight, other in (partial(function, windows), incoming), (transposed, windows):
        tangent = torch.func.jvp(of_weight, (weight,), (change,))[1]
        assert_close((tangent * other).sum(), (expected[2] * change.cpu()).sum(), sum_error=1e-11)


@pytest.mark.parametrize("name", ["sliding_window", "packed"])
@pytest.mark.parametrize("weighs", [False, True])
def test_a_mean_of_long_rows_whose_outer_windows_lie_in_the_padding(device, name, weighs):
    geometry = window((9, 3700), (2, 24), stride=(2, 10), padding=(3, 40), images=1, channels=4)
    sample = weighted(name, **geometry)
    sample.tensors["weight"][0, 5] = 0
    options = {} if weighs else {"weight": None}
    expected = with_fixed_weight(sample, "cpu").replace(**options).expected()
    for dtype in (torch.float32, torch.bfloat16):
        call = with_fixed_weight(sample, device).replace(**options)
        assert_results_close(call.to(device, dtype).results(), expected, dtype)


@every_layout
@sum_and_mean
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_derivatives_of_every_order_and_mode_reach_the_weight(device, name, reduce, dtype):
    call = weighted(name, reduce, **window((3, 5), (2, 3), stride=(1, 2), padding=(0, 1), images=1, channels=1))
    function, (windows, weight) = as_function_of(call.to(device), call.tensors)
    windows = windows.to(dtype) * (1 + 2j if dtype.is_complex else 1)
    inputs = windows.requires_grad_(), weight.double().requires_grad_()
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


@every_layout
def test_weights_under_torch_func(device, name):
    call = weighted(name, **window((3, 5), 2, images=1, channels=2)).to("cpu", torch.float64)
    twin = partial(getattr(reference, call.name), **call.options)
    function, (windows, weight) = as_function_of(call.to(device), call.tensors)
    expected = torch.func.jacrev(lambda weight: twin(call.features[0], weight=weight))(weight.cpu())
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert_close(jacobian(function, 1)(windows, weight), expected)
    batch = torch.stack([windows, -windows])
    assert_identical(torch.vmap(function, (0, None))(batch, weight), torch.stack([function(x, weight) for x in batch]))
    batch = torch.stack([weight, weight.flip(0)])
    assert_identical(
        torch.vmap(function, (None, 0))(windows, batch), torch.stack([function(windows, w) for w in batch])
    )


@pytest.mark.slow
def test_a_compiled_weight_gets_its_gradient(device):
    call = weighted("unfold").to(device)
    compiled = torch.compile(roi_ops.fold, fullgraph=True, backend="aot_eager", dynamic=True)
    assert_results_close(call.results(function=compiled), call.expected())


@both_forms
@sum_and_mean
@pytest.mark.parametrize(
    "geometry", ["3x3_on_many_tiny_planes", "3x3_on_a_large_plane", "patches", "many_planes_with_long_rows"]
)
def test_a_weight_of_zero_hides_its_taps(device, name, reduce, geometry):
    sample = weighted(name, reduce, **GEOMETRIES[geometry])
    weight, (windows,) = sample.tensors["weight"], sample.features
    weight[0] = weight[:, -1] = 0
    expected = with_fixed_weight(sample, "cpu").expected()
    hidden = (
        (weight == 0).flatten().repeat(windows.shape[1] // weight.numel())[:, None] if name == "unfold" else weight == 0
    )
    windows.masked_fill_(hidden, math.nan)
    call = with_fixed_weight(sample, device)
    assert_results_close(call.results(), expected)
    assert_results_close(call.to(device, torch.float16).results(), expected)
    assert not call.results(lambda output: output * math.nan)[1].cpu().masked_select(hidden).any()


def test_a_mean_is_zero_where_the_weights_cancel(device):
    windows = torch.tensor([[[[1.0, 2], [4, 8]]]], device=device, requires_grad=True)
    weight = torch.tensor([1, -1], device=device)
    mean = roi_ops.sliding_window_transpose(windows, 3, reduce="mean", weight=weight)
    mean.sum().backward()
    assert_close(mean, [[[1, 0, 8]]])
    assert_close(windows.grad, [[[[1, 0], [0, 1]]]])


def test_blended_tiles_rebuild_the_image(device):
    image, bell = exact_values(1, 3, 50, 70).to(device), torch.signal.windows.gaussian(16, std=2, device=device)
    tiling = {"stride": 12, "padding": "same"}
    tiles = roi_ops.sliding_window(image, 16, padding_mode="reflect", **tiling)
    rebuilt = roi_ops.sliding_window_transpose(tiles, (50, 70), reduce="mean", weight=bell.outer(bell), **tiling)
    assert_close(rebuilt, image)


@both_forms
def test_a_bad_weight_is_refused(device, name):
    call = weighted(name).to(device)
    weight = call.tensors["weight"]
    for bad, error, message in [
        (weight.T, ValueError, r"weight must have shape \[3, 2\].* \[2, 3\]"),
        (weight[0], ValueError, "weight must have shape"),
        (weight.to("meta"), ValueError, "weight must be on the device"),
        (weight.cfloat(), TypeError, "weight must have a real dtype"),
        (weight.tolist(), TypeError, "weight must be a Tensor"),
    ]:
        with pytest.raises(error, match=message):
            call.replace(weight=bad).forward()
    with pytest.raises(TypeError, match="floating-point or complex dtype for a weight"):
        call.replace(reduce="sum").map_features(torch.Tensor.long).forward()
    with pytest.raises(ValueError, match="weight must have shape"):
        roi_ops.Fold(9, 3, weight=weight)


@pytest.mark.parametrize(
    ("name", "kind"), [("unfold", roi_ops.Fold), ("sliding_window", roi_ops.SlidingWindowTranspose)]
)
def test_a_module_keeps_its_weight_as_a_buffer_or_a_parameter(device, name, kind):
    call = weighted(name, **GEOMETRIES["uneven_padding"])
    expected, input = call.to(device).results(), call.features[0].to(device)
    module = kind(**call.options, weight=call.tensors["weight"]).to(device)
    assert list(module.state_dict()) == ["weight"]
    assert "weight of shape (3, 4)" in repr(module)
    copies = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    for form in (*copies, script_save_and_load(module), torch.fx.symbolic_trace(module)):
        assert_identical(form(input), expected[0])
    learned = kind(**call.options, weight=nn.Parameter(call.tensors["weight"])).to(device)
    learned(input).backward(incoming_gradient(expected[0]))
    assert_identical(next(learned.parameters()).grad, expected[2])
    assert not hasattr(kind(**call.options), "weight")
