"""Values, types, layouts and non-finite features."""

import itertools
import math

import pytest
import torch
from harness.calls import RecordedOps, flatten, incoming_gradient
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_matches_reference,
    assert_results_close,
    assert_results_identical,
    fast_variants,
)
from harness.devices import deterministic_algorithms
from harness.inputs import FAST_LAYOUTS, FLOAT_DTYPES, ODD_LAYOUTS, contiguous, noise_like
from harness.table import every_operator, for_operators, linear_operators, region_operators

pytestmark = pytest.mark.kernels


def format_of(layout, operator):
    if layout is contiguous:
        return torch.contiguous_format
    return torch.channels_last if operator.box_form.axes == 2 else torch.channels_last_3d


@every_operator
def test_matches_reference(operator, device):
    assert_every_variant_matches_reference(operator.sample(), device)


@every_operator
def test_every_element_is_written(operator, device):
    # This mode fills fresh memory with NaN, and may choose other kernels.
    with deterministic_algorithms():
        assert_every_variant_matches_reference(operator.sample(images=3, channels=9, count=2), device)


@every_operator
def test_float64_is_never_narrowed(operator, device):
    call = operator.sample().to(device, torch.float64).with_noise()
    if operator.pools_boxes:
        boxes = call.boxes.double()
        boxes[:, 1:] += 0.01 * noise_like(boxes[:, 1:])
        call = call.replace(boxes=boxes)
    assert_results_close(call.results(noise_like), call.expected(noise_like))


@linear_operators
def test_results_have_the_dtype_and_device_of_the_features(operator, device):
    for dtype in FLOAT_DTYPES:
        call = operator.sample().to(device, dtype)
        results = call.results()
        if call.differentiates_boxes:
            of_boxes = results.pop()
            assert (of_boxes.dtype, of_boxes.device.type) == (call.boxes.dtype, device)
        assert {(result.dtype, result.device.type) for result in results} == {(dtype, device)}


@every_operator
def test_arguments_are_left_unchanged(operator, device):
    call = operator.sample().to(device)
    gradient = incoming_gradient(call.outputs()[0])
    arguments = [gradient, *flatten(call.tensors.values())]
    before = [argument.clone() for argument in arguments]
    call.results(lambda output: gradient)
    assert_results_identical(arguments, before)


