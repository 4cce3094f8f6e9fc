"""NMS, box IoU and mask pasting under the names of torchvision, mmcv and detectron2."""

import inspect
import itertools
import math
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from harness.calls import RecordedOps
from harness.checks import assert_close, assert_identical
from harness.inputs import untidy_bool
from properties.allocations import WatchedAllocations
from scripting import script, trace
from torch.autograd import forward_ad
from torchvision import ops
from torchvision.models.detection import roi_heads

import roi_ops
from roi_ops.compat import detectron2, mmcv, torchvision

COUNT, IMAGE = 60, (41, 53)


def scene(device="cpu"):
    starts, sides = 30 * torch.rand(COUNT, 2).double() - 5, 8 + 20 * torch.rand(COUNT, 2).double()
    angles = 6 * torch.rand(COUNT, 1).double()
    tensors = {
        "boxes": torch.cat([starts, starts + sides], 1),
        "radians": torch.cat([starts, sides, angles], 1),
        "degrees": torch.cat([starts, sides, angles.rad2deg()], 1),
        "scores": torch.randn(COUNT).double(),
        "classes": torch.randint(3, (COUNT,)),
        "masks": torch.rand(COUNT, 1, 7, 7).double(),
    }
    return SimpleNamespace(**{name: tensor.to(device) for name, tensor in tensors.items()})


@pytest.fixture
def s(device):
    return scene(device)


CALLS = {
    torchvision.nms: lambda s: (s.boxes, s.scores, 0.3),
    torchvision.batched_nms: lambda s: (s.boxes, s.scores, s.classes, 0.3),
    torchvision.box_iou: lambda s: (s.boxes, s.boxes[:9], "xyxy"),
    torchvision.paste_masks_in_image: lambda s: (s.masks, s.boxes, IMAGE, 1),
    mmcv.nms: lambda s: (s.boxes, s.scores, 0.3, 1, 0.1, 5),
    mmcv.batched_nms: lambda s: (s.boxes, s.scores, s.classes, {"iou_threshold": 0.3}, False),
    mmcv.soft_nms: lambda s: (s.boxes, s.scores, 0.3, 0.5, 0.01, "gaussian", 1),
    mmcv.diff_iou_rotated_2d: lambda s: (s.radians[None], s.radians[None] + 1),
    mmcv.nms_rotated: lambda s: (s.radians, s.scores, 0.3, s.classes, True),
    mmcv.box_iou_rotated: lambda s: (s.radians, s.radians[:9], "iof", False, True),
    detectron2.batched_nms: lambda s: (s.boxes, s.scores, s.classes, 0.3),
    detectron2.nms_rotated: lambda s: (s.degrees, s.scores, 0.3),
    detectron2.batched_nms_rotated: lambda s: (s.degrees, s.scores, s.classes, 0.3),
    detectron2.pairwise_iou_rotated: lambda s: (s.degrees, s.degrees[:9]),
    detectron2.paste_masks_in_image: lambda s: (s.masks[:, 0], s.boxes, IMAGE, 0.5),
}


def each_function(*libraries):
    chosen = [
        function for library in libraries for function in CALLS if function.__module__.startswith(library.__name__)
    ]
    return pytest.mark.parametrize("function", chosen, ids=lambda f: f"{f.__module__.split('.')[2]}.{f.__name__}")


def original(function):
    return getattr(ops if hasattr(ops, function.__name__) else roi_heads, function.__name__)


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    (assert_close if actual.is_floating_point() else assert_identical)(actual, expected)


def without_rows(arguments):
    return [value[:0] if torch.is_tensor(value) else value for value in arguments]


@each_function(torchvision)
def test_torchvisions_results(function, s, log):
    for arguments in (CALLS[function](s), without_rows(CALLS[function](s))):
        with RecordedOps() as recorded:
            actual = function(*arguments)
        assert_same(actual, original(function)(*arguments))
        assert "roi_ops" in {op.namespace for op, _, _ in recorded.calls}
    assert log.messages == []


