"""images2neibs, sliding_window, unfold and their transposes."""

import copy
import math
import pickle
from functools import partial

import numpy as np
import pytest
import reference
import torch
from harness import samples
from harness.calls import Call, as_function_of, incoming_gradient
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_identical,
    assert_matches_reference,
    assert_results_close,
    assert_results_identical,
    fast_variants,
)
from harness.inputs import FAST_LAYOUTS, FLOAT_DTYPES, every_other, exact_values, misaligned, ramp, seeded
from scripting import save_and_load, script_save_and_load, trace
from torch import nn
from torch.nn import functional

import roi_ops

pytestmark = pytest.mark.kernels


def window(size, kernel_size, **others):
    return {"size": size, "kernel_size": kernel_size, **others}


PLANES = {
    "3x3": window((9, 11), 3, padding=1),
    "3x3_on_a_large_plane": window((130, 150), 3, padding=1, images=1, channels=2),
    "3x3_on_many_tiny_planes": window((3, 4), 3, padding=1, images=5, channels=130),
    "3x3_on_70_channels": window((9, 11), 3, channels=70),
    "7x7_stride_2": window((37, 45), 7, padding=3, stride=2, channels=3),
    "long_rows": window((2, 5000), (2, 3), images=1, channels=2),
    "long_columns": window((3000, 2), (3, 2), images=1, channels=2),
    "patches": window((32, 48), 16, stride=16, channels=3),
    "small_patches": window((8, 12), 2, stride=2, channels=17),
    "patches_with_a_remainder": window((11, 14), 4, stride=4),
    "padded_patches": window((10, 14), 4, stride=4, padding=1),
    "stride_larger_than_the_kernel": window((17, 19), 2, stride=(3, 5)),
    "stride_larger_than_the_input": window((5, 6), 2, stride=100),
    "dilation": window((13, 15), 3, dilation=(2, 3), padding=2),
    "dilation_and_stride_with_a_common_factor": window((17, 19), 3, dilation=(2, 6), stride=(2, 4), padding=1),
    "dilation_and_stride_without_one": window((17, 19), 3, dilation=(3, 2), stride=(2, 3)),
    "dilation_beyond_the_stride": window((40, 47), (3, 4), dilation=(13, 10), stride=(3, 4), padding=(7, 2)),
    "a_sequence_as_one_column": window((50, 1), (9, 1), padding=(4, 0)),
    "overlapping_tiles": window((29, 47), (9, 11), stride=(5, 3)),
    "windows_wholly_in_the_padding": window((3, 4), 2, padding=5),
    "one_pixel": window((1, 1), 3, padding=1),
    "one_tap": window((5, 7), 1),
    "one_window": window((9, 11), (9, 11)),
    "large_kernel": window((70, 72), (67, 65), images=1, channels=2),
}

OTHERS = {
    "line": window((29,), (4,), padding=2, stride=3, dilation=2),
    "long_line": window((40000,), (5,), padding=2, images=1, channels=2),
    "frames": window((2000,), (400,), stride=160, channels=1),
    "volume": window((5, 6, 7), (2, 3, 2), padding=(0, 1, 2), stride=(1, 2, 3), dilation=(2, 1, 2)),
    "3x3x3": window((12, 20, 23), 3, padding=1, images=1, channels=2),
    "cubes_of_33_channels": window((4, 4, 6), 2, stride=2, channels=33),
    "cubes": window((8, 8, 12), 4, stride=4),
    "same_line": window((9,), (4,), padding="same"),
    "same_plane": window((7, 9), (2, 3), padding="same", dilation=(3, 2)),
    "same_with_strides": window((8, 11), (4, 2), padding="same", stride=(3, 4)),
    "same_volume": window((4, 5, 6), (2, 3, 4), padding="same"),
    "uneven_padding": window((9, 11), (3, 4), padding=((2, 0), (1, 5)), stride=(1, 2)),
    "uneven_line": window((9,), (4,), padding=((0, 3),)),
    "uneven_volume": window((4, 5, 6), (2, 3, 2), padding=(1, (0, 2), (3, 1))),
}