@linear_operators
@pytest.mark.parametrize("autocast_dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_passes_features_through(operator, device, autocast_dtype):
    for dtype in (torch.float32, autocast_dtype):
        call = operator.sample().to(device, dtype)
        with torch.autocast(device, autocast_dtype):
            results = call.results()
            with RecordedOps() as recorded:
                call.forward()
        assert results[0].dtype == dtype
        assert_results_close(results, call.expected())
        cast = {args[0].data_ptr() for op, args, _ in recorded.calls if op == torch.ops.aten._to_copy.default}
        assert cast.isdisjoint(features.data_ptr() for features in call.features)


@for_operators(lambda operator: not operator.is_linear)
@pytest.mark.parametrize("autocast_dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_leaves_boxes_and_scores_alone(operator, device, autocast_dtype):
    call = operator.sample(count=40).to(device).with_noise()
    with torch.autocast(device, autocast_dtype):
        results = call.results()
    assert_results_identical(results, call.results())


@every_operator
def test_any_strides_of_the_arguments(operator, device):
    sample = operator.sample(channels=8)
    expected = sample.expected()
    for dtype in (torch.float32, torch.float16):
        for layout in ODD_LAYOUTS:
            assert_results_close(sample.to(device, dtype).map(layout).results(), expected, f"{dtype} {layout.__name__}")


@linear_operators
def test_any_strides_of_the_incoming_gradient(operator, device):
    sample = operator.sample(channels=8)
    expected = sample.expected()
    for call, label in fast_variants(sample, device, [torch.float32, torch.bfloat16]):
        for layout in FAST_LAYOUTS + ODD_LAYOUTS:
            results = call.results(lambda output, layout=layout: layout(incoming_gradient(output)))
            assert_results_close(results, expected, f"{label}, gradient {layout.__name__}")


@every_operator
@pytest.mark.parametrize("axes", [(0,), (1,), (-1,), None], ids=["rows", "channels", "columns", "all"])
def test_expanded_features_and_gradients(operator, device, axes):
    def expand(tensor):
        part = tensor
        for axis in axes or range(tensor.dim()):
            part = part.narrow(axis, 0, 1)
        return part.expand_as(tensor)

    def gradient(output):
        return expand(incoming_gradient(output))

    sample = operator.sample()
    expected = sample.expected(gradient)
    for call, label in fast_variants(sample, device, [torch.float32]):
        assert_results_close(call.results(gradient), expected, label)
    expanded = sample.to(device).map_features(expand)
    if operator.id == "decode_keypoints":  # on a flat heatmap, rounding decides which pixel is the greatest
        assert_results_identical(expanded.results(), expanded.map_features(torch.Tensor.contiguous).results())
    else:
        assert_matches_reference(expanded)


@region_operators
@pytest.mark.parametrize("layout", FAST_LAYOUTS)
def test_results_follow_the_memory_format_of_the_features(operator, device, layout):
    call = operator.sample().to(device).map_features(layout)
    for gradient_layout in FAST_LAYOUTS:
        results = call.results(lambda output, arrange=gradient_layout: arrange(incoming_gradient(output)))
        for result in results[: 1 + len(call.features)]:
            assert result.is_contiguous(memory_format=format_of(layout, operator))


@for_operators(lambda operator: operator.takes_memory_format)
@pytest.mark.parametrize("wanted", [pytest.param(None, id="preserve"), *FAST_LAYOUTS])
def test_memory_format_sets_the_layout_of_the_output_alone(operator, device, wanted):
    memory_format = format_of(wanted, operator) if wanted else torch.preserve_format
    sample = operator.sample(channels=20)
    expected = sample.expected()
    for layout in FAST_LAYOUTS:
        input_format, output_format = format_of(layout, operator), format_of(wanted or layout, operator)
        for dtype in FLOAT_DTYPES:
            call = sample.to(device, dtype).map_features(layout).replace(memory_format=memory_format)
            output, *gradients = call.results()
            assert output.is_contiguous(memory_format=output_format)
            assert all(
                gradient.is_contiguous(memory_format=input_format) for gradient in gradients[: len(call.features)]
            )
            assert_results_close([output, *gradients], expected, f"{dtype} {layout.__name__}")


def with_scattered(call, value):
    """Put the value into the first element of the features, and into a sparse set of others."""

    def scatter(features):
        features = features.clone()
        features.view(-1)[::61] = value
        return features

    return call.map_features(scatter)


@linear_operators
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_features_reach_their_neighbours_only(operator, device, value):
    sample = with_scattered(operator.sample(), value)
    expected = sample.expected_output()
    assert 0 < expected.isfinite().sum() < expected.numel()
    for call, label in fast_variants(sample, device, [torch.float32, torch.float16]):
        assert_close(call.forward(), expected, label)


@region_operators
@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_pixel_of_weight_zero_is_not_read(operator, device, value):
    def framed(features):
        island = (..., *[slice(2, 5)] * operator.box_form.axes)
        others = torch.full_like(features, value)
        others[island] = features[island]
        return others

    # Under each convention, some of these put samples or edges on the outermost pixels of the island.
    rows = [[0.0, first, first, last, last] for first, last in itertools.combinations(range(1, 13), 2)]
    options = {"sampling_ratio": 1} if operator.takes_sampling_ratio else {}
    for channels in (1, 20):
        sample = operator.sample(images=1, channels=channels, count=len(rows), output_size=2, **options)
        sample = sample.replace(boxes=operator.box_form.boxes(rows)).map_features(framed).without_moves()
        expected = sample.expected_output()
        assert expected.nan_to_num(0, 0, 0).any()
        for call, label in fast_variants(sample, device, [torch.float32, torch.bfloat16]):
            assert_close(call.forward(), expected, label)


@region_operators
def test_no_sentinel_leaks_from_very_negative_features(operator, device):
    sample = operator.sample()
    sample = sample.replace(boxes=operator.box_form.boxes([[0.0, 5, 5, 14, 14]]).expand_as(sample.boxes))
    for call, label in fast_variants(sample, device, [torch.float32]):
        low = call.map_features(lambda maps: torch.full_like(maps, -1e36)).forward()
        assert_close(low, torch.full(low.shape, -1e36), label)
        assert not call.map_features(lambda maps: torch.full_like(maps, -math.inf)).forward().isfinite().any(), label


@linear_operators
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_incoming_gradient_is_passed_on(operator, device, value):
    sample = operator.sample()
    position = sample.expected_output().argmax()

    def only(number):
        return lambda output: (
            output.new_zeros(output.numel()).index_fill(0, position.to(output.device), number).view(output.shape)
        )

    reached = [gradient != 0 for gradient in sample.expected(only(1.0))[1 : 1 + len(sample.features)]]
    assert any(mask.any() for mask in reached)
    for call, label in fast_variants(sample, device, [torch.float32, torch.float16]):
        for gradient, mask in zip(call.results(only(value))[1:], reached, strict=False):
            assert not gradient.cpu()[mask].isfinite().any(), label


@pytest.mark.slow
@every_operator
def test_strides_past_32_bits(operator, device):
    def spread_out(features):
        strides = (2**31 + 8, *features.stride()[1:])
        buffer = features.new_empty(strides[0] + features[0].numel())
        return buffer.as_strided(features.shape, strides).copy_(features)

    call = operator.sample(count=2).to(device, torch.float16)
    first, *others = call.features
    spread = spread_out(first)
    assert_matches_reference(call.replace(**{call.features_name: [spread, *others] if others else spread}))
