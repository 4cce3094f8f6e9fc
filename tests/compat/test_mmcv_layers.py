"""What stands in for mmcv's convolutions and focal loss."""

import pytest
import torch
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from roi_ops.compat.mmcv import _layers


def test_focal_loss(device):
    logits = (4 * torch.randn(6, 3, dtype=torch.float64, device=device)).requires_grad_()
    target, weight = torch.tensor([0, 3, 2, 1, 3, 0], device=device), torch.rand(3, device=device)
    expected = sigmoid_focal_loss(logits, functional.one_hot(target)[:, :3].double(), 0.3, 1.5)
    for reduction, reduced in ("none", expected), ("sum", expected.sum()), ("mean", expected.sum() / 6):
        torch.testing.assert_close(_layers.sigmoid_focal_loss(logits, target, 1.5, 0.3, None, reduction), reduced)
    objects = target < 3
    weighted = _layers.sigmoid_focal_loss(logits[objects], target[objects], 1.5, 0.3, weight, "none")
    torch.testing.assert_close(weighted, expected[objects] * weight[target[objects], None])


def test_the_gradient_of_a_saturated_focal_loss_is_finite(device):
    logits = torch.tensor([[200.0, -200], [-200, 200]], device=device, requires_grad=True)
    _layers.sigmoid_focal_loss(logits, torch.tensor([0, 0], device=device), 0.5, reduction="sum").backward()
    assert logits.grad.tolist() == [[0, 0], [-0.25, 0.75]]


def test_deformable_convolutions_move_down_and_then_across(device):
    input, weight, bias = (
        torch.randn(shape, dtype=torch.float64, device=device) for shape in [(1, 4, 6, 7), (6, 2, 3, 3), 6]
    )
    offset = input.new_tensor([1, 0] * 18)[None, :, None, None].expand(1, 36, 4, 5)
    expected = functional.conv2d(functional.pad(input[:, :, 1:], (0, 0, 0, 1)), weight, groups=2)
    torch.testing.assert_close(_layers.deform_conv2d(input, offset, weight, 1, 0, 1, 2, 2, False, 32), expected)
    halved = _layers.modulated_deform_conv2d(input, offset, offset[:, ::2] / 2, weight, bias, 1, 0, 1, 2, 2)
    torch.testing.assert_close(halved, expected / 2 + bias[:, None, None])
    with pytest.raises(ValueError, match="offset must have 18 channels"):
        _layers.deform_conv2d(input, offset, weight, groups=2)


def test_a_masked_convolution_has_no_bias_outside_its_mask(device):
    features, mask = torch.ones(1, 1, 2, 2, device=device), torch.tensor([[[1, 0], [-1, 0.5]]], device=device)
    result = _layers.masked_conv2d(features, mask, features.new_ones(1, 1, 3, 3), features.new_ones(1), (1, 1))
    assert result.tolist() == [[[[5, 0], [0, 5]]]]
