"""The engines choose their paths by the shapes of their inputs. Every path must give the reference's result."""

import pytest
import torch
from harness import samples
from harness.checks import (
    assert_close,
    assert_every_variant_matches_reference,
    assert_matches_among_empty_images,
)
from harness.devices import on_cpu, on_cuda, thread_count

pytestmark = [pytest.mark.kernels, pytest.mark.parametrize("mode", ["avg", "max"])]

SHAPES = {
    "over_100_adaptive_samples": {"size": (230, 250), "output_size": (2, 1), "sampling_ratio": -1, "count": 3},
    "ratio_40": {"size": (30, 41), "output_size": (2, 3), "sampling_ratio": 40, "count": 4},
    "ratio_40_on_wide_boxes": {"size": (150, 170), "output_size": 1, "sampling_ratio": 40, "count": 4},
    "gaps_between_samples": {"size": (90, 120), "output_size": (3, 2), "count": 5},
    "gaps_on_one_axis": {"size": (7, 300), "output_size": 7, "sampling_ratio": (2, 1)},
    "tall_map": {"size": (1100, 3), "output_size": 7, "sampling_ratio": -1, "count": 4},
    "wide_map": {"size": (3, 2100), "output_size": 7, "sampling_ratio": -1, "count": 4},
    "few_boxes_on_a_large_map": {"size": (100, 167), "output_size": 7, "channels": 17, "count": 2},
    "many_boxes_on_a_tiny_map": {"size": (4, 5), "output_size": 7, "channels": 17, "count": 150},
    "many_images": {"images": 70, "count": 40},
    "one_box": {"images": 3, "count": 1},
    "one_pixel": {"size": (1, 1)},
    "one_row": {"size": (1, 9)},
    "one_column": {"size": (9, 1)},
    "two_by_two": {"size": (2, 2)},
    "odd_sizes": {"size": (33, 17), "sampling_ratio": -1},
    "round_sizes": {"size": (32, 64), "channels": 32, "count": 5},
    "zero_padded": {"size": (33, 17), "channels": 17, "convention": "megengine", "sampling_ratio": (4, 2)},
    "zero_padded_pixel": {"size": (1, 1), "convention": "megengine"},
    "unaligned": {"size": (33, 17), "output_size": (4, 8), "aligned": False},
}


@pytest.mark.parametrize("channels", [1, 3, 4, 7, 8, 17, 24, 64, 130, 260])
@pytest.mark.parametrize("count", [5, 11])  # on either side of `too_small_to_schedule`
def test_channel_counts(device, mode, channels, count):
    assert_every_variant_matches_reference(
        samples.roi_align(channels=channels, output_size=7, count=count, mode=mode), device
    )


@pytest.mark.parametrize("output_size", [1, 7, (3, 5), 14, (17, 33), 70], ids=str)
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_output_sizes(device, mode, output_size, sampling_ratio):
    options = {"output_size": output_size, "sampling_ratio": sampling_ratio, "mode": mode}
    assert_every_variant_matches_reference(samples.roi_align(channels=9, count=4, size=(37, 45), **options), device)


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(device, mode, shape):
    assert_every_variant_matches_reference(samples.roi_align(**SHAPES[shape], mode=mode), device)


@on_cuda
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_on_the_wide_and_tensor_core_kernels(device, mode, shape):
    sample = samples.roi_align(**SHAPES[shape] | {"channels": 72, "count": 33}, mode=mode)
    assert_every_variant_matches_reference(sample, device)


@on_cuda
@pytest.mark.parametrize("channels", [1, 3, 7])
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_among_many_images(device, mode, shape, channels):
    sample = samples.roi_align(**SHAPES[shape] | {"channels": channels}, mode=mode)
    assert_matches_among_empty_images(sample, device, 1024)


@on_cuda
@pytest.mark.parametrize("channels", [3, 72])
def test_a_pyramid_among_many_images(device, mode, channels):
    assert_matches_among_empty_images(samples.multiscale_roi_align(channels=channels, count=40, mode=mode), device, 200)


@on_cuda
@pytest.mark.parametrize("channels", [1, 9])
def test_more_large_boxes_than_the_lists_of_tiles_hold(device, mode, channels):
    options = {"size": (512, 512), "output_size": 2, "sampling_ratio": -1, "mode": mode}
    sample = samples.roi_align(images=1, channels=channels, count=5, **options).with_fixed_boxes()
    gradient = sample.to(device).with_rows_repeated(1024).results(torch.ones_like)[1]
    assert_close(gradient, 1024 * sample.expected(torch.ones_like)[1], sum_error=1e-5)


