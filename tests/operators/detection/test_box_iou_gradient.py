import math
from functools import partial

import pytest
import reference
import torch
import torchvision
from harness import samples
from harness.checks import assert_close, assert_identical, assert_results_close
from harness.detections import as_rotated
from harness.devices import thread_count
from harness.inputs import FLOAT_DTYPES, noise_like, wide_dtypes

import roi_ops

pytestmark = pytest.mark.kernels

both_kinds = pytest.mark.parametrize("rotated", [False, True], ids=["upright", "rotated"])
both_modes = pytest.mark.parametrize("mode", ["iou", "iof"])
both_forms = pytest.mark.parametrize("aligned", [False, True], ids=["pairwise", "aligned"])


def smooth_boxes(rows, columns, rotated, device, dtype=torch.float64, **options):
    call = samples.box_iou(count=rows, channels=columns, rotated=rotated, **options)
    return list(call.to(device, dtype).with_noise().tensors.values()), call.options


def gradients(boxes, weights=None, function=roi_ops.box_iou, **options):
    boxes = [own.detach().requires_grad_() for own in boxes]
    overlaps = function(*boxes, **options)
    return list(torch.autograd.grad(overlaps, boxes, noise_like(overlaps) if weights is None else weights))


@both_modes
@both_forms
@pytest.mark.parametrize(
    ("rotated", "angles"), [(False, {}), (True, {}), (True, {"degrees": True, "clockwise": True})], ids=str
)
def test_gradcheck(device, mode, aligned, rotated, angles):
    boxes, options = smooth_boxes(7, 5, rotated, device, mode=mode, aligned=aligned, **angles)
    assert all(own.any() for own in gradients(boxes, **options))
    assert torch.autograd.gradcheck(
        partial(roi_ops.box_iou, **options), [own.requires_grad_() for own in boxes], check_batched_grad=True
    )


@wide_dtypes
@pytest.mark.parametrize(("rows", "columns"), [(1, 1031), (12, 4099), (4099, 12), (33, 65), (300, 700)])
def test_upright_boxes_agree_with_autograd_on_torchvision(device, dtype, rows, columns):
    boxes, _ = smooth_boxes(rows, columns, False, device, dtype)
    weights = noise_like(boxes[0].new_empty(columns, rows)).T
    expected = gradients([own.double() for own in boxes], weights.double(), torchvision.ops.box_iou)
    assert_results_close(gradients(boxes, weights), expected)


@both_modes
@pytest.mark.parametrize(("rows", "columns"), [(3, 1031), (1031, 3), (70, 300)])
def test_rotated_pairs_add_up(device, mode, rows, columns):
    (first, second), options = smooth_boxes(rows, columns, True, device, mode=mode)
    weights = noise_like(first.new_empty(rows, columns))
    pairs = first.repeat_interleave(columns, 0), second.repeat(rows, 1)
    each = [own.view(rows, columns, 5) for own in gradients(pairs, weights.flatten(), **options | {"aligned": True})]
    assert_results_close(gradients([first, second], weights, **options), [each[0].sum(1), each[1].sum(0)])


SQUARE = [0.0, 0, 8, 4, 0]
HARD_PAIRS = {
    "identical": (SQUARE, SQUARE),
    "identical_and_turned": ([3, 1, 8, 4, 0.7],) * 2,
    "identical_by_a_half_turn": ([3, 1, 8, 4, 0.7], [3, 1, 8, 4, 0.7 + math.pi]),
    "touching": (SQUARE, [8, 0, 8, 4, 0]),
    "shared_edges": (SQUARE, [3, 0, 8, 4, 0]),
    "one_shared_edge": (SQUARE, [3, 0, 2, 2, 0]),
    "parallel": ([0, 0, 8, 4, 0.7], [2, 1, 7, 5, 0.7]),
    "inside": ([0, 0, 80, 40, 0.3], [2, 1, 7, 5, 1.2]),
    "thin": ([0, 0, 512, 0.5, 0.5], [1, 0.125, 512, 0.5, 0.5 + 2**-10]),
    "thin_and_crossing": ([0, 0, 512, 0.5, 0.5], [1, 3, 512, 0.5, 2]),
    "far": ([2**14, -(2**14), 3, 2, 0.3], [2**14 + 0.5, 0.25 - 2**14, 2, 2.5, 1]),
}


@wide_dtypes
@both_modes
@pytest.mark.parametrize("pair", HARD_PAIRS.values(), ids=HARD_PAIRS)
def test_it_lies_between_the_one_sided_derivatives(device, dtype, mode, pair):
    rotated = torch.tensor(pair, dtype=dtype)
    upright = torch.cat([rotated[:, :2] - rotated[:, 2:4] / 2, rotated[:, :2] + rotated[:, 2:4] / 2], 1)
    for boxes in [rotated] if rotated[:, 4].any() else [rotated, upright]:
        step, iou = 2.0**-28, partial(reference.box_iou, mode=mode, aligned=True)
        moves = step * torch.eye(boxes.numel(), dtype=torch.float64).view(-1, *boxes.shape)
        slopes = torch.stack(
            [side * (iou(*(boxes + side * moves).unbind(1)) - iou(*boxes.chunk(2))) for side in (1, -1)]
        )
        least, most = (slopes / step).aminmax(dim=0)
        ones = torch.ones(1, 1, dtype=dtype, device=device)
        found = torch.cat(gradients(boxes.to(device).chunk(2), ones, mode=mode, rotated=boxes is rotated), 1)[0].cpu()
        margin = 1e-6 + 1e-4 * most.abs().max()
        assert ((found >= least - margin) & (found <= most + margin)).all(), (least, found, most)


