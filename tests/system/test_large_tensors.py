"""Tensors of more than 2**31 elements. Each test holds about 4.5 GB for each such tensor."""

import pytest
import torch
from harness import samples
from harness.calls import incoming_gradient
from harness.checks import assert_close, assert_identical, rotation_error

import roi_ops

pytestmark = pytest.mark.slow

both_formats = pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)


def for_rank(memory_format, rank):
    return torch.channels_last_3d if memory_format == torch.channels_last and rank == 5 else memory_format


def corner_of_last_image(maps, patch):
    return maps[(slice(-1, None), *map(slice, patch.shape[1:]))]


def assert_pools_from_the_end_of_a_large_input(small, device, memory_format):
    """Move a one-image call to the last image of a large batch, where its first map is the top left corner."""
    small.boxes[:, 1:].clamp_(max=12)
    small = small.to(device, torch.float16)
    patch, *coarser = small.features
    channels, size = patch.shape[1], (1024, 1024) if patch.dim() == 4 else (64, 128, 128)
    images = 2**31 // (channels * 2**20) + 1
    # Memory that is never touched costs nothing on the CPU.
    memory_format = for_rank(memory_format, patch.dim())
    input = torch.empty(images, channels, *size, dtype=patch.dtype, device=device, memory_format=memory_format)
    input[-1] = 0
    corner_of_last_image(input, patch).copy_(patch)
    features = [input, *(maps.expand(images, -1, -1, -1) for maps in coarser)] if coarser else input
    boxes = small.boxes.clone()
    boxes[:, 0] = images - 1
    output, gradient, *others = small.replace(boxes=boxes, **{small.features_name: features}).results()
    expected_output, expected_gradient, *expected_others = small.expected()
    assert expected_gradient.any()
    assert_close(output, expected_output)
    assert_close(corner_of_last_image(gradient, patch), expected_gradient)
    assert not gradient[0].any()
    for actual, expected in zip(others, expected_others, strict=True):
        assert_close(actual[-len(expected) :], expected)