@each_function(torchvision, mmcv, detectron2)
def test_errors_use_the_names_of_the_original(function):
    good = inspect.signature(function).bind(*CALLS[function](scene())).arguments
    for name, value in good.items():
        for bad in ["a", value[..., None, None][:, :0]] if torch.is_tensor(value) else ["a"]:
            with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
                function(**good | {name: bad})


@each_function(torchvision, mmcv, detectron2)
def test_upright_and_rotated_boxes_are_not_taken_for_each_other(function):
    s = scene()
    s.boxes, s.radians, s.degrees = s.radians, s.boxes, s.boxes
    with pytest.raises(ValueError, match=r"must have shape .(K|60|\.\.\., K|B, N), [45]"):
        function(*CALLS[function](s))


@each_function(torchvision, detectron2)
def test_functions_script(function, s):
    assert_same(script(function)(*CALLS[function](s)), function(*CALLS[function](s)))


@pytest.mark.slow
@each_function(torchvision, mmcv, detectron2)
def test_functions_compile_as_one_graph(function):
    arguments = CALLS[function](scene())
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        actual = torch.compile(lambda *given: function(*given), fullgraph=True, backend="eager")(*arguments)
    torch.testing.assert_close(actual, function(*arguments), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@each_function(torchvision)
def test_a_trace_is_torchvisions(function, log):
    first, second, *others = CALLS[function](scene())
    traced = trace(lambda *tensors: function(*tensors, *others), (first.float(), second.float()))
    assert "roi_ops::" not in str(traced.inlined_graph)
    assert ["tracing" in message for message in log.messages] == [True]


class Detect(torch.nn.Module):
    def forward(self, boxes, scores, classes):
        return torchvision.nms(boxes, scores, 0.3), torchvision.batched_nms(boxes, scores, classes, 0.3)


def awkward_candidates(dtype):
    """Some lie at negative coordinates, or have their corners flipped. No scores tie, even in float16."""
    s = scene()
    boxes = (s.boxes - 45 * (s.classes == 2)[:, None]).round()
    boxes[::4], boxes[1::9] = boxes[::4].roll(2, 1), boxes[1::9][:, [2, 1, 0, 3]]
    return boxes.to(dtype), torch.randperm(COUNT).to(dtype), s.classes


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # the exporters', of their own code
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("dynamo", [False, True])
def test_nms_in_onnx_keeps_what_the_eager_call_does(dynamo, dtype, tmp_path, log):
    arguments, file = awkward_candidates(dtype), tmp_path / "nms.onnx"
    torch.onnx.export(Detect().eval(), arguments, file, dynamo=dynamo)
    assert ["ONNX" in message for message in log.messages] == [True, True] * (not dynamo)
    session = onnxruntime.InferenceSession(file)
    feeds = {entry.name: tensor.numpy() for entry, tensor in zip(session.get_inputs(), arguments, strict=True)}
    assert [kept.tolist() for kept in session.run(None, feeds)] == [kept.tolist() for kept in Detect()(*arguments)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_scripted_nms_keeps_what_the_eager_call_does(dtype):
    arguments = awkward_candidates(dtype)
    torch.testing.assert_close(script(Detect())(*arguments), Detect()(*arguments))


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (torchvision.nms, lambda s: (s.boxes, s.scores, -0.1), "iou_threshold"),
        (torchvision.batched_nms, lambda s: (s.boxes, s.scores, s.classes, math.nan), "iou_threshold"),
        (torchvision.batched_nms, lambda s: (*[torch.tensor([])] * 3, 0.3), "one axis"),
        (torchvision.paste_masks_in_image, lambda s: (s.masks, s.boxes, IMAGE, 2), "padding"),
        (torchvision.paste_masks_in_image, lambda s: (s.masks[:, :, :5], s.boxes, IMAGE), "square"),
    ],
)
def test_what_only_torchvision_takes(function, arguments, cause, log):
    arguments = arguments(scene())
    for _ in range(2):
        assert_identical(function(*arguments), original(function)(*arguments))
    assert [cause in message for message in log.messages] == [True]