GEOMETRIES = PLANES | OTHERS

both_forms = pytest.mark.parametrize("name", ["sliding_window", "unfold"])


@both_forms
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_windows_match_reference(device, name, geometry):
    assert_every_variant_matches_reference(samples.windows(name, **GEOMETRIES[geometry]), device)


@both_forms
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_mean_of_windows_matches_reference(device, name, geometry):
    sample = samples.transposed_windows(name, "mean", **GEOMETRIES[geometry])
    expected = sample.expected()
    for dtype in (torch.float32, torch.bfloat16):
        assert_results_close(sample.to(device, dtype).results(), expected, dtype)


@pytest.mark.parametrize("geometry", ["3x3", "7x7_stride_2", "patches", "dilation", "one_pixel", "same_plane"])
def test_packed_layout(device, geometry):
    assert_every_variant_matches_reference(samples.packed_images2neibs(**GEOMETRIES[geometry]), device)


def test_transpose_of_the_packed_layout_is_its_gradient(device):
    sample = samples.packed_images2neibs()
    windows, gradient = sample.expected()
    placement = {name: sample.options[name] for name in ("padding", "stride", "dilation")}
    summed = roi_ops.sliding_window_transpose(incoming_gradient(windows).to(device), (7, 9), **placement)
    assert_close(summed, gradient)


def test_valid_padding_is_none(device):
    assert_identical(roi_ops.unfold(ramp(device), 3, padding="valid"), functional.unfold(ramp(), 3))


@pytest.mark.parametrize("geometry", PLANES)
def test_unfold_and_fold_equal_those_of_torch(device, geometry):
    unfolding = samples.windows("unfold", **PLANES[geometry])
    for batched, peer in ((unfolding, functional.unfold), (samples.transpose_of(unfolding), functional.fold)):
        batched.options.pop("reduce", None)
        for call in (batched, batched.map(lambda input: input[0])):
            assert_results_identical(call.to(device).results(), call.results(function=peer), call.name)


def test_positional_arguments_are_those_of_torch(device):
    input, arguments = exact_values(2, 3, 9, 11), ((2, 3), 2, 1, 3)
    columns = functional.unfold(input, *arguments)
    folded = functional.fold(columns, (9, 11), *arguments)
    assert_identical(roi_ops.unfold(input.to(device), *arguments), columns)
    assert_identical(roi_ops.Unfold(*arguments)(input.to(device)), columns)
    assert_identical(roi_ops.fold(columns.to(device), (9, 11), *arguments), folded)
    assert_identical(roi_ops.Fold((9, 11), *arguments)(columns.to(device)), folded)


@pytest.mark.parametrize("geometry", ["line", "volume"])
def test_unbatched_lines_and_volumes(device, geometry):
    unfolding = samples.windows("unfold", **OTHERS[geometry])
    for call in (unfolding, samples.transpose_of(unfolding)):
        assert_close(call.to(device).map(lambda input: input[0]).forward(), call.expected_output()[0], call.name)


@pytest.mark.parametrize("kernel_size", [(3, 3), (2, 5), (4, 1)], ids=str)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_same_padding_is_that_of_a_convolution(device, kernel_size):
    input, weight = exact_values(2, 3, 7, 9), exact_values(1, 3, *kernel_size, seed=1)
    columns = roi_ops.unfold(input.to(device), kernel_size, padding="same", dilation=(1, 3)).cpu()
    expected = functional.conv2d(input.double(), weight.double(), padding="same", dilation=(1, 3))
    assert_close((weight.flatten() @ columns).view(expected.shape), expected)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8], ids=str)
def test_unfold_of_integers(device, dtype):
    assert_identical(roi_ops.unfold(ramp(device, dtype), 2), functional.unfold(ramp(), 2).to(dtype))


def test_unfold_of_a_volume(device):
    assert roi_ops.unfold(torch.ones(1, 1, 4, 4, 4, device=device), 2).shape == (1, 8, 27)


