import json
from pathlib import Path

import numpy as np
import pytest
import torch

from .calls import Call, flatten

# The peers worked in float32 on arbitrary boxes, so their coordinates carry rounding as well as their sums.
VECTOR_ERROR = 1e-5


def for_each_vector(op, where=lambda arrays: True, file="megengine_vectors.npz"):
    """Parametrise a test over the `params` and `arrays` of the recorded cases of one function, or of several."""
    cases = []
    with np.load(Path(__file__).parents[1] / "data" / file) as archive:
        for case in json.loads(str(archive["cases"])):
            prefix = case["name"] + "."
            keys = [key for key in archive if case["op"] in flatten([op]) and key.startswith(prefix)]
            arrays = {key.removeprefix(prefix): torch.from_numpy(archive[key]) for key in keys}
            if arrays and where(arrays):
                cases.append(pytest.param(case["params"], arrays, id=case["name"]))
    assert cases, op
    return pytest.mark.parametrize(("params", "arrays"), cases)


def for_each_peer_vector(op):
    return for_each_vector(op, file="peer_vectors.npz")


def for_each_mmcv_vector(*ops):
    return for_each_vector(ops, file="mmcv_vectors.npz")


def mmcv_call(params, arrays):
    """mmcv's case of bezier_align or riroi_align_rotated as a call of roi_ops."""
    if "beziers" in arrays:
        return Call("bezier_align", {"input": arrays["input"], "boxes": arrays["beziers"]}, params)
    names = {"out_size": "output_size", "num_samples": "sampling_ratio", "num_orientations": "orientations"}
    options = {names.get(name, name): value for name, value in params.items()} | {"aligned": False}
    return Call("roi_align_rotated", {"input": arrays["features"], "boxes": arrays["rois"]}, options, fixed_boxes=True)


def roi_align_options(params):
    """MegEngine's keywords as those of roi_ops.roi_align."""
    return {
        "output_size": params["output_shape"],
        "spatial_scale": params["spatial_scale"],
        "sampling_ratio": params["sample_points"],
        "aligned": params["aligned"],
        "mode": {"average": "avg", "max": "max"}[params["mode"]],
        "convention": "megengine",
    }


def deformable_call(params, arrays):
    """MegEngine's case as a call of roi_ops.deform_ps_roi_pool."""
    offsets = None if params["no_trans"] else arrays["trans"]
    options = {
        "output_size": (params["pooled_h"], params["pooled_w"]),
        "spatial_scale": params["spatial_scale"],
        "sampling_ratio": params["sample_per_part"],
        "offset_scale": params["trans_std"],
    }
    return Call("deform_ps_roi_pool", {"input": arrays["inp"], "boxes": arrays["rois"], "offsets": offsets}, options)
