"""How roi_ops.compat.megengine translates its arguments."""

import pytest
import torch
from harness.inputs import ramp

from roi_ops.compat import megengine


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [({}, [26, 28]), ({"mode": "AVERAGE"}, [19.5, 21.5]), ({"scale": 0.5}, [13, 14])],
    ids=["defaults", "average", "scale"],
)
def test_roi_pooling(keywords, expected, device):
    rois = torch.tensor([[0.0, 1, 2, 4, 4]], device=device)
    assert megengine.roi_pooling(ramp(device), rois, (1, 2), **keywords).flatten().tolist() == expected


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("inp", None, TypeError),
        ("rois", None, TypeError),
        ("output_shape", (1, 2, 3), ValueError),
        ("mode", "avg", ValueError),
        ("scale", "1", TypeError),
    ],
)
def test_a_bad_argument_is_named(name, value, error):
    with pytest.raises(error, match=f"^{name} must"):
        megengine.roi_pooling(**{"inp": ramp(), "rois": torch.zeros(1, 5), "output_shape": 2, name: value})


MODULES = {
    megengine.SlidingWindow: {"kernel_size": 2, "stride": 1},
    megengine.SlidingWindowTranspose: {"output_size": 4, "kernel_size": 2, "dilation": 1},
    megengine.DeformablePSROIPooling: {"no_trans": False}
    | dict.fromkeys(["part_size", "pooled_h", "pooled_w", "sample_per_part"], 2)
    | {"spatial_scale": 0.5},
}


@pytest.mark.parametrize("kind", MODULES)
def test_a_module_takes_a_name(kind):
    assert (kind(**MODULES[kind]).name, kind(**MODULES[kind], name="head").name) == (None, "head")


@pytest.mark.parametrize("kind", MODULES)
def test_a_constructor_names_a_bad_setting(kind):
    for name in ["name", *(name for name, value in MODULES[kind].items() if type(value) is int)]:
        with pytest.raises((TypeError, ValueError), match=name):
            kind(**MODULES[kind] | {name: -3})
