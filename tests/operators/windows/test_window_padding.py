"""Windows with a padding mode, or with a pair of paddings along an axis."""

import numpy as np
import pytest
import reference
import torch
from harness import samples
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_identical,
    assert_matches_reference,
    assert_results_close,
)
from harness.inputs import exact_values
from harness.windows import GEOMETRIES, both_forms, weights, window
from scripting import save_and_load, script_save_and_load, trace
from torch.nn import functional

import roi_ops

pytestmark = pytest.mark.kernels


MODES = ["reflect", "replicate", "circular"]
every_mode = pytest.mark.parametrize("mode", MODES)

PADDED = {
    name: GEOMETRIES[name]
    for name in (
        *("3x3", "3x3_on_a_large_plane", "3x3_on_many_tiny_planes", "7x7_stride_2", "padded_patches", "dilation"),
        *("dilation_and_stride_with_a_common_factor", "dilation_beyond_the_stride", "a_sequence_as_one_column"),
        *("line", "volume", "3x3x3", "same_with_strides", "uneven_padding", "uneven_volume"),
        *("many_planes_with_long_rows", "many_planes_with_a_stride", "many_volumes"),
    )
} | {
    "nearly_as_wide_as_the_image": window((4, 5), (5, 6), padding=(3, 4)),
    "windows_wholly_in_the_padding": window((7, 8), 2, padding=5),
    "few_taps_in_a_large_image": window((9, 13), 2, padding=2, stride=5, channels=9),
    "few_taps_in_a_large_volume": window((5, 6, 7), 2, padding=1, stride=3),
    "tiles": window((70, 90), 32, stride=24, padding="same", images=1, channels=3),
    "heavy_overlap": window((170, 190), (5, 8), padding=(2, (2, 1)), images=1, channels=1),
    "heavy_overlap_on_a_line": window((900,), (20,), padding=((9, 14),)),
    "heavy_overlap_in_a_volume": window((4, 5, 60), 3, padding=(0, 0, 1), images=1, channels=2),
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
