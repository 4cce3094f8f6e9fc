"""Sums of many float32 terms do not drift. Equal terms are the worst case, because their roundings agree."""

import pytest
import torch
from harness.calls import Call, call_on
from harness.checks import fast_variants
from harness.devices import on_cuda
from harness.table import OPERATORS, for_operators, region_operators

pytestmark = pytest.mark.kernels

VALUE = 0.7

averaging_operators = for_operators(
    lambda operator: (
        operator.pools_boxes and operator.id not in ("roi_pool", "roi_pool_mmcv") and "max" not in operator.id
    )
)


def assert_within_1e_5(actual, expected, label=""):
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu().expand(actual.shape)
    bound = 1e-5 * expected.abs().max().item()
    assert bound > 0, label
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=bound, msg=lambda text: f"{label}: {text}")


def constant(output):
    return torch.full_like(output, VALUE)


def assert_matches_float64(sample, device):
    """The reference would take too long, and other tests compare the float64 kernels with it."""
    expected = sample.to(device, torch.float64).results(constant)
    for call, label in fast_variants(sample, device, [torch.float32]):
        for actual, wanted in zip(call.results(constant), expected, strict=True):
            if wanted.any():  # no box goes to some maps of a pyramid
                assert_within_1e_5(actual, wanted, label)


def one_bin(operator, channels, side, box, sampling_ratio):
    options = {"sampling_ratio": sampling_ratio} if operator.takes_sampling_ratio else {}
    call = operator.sample(images=1, channels=channels, count=1, output_size=1)
    call = call.map_features(lambda maps: torch.full((*maps.shape[:2], *[side] * operator.box_form.axes), VALUE))
    return call.replace(boxes=operator.box_form.boxes([[0.0, box[0], box[0], box[1], box[1]]]), **options)


@pytest.mark.parametrize(
    ("name", "size", "box"),
    [
        ("roi_align", (2048, 2048), [0, 0, 2048, 2048]),
        ("roi_align", (1, 2**22), [0, 0, 2**22, 1]),
        ("roi_align", (2**22, 1), [0, 0, 1, 2**22]),
        ("roi_align_3d", (256, 256, 256), [0, 0, 0, 256, 256, 256]),
        ("roi_align_rotated", (2048, 2048), [1024, 1024, 1400, 1400, 0.5]),
    ],
    ids=str,
)
def test_the_mean_of_a_whole_scan(device, name, size, box):
    input = torch.full((1, 1, *size), VALUE, device=device)
    assert_within_1e_5(call_on(name, input, [[0, *box]], aligned=True).forward(), VALUE)


@averaging_operators
@pytest.mark.parametrize("channels", [1, 9])
def test_a_bin_of_many_pixels(operator, device, channels):
    side = 512 if operator.box_form.axes == 2 else 64
    ratio = 300 if operator.sample().name == "deform_ps_roi_pool" else -1  # it has no adaptive grid
    sample = one_bin(operator, channels, side, (side // 2, 3 * side // 2 + 1), ratio).without_moves()
    for call, label in fast_variants(sample, device, [torch.float32]):
        assert_within_1e_5(call.forward(), VALUE, label)


@averaging_operators
@pytest.mark.parametrize("channels", [1, 9])
def test_many_samples_on_a_pixel(operator, device, channels):
    sample = one_bin(operator, channels, 6, (3, 7), 512 if operator.box_form.axes == 2 else 64).without_moves()
    # On a slope, the gradient of the boxes or offsets is a long sum too.
    assert_matches_float64(sample.map_features(lambda maps: maps.cumsum(-1)), device)


@region_operators
@pytest.mark.parametrize("channels", [1, 9, 72])
def test_the_gradient_of_many_boxes_on_one_spot(operator, device, channels):
    sample = operator.sample(images=1, channels=channels, count=1, output_size=1).with_fixed_boxes()
    sample = sample.replace(boxes=operator.box_form.boxes([[0.0, 4, 4, 8, 8]])).without_moves()
    assert_matches_float64(sample.with_rows_repeated(10_000), device)


def test_the_gradient_of_many_rotated_boxes_that_list_their_pixels(device):
    test_the_gradient_of_many_boxes_on_one_spot(next(row for row in OPERATORS if row.id == "rotated"), device, 200)


@for_operators(lambda operator: operator.pools_boxes and not operator.id.startswith("ps_"))
@pytest.mark.parametrize("channels", [1, 9])
def test_the_gradient_of_many_bins_on_one_pixel(operator, device, channels):
    output_size = (256, 256) if operator.box_form.axes == 2 else (32, 32, 32)
    sample = operator.sample(images=1, channels=channels, count=1, output_size=output_size)
    sample = sample.replace(boxes=operator.box_form.boxes([[0.0, 4, 4, 6, 6]])).without_moves()
    assert_matches_float64(sample.map_features(lambda maps: constant(maps).cumsum(-1).cumsum(-2)), device)


@on_cuda
@for_operators(lambda operator: operator.pools_boxes and operator.box_form.axes == 2 and "ps_" not in operator.id)
@pytest.mark.parametrize(("output_size", "count"), [(1, 10_000), (32, 10)])
def test_long_gradients_among_many_images(operator, device, output_size, count):
    sample = operator.sample(images=1, channels=1, count=1, output_size=output_size).with_fixed_boxes()
    sample = sample.replace(boxes=operator.box_form.boxes([[0.0, 4, 4, 6, 6]])).without_moves()
    assert_matches_float64(sample.with_rows_repeated(count).to(device).with_empty_images(600), device)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("kernel", [(1, 2048), (2048, 1), (48, 48), (12, 12, 12)], ids=str)
def test_fold_of_many_windows_on_a_pixel(device, reduce, kernel):
    taps = torch.Size(kernel).numel()
    options = {"output_size": [2 * side - 1 for side in kernel], "kernel_size": kernel, "reduce": reduce}
    call = Call("fold", {"input": torch.full((1, taps, taps), VALUE, device=device)}, options)
    assert_within_1e_5(call.forward(), call.to(device, torch.float64).forward())


@pytest.mark.parametrize("shape", [(1, 1, 2**22), (2, 2**20), (1, 2**11, 2**11), (1, 3, 2**20, 1)], ids=str)
def test_many_scores(device, shape):
    sample = Call("roi_score_pool", {"inputs": [torch.full(shape, VALUE)]}, {"num_classes": 1})
    for call, label in fast_variants(sample, device, [torch.float32]):
        assert_within_1e_5(call.forward(), VALUE * torch.Size(shape[1:]).numel(), label)
