"""The CUDA kernels for contiguous maps. Planners choose them only for large calls, so these tests force them."""

import itertools
import math
from functools import partial

import pytest
import torch
from harness import samples
from harness.calls import call_on, incoming_gradient
from harness.checks import assert_close, assert_identical, assert_results_close, assert_results_identical
from harness.devices import deterministic_algorithms, on_cuda
from harness.inputs import arbitrary_boxes, exact_values, seeded

pytestmark = [pytest.mark.kernels, on_cuda]

ALIGN, POOL = "forward:along_rows,backward:staged", "forward:shared_max,backward:fixed_point"
FIRST, LAST = torch.contiguous_format, torch.channels_last
KERNELS = {
    "roi_align": (samples.roi_align, ALIGN),
    "adaptive": (partial(samples.roi_align, sampling_ratio=-1), ALIGN),
    "roi_pool": (samples.roi_pool, POOL),
    "roi_pool_avg": (partial(samples.roi_pool, mode="avg"), "backward:staged"),
    "precise_roi_pool": (samples.precise_roi_pool, "backward:staged"),
}
SHAPES = {
    "one_bin": {"output_size": 1},
    "7_by_7": {"output_size": 7, "size": (25, 38)},
    "6_by_6": {"output_size": 6, "size": (32, 64)},
    "14_by_14": {"output_size": 14, "size": (17, 21)},
    "28_by_28": {"output_size": 28, "size": (33, 17), "count": 3},
    "one_row_of_bins": {"output_size": (1, 32)},
    "one_column_of_bins": {"output_size": (32, 1)},
    "large_bins": {"output_size": (2, 1), "size": (70, 90), "count": 3},
    "tall_map": {"size": (1100, 5), "output_size": 7, "count": 4},
    "wide_map": {"size": (5, 2100), "output_size": 7, "count": 4},
    "one_pixel": {"size": (1, 1), "output_size": 7},
    "many_boxes": {"size": (9, 18), "count": 600},
    "many_images": {"images": 40, "count": 30},
    "one_box": {"images": 3, "count": 1},
    "200_channels": {"channels": 200},
}


@pytest.fixture(params=KERNELS)
def sample(request, monkeypatch):
    function, variants = KERNELS[request.param]
    monkeypatch.setenv("ROI_OPS_FORCE", variants)
    return lambda **arguments: function(**{"channels": 72} | arguments).with_fixed_boxes()


@pytest.fixture
def align(monkeypatch):
    monkeypatch.setenv("ROI_OPS_FORCE", ALIGN)


@deterministic_algorithms()  # which fills fresh memory, so that zeros cannot be there by luck
def assert_matches(call, device, gradient=incoming_gradient):
    expected = call.with_fixed_boxes().expected(gradient)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert_results_close(call.with_fixed_boxes().to(device, dtype).results(gradient), expected, str(dtype))


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(device, sample, shape):
    assert_matches(sample(**SHAPES[shape]), device)


@pytest.mark.usefixtures("align")
@pytest.mark.parametrize("size", [(30, 41), (1, 9), (150, 170)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"sampling_ratio": 1},
        {"sampling_ratio": (4, 2), "convention": "megengine"},
        {"sampling_ratio": 40, "output_size": (2, 3)},
        {"output_size": (4, 8), "aligned": False},
    ],
    ids=str,
)
def test_grids(device, size, options):
    assert_matches(samples.roi_align(channels=64, count=4, size=size, **options), device)


@pytest.mark.usefixtures("align")
@pytest.mark.parametrize("output_size", [7, 14])
def test_pyramid(device, output_size):
    assert_matches(samples.multiscale_roi_align(images=3, channels=136, count=12, output_size=output_size), device)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("maps", "result"), [(LAST, LAST), (LAST, FIRST), (FIRST, LAST)], ids=str)
def test_staged_in_other_layouts(device, maps, result, shape, monkeypatch):
    monkeypatch.setenv("ROI_OPS_FORCE", "backward:staged")
    call = samples.roi_align(**{"channels": 72} | SHAPES[shape]).map_features(lambda own: own.to(memory_format=maps))
    assert_matches(call, device, lambda output: incoming_gradient(output).clone(memory_format=result))


@pytest.mark.parametrize(
    ("shape", "output_size"),
    [
        *itertools.product(["7_by_7", "large_bins", "many_images", "200_channels"], [1, 7, (3, 15), (7, 1)]),
        *itertools.product(["one_pixel", "many_boxes"], [7, (3, 15)]),
    ],
    ids=str,
)
@pytest.mark.parametrize("convention", ["torchvision", "megengine"])
def test_staged_in_max_mode(device, convention, shape, output_size, monkeypatch):
    monkeypatch.setenv("ROI_OPS_FORCE", "backward:staged")
    settings = {"channels": 72, **SHAPES[shape], "output_size": output_size, "convention": convention}
    call = samples.roi_align(mode="max", sampling_ratio=2, **settings).with_fixed_boxes()
    for dtype in (torch.float32, torch.bfloat16):
        results = call.to(device, dtype).results()
        with monkeypatch.context() as patch:
            patch.setenv("ROI_OPS_FORCE", "backward:wide")  # which gets the same argmax, also on a near tie
            assert_results_close(results, call.to(device, dtype).results())