@pytest.mark.parametrize("function", [torchvision.batched_nms, detectron2.batched_nms])
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.bool], ids=str)
def test_classes_of_any_dtype(function, dtype, s, log):
    expected = ops.batched_nms(s.boxes, s.scores, s.classes % 2, 0.3)
    classes = untidy_bool(s.classes % 2 == 1) if dtype == torch.bool else (s.classes % 2).to(dtype)
    assert_identical(function(s.boxes, s.scores, classes, 0.3), expected)
    assert log.messages == []


@pytest.mark.parametrize("fmt", ["xywh", "cxcywh"])
def test_upright_formats(fmt, s):
    for boxes in (s.radians[:, :4], s.radians[:, :4].long()):
        assert_same(torchvision.box_iou(boxes, boxes[:9], fmt), ops.box_iou(boxes, boxes[:9], fmt))


@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_rotated_formats(fmt, s):
    """Not every supported torchvision has a rotated IoU to compare with."""
    boxes = ops.box_convert(s.degrees, "cxcywhr", fmt)
    expected = roi_ops.box_iou(s.radians, s.radians[:9], rotated=True)
    torch.testing.assert_close(torchvision.box_iou(boxes, boxes[:9], fmt), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32], ids=str)
@pytest.mark.parametrize(
    "corners", [[0, 0, 5, 0, 5, 3, 0, 3], [12, 3, 40, 17, 36, 26, 7, 11]], ids=["rectangle", "rounded_label"]
)
def test_corners_come_in_any_order(corners, dtype, device):
    points = torch.tensor(corners, dtype=dtype, device=device).view(4, 2)
    boxes = torch.stack([points[list(order)].flatten() for order in itertools.permutations(range(4))])
    overlaps = torchvision.box_iou(boxes.requires_grad_(dtype.is_floating_point), boxes, "xyxyxyxy")
    assert overlaps.dtype == torch.float32
    assert_close(overlaps, torch.ones(24, 24))
    if hasattr(torch.ops.torchvision, "box_iou_rotated"):  # which a script calls
        assert_close(script(torchvision.box_iou)(boxes[:1], boxes[-1:], "xyxyxyxy").float(), [[1]])


def test_a_single_box_is_a_row(s):
    assert_same(torchvision.box_iou(s.boxes[0], s.boxes), ops.box_iou(s.boxes[0], s.boxes))
    assert_same(torchvision.box_iou(s.boxes, s.boxes[0]), ops.box_iou(s.boxes, s.boxes[:1]))


@pytest.mark.parametrize(
    ("fmt", "first", "second"),
    [
        ("xyxy", [0, 0, 30, 1], [10, 0, 40, 1]),
        ("xywh", [0, 0, 30, 1], [10, 0, 30, 1]),
        ("cxcywh", [15, 0, 30, 1], [25, 0, 30, 1]),
        ("xywhr", [0, 0, 30, 1, 0], [10, 0, 30, 1, 0]),
        ("xyxyxyxy", [0, 0, 30, 0, 30, 1, 0, 1], [10, 0, 40, 0, 40, 1, 10, 1]),
    ],
)
def test_large_integers_in_every_format(fmt, first, second, device):
    boxes = torch.tensor([first, second], device=device)
    boxes[:, slice(0, None, 2) if fmt.startswith("xyxy") else 0] += 1_700_000_000_000
    assert_identical(torchvision.box_iou(boxes, boxes, fmt), torch.tensor([[1, 0.5], [0.5, 1]]))


@pytest.mark.parametrize("offset", [0, 1])
def test_mmcvs_nms_of_large_integers(offset, device):
    boxes = torch.tensor([[0, 0, 30, 1], [2, 0, 32, 1], [25, 0, 55, 1]], device=device) + 1_700_000_000
    dets, kept = mmcv.nms(boxes, torch.ones(3, device=device), 0.5, offset)
    assert (kept.tolist(), dets[:, :4].tolist()) == ([0, 2], boxes[::2].tolist())


