"""The references judge everything else, so they are checked against the peers themselves."""

import itertools
from functools import partial

import pytest
import reference
import torch
import torchvision
from harness import samples
from harness.calls import Call
from harness.checks import assert_close, assert_identical, assert_results_close
from harness.inputs import arbitrary_boxes, exact_values, noise_like
from harness.vectors import (
    VECTOR_ERROR,
    deformable_call,
    for_each_mmcv_vector,
    for_each_peer_vector,
    for_each_vector,
    mmcv_call,
    roi_align_options,
)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 3])
def test_roi_align_matches_torchvision(aligned, sampling_ratio):
    tensors = {"input": exact_values(2, 3, 5, 13).double(), "boxes": arbitrary_boxes(20, 2, (20, 50))}
    options = {"output_size": (3, 4), "spatial_scale": 0.3, "sampling_ratio": sampling_ratio, "aligned": aligned}
    call = Call("roi_align", tensors, options).with_fixed_boxes()
    assert_results_close(call.expected(), call.results(function=torchvision.ops.roi_align))


def arbitrary_call(name, channels=3, **options):
    input = noise_like(torch.empty(2, channels, 6, 15, dtype=torch.float64))
    tensors = {"input": input, "boxes": arbitrary_boxes(40, 2, (20, 50))}
    return Call(name, tensors, {"output_size": (3, 4), "spatial_scale": 0.3} | options).with_fixed_boxes()


def test_roi_pool_matches_torchvision():
    call = arbitrary_call("roi_pool").map_features(torch.round)  # with ties
    assert_results_close(call.expected(), call.results(function=torchvision.ops.roi_pool))


@pytest.mark.parametrize("sampling_ratio", [-1, 1, 3])
def test_ps_roi_align_matches_torchvision(sampling_ratio):
    call = arbitrary_call("ps_roi_align", channels=24, sampling_ratio=sampling_ratio)
    assert_results_close(call.expected(), call.results(function=torchvision.ops.ps_roi_align))


def test_ps_roi_pool_matches_torchvision():
    call = arbitrary_call("ps_roi_pool", channels=24)
    assert_close(call.expected_output(), call.forward(torchvision.ops.ps_roi_pool))


@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_each_deformed_bin_matches_torchvision_on_a_moved_box(sampling_ratio):
    call = arbitrary_call("roi_align", sampling_ratio=sampling_ratio, aligned=True)
    offsets = noise_like(torch.empty(40, 2, 3, 4, dtype=torch.float64))
    output = reference.deform_roi_pool(*call.tensors.values(), offsets, (3, 4), 0.3, sampling_ratio=sampling_ratio)
    for i, j in itertools.product(range(3), range(4)):
        moved = call.boxes.clone()
        moved[:, 1:] += (0.1 * offsets[..., i, j] * (moved[:, 3:] - moved[:, 1:3])).repeat(1, 2)
        assert_close(output[..., i, j], call.replace(boxes=moved).forward(torchvision.ops.roi_align)[..., i, j])


def test_precise_roi_pool_matches_a_dense_grid_of_torchvision():
    # Where all edges are multiples of 1/32, the midpoint rule with that step is exact. Zeros replace the border rule.
    call = samples.precise_roi_pool(spatial_scale=1.0).to("cpu", torch.float64)
    padded = torch.nn.functional.pad(call.features[0], [2] * 4)
    fine = torch.nn.functional.interpolate(padded, (14 * 64 + 1, 16 * 64 + 1), mode="bilinear", align_corners=True)
    boxes = call.boxes.double()
    boxes[:, 1:] = (boxes[:, 1:] + 2) * 64
    assert_close(call.expected_output(), torchvision.ops.roi_align(fine, boxes, (3, 5)))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_roi_align_3d_matches_torchvision_in_the_plane_and_then_in_depth(aligned, sampling_ratio):
    input, boxes = exact_values(1, 2, 5, 6, 7).double(), arbitrary_boxes(12, 1, (10, 12, 14))
    output = reference.roi_align_3d(input, boxes, (2, 3, 4), 0.5, sampling_ratio, aligned)
    pool = partial(torchvision.ops.roi_align, spatial_scale=0.5, sampling_ratio=sampling_ratio, aligned=aligned)
    for pooled, (_, x1, y1, z1, x2, y2, z2) in zip(output, boxes.tolist(), strict=True):
        slices = pool(input.flatten(1, 2), boxes.new_tensor([[0, x1, y1, x2, y2]]), (3, 4))
        lines = slices.view(2, 5, 12).mT.reshape(1, 24, 1, 5)
        in_depth = pool(lines, boxes.new_tensor([[0, z1, 0, z2, 2]]), (1, 2))
        assert_close(pooled, in_depth.view(2, 12, 2).mT.reshape(2, 2, 3, 4))


