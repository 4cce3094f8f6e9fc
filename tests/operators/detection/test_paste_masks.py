import math

import pytest
import torch
from harness import samples
from harness.calls import Call
from harness.checks import (
    assert_every_variant_matches_reference,
    assert_identical,
    assert_matches_reference,
    assert_results_close,
    assert_results_identical,
    summing_error,
)
from harness.devices import deterministic_algorithms
from harness.inputs import FLOAT_DTYPES, exact_values, seeded, wide_dtypes
from torchvision.models.detection.roi_heads import paste_masks_in_image

import roi_ops

pytestmark = pytest.mark.kernels

both_conventions = pytest.mark.parametrize("convention", ["detectron2", "torchvision"])


def pasting(boxes, size=(5, 6), image_size=(11, 13), **options):
    tensors = {"masks": exact_values(len(boxes), *size), "boxes": torch.as_tensor(boxes, dtype=torch.float32)}
    return Call("paste_masks", tensors, {"image_size": image_size} | options)


def arbitrary_boxes(count, image_size):
    """From under a pixel to larger than the image, some overhanging."""
    generator, image = seeded(0), torch.tensor(image_size[::-1])
    centres = image * torch.rand(count, 2, generator=generator)
    halves = 0.3 + 0.7 * image * torch.rand(count, 2, generator=generator) ** 3
    return torch.cat([centres - halves, centres + halves], 1)


def position_error(dtype, cells):
    """A position in the mask is off by about an ulp of its side, and neighbouring cells differ by up to 4."""
    return summing_error(dtype) + 4 * torch.finfo(dtype).eps * cells


def by_grid_sample(masks, boxes, image_size):
    x1, y1, x2, y2 = boxes.double()[:, :, None, None].unbind(1)
    y, x = (torch.arange(side) + 0.5 for side in image_size)
    grid = torch.stack(torch.broadcast_tensors((x - x1) / (x2 - x1), (y[:, None] - y1) / (y2 - y1)), -1)
    return torch.nn.functional.grid_sample(masks[:, None], 2 * grid - 1, align_corners=False)[:, 0]


def test_known_values(device):
    mask, box = torch.tensor([[[4.0, 8]]], device=device), torch.tensor([[1, 0, 5, 1]], device=device)
    assert roi_ops.paste_masks(mask, box, (2, 7)).tolist() == [[[1, 3, 5, 7, 6, 2, 0], [0] * 7]]


@wide_dtypes
@pytest.mark.parametrize("size", [(28, 28), (1, 1), (3, 40)], ids=str)
def test_detectron2_convention_is_grid_sample(device, dtype, size):
    call = pasting(arbitrary_boxes(30, (67, 101)), size, (67, 101))
    expected = call.to("cpu", torch.float64).results(function=by_grid_sample)
    assert_results_close(call.to(device, dtype).results(), expected, sum_error=position_error(dtype, max(size)))


@wide_dtypes
@pytest.mark.parametrize("side", [28, 1, 7])
def test_agrees_with_torchvision(device, dtype, side):
    def theirs(masks, boxes, image_size, convention):
        return paste_masks_in_image(masks[:, None], boxes, image_size)[:, 0]

    call = pasting(arbitrary_boxes(30, (67, 101)), (side, side), (67, 101), convention="torchvision")
    call = call.map(lambda tensor: tensor.to(dtype))
    assert_results_close(
        call.to(device).results(), call.results(function=theirs), sum_error=position_error(dtype, side)
    )


@both_conventions
@pytest.mark.parametrize(
    "image_size",
    [(1, 1), (5, 3), (3, 15), (7, 16), (4, 17), (3, 131), (2, 1333), (300, 2), (3, 5000), (5000, 3)],
    ids=str,
)
def test_rows_of_any_width(device, convention, image_size):
    call = samples.paste_masks(channels=None, count=7, image_size=image_size, convention=convention)
    # This mode fills fresh memory, so that zeros cannot be there by luck.
    with deterministic_algorithms():
        assert_every_variant_matches_reference(call, device)
        flags = call.replace(threshold=0.25)
        assert_identical(flags.to(device).forward(), flags.expected_output())


@both_conventions
@pytest.mark.parametrize("size", [(1, 4096), (4096, 1), (112, 112), (300, 200)], ids=str)
def test_masks_much_larger_than_their_boxes(device, convention, size):
    call = samples.paste_masks(channels=2, count=3, size=size, image_size=(40, 50), convention=convention)
    assert_matches_reference(call.to(device))


