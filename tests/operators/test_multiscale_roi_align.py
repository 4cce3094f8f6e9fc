"""Which map each box is pooled from, and parity with torchvision's MultiScaleRoIAlign."""

import itertools
import math

import pytest
import reference
import torch
import torchvision
from harness import samples
from harness.box_forms import rotated
from harness.calls import Call
from harness.checks import assert_close, assert_matches_reference, assert_results_close, assert_results_identical
from harness.devices import on_cpu, on_cuda
from harness.inputs import FAST_LAYOUTS, arbitrary_boxes, every_other, exact_values
from harness.refusals import on_another_device

import roi_ops

pytestmark = pytest.mark.kernels

FULL_PYRAMID = [4, 8, 16, 32]


def chosen_strides(device, strides, sides, **options):
    """The stride of the map that each box of (width, height) is pooled from. Each map is filled with its stride."""
    features = [torch.full((1, 1, 2, 2), float(stride), device=device) for stride in strides]
    boxes = torch.tensor([[0, -width / 2, -height / 2, width / 2, height / 2] for width, height in sides])
    scales = [1 / stride for stride in strides]
    pooled = roi_ops.multiscale_roi_align(features, boxes.to(device), 1, scales, 1, True, **options)
    # Turned boxes have the same sides, and wider hulls.
    turned = roi_ops.multiscale_roi_align_rotated(features, rotated(boxes).to(device), 1, scales, 1, **options)
    assert torch.equal(turned.round(), pooled.round())
    return pooled.flatten().round().tolist()


def squares(*sides):
    return [(side, side) for side in sides]


@pytest.mark.parametrize(
    ("strides", "sides", "expected"),
    [
        pytest.param(
            FULL_PYRAMID, [1, 111.9, 112, 223.9, 224, 447.9, 448, 1e6], [4, 4, 8, 8, 16, 16, 32, 32], id="full"
        ),
        pytest.param([4, 32], [56, 112, 223, 224, 448], [4, 4, 4, 32, 32], id="gap"),
        pytest.param([4, 16], [112, 223, 224], [4, 4, 16], id="tie"),
        pytest.param([16, 4], [112, 223, 224], [4, 4, 16], id="tie_with_coarse_first"),
        pytest.param([7, 14, 28], [56, 112, 223, 224, 447, 448], [7, 7, 7, 14, 14, 28], id="stride_14"),
        pytest.param([16, 4, 32, 8], [56, 112, 224, 448], [4, 8, 16, 32], id="unordered"),
        pytest.param([8], [1, 112, 1e6], [8, 8, 8], id="one_map"),
    ],
)
def test_box_goes_to_the_nearest_level(device, strides, sides, expected):
    assert chosen_strides(device, strides, squares(*sides)) == expected


def test_level_follows_the_area(device):
    assert chosen_strides(device, FULL_PYRAMID, [(56, 896), (896, 55), (-224, -224)]) == [16, 8, 16]


def test_area_past_float32_goes_to_the_coarsest_map(device):
    assert chosen_strides(device, [32, 4, 8], squares(2.0**100)) == [32]


def test_boxes_without_positive_area_go_to_the_finest_map(device):
    assert chosen_strides(device, [16, 4, 32], [(0, 0), (0, 500), (-500, 500), (500, -500)]) == [4] * 4


def test_canonical_size_and_level_move_the_thresholds(device):
    assert chosen_strides(device, FULL_PYRAMID, squares(49, 50, 100), canonical_size=100) == [4, 8, 16]
    assert chosen_strides(device, FULL_PYRAMID, squares(223, 224, 448), canonical_level=3) == [4, 8, 16]


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8], ids=str)
def test_levels_override_the_choice(device, dtype):
    levels = every_other(torch.tensor([3, 0, 2, 1], dtype=dtype, device=device))
    assert chosen_strides(device, [16, 4, 32, 8], squares(56, 56, 56, 448), levels=levels) == [8, 16, 32, 4]


def test_a_pair_of_scales_has_the_level_of_its_geometric_mean(device):
    features = [torch.full((1, 1, 2, 2), float(index), device=device) for index in range(3)]
    boxes = torch.tensor([[0, -side, -side, side, side] for side in (55, 56, 111, 112)], device=device)
    scales = [(1 / 16, 1), 1 / 8, (1 / 4, 1 / 64)]
    assert roi_ops.multiscale_roi_align(features, boxes, 1, scales, 1).flatten().tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize("level", range(-1, 7))
def test_pairs_half_a_level_to_either_side_tie(device, level):
    features = [torch.full((1, 1, 2, 2), float(index), device=device) for index in range(2)]
    scales = [(2.0 ** (1 - own), 2.0**-own) for own in (level, level + 1)]
    boxes = 2.0**level * torch.tensor([[0, -1, -1, 1, 1], [0, -2, -2, 2, 2]], device=device)
    pooled = roi_ops.multiscale_roi_align(features, boxes, 1, scales, 1, canonical_size=2, canonical_level=0)
    assert pooled.flatten().tolist() == [0, 1]