@both_kinds
@both_forms
def test_disjoint_empty_and_non_finite_boxes_get_zeros(device, rotated, aligned):
    others = torch.tensor([[9, 9, 12, 12], [1, 1, 1, 3], [3, 3, 1, 1], [0, 0, math.inf, 2], [math.nan, 0, 2, 2]])
    boxes = [torch.tensor([0.0, 0, 4, 4]).repeat(5, 1), others]
    boxes = [(as_rotated(own) if rotated else own).to(device) for own in boxes]
    weights = torch.full((5,) if aligned else (5, 5), math.inf, device=device)
    for found in gradients(boxes, weights, aligned=aligned, rotated=rotated):
        assert not found.any()


@both_kinds
def test_a_box_is_fitted_by_descent(device, rotated):
    start, target = ([14, 8, 12, 12, -0.2], [10, 10, 20, 8, 0.5]) if rotated else ([5, 6, 12, 30], [0, 10, 20, 18])
    box, target = (torch.tensor([own], dtype=torch.float32, device=device) for own in (start, target))
    optimizer = torch.optim.Adam([box.requires_grad_()], lr=0.3)
    for _ in range(250):
        optimizer.zero_grad()
        (1 - roi_ops.box_iou(box, target, rotated=rotated)).sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.985
    assert roi_ops.box_iou(box, target, rotated=rotated) > 0.99


@both_kinds
def test_long_sums_are_accurate_and_repeat(device, rotated):
    (first, second), options = smooth_boxes(1, 1, rotated, device, torch.float32)
    count = 300_000
    many, ones = second.expand(count, -1), first.new_ones(()).expand(1, count)
    expected = count * gradients([first, second], ones[:, :1], **options)[0]
    assert expected.any()
    torch.testing.assert_close(gradients([first, many], ones, **options)[0], expected, rtol=1e-6, atol=0)
    boxes, _ = smooth_boxes(20, 9000, rotated, device)
    with thread_count(1):
        expected = gradients(boxes, **options)
    with thread_count(3):
        for found, wanted in zip(gradients(boxes, **options), expected, strict=True):
            assert_identical(found, wanted)


@both_kinds
@both_forms
def test_a_batch_is_its_entries(device, rotated, aligned):
    boxes, options = smooth_boxes(3 * 300, 3 * 5, rotated, device, aligned=aligned)
    boxes = [own.unflatten(0, (-1, 3)).transpose(0, 1) for own in boxes]

    def one_by_one(first, second, **options):
        return torch.stack([roi_ops.box_iou(*pair, **options) for pair in zip(first, second, strict=True)])

    assert_identical(roi_ops.box_iou(*boxes, **options), one_by_one(*boxes, **options))
    expected = gradients(boxes, function=one_by_one, **options)
    assert_results_close(gradients(boxes, **options), expected)
    assert_results_close(gradients(boxes, function=torch.vmap(roi_ops.box_iou), **options), expected)
    assert_identical(
        torch.vmap(roi_ops.box_iou)(*(own[None] for own in boxes), **options)[0], one_by_one(*boxes, **options)
    )


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("count", [0, 4])
def test_one_set_gets_it_in_its_own_dtype(device, dtype, count):
    first, second = samples.box_iou(channels=count).to(device).tensors.values()
    boxes = first.to(dtype).requires_grad_()
    roi_ops.box_iou(boxes, second.long()).sum().backward()
    assert boxes.grad.dtype == dtype
    assert_close(boxes.grad, gradients([first.double(), second.double()], first.new_ones(9, count))[0])


@both_forms
def test_torch_func_and_the_checks_of_an_operator(device, aligned):
    boxes, options = smooth_boxes(4, 3, True, device, aligned=aligned)
    iou = partial(roi_ops.box_iou, **options)
    expected = torch.autograd.functional.jacobian(iou, tuple(boxes))
    assert_results_close(list(torch.func.jacrev(iou, (0, 1))(*boxes)), list(expected))
    assert_close(torch.func.jacrev(iou, 1)(*boxes), expected[1])
    torch.library.opcheck(torch.ops.roi_ops.box_iou, (boxes[0].requires_grad_(), boxes[1], "iou", aligned))


def test_other_derivatives_raise(device):
    (first, second), _ = smooth_boxes(4, 3, False, device)
    with pytest.raises(NotImplementedError, match="box_iou has no forward-mode"):
        torch.func.jvp(partial(roi_ops.box_iou, first), (second,), (second,))
    (gradient,) = torch.autograd.grad(roi_ops.box_iou(first.requires_grad_(), second).sum(), first, create_graph=True)
    with pytest.raises(RuntimeError, match="box_iou_backward"):
        gradient.sum().backward()
    with pytest.raises(RuntimeError, match="box_iou_backward"):
        torch.func.jacrev(torch.func.jacrev(partial(roi_ops.box_iou, first.detach())))(second)