@both_conventions
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("threshold", [0.5, 0.1, 0.0, -0.3, math.inf, -math.inf])
def test_a_threshold_is_a_comparison_of_the_values(device, convention, dtype, threshold):
    call = pasting(arbitrary_boxes(12, (37, 53)), image_size=(37, 53), convention=convention).to(device, dtype)
    masks = call.tensors["masks"]
    masks[0], masks[1], masks[2, 2, 2], call.boxes[3, 0] = 0.1, 0.5, math.nan, math.nan
    flags = call.requiring_grad().replace(threshold=threshold).forward()
    assert_identical(flags, call.forward().cpu() >= threshold)


@both_conventions
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_non_finite_box_gives_nan_and_no_gradient(device, convention, value):
    call = samples.paste_masks(convention=convention)
    call.boxes[:4].fill_diagonal_(value)
    images, gradient = results = call.to(device).results()
    assert images[:4].isnan().all()
    assert not gradient[:4].any()
    assert_results_close(results, call.expected())


@both_conventions
def test_empty_inverted_and_outside_boxes(device, convention):
    boxes = [[3.5, 2, 3.5, 8], [2, 4.5, 9, 4.5], [5.2, 5.2, 5.2, 5.2], [10.1, 1, 2.1, 9], [10.1, 9, 2.1, 1]]
    boxes += [[-30, 2, -20, 8], [2, 40, 8, 50], [-6.1, -5.1, 0, 0], [13, 11, 21.1, 19.1]]
    call = pasting(boxes, convention=convention)
    assert_results_close(call.to(device).results(), call.expected(), sum_error=position_error(torch.float32, 6))


def test_an_inverted_box_mirrors_the_mask(device):
    call = pasting([[2, 1, 10, 9]]).to(device)
    mirrored = call.replace(boxes=call.boxes[:, [2, 1, 0, 3]])
    assert_identical(mirrored.forward(), call.map_features(lambda masks: masks.flip(-1)).forward())


@both_conventions
@pytest.mark.parametrize("size", [1e4, 1e10, 1e30])
def test_a_huge_box_shows_the_middle_of_its_mask(device, convention, size):
    call = pasting([[-size, -size, size, size]], convention=convention)
    assert_results_close(call.to(device).results(), call.expected(), sum_error=position_error(torch.float32, 6))


@both_conventions
def test_finite_boxes_of_any_size_stay_within_the_values_of_the_mask(device, convention):
    sizes = [0, 1e-42, 1e-7, 0.5, 3, 2.0**24, 2.0**31, 2.0**63, 1e30, 3.4e38]
    values = torch.tensor([*sizes, *(-size for size in sizes)])
    call = pasting(values[torch.randint(len(values), (2000, 4), generator=seeded(0))], convention=convention)
    with deterministic_algorithms():
        images, gradient = call.map_features(torch.ones_like).to(device).results()
    assert images.any()
    assert ((images >= 0) & (images <= 1 + 1e-6)).all()
    assert gradient.isfinite().all()


@both_conventions
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.int64], ids=str)
def test_boxes_of_any_dtype(device, convention, dtype):
    call = pasting([[2, 1, 9, 8], [-3, 4, 20, 11]], convention=convention).to(device)
    assert_results_identical(call.replace(boxes=call.boxes.to(dtype)).results(), call.results())


@pytest.mark.parametrize("image_size", [(0, 5), (5, 0), 0], ids=str)
def test_an_empty_image(device, image_size):
    with deterministic_algorithms():
        assert_matches_reference(pasting([[0, 0, 4, 4]], image_size=image_size).to(device))


@both_conventions
@pytest.mark.parametrize("image_size", [(2048, 2048), (1, 2**22), (2**22, 1)], ids=str)
def test_the_gradient_of_a_huge_box_does_not_drift(device, convention, image_size):
    """Each pixel gives nearly equal terms to the same few cells."""
    call = pasting([[-(2**26), -(2**26), 2**26, 2**26]], (2, 2), image_size, convention=convention).to(device)

    def gradient(dtype):
        return call.to(device, dtype).results(lambda images: torch.full_like(images, 0.7))[1].double()

    assert gradient(torch.float64).sum().item() == pytest.approx(0.7 * 2**22, rel=1e-9)
    torch.testing.assert_close(gradient(torch.float32), gradient(torch.float64), rtol=1e-5, atol=0)