def assert_matches_vector(name, arrays, options):
    call = Call(name, {"input": arrays["inp"], "boxes": arrays["rois"]}, options).with_fixed_boxes()
    results = call.expected(lambda output: arrays["grad_out"].to(torch.float64))
    assert_results_close(results, [arrays["out"], arrays["grad_inp"]], sum_error=VECTOR_ERROR)
    return call


@for_each_peer_vector("mmcv_RoIAlign")
def test_roi_align_matches_mmcv(params, arrays):
    options = {name.removeprefix("pool_"): value for name, value in params.items()}
    assert_matches_vector("roi_align", arrays, options)


@for_each_peer_vector("mmcv_RoIAlignRotated")
def test_roi_align_rotated_matches_mmcv(params, arrays):
    assert_matches_vector("roi_align_rotated", arrays, params)


@for_each_peer_vector("detectron2_ROIAlignRotated")
def test_roi_align_rotated_matches_detectron2(params, arrays):
    assert_matches_vector("roi_align_rotated", arrays, params | {"degrees": True})


@for_each_mmcv_vector("bezier_align", "riroi_align_rotated")
def test_curves_and_orientations_match_mmcv(params, arrays):
    results = mmcv_call(params, arrays).expected(arrays["grad_out"].to)
    assert_results_close(results, [arrays["out"], arrays["grad_input"]], sum_error=VECTOR_ERROR)


@for_each_vector("roi_pooling")
def test_roi_pool_matches_megengine(params, arrays):
    mode = {"average": "avg", "max": "max"}[params["mode"]]
    options = {"output_size": params["output_shape"], "spatial_scale": params["scale"], "mode": mode}
    assert_matches_vector("roi_pool", arrays, options)


@for_each_vector("roi_align")
def test_roi_align_matches_megengine(params, arrays):
    call = assert_matches_vector("roi_align", arrays, roi_align_options(params))
    if "index" in arrays:
        assert_identical(call.replace(return_indices=True).expected_output()[1], arrays["index"])


@for_each_vector("deformable_psroi_pooling")
def test_deform_ps_roi_pool_matches_megengine(params, arrays):
    call = deformable_call(params, arrays)
    results = call.expected(lambda output: arrays["grad_out"].to(torch.float64))
    expected = [arrays[name] for name in ("out", "grad_inp", "grad_trans")]
    assert_results_close(results, expected[: 1 + len(call.leaves)], sum_error=VECTOR_ERROR)
    assert_identical(call.replace(return_counts=True).expected_output()[1].float(), arrays["count"])


@for_each_vector("sliding_window")
def test_images2neibs_matches_megengine(params, arrays):
    assert_identical(reference.images2neibs(arrays["inp"], **params), arrays["out"])


def test_unfold_and_fold_match_torch():
    unfolding = samples.windows("unfold")
    folding = samples.transpose_of(unfolding)
    del folding.options["reduce"]
    assert_results_close(unfolding.expected(), unfolding.results(function=torch.nn.functional.unfold))
    assert_results_close(folding.expected(), folding.results(function=torch.nn.functional.fold))
