"""Refusals that only a direct call of torch.ops.roi_ops.* can meet."""

import pytest
import torch

import roi_ops  # noqa: F401  (registers the operators)

ops = torch.ops.roi_ops


def test_missing_features_are_refused_by_name_when_boxes_need_a_gradient(device):
    boxes = torch.zeros(1, 5, device=device, requires_grad=True)
    with pytest.raises(TypeError, match="input must be a tensor"):
        ops.precise_roi_pool(None, boxes, [1, 1], 1.0, None)
    with pytest.raises(TypeError, match="grad must be a tensor"):
        ops.precise_roi_pool_backward(None, boxes, [1, 1], 1.0, [1, 1, 2, 2], [False])


def test_a_memory_format_that_does_not_exist_is_refused(device):
    input, boxes = torch.zeros(1, 1, 2, 2, device=device), torch.zeros(1, 5, device=device)
    with pytest.raises(ValueError, match=r"memory_format .* number 4"):
        ops.precise_roi_pool(input, boxes, [1, 1], 1.0, 4)


@pytest.mark.parametrize("height", [-1, -(2**63)])
def test_negative_size_of_a_map_is_refused_by_name(device, height):
    grad, boxes = torch.zeros(1, 1, 1, 1, device=device), torch.zeros(1, 5, device=device)
    with pytest.raises(ValueError, match="shapes"):
        ops.ps_roi_pool_backward(grad, boxes, [1, 1], 1.0, [1, 1, height, 2], [False])


@pytest.mark.parametrize(
    ("images", "shapes"),
    [(2, [3, 3]), (1, [5, 3]), (2, [-1, 3]), (2, [2, -1]), (2, [2, 3, -2]), (2, [2, 3, 2**62, 2**62])],
    ids=str,
)
def test_shapes_of_scores_that_cannot_have_given_the_gradient_are_refused(device, images, shapes):
    with pytest.raises(ValueError, match="shapes"):
        ops.roi_score_pool_backward(torch.zeros(images, 3, device=device), shapes, [len(shapes)])
