"""How roi_ops.compat.mmcv translates mmcv's arguments. Signatures and keys are those of mmcv 2.2."""

import inspect

import pytest
import torch
from harness.checks import assert_close, assert_identical, assert_results_close
from harness.inputs import arbitrary_boxes
from harness.vectors import VECTOR_ERROR, for_each_vector

import roi_ops
from roi_ops.compat import mmcv

PACK = "output_size, output_channels, deform_fc_channels=1024, spatial_scale=1.0, sampling_ratio=0, gamma=0.1"
INVARIANT = "out_size, spatial_scale, num_samples=0, num_orientations=8, clockwise=False"
SIGNATURES = {
    "roi_align": "input, rois, output_size, spatial_scale=1.0, sampling_ratio=0, pool_mode='avg', aligned=True",
    "roi_pool": "input, rois, output_size, spatial_scale=1.0",
    "roi_align_rotated": "input, rois, output_size, spatial_scale, sampling_ratio=0, aligned=True, clockwise=False",
    "riroi_align_rotated": f"features, rois, {INVARIANT}",
    "bezier_align": "input, beziers, output_size, spatial_scale=1.0, sampling_ratio=0, aligned=True",
    "deform_roi_pool": "input, rois, offset, output_size, spatial_scale=1.0, sampling_ratio=0, gamma=0.1",
    "prroi_pool": "features, rois, output_size, spatial_scale=1.0",
    "nms": "boxes, scores, iou_threshold, offset=0, score_threshold=0, max_num=-1",
    "batched_nms": "boxes, scores, idxs, nms_cfg, class_agnostic=False",
    "soft_nms": "boxes, scores, iou_threshold=0.3, sigma=0.5, min_score=0.001, method='linear', offset=0",
    "diff_iou_rotated_2d": "box1, box2",
    "nms_rotated": "dets, scores, iou_threshold, labels=None, clockwise=True",
    "bbox_overlaps": "bboxes1, bboxes2, mode='iou', aligned=False, offset=0",
    "box_iou_rotated": "bboxes1, bboxes2, mode='iou', aligned=False, clockwise=True",
    "RoIAlign": "output_size, spatial_scale=1.0, sampling_ratio=0, pool_mode='avg', aligned=True, "
    "use_torchvision=False",
    "RoIPool": "output_size, spatial_scale=1.0",
    "RoIAlignRotated": "output_size, spatial_scale, sampling_ratio=0, aligned=True, clockwise=False",
    "RiRoIAlignRotated": INVARIANT,
    "BezierAlign": "output_size, spatial_scale, sampling_ratio, aligned=True",
    "DeformRoIPool": "output_size, spatial_scale=1.0, sampling_ratio=0, gamma=0.1",
    "DeformRoIPoolPack": PACK,
    "ModulatedDeformRoIPoolPack": PACK,
    "PrRoIPool": "output_size, spatial_scale=1.0",
}
SIZE = (2, 3)


@pytest.fixture
def input(device):
    return torch.randn(2, 4, 14, 18, dtype=torch.float64, device=device)


@pytest.fixture
def rois(device):
    return arbitrary_boxes(9, 2, (28, 36)).to(device)


@pytest.mark.parametrize("name", mmcv.__all__)
def test_signatures(name):
    entries = inspect.signature(getattr(mmcv, name)).parameters.values()
    assert ", ".join(str(entry.replace(annotation=entry.empty)) for entry in entries) == SIGNATURES[name]


def test_roi_align(input, rois):
    expected = roi_ops.roi_align(input, rois, SIZE, 0.5, 3, False, mode="max")
    assert_identical(mmcv.RoIAlign(SIZE, 0.5, 3, "max", False)(input, rois), expected)


def test_use_torchvision_ignores_the_pool_mode(input, rois):
    module = mmcv.RoIAlign(SIZE, pool_mode="max", use_torchvision=True)
    assert_identical(module(input, rois), roi_ops.roi_align(input, rois, SIZE, aligned=True))


def test_roi_pool_has_mmcvs_bins(input, rois):
    expected = roi_ops.roi_pool(input, rois, SIZE, 0.5, convention="mmcv")
    assert not torch.equal(expected, roi_ops.roi_pool(input, rois, SIZE, 0.5))
    assert_identical(mmcv.RoIPool(SIZE, 0.5)(input, rois), expected)