@pytest.mark.parametrize("channels", [1, 3, 17, 66])
@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_any_number_of_channels(device, name, channels, monkeypatch):
    monkeypatch.setenv("ROI_OPS_FORCE", POOL if name == "roi_pool" else "forward:along_rows")
    assert_matches(getattr(samples, name)(channels=channels, output_size=7), device)


def test_bad_rows_pass_on_no_gradient(device, sample):
    call = sample(count=12)
    call.boxes[[1, 3, 5, 7, 9], [0, 0, 0, 2, 3]] = torch.tensor([-1, 2, math.nan, math.nan, math.inf])

    def gradient(output):
        return incoming_gradient(output).index_fill(0, torch.arange(1, 10, 2, device=output.device), math.nan)

    assert_matches(call, device, gradient)


def test_far_and_huge_boxes(device, sample, monkeypatch):
    call = sample(count=4).to(device)
    call.boxes[:3, 1:] = torch.tensor([[1e9, 1e9, 2e9, 2e9], [-3e4, -3e4, 3e4, 3e4], [0, 0, 1e30, 1e30]])
    results = call.results()
    monkeypatch.setenv("ROI_OPS_FORCE", "backward:wide")
    assert_results_close(results, call.results())


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_pixel_of_weight_zero_is_not_read(device, sample, value):
    rows = [[0.0, first, first, last, last] for first, last in itertools.combinations(range(1, 13), 2)]
    call = sample(images=1, output_size=2).replace(boxes=torch.tensor(rows))
    framed = torch.full_like(call.features[0], value)
    framed[..., 2:5, 2:5] = call.features[0][..., 2:5, 2:5]
    call = call.replace(input=framed)
    for dtype in (torch.float32, torch.bfloat16):
        assert_close(call.to(device, dtype).forward(), call.expected_output())


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_non_finite_gradient_stays_in_its_channel_and_reaches_its_pixels(device, sample, value):
    call = sample(count=1, images=1).replace(boxes=torch.tensor([[0.0, 4, 4, 19, 19]]))

    def only(number):
        return lambda output: output.new_zeros(output.shape).index_put_(
            tuple(torch.tensor([0, 5, 1, 2])), output.new_tensor(number)
        )

    reached = call.expected(only(1.0))[1] != 0
    gradient = call.to(device).results(only(value))[1].cpu()
    assert_identical(gradient[reached], torch.full([int(reached.sum())], value))
    assert not gradient[:, torch.arange(72) != 5].any()


def test_long_sums_do_not_drift_and_repeat(device, sample):
    call = sample(images=1, count=1, output_size=2).replace(boxes=torch.tensor([[0.0, 4, 4, 8, 8]]))
    expected = 7000 * call.expected(torch.ones_like)[1]
    call = call.with_rows_repeated(10_000).to(device)
    assert_close(call.results(partial(torch.full_like, fill_value=0.7))[1], expected, sum_error=1e-5)
    noise = torch.randn_like(call.forward())
    assert_results_identical(call.results(lambda _: noise), call.results(lambda _: noise))


@pytest.mark.parametrize("magnitude", [1e-36, 1e-20, 1.0, 1e34])
def test_fixed_point_is_accurate_on_each_pixel_whatever_its_neighbours_get(device, magnitude, monkeypatch):
    monkeypatch.setenv("ROI_OPS_FORCE", POOL)
    boxes = torch.cat([arbitrary_boxes(200, 1, (20, 12)), torch.tensor([[0.0, 39, 0, 39, 19]])]).round()
    call = call_on("roi_pool", exact_values(1, 2, 20, 40), boxes, output_size=4)
    values = magnitude * (1 + torch.rand(201, 2, 4, 4, generator=seeded(0)))
    values[-1] = 1e30
    expected = call.expected(values.to)[1]
    torch.testing.assert_close(call.to(device).results(values.to)[1].cpu().double(), expected, rtol=3e-7, atol=0)


def test_infinite_gradients_of_both_signs_give_nan(device, monkeypatch):
    monkeypatch.setenv("ROI_OPS_FORCE", POOL)
    call = call_on("roi_pool", torch.ones(1, 1, 1, 1, device=device), [[0, 0, 0, 0, 0]] * 2)
    assert call.results(lambda output: output.new_tensor([math.inf, -math.inf]).view_as(output))[1].isnan().all()