@on_cpu
@pytest.mark.parametrize("copies", [1, 8192], ids=["listed", "too_many_to_list"])
@pytest.mark.parametrize("size", [(1024, 1024), (32, 32768)], ids=["rows", "columns"])
def test_boxes_that_cover_dozens_of_tiles(device, mode, size, copies):
    """Steps of half a pixel put samples on each side of the edge of a tile."""
    sample = samples.roi_align(images=1, channels=1, size=size, output_size=2, spatial_scale=1.0, mode=mode)
    shifts = torch.tensor([-130, -1, -0.5, 0, 0.5, 1, 1.5, 129])[:, None]
    boxes = torch.tensor([0.0, 0, 0, size[1], size[0]]) + shifts * torch.tensor([0, 1, 1, 1, 1])
    sample = sample.replace(boxes=boxes).with_fixed_boxes()
    wide = sample.replace(input=sample.features[0].float().repeat(1, 16, 1, 1)).to(device)
    with thread_count(1):
        gradient = wide.with_rows_repeated(copies).results(torch.ones_like)[1]
    assert torch.equal(gradient, (copies * sample.expected(torch.ones_like)[1]).float().expand_as(gradient))


@pytest.mark.parametrize("channels", [1, 3, 13])
@pytest.mark.parametrize("options", [{}, {"aligned": False}, {"convention": "megengine"}], ids=str)
def test_samples_that_lie_far_apart(device, mode, options, channels):
    """They fall on pixels, between them, within a pixel of each edge and off the map. Some boxes are mirrored."""
    options = options | {"output_size": (2, 4), "sampling_ratio": (2, 1), "spatial_scale": 1.0, "mode": mode}
    sample = samples.roi_align(images=1, channels=channels, size=(150, 170), **options)
    shifts = torch.tensor([-70, -20.75, -20.5, -20, -19.5, 0, 0.25, 9.5, 10, 10.5, 29.5, 30, 30.5, 70])[:, None]
    boxes = torch.tensor([0.0, 0, 0, 160, 160]) + shifts * torch.tensor([0, 1, 1, 1, 1])
    boxes = torch.cat([boxes, boxes[::3, [0, 3, 4, 1, 2]]])
    assert_every_variant_matches_reference(sample.replace(boxes=boxes).with_fixed_boxes(), device)


def test_small_boxes_on_a_large_map(device, mode):
    sample = samples.roi_align(channels=8, size=(130, 150), mode=mode)
    boxes = samples.roi_align().boxes
    boxes[:, 1:] += 28 * torch.arange(len(boxes))[:, None]
    assert_every_variant_matches_reference(sample.replace(boxes=boxes), device)


@pytest.mark.parametrize("channels", [8, 72])
def test_hundreds_of_boxes_on_one_spot(device, mode, channels):
    sample = samples.roi_align(channels=channels, size=(20, 24), output_size=2, mode=mode)
    boxes = torch.tensor([[1.0, 13, 11, 21, 19]]).repeat(650, 1)
    boxes[:, 1:] += torch.arange(650)[:, None] % 4 / 4
    assert_every_variant_matches_reference(sample.replace(boxes=boxes), device)


@pytest.mark.parametrize("images", [[1, 3], [4], [4, 3, 2, 1, 0]], ids=str)
def test_images_in_any_order_or_without_boxes(device, mode, images):
    sample = samples.roi_align(images=5, count=10, mode=mode)
    sample.boxes[:, 0] = torch.tensor(images * (10 // len(images)))
    assert_every_variant_matches_reference(sample, device)


@pytest.mark.parametrize("channels", [1, 17, 130, 136])
def test_pyramid(device, mode, channels):
    sample = samples.multiscale_roi_align(images=3, channels=channels, count=12, output_size=7, mode=mode)
    assert_every_variant_matches_reference(sample, device)


def test_pyramid_down_to_one_pixel(device, mode):
    sample = samples.multiscale_roi_align(sizes=[(21, 26), (2, 3), (1, 1)], mode=mode)
    assert_every_variant_matches_reference(sample, device)
