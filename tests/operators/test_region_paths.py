"""The sweeps of test_roi_align_paths.py for the other operators that pool boxes."""

from functools import partial

import pytest
import torch
from harness import samples
from harness.calls import incoming_gradient
from harness.checks import (
    assert_matches_among_empty_images,
    assert_results_close,
    fast_variants,
    rotation_error,
)
from harness.devices import on_cuda
from harness.inputs import FLOAT_DTYPES

pytestmark = pytest.mark.kernels


def unrotated(**arguments):
    """Rotated boxes whose samples lie on exact positions."""
    call = samples.roi_align_rotated(**arguments)
    call.boxes[:, 5] = 0
    return call


def volume(size=(11, 13), output_size=(3, 5), **arguments):
    depth = 3 if size[0] * size[1] > 10_000 else 6
    return samples.roi_align_3d(size=(depth, *size), output_size=(2, *output_size), **arguments)


def few_planes(sample):
    """A position-sensitive map has a channel for each bin, so a large one gets few of both."""

    def thinned(size=(11, 13), **arguments):
        large = size[0] * size[1] > 10_000
        return sample(size=size, **arguments | ({"output_size": (2, 3), "channels": 2} if large else {}))

    return thinned


WHOLE_BINS = {
    "roi_pool": samples.roi_pool,
    "roi_pool_avg": partial(samples.roi_pool, mode="avg"),
    "roi_pool_mmcv": partial(samples.roi_pool, convention="mmcv"),
    "ps_roi_pool": few_planes(samples.ps_roi_pool),
    "precise_roi_pool": samples.precise_roi_pool,
}
SAMPLED = {
    "ps_roi_align": few_planes(samples.ps_roi_align),
    "deform_roi_pool": samples.deform_roi_pool,
    "rotated": samples.roi_align_rotated,
    "rotated_by_0": unrotated,
    "roi_align_3d": volume,
    "bezier": samples.bezier_align,
}


def for_samples(named):
    return pytest.mark.parametrize("sample", named.values(), ids=list(named))


every_sample = for_samples(WHOLE_BINS | SAMPLED)


def assert_every_variant_matches(sample, device):
    expected = sample.expected()
    is_rotated = sample.is_rotated and sample.boxes[:, 5].any()
    rounds_positions = is_rotated or (sample.name == "bezier_align" and set(sample.options["output_size"]) - {1, 2, 4})
    for call, label in fast_variants(sample, device, FLOAT_DTYPES):
        # A slope jumps where a sample crosses a pixel, and among so many rotated samples float32 rounds some across.
        compared = slice(-1 if is_rotated and call.features[0].dtype != torch.float64 else None)
        assert_results_close(
            call.results()[compared], expected[compared], label, rotation_error(call) if rounds_positions else None
        )


@every_sample
@pytest.mark.parametrize("channels", [1, 3, 8, 20, 130, 260])
def test_channel_counts(device, sample, channels):
    assert_every_variant_matches(sample(channels=channels, count=4, output_size=(3, 2)), device)


@on_cuda
@every_sample
@pytest.mark.parametrize("channels", [3, 20, 40, 72, 130])
def test_channel_counts_past_too_small_to_schedule(device, sample, channels):
    assert_every_variant_matches(sample(channels=channels, count=33, output_size=(3, 2)), device)


@on_cuda
@for_samples(WHOLE_BINS | {name: sample for name, sample in SAMPLED.items() if name != "rotated"})
@pytest.mark.parametrize(("channels", "images"), [(1, 600), (3, 600), (7, 600), (3, 4000), (20, 600), (72, 600)])
@pytest.mark.parametrize("count", [9, 200])
def test_among_many_images(device, sample, channels, images, count):
    assert_matches_among_empty_images(sample(channels=channels, count=count, output_size=(4, 2)), device, images)


@on_cuda
@pytest.mark.parametrize("sample", [samples.ps_roi_align, samples.ps_roi_pool])
def test_planes_that_are_copied_from_channels_last(device, sample):
    assert_every_variant_matches(sample(channels=16, size=(23, 25), output_size=4, count=80), device)


SHAPES = {
    "one_bin": {"output_size": (1, 1), "size": (37, 45), "channels": 9},
    "7_by_7": {"output_size": (7, 7), "size": (25, 38), "channels": 9, "count": 4},
    "14_by_14": {"output_size": (14, 14), "size": (17, 21), "channels": 3, "count": 3},
    "17_by_33": {"output_size": (17, 33), "channels": 2, "count": 3},
    "large_map": {"size": (300, 400), "output_size": (7, 7), "images": 1, "channels": 3, "count": 3},
    "few_boxes_on_a_wide_map": {"size": (100, 167), "output_size": (7, 7), "images": 1, "channels": 17, "count": 2},
    "tall_map": {"size": (1100, 3), "output_size": (7, 2), "count": 4},
    "wide_map": {"size": (3, 2100), "output_size": (2, 7), "count": 4},
    "large_bins": {"size": (60, 70), "output_size": (1, 2), "channels": 17, "count": 4},
    "many_boxes_on_a_tiny_map": {"size": (4, 5), "channels": 17, "count": 150},
    "many_images": {"images": 70, "channels": 2, "count": 20},
    "one_box": {"images": 3, "count": 1},
    "one_pixel": {"size": (1, 1)},
    "one_row": {"size": (1, 9)},
    "one_column": {"size": (9, 1)},
    "round_sizes": {"size": (32, 64), "output_size": (2, 2), "channels": 32, "count": 4},
}