@pytest.mark.parametrize(
    "function",
    [mmcv.nms_rotated, mmcv.box_iou_rotated, detectron2.nms_rotated, detectron2.pairwise_iou_rotated],
    ids=["mmcv.nms", "mmcv.iou", "detectron2.nms", "detectron2.iou"],
)
def test_a_score_after_the_angle_is_ignored(function, s):
    expected = function(*CALLS[function](s))
    s.radians, s.degrees = (torch.column_stack([boxes, s.scores]) for boxes in (s.radians, s.degrees))
    actual = function(*CALLS[function](s))
    assert_identical(*((actual[1], expected[1]) if function is mmcv.nms_rotated else (actual, expected)))


@each_function(torchvision, mmcv, detectron2)
def test_classes_and_pasted_boxes_may_stay_on_the_cpu(function, device):
    s = scene("meta" if device == "cpu" else device)
    expected = function(*CALLS[function](s))
    s.classes = torch.zeros(COUNT).long() if device == "cpu" else s.classes.cpu()
    if "paste" in function.__name__:
        s.boxes = torch.zeros(COUNT, 4) if device == "cpu" else s.boxes.cpu()
    torch.testing.assert_close(function(*CALLS[function](s)), expected, rtol=0, atol=0)


@each_function(torchvision, mmcv, detectron2)
def test_too_many_boxes_are_refused_before_any_copy(function):
    arguments = [
        value[:1].half().expand(2**28 + 1, *value.shape[1:]) if torch.is_tensor(value) else value
        for value in CALLS[function](scene())
    ]
    with WatchedAllocations(0), pytest.raises(ValueError, match=f"at most {2**28} rows"):
        function(*arguments)


def by_backward(function, boxes):
    return torch.autograd.grad(function(boxes.requires_grad_()).sum(), boxes)[0]


def by_forward_mode(function, boxes):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(boxes, boxes.cos()))).tangent


def around_vmap(function, boxes):
    return torch.func.grad(lambda rows: torch.vmap(function)(rows.view(3, -1, 4)).sum())(boxes)


@pytest.mark.parametrize("differentiate", [by_backward, by_forward_mode, around_vmap])
def test_a_derivative_of_box_iou_is_torchvisions(differentiate, s):
    fixed = s.boxes[:9] + 1
    expected = differentiate(lambda boxes: ops.box_iou(fixed, boxes), s.boxes.clone())
    assert expected.any()
    assert_close(differentiate(lambda boxes: torchvision.box_iou(fixed, boxes), s.boxes.clone()), expected)


def test_box_iou_is_ours_with_gradients_and_batch_axes(s, log):
    boxes = s.boxes.view(3, 1, -1, 4).requires_grad_()
    assert_identical(
        torchvision.box_iou(boxes, s.boxes[:8].view(2, 4, 4)), ops.box_iou(boxes, s.boxes[:8].view(2, 4, 4))
    )
    assert torchvision.box_iou(0 * boxes, 0 * s.boxes).count_nonzero() == 0  # where torchvision has NaN
    turned = s.boxes.new_tensor([[[357.4, 786.7, 93.4, 20.6, angle]] for angle in (117.4, 297.4)]).requires_grad_()
    assert torchvision.box_iou(*turned, "cxcywhr").item() == pytest.approx(1, abs=1e-5)
    assert log.messages == []
    with pytest.raises(ValueError, match="must broadcast"):
        torchvision.box_iou(boxes[:, 0], boxes[:2, 0])


def test_torchvisions_pasting_reads_one_channel_and_trains_it(s):
    masks = torch.cat([s.masks, 1 - s.masks], 1).requires_grad_()
    results = [
        paste(masks, s.boxes, IMAGE) for paste in (torchvision.paste_masks_in_image, roi_heads.paste_masks_in_image)
    ]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.square().sum(), masks)[0] for result in results))


def assert_scored(result, boxes, scores, kept):
    assert 0 < len(kept) < COUNT
    assert_identical(result[1], kept)
    assert_identical(result[0], torch.column_stack([boxes, scores])[kept])