@pytest.mark.parametrize(("clockwise", "quarter_turns"), [(False, -1), (True, 1)])
def test_rotated_boxes_turn_in_radians(clockwise, quarter_turns, input):
    rois = input.new_tensor([[1, 10, 14, 12, 12, torch.pi / 2]])
    pooled = mmcv.RoIAlignRotated(6, 0.5, 1, clockwise=clockwise)(input, rois)
    assert_close(pooled, input[1:, :, 4:10, 2:8].rot90(quarter_turns, (2, 3)))


def test_rotated_boxes_need_not_be_aligned(input):
    pooled = mmcv.RoIAlignRotated(SIZE, 0.5, 2, aligned=False)(input, input.new_tensor([[1, 10, 14, 12, 8, 0]]))
    assert_close(pooled, roi_ops.roi_align(input, input.new_tensor([[1, 4, 10, 16, 18]]), SIZE, 0.5, 2))


def assert_matches_vector(module, input, rois, arrays):
    input = input.clone().requires_grad_()
    pooled = module(input, rois)
    results = [pooled, *torch.autograd.grad(pooled, input, arrays["grad_out"].to(pooled))]
    assert_results_close(results, [arrays["out"], arrays["grad_input"]], sum_error=VECTOR_ERROR)


@for_each_vector("bezier_align", file="mmcv_vectors.npz")
def test_bezier_align_is_mmcvs(params, arrays, device):
    assert_matches_vector(mmcv.BezierAlign(**params), arrays["input"].to(device), arrays["beziers"].to(device), arrays)


@for_each_vector("riroi_align_rotated", file="mmcv_vectors.npz")
def test_rotation_invariant_align_is_mmcvs(params, arrays, device):
    module = mmcv.RiRoIAlignRotated(**params)
    assert_matches_vector(module, arrays["features"].to(device), arrays["rois"].to(device), arrays)


def test_precise_pooling(input, rois):
    module = mmcv.PrRoIPool(SIZE, 0.5)
    assert_identical(module(features=input, rois=rois), roi_ops.precise_roi_pool(input, rois, SIZE, 0.5))


def test_offsets_move_bins_by_gamma_times_the_box(input):
    rois = input.new_tensor([[0, 4, 6, 20, 14]])
    offset = input.new_tensor([1, -2]).view(1, 2, 1, 1).expand(1, 2, *SIZE)
    expected = mmcv.roi_align(input, rois + input.new_tensor([0, 4, -4, 4, -4]), SIZE, 0.5, 3)
    assert_close(mmcv.DeformRoIPool(SIZE, 0.5, 3, gamma=0.25)(input, rois, offset=offset), expected)


def test_no_offsets_move_nothing(input, rois):
    for offset in (None, input.new_zeros(0)):
        assert_close(mmcv.deform_roi_pool(input, rois, offset, SIZE), mmcv.roi_align(input, rois, SIZE))


def test_a_module_cuts_off_the_fraction_of_a_sampling_ratio():
    assert mmcv.RoIAlign(2, sampling_ratio=2.5).sampling_ratio == 2


@pytest.mark.parametrize("kind", [mmcv.RoIAlign, mmcv.RoIAlignRotated])
def test_the_old_keywords(kind):
    module = kind(out_size=7, spatial_scale=0.5, sample_num=2)
    assert (module.output_size, module.sampling_ratio) == ((7, 7), 2)
    with pytest.raises(TypeError, match="out_size is the old name of output_size"):
        kind(out_size=7, output_size=7, spatial_scale=0.5)


def test_the_packs_have_mmcvs_keys():
    def shapes(layers):
        weights = {f"{name}.weight": shape for name, shape in layers.items()}
        return weights | {f"{name}.bias": shape[:1] for name, shape in layers.items()}

    offset_layers = {"offset_fc.0": (5, 24), "offset_fc.2": (5, 5), "offset_fc.4": (12, 5)}
    mask_layers = {"mask_fc.0": (5, 24), "mask_fc.2": (6, 5)}
    for kind, layers in (
        (mmcv.DeformRoIPoolPack, offset_layers),
        (mmcv.ModulatedDeformRoIPoolPack, offset_layers | mask_layers),
    ):
        assert {key: value.shape for key, value in kind(SIZE, 4, 5).state_dict().items()} == shapes(layers)


