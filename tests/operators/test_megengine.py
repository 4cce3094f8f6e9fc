"""Results of MegEngine's own kernels, from the operators and from roi_ops.compat.megengine."""

import pytest
import torch
from harness import samples
from harness.checks import assert_close, assert_identical, assert_results_close
from harness.inputs import FAST_LAYOUTS, channels_last
from harness.vectors import VECTOR_ERROR, deformable_call, for_each_vector, roi_align_options

import roi_ops
from roi_ops.compat import megengine

pytestmark = pytest.mark.kernels


def assert_matches_vector(function, arrays, device):
    """Call the function on those of `inp`, `rois` and `trans` that the case has, and check all that it records."""
    for layout in FAST_LAYOUTS:
        tensors = {name: arrays[name].to(device, copy=True) for name in ("inp", "rois", "trans") if name in arrays}
        tensors["inp"] = layout(tensors["inp"])
        leaves = {name: tensor.requires_grad_() for name, tensor in tensors.items() if f"grad_{name}" in arrays}
        output = function(**tensors)
        assert output.is_contiguous()
        results = [output]
        if leaves:
            gradient = arrays["grad_out"].to(device)
            results += torch.autograd.grad(output, list(leaves.values()), gradient, materialize_grads=True)
        expected = [arrays["out"], *(arrays[f"grad_{name}"] for name in leaves)]
        assert_results_close(results, expected, layout.__name__, VECTOR_ERROR)


@for_each_vector("roi_align")
def test_roi_align(device, params, arrays):
    assert_matches_vector(lambda **tensors: megengine.roi_align(**tensors, **params), arrays, device)


@for_each_vector("roi_align", where=lambda arrays: "index" in arrays)
def test_roi_align_indices(device, params, arrays):
    for layout in FAST_LAYOUTS:
        input, boxes = layout(arrays["inp"].to(device)), arrays["rois"].to(device)
        _, indices = roi_ops.roi_align(input, boxes, **roi_align_options(params), return_indices=True)
        assert_identical(indices, arrays["index"])


def test_roi_align_defaults(device):
    call = samples.roi_align(spatial_scale=1.0, convention="megengine").to(device).map_features(channels_last)
    assert_close(megengine.roi_align(*call.tensors.values(), (3, 5)), call.expected_output())


def test_no_sample_points_means_adaptive(device):
    call = samples.roi_align(sampling_ratio=-1, convention="megengine").to(device)
    assert_close(megengine.roi_align(*call.tensors.values(), (3, 5), "average", 0.5, 0, True), call.expected_output())


def test_unknown_mode_is_refused():
    with pytest.raises(ValueError, match=r"mode.*median"):
        megengine.roi_align(*samples.roi_align().tensors.values(), 2, mode="median")


@for_each_vector("roi_pooling")
def test_roi_pooling(device, params, arrays):
    assert_matches_vector(lambda **tensors: megengine.roi_pooling(**tensors, **params), arrays, device)


def test_roi_pooling_defaults(device):
    call = samples.roi_pool(spatial_scale=1.0).to(device)
    assert_close(megengine.roi_pooling(*call.tensors.values(), (3, 5)), call.expected_output())


@for_each_vector("deformable_psroi_pooling")
def test_deformable_psroi_pooling(device, params, arrays):
    assert_matches_vector(lambda **tensors: megengine.deformable_psroi_pooling(**tensors, **params), arrays, device)
    module = megengine.DeformablePSROIPooling(**params)
    assert_matches_vector(lambda inp, rois, trans: module(inp, rois, trans), arrays, device)


@for_each_vector("deformable_psroi_pooling")
def test_deformable_counts(device, params, arrays):
    _, counts = deformable_call(params, arrays).to(device).replace(return_counts=True).forward()
    assert_identical(counts, arrays["count"])


def pool_deformably(call, trans, no_trans=False):
    return megengine.deformable_psroi_pooling(*call.features, call.boxes, trans, no_trans, 3, 2, 4, 2, 0.5, 0.125)


def test_surplus_offset_rows_are_ignored(device):
    call = samples.deform_ps_roi_pool(parts=(3, 3)).to(device)
    trans = torch.cat([call.tensors["offsets"], torch.ones(5, 2, 3, 3, device=device)])
    assert_close(pool_deformably(call, trans), call.expected_output())


def test_offsets_are_ignored_under_no_trans(device):
    call = samples.deform_ps_roi_pool(parts=None).to(device)
    assert_close(pool_deformably(call, torch.ones(1, device=device), no_trans=True), call.expected_output())


@pytest.mark.parametrize("shape", [(9, 2, 2, 4), (8, 2, 3, 3), (9, 4, 3, 3), (9, 18)], ids=str)
def test_offsets_of_another_shape_are_refused(shape):
    with pytest.raises(ValueError, match="trans"):
        pool_deformably(samples.deform_ps_roi_pool(), torch.zeros(shape))


@for_each_vector("sliding_window")
def test_sliding_window(device, params, arrays):
    assert_matches_vector(lambda inp: megengine.sliding_window(inp, **params), arrays, device)
    assert_identical(megengine.SlidingWindow(**params)(arrays["inp"].to(device)), arrays["out"])


@for_each_vector("sliding_window", where=lambda arrays: "grad_inp" in arrays)
def test_sliding_window_transpose(device, params, arrays):
    windows, size = arrays["grad_out"].to(device), arrays["inp"].shape[2:]
    assert_close(megengine.sliding_window_transpose(windows, size, **params), arrays["grad_inp"])
    assert_close(megengine.SlidingWindowTranspose(size, **params)(windows), arrays["grad_inp"])


def test_sliding_window_transpose_refuses_another_kernel_size():
    with pytest.raises(ValueError, match="kernel_size"):
        megengine.sliding_window_transpose(torch.ones(1, 1, 3, 3, 2, 2), 4, 3)
