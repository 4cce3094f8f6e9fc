"""How roi_ops.compat.detectron2 translates detectron2's arguments. Signatures are those of detectron2 0.6."""

import inspect
import sys
from types import SimpleNamespace

import pytest
import torch
import torchvision
from harness.calls import RecordedOps
from harness.checks import assert_close, assert_identical, assert_results_close
from harness.inputs import noise_like
from scripting import script, script_save_and_load

import roi_ops
from roi_ops.compat import detectron2

SIGNATURES = {
    "ROIAlign": "output_size, spatial_scale, sampling_ratio, aligned=True",
    "ROIAlignRotated": "output_size, spatial_scale, sampling_ratio",
    "ROIPooler": "output_size, scales, sampling_ratio, pooler_type, canonical_box_size=224, canonical_level=4",
    "batched_nms": "boxes, scores, idxs, iou_threshold",
    "batched_nms_rotated": "boxes, scores, idxs, iou_threshold",
    "crop_and_resize": "self, boxes, mask_size",
    "nms_rotated": "boxes, scores, iou_threshold",
    "pairwise_iou_rotated": "boxes1, boxes2",
    "paste_masks_in_image": "masks, boxes, image_shape, threshold=0.5",
}
SIZE = (2, 3)
SCALES = [1 / 4, 1 / 8, 1 / 16]
ONE_LEVEL = {
    "ROIAlign": lambda input, rois, scale: torchvision.ops.roi_align(input, rois, SIZE, scale, 2),
    "ROIAlignV2": lambda input, rois, scale: torchvision.ops.roi_align(input, rois, SIZE, scale, 2, True),
    "ROIPool": lambda input, rois, scale: torchvision.ops.roi_pool(input, rois, SIZE, scale),
    "ROIAlignRotated": lambda input, rois, scale: roi_ops.roi_align_rotated(input, rois, SIZE, scale, 2, degrees=True),
}
# With a canonical size of 32 at level 3, maps change at sides of 32 and 64.
SIDES, LEVELS = [70, 3, 32, 31.9, 64, 63.9, 200, 40], [2, 0, 1, 0, 2, 1, 2, 1]

each_type = pytest.mark.parametrize("kind", ONE_LEVEL)


def scene(kind, device):
    maps = [torch.randn(2, 3, size, size, dtype=torch.float64, device=device) for size in (32, 16, 8)]
    centres = torch.randint(128, (len(SIDES), 2)).double()
    sides = torch.tensor(SIDES, dtype=torch.float64)[:, None] * torch.tensor([2, 0.5])
    if kind == "ROIAlignRotated":
        columns = [centres, sides, 360 * torch.rand(len(SIDES), 1)]
    else:
        columns = [centres - sides / 2, centres + sides / 2]
    return maps, torch.cat([(torch.arange(len(SIDES)) >= 5)[:, None], *columns], 1).to(device)


def box_lists(rois):
    return [SimpleNamespace(tensor=rois[rois[:, 0] == image, 1:]) for image in range(2)]


def pooler_of(kind, scales=SCALES):
    return detectron2.ROIPooler(SIZE, scales, 2, kind, canonical_box_size=32, canonical_level=3)


def with_gradients(pooled, maps):
    return [pooled, *torch.autograd.grad(pooled, maps, noise_like(pooled))]


@pytest.mark.parametrize("name", detectron2.__all__)
def test_signatures(name):
    entries = inspect.signature(getattr(detectron2, name)).parameters.values()
    assert ", ".join(str(entry.replace(annotation=entry.empty)) for entry in entries) == SIGNATURES[name]


def test_roi_align_is_aligned_by_default(device):
    maps, rois = scene("ROIAlignV2", device)
    assert_close(detectron2.ROIAlign(SIZE, 0.25, 2)(maps[0], rois), ONE_LEVEL["ROIAlignV2"](maps[0], rois, 0.25))


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_roi_align_dequantizes():
    maps, rois = scene("ROIAlignV2", "cpu")
    maps = [torch.quantize_per_tensor(feature.float(), 0.1, 0, torch.qint8) for feature in maps]
    plain = [feature.dequantize() for feature in maps]
    module, pooler = detectron2.ROIAlign(SIZE, 0.25, 2), pooler_of("ROIAlignV2")
    assert_identical(module(maps[0], rois), module(plain[0], rois))
    assert_identical(pooler(maps, box_lists(rois)), pooler(plain, box_lists(rois)))


def test_rotated_boxes_turn_in_degrees(device):
    input = torch.randn(1, 2, 12, 12, dtype=torch.float64, device=device)
    pooled = detectron2.ROIAlignRotated(6, 0.5, 1)(input, input.new_tensor([[0, 10, 14, 12, 12, 90]]))
    assert_close(pooled, input[:, :, 4:10, 2:8].rot90(-1, (2, 3)))


@each_type
def test_each_box_is_pooled_from_its_level(kind, device):
    maps, rois = scene(kind, device)
    maps = [feature.requires_grad_() for feature in maps]
    rows = [ONE_LEVEL[kind](maps[level], roi[None], SCALES[level]) for roi, level in zip(rois, LEVELS, strict=True)]
    pooled = pooler_of(kind)(x=maps, box_lists=box_lists(rois))
    assert_results_close(with_gradients(pooled, maps), with_gradients(torch.cat(rows), maps))


@pytest.mark.parametrize("kind", ["ROIAlign", "ROIAlignV2", "ROIAlignRotated"])
def test_aligned_levels_are_pooled_in_one_call(kind):
    (maps, rois), pooler = scene(kind, "cpu"), pooler_of(kind)
    with RecordedOps() as recorded:
        pooler(maps, box_lists(rois))
    assert len([op for op, _, _ in recorded.calls if op.namespace == "roi_ops"]) == 1