def test_fold_counts_or_averages_overlaps(device):
    columns = roi_ops.unfold(torch.ones(1, 1, 3, 3, device=device), 2)
    assert roi_ops.fold(columns, 3, 2).flatten().tolist() == [1, 2, 1, 2, 4, 2, 1, 2, 1]
    assert roi_ops.fold(columns, 3, 2, reduce="mean").flatten().tolist() == [1] * 9


def test_mean_is_zero_where_no_window_reaches(device):
    windows = torch.ones(1, 1, 2, 2, device=device)
    assert roi_ops.sliding_window_transpose(windows, 6, stride=3, reduce="mean").tolist() == [[[1, 1, 0, 1, 1, 0]]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_floats_are_summed_in_float32(device, dtype):
    # A 16-bit sum of ones stops growing at 2048 or 256.
    windows = torch.ones(1, 1, 64, 64, 64, 64, dtype=dtype, device=device)
    assert roi_ops.sliding_window_transpose(windows, 1, padding=63).item() == 4096


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
@pytest.mark.parametrize(
    ("reduce", "image", "gradient"), [("sum", [1, 6, 2], [1, 1, 1, 1]), ("mean", [1, 3, 2], [1, 0.5, 0.5, 1])]
)
def test_transpose_of_8_bit_floats_and_its_gradient(device, dtype, reduce, image, gradient):
    windows = torch.tensor([[[[1.0, 2], [4, 2]]]], device=device).to(dtype).requires_grad_()
    output = roi_ops.sliding_window_transpose(windows, 3, reduce=reduce)
    output.float().sum().backward()
    assert output.dtype == dtype
    assert output.float().flatten().tolist() == image
    assert windows.grad.float().flatten().tolist() == gradient


INTEGER_DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
COMPLEX_DTYPES = [torch.complex64, torch.complex128]
COPY_ONLY_DTYPES = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn]


def random_bytes(shape, dtype):
    """(..., bytes an element), with NaN payloads and negative zeros among the values."""
    return torch.randint(2 if dtype == torch.bool else 256, (*shape, dtype.itemsize), generator=seeded(0)).byte()


@pytest.mark.parametrize(
    "dtype", [*FLOAT_DTYPES, *INTEGER_DTYPES, *COMPLEX_DTYPES, *COPY_ONLY_DTYPES, torch.bool], ids=str
)
def test_windows_copy_the_bits_of_every_dtype(device, dtype):
    forms = [
        samples.windows(name, **PLANES[geometry])
        for name in ("images2neibs", "unfold")
        for geometry in ("3x3", "patches")
    ]
    for sample in (*forms, samples.packed_images2neibs(), samples.windows("sliding_window", **OTHERS["volume"])):
        raw = random_bytes(sample.features[0].shape, dtype)
        twin = getattr(reference, sample.name)
        expected = torch.stack([twin(byte, **sample.options) for byte in raw.unbind(-1)], dim=-1)
        input = raw.to(device).view(dtype).squeeze(-1)
        for layout in (*FAST_LAYOUTS, misaligned):
            output = sample.replace(input=layout(input)).forward()
            assert output.dtype == dtype
            assert_identical(output.unsqueeze(-1).view(torch.uint8), expected, f"{sample.name} {layout.__name__}")


@both_forms
@pytest.mark.parametrize("dtype", [*INTEGER_DTYPES, torch.bool], ids=str)
def test_transpose_sums_integers_exactly(device, name, dtype):
    # Values use every bit, so sums wrap around as torch's do and would not survive a float.
    sample = samples.transposed_windows(name)
    sample = sample.map(lambda input: random_bytes(input.shape, dtype).view(dtype).squeeze(-1))
    assert_identical(sample.to(device).forward(), sample.forward(getattr(reference, sample.name)))


