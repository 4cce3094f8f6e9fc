"""images2neibs, sliding_window, unfold and their transposes."""

import pytest
import reference
import torch
from harness import samples
from harness.calls import Call, incoming_gradient
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_identical,
    assert_results_close,
    assert_results_identical,
    fast_variants,
)
from harness.inputs import FAST_LAYOUTS, FLOAT_DTYPES, every_other, exact_values, misaligned, ramp, seeded, untidy_bool
from harness.windows import GEOMETRIES, OTHERS, PLANES, both_forms
from torch.nn import functional

import roi_ops

pytestmark = pytest.mark.kernels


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
@pytest.mark.parametrize("geometry", ["3x3", "3x3_on_many_tiny_planes", "many_planes_with_long_rows"])
def test_transpose_sums_integers_exactly(device, name, dtype, geometry):
    # Values use every bit, so sums wrap around as torch's do and would not survive a float.
    sample = samples.transposed_windows(name, **PLANES[geometry])
    sample = sample.map(lambda input: random_bytes(input.shape, dtype).view(dtype).squeeze(-1))
    assert_identical(sample.to(device).forward(), sample.forward(getattr(reference, sample.name)))


@both_forms
@pytest.mark.parametrize("geometry", ["3x3", "3x3_on_many_tiny_planes", "many_planes_with_long_rows"])
def test_bool_is_any_byte_but_zero(device, name, geometry):
    windows = samples.windows(name, **PLANES[geometry])
    for sample in (windows, samples.transpose_of(windows)):
        tidy = sample.map(lambda input: input > 1.5)
        expected = tidy.forward(getattr(reference, sample.name))
        for layout in FAST_LAYOUTS:
            output = tidy.to(device).map(untidy_bool).map(layout).forward()
            assert_identical(output.view(torch.uint8) != 0, expected)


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
