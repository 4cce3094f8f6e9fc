"""torch.func and forward-mode gradients."""

import itertools
import math
import re

import pytest
import torch
from harness.calls import RecordedOps, as_function_of, flatten, incoming_gradient
from harness.checks import assert_close, assert_results_close, assert_results_identical, fast_variants
from harness.devices import on_cpu
from harness.inputs import FLOAT_DTYPES, exact_values, noise_like
from harness.table import for_operators, linear_operators, region_operators, smooth_sample
from torch.autograd import forward_ad

BATCH = 3

with_boxes = for_operators(lambda operator: operator.is_linear and "boxes" in operator.sample().tensors)
with_a_parameter = for_operators(lambda operator: len(operator.sample().leaves) > len(operator.sample().features))


def of_features(operator, device):
    call = smooth_sample(operator, device)
    return as_function_of(call, [call.features_name])


def directions(tensors):
    return tuple(noise_like(tensor, seed=7) for tensor in tensors)


def central_difference(function, tensors, tangents, step=2.0**-26):
    def moved(sign):
        return function(*(tensor + sign * step * tangent for tensor, tangent in zip(tensors, tangents, strict=True)))

    return (moved(1) - moved(-1)) / (2 * step)


def variants(call, name):
    """Each of the argument's tensors as a batch along axis 1."""

    def variant(tensor, index):
        return tensor.roll(index, 0) if name == "boxes" else tensor + index * noise_like(tensor, seed=index)

    tensors = flatten([call.tensors[name]])
    return [torch.stack([variant(tensor, index) for index in range(BATCH)], 1) for tensor in tensors]


def assert_vmap_equals_a_loop(function, batches):
    looped = [flatten([function(*(batch[:, index] for batch in batches))]) for index in range(BATCH)]
    with RecordedOps() as once:
        function(*(batch[:, 0] for batch in batches))
    with RecordedOps() as mapped:
        results = flatten([torch.vmap(function, in_dims=1)(*batches)])
    assert_results_close(results, [torch.stack(entries) for entries in zip(*looped, strict=True)])
    assert own_calls(mapped) == own_calls(once) > 0


def own_calls(recorded):
    return sum(operator.namespace == "roi_ops" for operator, *_ in recorded.calls)


def with_gradients(function, count):
    """The function's result, then the gradients of its first arguments."""

    def both(*tensors):
        output, pull_back = torch.func.vjp(lambda *first: function(*first, *tensors[count:]), *tensors[:count])
        return [output, *pull_back(output.cos())]

    return both


@linear_operators
def test_grad(operator, device):
    call = operator.sample().to(device)
    function, tensors = as_function_of(call, call.differentiable_names)
    gradient = incoming_gradient(call.forward())
    gradients = torch.func.grad(lambda tensors: (function(*tensors) * gradient).sum())(tensors)
    assert_results_close(gradients, call.expected()[1:])


@linear_operators
def test_jvp(operator, device):
    function, tensors = of_features(operator, device)
    _, tangent = torch.func.jvp(function, tensors, directions(tensors))
    assert_close(tangent, central_difference(function, tensors, directions(tensors)), sum_error=1e-6)


@linear_operators
def test_forward_mode_beside_backward(operator, device):
    function, (first, *others) = of_features(operator, device)
    (direction,) = directions([first])
    with forward_ad.dual_level():
        output, tangent = forward_ad.unpack_dual(
            function(forward_ad.make_dual(first.requires_grad_(), direction), *others)
        )
        (gradient,) = torch.autograd.grad(output, first, incoming_gradient(output))
    assert_close((gradient * direction).sum(), (incoming_gradient(output) * tangent).sum(), sum_error=1e-12)


@linear_operators
def test_hessian_vector_products_of_both_kinds(operator, device):
    function, tensors = of_features(operator, device)
    gradient = torch.func.grad(lambda tensors: function(*tensors).pow(3).sum())
    expected = central_difference(lambda *moved: gradient(moved)[0], tensors, directions(tensors))
    _, forward = torch.func.jvp(gradient, (tensors,), (directions(tensors),))
    (backward,) = torch.func.vjp(gradient, tensors)[1](directions(tensors))
    assert_close(forward[0], expected, sum_error=1e-6)
    assert_results_close(backward, forward)


@for_operators(lambda operator: operator.id in ("roi_align", "multiscale_max", "roi_pool", "unfold", "roi_score_pool"))
def test_jacobians(operator, device):
    function, tensors = of_features(operator, device)
    expected = torch.autograd.functional.jacobian(function, tensors)[0]
    assert_close(torch.func.jacrev(function)(*tensors), expected)
    assert_close(torch.func.jacfwd(function)(*tensors), expected)


def of_the_parameter(operator, device, with_features=False):
    call = smooth_sample(operator, device)
    return as_function_of(call, call.differentiable_names[0 if with_features else 1 :])


@with_a_parameter
@pytest.mark.parametrize("with_features", [False, True], ids=["alone", "with_features"])
def test_jvp_of_boxes_or_offsets(operator, device, with_features):
    function, tensors = of_the_parameter(operator, device, with_features)
    _, tangent = torch.func.jvp(function, tensors, directions(tensors))
    assert_close(tangent, central_difference(function, tensors, directions(tensors)), sum_error=1e-6)