@both_forms
@pytest.mark.parametrize("dtype", COMPLEX_DTYPES, ids=str)
@pytest.mark.parametrize("direction", ["windows", "sum", "mean"])
def test_complex_values_and_gradients(device, name, dtype, direction):
    def made_complex(tensor):
        return torch.complex(tensor, tensor.flip(-1)).to(dtype)

    def gradient(output):
        return made_complex(exact_values(*output.shape, seed=1)).to(output.device)

    sample = samples.windows(name) if direction == "windows" else samples.transposed_windows(name, direction)
    sample = sample.map(made_complex)
    for view in (every_other, torch.conj):
        expected = sample.map(view).results(gradient, getattr(reference, sample.name))
        actual = sample.to(device).map(view).results(gradient)
        assert_results_close(
            *([torch.view_as_real(x.resolve_conj()) for x in results] for results in (actual, expected))
        )


@both_forms
@pytest.mark.parametrize("dtype", [torch.int32, torch.bool], ids=str)
def test_mean_of_integers_is_refused(device, name, dtype):
    with pytest.raises(TypeError, match="mean"):
        samples.transposed_windows(name, "mean").to(device, dtype).forward()


def test_results_are_contiguous_and_never_alias_the_input(device):
    # With one tap the windows hold the input's values in the input's order, which invites a view.
    forms = [samples.windows(name, kernel_size=1) for name in ("images2neibs", "sliding_window", "unfold")]
    for sample in (*forms, *map(samples.transpose_of, forms), samples.windows("unfold"), samples.packed_images2neibs()):
        for call, label in fast_variants(sample, device, [torch.float32]):
            output = call.forward()
            assert output.is_contiguous(), f"{call.name} {label}"
            assert output.data_ptr() != call.features[0].data_ptr(), f"{call.name} {label}"


@both_forms
@pytest.mark.parametrize(
    "huge",
    [{"stride": 2**30}, {"stride": 2**30, "padding": 2**30}, {"dilation": 2**30, "padding": 2**29}],
    ids=["stride", "padding", "dilation"],
)
def test_parameters_at_their_limit(device, name, huge):
    call = Call(name, {"input": exact_values(2, 3, 5, 6)}, {"kernel_size": 2} | huge).to(device)
    assert_results_close(call.results(), call.expected())


MODES = ["reflect", "replicate", "circular"]
every_mode = pytest.mark.parametrize("mode", MODES)

PADDED = {
    name: GEOMETRIES[name]
    for name in (
        *("3x3", "3x3_on_a_large_plane", "3x3_on_many_tiny_planes", "7x7_stride_2", "padded_patches", "dilation"),
        *("dilation_and_stride_with_a_common_factor", "dilation_beyond_the_stride", "a_sequence_as_one_column"),
        *("line", "volume", "3x3x3", "same_with_strides", "uneven_padding", "uneven_volume"),
    )
} | {
    "nearly_as_wide_as_the_image": window((4, 5), (5, 6), padding=(3, 4)),
    "windows_wholly_in_the_padding": window((7, 8), 2, padding=5),
    "few_taps_in_a_large_image": window((9, 13), 2, padding=2, stride=5, channels=9),
    "few_taps_in_a_large_volume": window((5, 6, 7), 2, padding=1, stride=3),
    "tiles": window((70, 90), 32, stride=24, padding="same", images=1, channels=3),
    "long_sums": window((20, 20), 17, padding=8, images=1, channels=1),
    "a_row_in_two_segments": window((70000,), (3,), padding=((2, 3),), images=1, channels=1),
}


def assert_two_dtypes_match_reference(call, device):
    expected = call.expected()
    for dtype in (torch.float32, torch.bfloat16):
        assert_results_close(call.to(device, dtype).results(), expected, dtype)


@both_forms
@every_mode
@pytest.mark.parametrize("geometry", PADDED)
def test_padding_modes_match_reference(device, name, mode, geometry):
    assert_two_dtypes_match_reference(samples.windows(name, padding_mode=mode, **PADDED[geometry]), device)


@every_mode
def test_padding_modes_of_packed_images_in_every_dtype(device, mode):
    sample = samples.packed_images2neibs(padding_mode=mode, **PADDED["uneven_padding"])
    assert_every_variant_matches_reference(sample, device)