def test_mmcvs_nms(s):
    kept = ops.nms(s.boxes, s.scores, 0.3)
    assert s.scores[kept].min() < 0  # which the default score_threshold of 0 lets through
    assert_scored(mmcv.nms(s.boxes, s.scores, iou_thr=0.3, max_num=0), s.boxes, s.scores, kept)
    assert_scored(mmcv.nms(s.boxes, s.scores, 0.3, max_num=4.0), s.boxes, s.scores, kept[:4])
    assert_scored(mmcv.nms(s.boxes, s.scores, 0.3, 0, 0.5), s.boxes, s.scores, kept[s.scores[kept] > 0.5])


def test_mmcvs_offset_widens_boxes_only_for_the_comparison(device):
    boxes, scores = torch.tensor([[0.0, 0, 1, 1], [1, 0, 2, 1]], device=device), torch.ones(2, device=device)
    assert [mmcv.nms(boxes, scores, threshold, 1)[0].tolist() for threshold in (0.33, 0.34)] == [
        [[0, 0, 1, 1, 1]],
        [[0, 0, 1, 1, 1], [1, 0, 2, 1, 1]],
    ]
    with pytest.raises(ValueError, match="offset must be 0 or 1"):
        mmcv.nms(boxes, scores, 0.3, 2)


def test_mmcvs_nms_gives_arrays_for_arrays():
    s = scene()
    result = mmcv.nms(s.boxes.numpy(), s.scores.numpy(), 0.3)
    assert [type(part) for part in result] == [np.ndarray] * 2
    assert_scored([torch.from_numpy(part) for part in result], s.boxes, s.scores, ops.nms(s.boxes, s.scores, 0.3))


def test_mmcvs_batched_nms(s):
    config = {"type": "nms", "iou_threshold": 0.3, "split_thr": 10}
    by_class, agnostic = ops.batched_nms(s.boxes, s.scores, s.classes, 0.3), ops.nms(s.boxes, s.scores, 0.3)
    for settings, class_agnostic, kept in [
        (config, False, by_class),
        (config, True, agnostic),
        (config | {"class_agnostic": False}, True, by_class),
        ({"type": mmcv.nms, "iou_thr": 0.3, "max_num": 5}, False, by_class[:5]),
    ]:
        assert_scored(mmcv.batched_nms(s.boxes, s.scores, s.classes, settings, class_agnostic), s.boxes, s.scores, kept)
    assert config == {"type": "nms", "iou_threshold": 0.3, "split_thr": 10}
    dets, order = mmcv.batched_nms(s.boxes, s.scores, s.classes, None)
    assert_identical(order, s.scores.argsort(descending=True))
    assert_identical(dets, torch.column_stack([s.boxes, s.scores])[order])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"type": "soft_nms", "iou_threshold": 0.3, "score_threshold": 0.05}, "score_threshold"),
        ({"type": "nms_quadri", "iou_threshold": 0.3}, "nms_quadri"),
        ({"iou_threshold": 0.3, "sigma": 0.5}, "sigma"),
        ({"type": "nms"}, "must hold iou_threshold"),
    ],
)
def test_mmcvs_other_kinds_of_nms_are_refused_by_name(config, message):
    s = scene()
    with pytest.raises(ValueError, match=message):
        mmcv.batched_nms(s.boxes, s.scores, s.classes, config)


def test_mmcvs_soft_nms(s):
    kept, scores = roi_ops.soft_nms(s.boxes + s.boxes.new_tensor([0, 0, 1, 1]), s.scores, method="gaussian", sigma=0.2)
    dets, indices = mmcv.soft_nms(s.boxes, s.scores.requires_grad_(), sigma=0.2, method="gaussian", offset=1)
    assert_identical(indices, kept)
    assert_identical(dets, torch.column_stack([s.boxes[kept], scores]))
    dets, indices = mmcv.soft_nms(s.boxes.cpu().numpy(), s.scores.numpy(force=True), min_score=9)
    assert indices.tolist() == [s.scores.argmax()]  # mmcv never tests the best score
    assert type(dets) is np.ndarray
    assert dets[0, 4] == s.scores.max().item()

    kept, scores = roi_ops.soft_nms(s.boxes, s.scores.detach(), 0.5, groups=s.classes, max_kept=7)
    config = {"type": "soft_nms", "iou_threshold": 0.5, "max_num": 7}
    dets, indices = mmcv.batched_nms(s.boxes, s.scores, s.classes, config)
    assert_identical(indices, kept)
    assert_identical(dets, torch.column_stack([s.boxes[kept], scores]))