def sample_with_levels(levels, **options):
    sample = samples.multiscale_roi_align(count=len(levels), **options)
    return Call(sample.name, sample.tensors | {"levels": torch.tensor(levels)}, sample.options)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("levels", [[2, 0, 1, 1, 0, 2], [0, 2, 2, 0], [1, 1, 1]], ids=["all", "two", "one"])
def test_gradients_follow_levels_and_unused_maps_get_zeros(device, mode, levels):
    assert_matches_reference(sample_with_levels(levels, mode=mode).to(device))


def test_module_takes_levels(device):
    call = sample_with_levels([2, 0, 1, 1]).to(device)
    assert_close(roi_ops.MultiScaleRoIAlign(**call.options)(*call.tensors.values()), call.expected_output())


BAD_LEVELS = [3, -2, 2**32]


def assert_bad_levels_raise(device):
    for level in BAD_LEVELS:
        with pytest.raises(IndexError, match=r"row 2\b"):
            sample_with_levels([0, 1, level, 2]).to(device).forward()


@on_cpu
def test_bad_level_raises(device):
    assert_bad_levels_raise(device)


@pytest.mark.usefixtures("strict_checks")
def test_strict_checks_raise_on_a_bad_level(device):
    assert_bad_levels_raise(device)


@on_cuda
def test_bad_level_gives_nan_in_its_row(device):
    call = sample_with_levels([0, 1, *BAD_LEVELS]).to(device)
    spoiled = call.boxes.clone()
    spoiled[2:, 1] = math.nan
    assert_results_close(call.results(), call.replace(boxes=spoiled).expected())


def test_level_of_a_padding_row_is_ignored(device):
    sample = sample_with_levels([0, 99, 2])
    sample.boxes[1, 0] = -1
    assert_matches_reference(sample.to(device))


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        pytest.param(lambda levels: levels[:2], ValueError, id="length"),
        pytest.param(lambda levels: levels[:, None], ValueError, id="rank"),
        pytest.param(on_another_device, ValueError, id="device"),
        pytest.param(torch.Tensor.float, TypeError, id="float"),
        pytest.param(torch.Tensor.tolist, TypeError, id="list"),
    ],
)
def test_malformed_levels_are_refused(device, spoil, error):
    with pytest.raises(error, match="levels"):
        sample_with_levels([0, 1, 2]).to(device).map(spoil, ["levels"]).forward()


def test_sixteen_maps_are_the_limit(device):
    def with_maps(count):
        return sample_with_levels(list(range(count)), sizes=[(9, 8)] * count, spatial_scales=[1.0] * count).to(device)

    assert_matches_reference(with_maps(16))
    with pytest.raises(ValueError, match=r"features.*16"):
        with_maps(17).forward()


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_each_gradient_follows_the_layout_of_its_own_map(device, mode):
    sample = samples.multiscale_roi_align(channels=8, mode=mode).to(device)
    assert {reference.choose_level(box, [1, 0.5, 0.25], 8, 1) for box in sample.boxes[:, 1:].tolist()} == {0, 1, 2}
    expected = sample.expected()
    for layouts in itertools.product(FAST_LAYOUTS, repeat=3):
        features = [layout(maps) for layout, maps in zip(layouts, sample.features, strict=True)]
        results = sample.replace(features=features).results()
        assert_results_close(results, expected)
        assert [gradient.stride() for gradient in results[1:-1]] == [maps.stride() for maps in features]


def test_one_map_is_roi_align(device):
    single = samples.roi_align().to(device).with_noise()
    options = dict(single.options)
    options["spatial_scales"] = [options.pop("spatial_scale")]
    pyramid = Call("multiscale_roi_align", {"features": single.features, "boxes": single.boxes}, options)
    assert_results_identical(pyramid.results(), single.results())


@pytest.mark.parametrize("sampling_ratio", [-1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_matches_torchvision(device, sampling_ratio, dtype):
    height, width = 512, 640
    features = [exact_values(2, 3, height // stride, width // stride, seed=stride) for stride in FULL_PYRAMID]
    on_thresholds = torch.tensor([[8.0, 8, 8 + side, 8 + side] for side in (112, 224, 448)])
    boxes = [arbitrary_boxes(30, 1, (height, width))[:, 1:].to(dtype), on_thresholds.to(dtype)]
    options = {
        "output_size": 7,
        "spatial_scales": [1 / stride for stride in FULL_PYRAMID],
        "sampling_ratio": sampling_ratio,
    }
    sample = (
        Call("multiscale_roi_align", {"features": features, "boxes": boxes}, options)
        .to("cpu", dtype)
        .with_fixed_boxes()
    )

    def peer(features, boxes, **_):
        pooler = torchvision.ops.MultiScaleRoIAlign(list("abcd"), 7, sampling_ratio)
        return pooler(dict(zip("abcd", features, strict=True)), boxes, [(height, width)] * 2)

    assert_results_close(sample.to(device).results(), sample.results(function=peer))