@pytest.mark.parametrize(("kind", "factor"), [(mmcv.DeformRoIPoolPack, 1), (mmcv.ModulatedDeformRoIPoolPack, 0.5)])
def test_a_fresh_pack_is_roi_align(kind, factor, input, rois):
    assert_close(kind(SIZE, 4, 5, 0.5).to(input)(input, rois), factor * mmcv.roi_align(input, rois, SIZE, 0.5))


@pytest.mark.parametrize("kind", [mmcv.DeformRoIPoolPack, mmcv.ModulatedDeformRoIPoolPack])
def test_a_trained_pack_predicts_from_the_undeformed_pass(kind, input, rois):
    pack = kind(SIZE, 4, 5, 0.5, 2, 0.2).to(input)
    for parameter in pack.parameters():
        torch.nn.init.normal_(parameter, std=0.5)

    def layer(name, values):
        return torch.nn.functional.linear(values, *pack.get_submodule(name).parameters())

    summary = mmcv.roi_align(input, rois, SIZE, 0.5, 2).flatten(1)
    offsets = layer("offset_fc.4", layer("offset_fc.2", layer("offset_fc.0", summary).relu()).relu())
    expected = mmcv.deform_roi_pool(input, rois, offsets.view(-1, 2, *SIZE), SIZE, 0.5, 2, 0.2)
    if kind is mmcv.ModulatedDeformRoIPoolPack:
        expected = expected * layer("mask_fc.2", layer("mask_fc.0", summary).relu()).sigmoid().view(-1, 1, *SIZE)
    pooled = pack(input, rois)
    assert_close(pooled, expected)
    pooled.sum().backward()
    assert all(parameter.grad.any() for parameter in pack.parameters())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda input, rois: mmcv.RoIAlign(2, pool_mode="mean")(input, rois), ValueError, "pool_mode.*mean"),
        (lambda input, rois: mmcv.roi_align(input, [rois], 2), TypeError, "rois"),
        (lambda input, rois: mmcv.roi_pool(input, rois[:, 1:], 2), ValueError, r"rois.*\(K, 5\)"),
        (lambda input, rois: mmcv.roi_align_rotated(input, rois, 2, 1.0), ValueError, r"rois.*\(K, 6\)"),
        (lambda input, rois: mmcv.bezier_align(input, rois, 2), ValueError, r"beziers.*\(K, 17\)"),
        (lambda input, rois: mmcv.RiRoIAlignRotated(2, 1)(input, torch.zeros(2, 6)), ValueError, "num_orientations"),
        (lambda input, rois: mmcv.RiRoIAlignRotated(2, 1, num_orientations=0), ValueError, "num_orientations"),
        (lambda input, rois: mmcv.RiRoIAlignRotated(-2, 1), ValueError, "out_size"),
        (lambda input, rois: mmcv.prroi_pool(None, rois, 2), TypeError, "features"),
        (lambda input, rois: mmcv.deform_roi_pool(input, rois, 0.5, 2), TypeError, "offset"),
        (lambda input, rois: mmcv.deform_roi_pool(input, rois, None, 2, gamma="a"), TypeError, "gamma"),
        (lambda input, rois: mmcv.DeformRoIPoolPack(2, 3, 4)(input, rois), ValueError, "output_channels = 3"),
        (lambda input, rois: mmcv.DeformRoIPoolPack(2, 3, 0), ValueError, "deform_fc_channels"),
        (lambda input, rois: mmcv.DeformRoIPoolPack(-2, 3), ValueError, "output_size"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(1, 4, 5, 5), torch.zeros(2, 5))


def test_bbox_overlaps(device):
    first, second = torch.tensor([[[0.0, 0, 3, 3]], [[1, 0, 5, 3]]], device=device, requires_grad=True)
    assert mmcv.bbox_overlaps(first, second).item() == pytest.approx(6 / 15)
    assert mmcv.bbox_overlaps(first, second, "iof", True, 1).tolist() == [12 / 16]
    assert not mmcv.bbox_overlaps(first, second).requires_grad
    assert mmcv.bbox_overlaps(first.new_zeros(0), second).shape == (0, 1)