def test_mmcvs_differentiable_iou(s):
    first, second = s.radians.view(3, -1, 5).clone().requires_grad_(), s.radians.view(3, -1, 5) + 0.5
    overlaps = mmcv.diff_iou_rotated_2d(first, second)
    assert_identical(overlaps.detach().flatten(), mmcv.box_iou_rotated(s.radians, s.radians + 0.5, aligned=True))
    assert torch.autograd.grad(overlaps.sum(), first)[0].any(2).all()


def test_mmcvs_rotated_nms(s):
    kept = roi_ops.nms(s.radians, s.scores, 0.3, clockwise=True)
    assert_scored(mmcv.nms_rotated(s.radians, s.scores, 0.3), s.radians, s.scores, kept)
    kept = roi_ops.nms(s.radians, s.scores, 0.3, groups=s.classes, rotated=True)
    assert_scored(mmcv.nms_rotated(s.radians, s.scores, 0.3, s.classes, False), s.radians, s.scores, kept)
    config = {"type": "nms_rotated", "iou_threshold": 0.3}
    kept = roi_ops.nms(s.radians, s.scores, 0.3, groups=s.classes, clockwise=True)
    assert_scored(mmcv.batched_nms(s.radians, s.scores, s.classes, config), s.radians, s.scores, kept)
    none = s.radians[:0]
    assert mmcv.nms_rotated(none, s.scores[:0], 0.3) == (none, None)


def test_which_way_each_library_turns_a_box(device):
    """A bar through the origin covers a small square to the lower right if it is turned clockwise."""
    square, bar = torch.tensor([[[5.0, 5, 1, 1, 0]], [[0, 0, 30, 2, math.pi / 4]]], device=device).requires_grad_()
    assert mmcv.box_iou_rotated(square, bar, "iof").item() == pytest.approx(1, abs=1e-5)
    assert mmcv.box_iou_rotated(square, bar, aligned=True, clockwise=False).tolist() == [0]
    in_degrees = torch.tensor([[0.0, 0, 30, 2, 45], [0, 0, 30, 2, -45]], device=device)
    assert detectron2.pairwise_iou_rotated(square, in_degrees)[0].tolist() == pytest.approx([0, 1 / 60], abs=1e-5)
    assert not mmcv.box_iou_rotated(square, bar).requires_grad
    assert not detectron2.pairwise_iou_rotated(square, bar).requires_grad


def test_detectron2s_rotated_nms(s):
    assert_identical(
        detectron2.nms_rotated(s.degrees, s.scores, 0.3), roi_ops.nms(s.radians, s.scores, 0.3, rotated=True)
    )
    expected = roi_ops.nms(s.radians, s.scores, 0.3, groups=s.classes, rotated=True)
    assert_identical(detectron2.batched_nms_rotated(s.degrees, s.scores, s.classes, 0.3), expected)


def test_detectron2s_pasting(s):
    masks = s.masks[:, 0]
    values = roi_ops.paste_masks(masks, s.boxes, IMAGE)
    assert_identical(detectron2.paste_masks_in_image(masks, SimpleNamespace(tensor=s.boxes), IMAGE), values >= 0.5)
    assert_identical(detectron2.paste_masks_in_image(masks, s.boxes, IMAGE, -1), (255 * values).to(torch.uint8))
    expected = roi_ops.paste_masks(masks.round().float(), s.boxes, IMAGE) >= 0.25
    assert_identical(detectron2.paste_masks_in_image(untidy_bool(masks > 0.5), s.boxes, IMAGE, 0.25), expected)