@with_a_parameter
def test_tangent_of_boxes_or_offsets_in_every_dtype_and_layout(operator, device):
    sample = operator.sample(channels=19)
    name = sample.differentiable_names[-1]
    sample.boxes[1, 0] = -1
    direction = exact_values(*sample.tensors[name].shape, seed=7)

    def tangent_of(call):
        function, (parameter,) = as_function_of(call, [name])
        return torch.func.jvp(function, (parameter,), (direction.to(parameter),))[1]

    expected = tangent_of(sample.map(torch.Tensor.double))
    assert expected.any()
    assert not expected[1].any()
    for call, label in fast_variants(sample, device, FLOAT_DTYPES):
        assert_close(tangent_of(call), expected, label)


@with_a_parameter
def test_both_jacobians_of_boxes_or_offsets_agree(operator, device):
    function, tensors = of_the_parameter(operator, device)
    assert_close(torch.func.jacfwd(function)(*tensors), torch.func.jacrev(function)(*tensors))


@with_a_parameter
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("first", [0, -1], ids=["features", "parameter"])
@pytest.mark.parametrize("second", [0, -1], ids=["features", "parameter"])
def test_second_derivatives_are_right_or_raise(operator, device, inner, outer, first, second):
    function, tensors = of_the_parameter(operator, device, with_features=True)
    tangents = directions(tensors)

    def loss(steps):
        moved = list(tensors)
        for step, index in zip(steps, (first, second), strict=True):
            moved[index] = moved[index] + step * tangents[index]
        return function(*moved).pow(3).sum()

    def slope(later):
        return getattr(torch.func, inner)(lambda step: loss([step, later]))(zero)

    zero = tensors[0].new_zeros(())
    try:
        curvature = getattr(torch.func, outer)(slope)(zero)
    except RuntimeError as error:
        refusal = str(error)
    else:
        assert_close(curvature, central_difference(slope, [zero], [1]), sum_error=1e-5)
        return
    assert -1 in (first, second)
    assert re.search(r"roi_ops::\w+", refusal)
    assert re.search("not implemented|does not support|has no", refusal)


@linear_operators
def test_vmap_over_the_differentiable_arguments_is_one_call(operator, device):
    call = smooth_sample(operator, device)
    names = [name for name in call.differentiable_names if call.tensors[name] is not None]
    function, _ = as_function_of(call, names)
    batches = flatten(variants(call, name) for name in names)
    assert_vmap_equals_a_loop(with_gradients(function, len(batches)), batches)


@with_boxes
@pytest.mark.parametrize("with_features", [False, True], ids=["alone", "with_features"])
def test_vmap_over_boxes_is_one_call(operator, device, with_features):
    call = smooth_sample(operator, device)
    call.boxes[0, 0] = -1
    function, _ = as_function_of(call, [call.features_name, "boxes"])
    both = with_gradients(function, len(call.features))
    if with_features:
        assert_vmap_equals_a_loop(both, [*variants(call, call.features_name), *variants(call, "boxes")])
    else:
        assert_vmap_equals_a_loop(lambda boxes: both(*call.features, boxes), variants(call, "boxes"))


@on_cpu
@region_operators
@pytest.mark.parametrize("image", [2, -2, math.nan])
def test_vmap_does_not_let_a_bad_index_reach_the_next_batch(operator, device, image):
    call = smooth_sample(operator, device)
    call.boxes[1, 0] = image
    function, _ = as_function_of(call, [call.features_name])
    with pytest.raises(IndexError, match=r"row 1\b"):
        torch.vmap(function, in_dims=1)(*variants(call, call.features_name))


@linear_operators
@pytest.mark.parametrize("names", ["features", "boxes", "both"])
def test_vmap_over_an_empty_batch(operator, device, names):
    call = smooth_sample(operator, device)
    chosen = [call.features_name, *(["boxes"] if "boxes" in call.tensors else [])]
    function, tensors = as_function_of(call, chosen)
    count = len(call.features)
    batched = {"features": range(count), "boxes": [len(tensors) - 1], "both": range(len(tensors))}[names]
    axes = tuple(1 if index in batched else None for index in range(len(tensors)))
    empty = [tensor[:, None][:, :0] if axis else tensor for tensor, axis in zip(tensors, axes, strict=True)]
    both = with_gradients(function, count)
    assert [(result.shape, result.dtype) for result in torch.vmap(both, in_dims=axes)(*empty)] == [
        ((0, *result.shape), result.dtype) for result in both(*tensors)
    ]


@for_operators(lambda operator: not operator.is_linear and not operator.waits)
@pytest.mark.parametrize("size", [BATCH, 0])
def test_vmap_over_any_arguments_of_an_operator_without_gradient(operator, device, size):
    call = operator.sample().to(device)
    present = [name for name, tensor in call.tensors.items() if tensor is not None]
    for count in range(1, len(present) + 1):
        for names in itertools.combinations(present, count):
            function, tensors = as_function_of(call, names)
            entries = [[tensor.roll(index, 0) for tensor in tensors] for index in range(BATCH)]
            batches = [torch.stack(own, 1)[:, :size] for own in zip(*entries, strict=True)]
            looped = zip(*(flatten([function(*own)]) for own in entries), strict=True)
            results = flatten([torch.vmap(function, in_dims=1)(*batches)])
            assert_results_identical(results, [torch.stack(own)[:size] for own in looped], str(names))


@for_operators(lambda operator: operator.waits)
def test_vmap_refuses_a_result_whose_length_depends_on_data(operator, device):
    function, (scores,) = as_function_of(operator.sample().to(device), ["scores"])
    with pytest.raises(RuntimeError, match=r"soft_nms does not support vmap|\bnms does not support vmap.*padded_nms"):
        torch.vmap(function)(scores[None])