@pytest.mark.parametrize("sample", [samples.roi_align, samples.roi_align_rotated], ids=["upright", "rotated"])
def test_the_last_channels_of_one_large_image(device, sample):
    small = sample(images=1, channels=8, size=(64, 64)).to(device, torch.float16)
    input = torch.empty(1, 2**31 // 2**20 + 8, 1024, 1024, dtype=torch.float16, device=device)
    small.boxes[:, 1:5].clamp_(max=32)
    input[:, -8:, :64, :64] = small.features[0]
    assert_close(small.replace(input=input).forward()[:, -8:], small.expected_output(), sum_error=rotation_error(small))


def test_box_on_the_last_of_2049_images(device):
    input = torch.empty(2049, 1, 1024, 1024, dtype=torch.float16, device=device)
    input[0], input[-1] = 0, 3
    boxes = torch.tensor([[2048, 100.0, 200, 900, 1000]], device=device)
    assert_identical(roi_ops.roi_align(input, boxes, 7), torch.full((1, 1, 7, 7), 3, dtype=torch.float16))


@both_formats
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_of_a_large_input(device, memory_format, mode):
    small = samples.roi_align(images=1, channels=16, output_size=(2, 4), mode=mode)
    assert_pools_from_the_end_of_a_large_input(small, device, memory_format)


def assert_pools_into_the_end_of_a_large_output(small, device, memory_format):
    """Put so many rows of padding before a call's two boxes that their bins lie past 2**31 elements."""
    small = small.to(device, torch.float16)
    expected_output, expected_gradient, *_ = small.expected()
    padding = small.boxes.new_full((2**31 // expected_output[0].numel(), small.boxes.shape[1]), -1)
    memory_format = for_rank(memory_format, expected_output.dim())
    call = small.replace(boxes=torch.cat([padding, small.boxes]), memory_format=memory_format)
    call = call.map_features(lambda input: input.requires_grad_())
    output = call.forward()
    assert_close(output[-2:], expected_output)
    assert not output[:2].any()
    # The output's memory doubles as the incoming gradient.
    gradient = output.detach()
    gradient[-2:] = incoming_gradient(gradient[-2:])
    assert_close(torch.autograd.grad(output, call.features, gradient)[0], expected_gradient)


@both_formats
def test_roi_align_with_a_large_output(device, memory_format):
    small = samples.roi_align(channels=64, count=2, output_size=32, sampling_ratio=1)
    assert_pools_into_the_end_of_a_large_output(small, device, memory_format)


@pytest.mark.parametrize(
    ("name", "options", "memory_format"),
    [
        ("roi_pool", {"output_size": 8, "mode": "avg"}, torch.contiguous_format),
        ("roi_align_rotated", {"output_size": 8}, torch.channels_last),
        ("roi_align_3d", {"output_size": 4}, torch.channels_last),
    ],
    ids=["roi_pool", "roi_align_rotated", "roi_align_3d"],
)
def test_other_pooling_with_a_large_output(device, name, options, memory_format):
    small = getattr(samples, name)(channels=256, count=2, **options)
    assert_pools_into_the_end_of_a_large_output(small, device, memory_format)


@both_formats
@pytest.mark.parametrize(("name", "bins"), [("multiscale_roi_align", (2, 4)), ("roi_align_3d", (2, 2, 4))], ids=str)
def test_large_pyramid_or_volume(device, memory_format, name, bins):
    small = getattr(samples, name)(images=1, channels=16, output_size=bins)
    assert_pools_from_the_end_of_a_large_input(small, device, memory_format)


@both_formats
def test_deform_ps_roi_pool_of_a_large_input(device, memory_format):
    small = samples.deform_ps_roi_pool(images=1, group_size=2)
    assert_pools_from_the_end_of_a_large_input(small, device, memory_format)


@both_formats
@pytest.mark.parametrize(
    "small",
    [
        samples.roi_pool(images=1, channels=16, output_size=(2, 4)),
        samples.ps_roi_align(images=1, channels=2, output_size=(2, 4)),
        samples.ps_roi_pool(images=1, channels=2, output_size=(2, 4)),
        samples.deform_roi_pool(images=1, channels=16, output_size=(2, 4)),
        samples.precise_roi_pool(images=1, channels=16, output_size=(2, 4)),
        samples.roi_align_rotated(images=1, channels=16, output_size=(2, 4)),
        samples.bezier_align(images=1, channels=16),
    ],
    ids=lambda call: call.name,
)
def test_other_pooling_of_a_large_input(device, memory_format, small):
    # A border of the small map would be none in the large one.
    small = small.map_features(lambda input: torch.nn.functional.pad(input, [0, 16, 0, 16]))
    assert_pools_from_the_end_of_a_large_input(small.map(torch.clone), device, memory_format)


@pytest.mark.parametrize("name", ["sliding_window", "unfold"])
def test_large_windows_and_their_transpose(device, name):
    small = samples.windows(name, images=1, channels=1, size=(512, 512), kernel_size=4, padding=1)
    small = small.map(lambda input: input.abs() * 4).to(device, torch.uint8)
    expected = small.expected_output().byte()
    input = small.features[0].new_zeros(2**31 // expected.numel() + 2, 1, 512, 512)
    input[-1:] = small.features[0]
    windows = small.replace(input=input).forward()
    assert_identical(windows[-1:], expected)
    transpose = samples.transpose_of(small)
    summed = transpose.map(lambda _: windows).forward()
    assert_identical(summed[-1:], transpose.map(lambda _: windows[-1:]).expected_output().byte())
    assert not summed[:-1].any()


def test_large_packed_windows(device):
    small = samples.packed_images2neibs(images=1, channels=2, size=(128, 128), kernel_size=4, padding=1)
    small = small.map(lambda input: input.abs() * 4).to(device, torch.uint8)
    expected = small.expected_output().byte()
    input = small.features[0].new_zeros(2**31 // expected.numel() + 2, *small.features[0].shape[1:])
    input[-1:] = small.features[0]
    windows = small.replace(input=input).forward()
    assert_identical(windows[-1:], expected)
    assert not windows[:2].any()


def test_roi_score_reshape_with_a_large_output(device):
    small = samples.roi_score_reshape(images=1, channels=1).replace(max_boxes=2**10).to(device, torch.float16)
    images = 2**31 // 2**10 + 1
    boxes = small.boxes.clone()
    boxes[:, 0] = images - 1
    output = small.replace(boxes=boxes, num_images=images).forward()
    assert_identical(output[-1:], small.expected_output().half())
    assert not output[:2].any()


def test_roi_score_pool_of_a_large_input(device):
    scores = torch.zeros(3, 4, 2**31 // 11, dtype=torch.float16, device=device)
    scores[-1, :, -1] = torch.tensor([1, 2, 4, 8])
    output = roi_ops.roi_score_pool(scores.requires_grad_(), 2)
    assert output.tolist() == [[0, 0], [0, 0], [5, 10]]
    (gradient,) = torch.autograd.grad(output, scores, output.detach())
    assert gradient[-1, :, -1].tolist() == [5, 10, 5, 10]


def test_masks_pasted_into_the_end_of_a_large_result(device):
    small = samples.paste_masks(channels=None, count=1, image_size=(1024, 1024)).to(device, torch.float16)
    expected_output, expected_gradient = small.expected(torch.ones_like)
    call = small.with_rows_repeated(2049).requiring_grad()
    call.boxes[:-1] = 0
    images = call.forward()
    assert_close(images[-1:], expected_output)
    assert not images[0].any()
    incoming = images.detach()
    incoming[-1] = 1
    (gradient,) = torch.autograd.grad(images, call.features, incoming)
    assert_close(gradient[-1:], expected_gradient)
