import math

import pytest
import reference
import torch
from harness import samples
from harness.checks import assert_results_identical
from harness.inputs import seeded
from torchvision.models.detection.roi_heads import heatmaps_to_keypoints

import roi_ops
from roi_ops.compat import torchvision as compat

pytestmark = pytest.mark.kernels


def case(size, longest, count=6):
    heatmaps = torch.randn(count, 3, *size, generator=seeded(0))
    starts, sides = torch.rand(2, count, 2, generator=seeded(1))
    return heatmaps, torch.cat([100 * starts, 100 * starts + torch.tensor(longest) * sides], 1)


CASES = {
    "keypoint_rcnn": case((56, 56), (400, 700)),
    "shrunk": case((56, 56), (30, 9)),
    "under_a_pixel": case((17, 16), (1, 2)),
    "inverted": case((8, 33), (-20, 40)),
    "one_cell": case((1, 1), (1, 1)),
    "large_heatmaps": case((300, 270), (600, 600), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_torchvision(name, device):
    arguments = [own.to(device) for own in CASES[name]]
    expected = heatmaps_to_keypoints(*arguments)
    for decode in roi_ops.decode_keypoints, compat.heatmaps_to_keypoints:
        torch.testing.assert_close(decode(*arguments), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_float64_agrees_with_the_reference(name, device):
    arguments = [own.double() for own in CASES[name]]
    found = roi_ops.decode_keypoints(*(own.to(device) for own in arguments))
    torch.testing.assert_close(found, reference.decode_keypoints(*arguments), check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_ties_are_decided_alike_on_every_device(dtype, device):
    heatmaps, boxes = case((7, 9), (300, 300), 40)
    heatmaps = heatmaps.round().clamp(max=1).to(dtype)
    found = roi_ops.decode_keypoints(heatmaps.to(device), boxes.to(device))
    assert_results_identical([own.cpu() for own in found], roi_ops.decode_keypoints(heatmaps.float(), boxes))


def test_the_first_maximum_wins(device):
    heatmaps = torch.zeros(1, 2, 300, 300, device=device)
    heatmaps[0, 0, [290, 270, 270], [3, 299, 280]] = 1
    keypoints, scores = roi_ops.decode_keypoints(heatmaps, heatmaps.new_tensor([[10, 20, 310, 320]]))
    assert keypoints.tolist() == [[[290.5, 290.5, 1], [10.5, 20.5, 1]]]
    assert scores.tolist() == [[1, 0]]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_heatmaps_give_what_torchvision_does(value, device):
    heatmaps, boxes = (own.to(device) for own in case((9, 9), (1, 1)))
    boxes[:, 2:] = boxes[:, :2] + torch.tensor([35.5, 39.5], device=device)
    heatmaps[:, 1, 4, 5] = value
    found = roi_ops.decode_keypoints(heatmaps, boxes)
    torch.testing.assert_close(found, heatmaps_to_keypoints(heatmaps, boxes), equal_nan=True)


def test_a_box_that_is_not_finite_or_too_large_gives_nan(device):
    boxes = [
        [0, 0, 2**14, 2],
        [0, 0, 2, 2**14],
        [0, 0, 2**14 + 1, 2],
        [0, 0, 2, 1e30],
        [math.nan, 0, 2, 2],
        [0, math.inf, 2, 2],
    ]
    found = roi_ops.decode_keypoints(case((4, 4), (1, 1))[0].to(device), torch.tensor(boxes, device=device))
    for values in found:
        assert values[:2].isfinite().all()
        assert values[2:].isnan().all()


def test_the_results_have_no_gradient(device):
    call = samples.decode_keypoints().to(device).map(torch.Tensor.requires_grad_)
    assert not any(own.requires_grad for own in call.forward())