@every_sample
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(device, sample, shape):
    assert_every_variant_matches(sample(**SHAPES[shape]), device)


GRIDS = {
    "adaptive": {"size": (33, 17), "channels": 17, "sampling_ratio": -1},
    "adaptive_on_a_large_map": {"size": (300, 400), "images": 1, "channels": 2, "count": 2, "sampling_ratio": -1},
    "ratio_1": {"size": (33, 17), "sampling_ratio": 1},
    "ratio_40": {"size": (30, 41), "output_size": (2, 3), "sampling_ratio": 40, "count": 3},
}


@for_samples(SAMPLED)
@pytest.mark.parametrize("grid", GRIDS)
def test_grids(device, sample, grid):
    assert_every_variant_matches(sample(**GRIDS[grid]), device)


def moved(call, distances):
    """Move each box along x and y."""
    columns = {"roi_align_rotated": [1, 2], "roi_align_3d": [1, 2, 4, 5]}.get(call.name, slice(1, None))
    call.boxes[:, columns] += distances[:, None]
    return call


MANY_PARTS = {
    "many_bins": {"images": 1, "count": 4, "size": (400, 400), "output_size": (128, 256)},
    "many_images_of_16_bins": {"images": 3000, "count": 3000, "size": (3, 3), "output_size": (4, 4)},
    "many_tiny_images": {"images": 5000, "count": 5000, "size": (2, 2), "output_size": (1, 1)},
}
with_moved_bins = for_samples({"deform_roi_pool": samples.deform_roi_pool, "bezier": samples.bezier_align})


@with_moved_bins
@pytest.mark.parametrize("shape", MANY_PARTS)
def test_one_channel_of_very_many_moved_bins(device, sample, shape):
    """Too many for the reference, so the kernels for one channel are compared with those for twelve."""
    one = sample(channels=1, **MANY_PARTS[shape]).to(device)
    output, gradient, *_ = one.map_features(lambda maps: maps.repeat(1, 12, 1, 1)).results(
        lambda output: incoming_gradient(output[:, :1]).expand_as(output)
    )
    assert gradient.any()
    assert_results_close(one.results()[:2], [output[:, :1], gradient[:, :1]])


@every_sample
def test_small_boxes_on_a_large_map(device, sample):
    call = sample(images=1, channels=8, output_size=(2, 1))
    large = sample(images=1, channels=8, output_size=(2, 1), size=(90, 110)).features[0]
    assert_every_variant_matches(moved(call, 22 * torch.arange(9)).replace(input=large), device)


@every_sample
@pytest.mark.parametrize("channels", [3, 20])
def test_hundreds_of_boxes_on_one_spot(device, sample, channels):
    call = sample(channels=channels, size=(12, 14), output_size=(2, 2), count=300)
    call.boxes[:] = sample(size=(6, 7), output_size=(2, 2), count=2).boxes[:1]
    assert_every_variant_matches(moved(call, 6 + torch.arange(300) % 4 / 4), device)


@every_sample
@pytest.mark.parametrize("images", [[1, 3], [4], [4, 3, 2, 1, 0]], ids=str)
def test_images_in_any_order_or_without_boxes(device, sample, images):
    call = sample(images=5, count=10)
    call.boxes[:, 0] = torch.tensor(images * (10 // len(images)))
    assert_every_variant_matches(call, device)


@pytest.mark.parametrize("sampling_ratio", [-1, 2])
@pytest.mark.parametrize(("channels", "count"), [(1, 12), (3, 40), (17, 3), (72, 40), (130, 12), (260, 12)])
def test_rotated_pyramid(device, sampling_ratio, channels, count):
    sample = samples.multiscale_roi_align_rotated(3, channels, count, sampling_ratio=sampling_ratio)
    assert_every_variant_matches(sample, device)


@on_cuda
@pytest.mark.parametrize("channels", [3, 72])
def test_a_rotated_pyramid_among_many_images(device, channels):
    sample = samples.multiscale_roi_align_rotated(channels=channels, count=200).without_moves()
    assert_matches_among_empty_images(sample, device, 600)


@pytest.mark.parametrize(
    "shape",
    [
        {"size": (300, 4, 5), "output_size": (7, 2, 2), "sampling_ratio": -1},
        {"size": (40, 9, 10), "output_size": (2, 3, 2), "channels": 17},
        {"size": (3, 9, 10), "output_size": (33, 2, 2)},
        {"size": (1, 1, 1)},
        {"size": (20, 24, 28), "output_size": 7, "channels": 20, "count": 4},
    ],
    ids=["deep", "gaps_in_depth", "more_bins_than_slices", "one_voxel", "7_cubed"],
)
def test_depths(device, shape):
    assert_every_variant_matches(samples.roi_align_3d(**shape), device)
