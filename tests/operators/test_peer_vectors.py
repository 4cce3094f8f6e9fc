"""Results of mmcv's and detectron2's own kernels, from the classes and functions that stand in for them."""

from types import SimpleNamespace

import pytest
import torch
from harness.checks import assert_results_close, fast_variants
from harness.inputs import FAST_LAYOUTS
from harness.vectors import VECTOR_ERROR, for_each_mmcv_vector, for_each_peer_vector, mmcv_call

from roi_ops.compat import detectron2, mmcv

pytestmark = pytest.mark.kernels


def assert_matches_vector(pool, arrays, device):
    """Check pool(*maps, rois) and its gradients."""
    names = sorted(name for name in arrays if name.startswith("inp"))
    expected = [arrays["out"], *(arrays[f"grad_{name}"] for name in names)]
    for layout in FAST_LAYOUTS:
        maps = [layout(arrays[name].to(device, copy=True)).requires_grad_() for name in names]
        output = pool(*maps, arrays["rois"].to(device))
        assert output.is_contiguous()
        gradients = torch.autograd.grad(output, maps, arrays["grad_out"].to(device))
        assert_results_close([output, *gradients], expected, layout.__name__, VECTOR_ERROR)


def assert_class_matches_vector(kind, params, arrays, device):
    assert_matches_vector(kind(**params), arrays, device)
    assert_matches_vector(kind(*params.values()), arrays, device)


@for_each_peer_vector("mmcv_RoIAlign")
def test_mmcv_roi_align(device, params, arrays):
    assert_class_matches_vector(mmcv.RoIAlign, params, arrays, device)
    assert_matches_vector(lambda *tensors: mmcv.roi_align(*tensors, *params.values()), arrays, device)


@for_each_peer_vector("mmcv_RoIAlignRotated")
def test_mmcv_roi_align_rotated(device, params, arrays):
    assert_class_matches_vector(mmcv.RoIAlignRotated, params, arrays, device)
    assert_matches_vector(lambda *tensors: mmcv.roi_align_rotated(*tensors, *params.values()), arrays, device)


@for_each_mmcv_vector("bezier_align", "riroi_align_rotated")
def test_mmcv_curves_and_orientations(device, params, arrays):
    for call, label in fast_variants(mmcv_call(params, arrays), device, [torch.float32]):
        results = call.results(arrays["grad_out"].to)
        assert_results_close(results, [arrays["out"], arrays["grad_input"]], label, VECTOR_ERROR)


@for_each_peer_vector("detectron2_ROIAlign")
def test_detectron2_roi_align(device, params, arrays):
    assert_class_matches_vector(detectron2.ROIAlign, params, arrays, device)


@for_each_peer_vector("detectron2_ROIAlignRotated")
def test_detectron2_roi_align_rotated(device, params, arrays):
    assert_class_matches_vector(detectron2.ROIAlignRotated, params, arrays, device)


@for_each_peer_vector("detectron2_ROIPooler")
def test_detectron2_roi_pooler(device, params, arrays):
    def pool(*tensors):
        *maps, rois = tensors
        box_lists = [SimpleNamespace(tensor=rois[rois[:, 0] == image, 1:]) for image in range(len(maps[0]))]
        return detectron2.ROIPooler(**params)(maps, box_lists)

    assert_matches_vector(pool, arrays, device)