@each_type
def test_one_map_takes_all_boxes(kind, device):
    maps, rois = scene(kind, device)
    assert_close(pooler_of(kind, [1 / 8])(maps[1:2], box_lists(rois)), ONE_LEVEL[kind](maps[1], rois, 1 / 8))


@each_type
def test_a_level_does_not_reach_the_boxes_of_others(kind, device):
    maps, rois = scene(kind, device)
    others = [row for row, level in enumerate(LEVELS) if level != 1]
    expected = pooler_of(kind)(maps, box_lists(rois))
    maps[1].fill_(torch.nan)
    assert_identical(pooler_of(kind)(maps, box_lists(rois))[others], expected[others])


@each_type
def test_a_non_finite_box_spoils_only_its_row(kind, device):
    maps, rois = scene(kind, device)
    expected = pooler_of(kind)(maps, box_lists(rois))
    rois[1, 3], rois[2, 4], expected[1:3] = torch.nan, torch.inf, torch.nan
    assert_identical(pooler_of(kind)(maps, box_lists(rois)), expected)


@each_type
def test_no_images(kind, device):
    maps, _ = scene(kind, device)
    assert pooler_of(kind)([feature[:0] for feature in maps], []).shape == (0, 3, *SIZE)


def test_an_edited_level_keeps_its_settings(device):
    maps, rois = scene("ROIAlignV2", device)
    pooler = pooler_of("ROIAlignV2")
    expected = pooler(maps, box_lists(rois))
    coarse = [row for row, level in enumerate(LEVELS) if level == 2]
    expected[coarse] = ONE_LEVEL["ROIAlign"](maps[2], rois[coarse], SCALES[2])
    pooler.level_poolers[2].aligned = False
    assert_close(pooler(maps, box_lists(rois)), expected)


def test_an_edited_rotated_level_keeps_its_settings(device):
    (maps, rois), pooler = scene("ROIAlignRotated", device), pooler_of("ROIAlignRotated")
    expected = pooler(maps, box_lists(rois))
    pooler.level_poolers[2].sampling_ratio = 3
    coarse = [row for row, level in enumerate(LEVELS) if level == 2]
    expected[coarse] = pooler.level_poolers[2](maps[2], rois[coarse])
    assert_close(pooler(maps, box_lists(rois)), expected)


def test_a_level_of_another_library_is_refused():
    maps, rois = scene("ROIPool", "cpu")
    pooler = pooler_of("ROIPool")
    pooler.level_poolers[1] = torchvision.ops.RoIPool(SIZE, 1 / 8)
    with pytest.raises(TypeError, match="level_poolers"):
        pooler(maps, box_lists(rois))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("scales", scales) for scales in ([], [0.3], [0.25, 0.0625], [0.125, 0.25], [2, 1], [0], [torch.nan])),
        ("pooler_type", "ROIAlignV3"),
        ("canonical_box_size", 0),
        ("output_size", (1, 2, 3)),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(name, value):
    settings = {"output_size": 2, "scales": SCALES, "sampling_ratio": 0, "pooler_type": "ROIAlign", name: value}
    with pytest.raises(ValueError, match=name):
        detectron2.ROIPooler(**settings)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda x, boxes: (x[0], boxes), TypeError, "x must be a list"),
        (lambda x, boxes: (x[:2], boxes), ValueError, "x.*3 scales"),
        (lambda x, boxes: (x, boxes[0]), TypeError, "box_lists must be a list"),
        (lambda x, boxes: (x, boxes[:1]), ValueError, "box_lists.*2 images"),
        (lambda x, boxes: (x, [own.tensor for own in boxes]), TypeError, r"box_lists\[0\].*\.tensor"),
        (lambda x, boxes: (x, [SimpleNamespace(tensor=torch.ones(1, 5))] * 2), ValueError, r"box_lists.*\(L, 4\)"),
        (lambda x, boxes: ([feature.to("meta") for feature in x], boxes), ValueError, "box_lists.*device"),
    ],
)
def test_a_bad_argument_is_named(spoil, error, message):
    maps, rois = scene("ROIAlign", "cpu")
    with pytest.raises(error, match=message):
        pooler_of("ROIAlign")(*spoil(maps, box_lists(rois)))


@each_type
def test_a_scripted_level(kind, device):
    maps, rois = scene(kind, device)
    level = pooler_of(kind).level_poolers[0]
    pooled = script_save_and_load(level)(maps[0].contiguous(memory_format=torch.channels_last), rois.requires_grad_())
    assert pooled.is_contiguous()
    assert not pooled.requires_grad
    assert_close(pooled, level(maps[0], rois))


class Boxes:
    def __init__(self, tensor: torch.Tensor):
        self.tensor = tensor


class Head(torch.nn.Module):
    def __init__(self, pooler):
        super().__init__()
        self.pooler = pooler

    def forward(self, maps: list[torch.Tensor], boxes: list[torch.Tensor]):
        return self.pooler(maps, [Boxes(own) for own in boxes])


@each_type
def test_a_scripted_pooler_takes_detectron2s_boxes(kind, device, monkeypatch):
    monkeypatch.setitem(sys.modules, "detectron2.structures", SimpleNamespace(Boxes=Boxes))
    maps, rois = scene(kind, device)
    head, boxes = Head(pooler_of(kind)), [own.tensor for own in box_lists(rois)]
    scripted = script_save_and_load(head)
    assert_close(scripted(maps, boxes), head(maps, boxes))
    assert scripted([feature[:0] for feature in maps], []).shape == (0, 3, *SIZE)

    head.pooler.level_poolers[1] = torchvision.ops.RoIPool(SIZE, 1 / 8)
    with pytest.raises(TypeError, match="level_poolers"):
        script(head)