@every_mode
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128, torch.uint8], ids=str)
def test_padding_is_that_of_torch(device, mode, dtype):
    input = (exact_values(2, 3, 5, 6) * 64).abs().to(dtype)
    padded = functional.pad(input.to(torch.promote_types(dtype, torch.float32)), (4, 1, 0, 3), mode).to(dtype)
    windows = roi_ops.sliding_window(input.to(device), 3, padding=((0, 3), (4, 1)), padding_mode=mode)
    assert_identical(windows, padded.unfold(2, 3, 1).unfold(3, 3, 1))


@both_forms
@pytest.mark.parametrize(
    ("mode", "geometry"),
    [
        ("circular", window((3, 4), 3, padding=(3, 4))),
        ("circular", window((1, 1), 3, padding=1)),
        ("replicate", window((1, 2), 5, padding=(6, 9), dilation=2)),
        ("replicate", window((5, 6), 2, padding=2**30, stride=2**30)),
        ("replicate", window((5, 6), 2, padding=2**29, dilation=2**30)),
        ("reflect", window((5, 6), 3, padding=2, stride=2**30)),
    ],
    ids=str,
)
def test_padding_modes_at_their_limits(device, name, mode, geometry):
    assert_matches_reference(samples.windows(name, padding_mode=mode, **geometry).to(device))


def test_the_gradient_of_a_replicated_corner_does_not_drift(device):
    input = torch.ones(1, 1, 2, 2, device=device, requires_grad=True)
    columns = roi_ops.unfold(input, 1, padding=511, padding_mode="replicate")
    columns.backward(torch.full_like(columns, 0.7))
    assert_close(input.grad, torch.full((1, 1, 2, 2), 0.7 * 512**2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": (1, 6), "padding_mode": "reflect"}, "'reflect' needs less padding .* 6 beside 6"),
        ({"padding": ((0, 6), 0), "padding_mode": "circular"}, "'circular' needs no more padding .* 6 beside 5"),
        ({"padding": "same", "dilation": (9, 1), "padding_mode": "reflect"}, "'reflect' .* 5 beside 5"),
        ({"padding_mode": "mirror"}, "padding_mode must be .* 'mirror'"),
        ({"padding": ((1, 1),)}, "padding must have .* each of the 2 axes"),
        ({"padding": ((1, 1, 1), 0)}, "padding must have an int or a .* pair"),
        ({"padding": ((1, -1), 0)}, "padding must be from 0"),
    ],
)
def test_padding_that_cannot_be_met_is_refused(device, options, message):
    with pytest.raises(ValueError, match=message):
        roi_ops.unfold(torch.ones(1, 1, 5, 6, device=device), 2, **options)


def test_pairs_of_padding_in_every_form():
    input, pairs = exact_values(1, 2, 5, 6), ((0, 2), (1, 1))
    expected = reference.sliding_window(input, 3, padding=pairs)
    for padding in ([[0, 2], [1, 1]], [(0, 2), 1], np.array(pairs), torch.tensor(pairs)):
        module = roi_ops.SlidingWindow(3, padding=padding)
        assert_identical(module(input), expected)
        assert_identical(script_save_and_load(module)(input), expected)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_takes_pairs_of_padding_from_a_shape():
    def blend(input, weight):
        padding = ((0, input.shape[2] % 3), (input.shape[0], 1))
        columns = roi_ops.unfold(input, 3, padding=padding, padding_mode="reflect")
        return roi_ops.fold(columns, input.shape[2:], 3, padding=padding, reduce="mean", weight=weight)

    traced = save_and_load(trace(blend, (exact_values(1, 2, 6, 7), torch.ones(3, 3))))
    arguments = exact_values(3, 2, 8, 5), weights(3, 3)
    assert_identical(traced(*arguments), blend(*arguments))


def weights(*shape):
    return torch.randint(1, 9, shape, generator=seeded(4)) / 8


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
@pytest.mark.parametrize("geometry", ["3x3_on_many_tiny_planes", "3x3_on_a_large_plane", "patches"])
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
