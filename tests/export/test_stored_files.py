"""Files that users stored with a release open in every later one.

`PYTHONPATH=tests python tests/export/test_stored_files.py` writes the files of the present version. Run it with the
oldest supported torch, and never replace those of a release.
"""

from pathlib import Path

import pytest
import torch
from harness import samples
from harness.calls import each, flatten
from harness.checks import assert_results_close
from harness.inputs import exact_values
from harness.table import OPERATORS

import roi_ops
from roi_ops.compat import detectron2, megengine, mmcv, mmdet, mmrotate, torchvision

STORED = Path(__file__).parents[1] / "data/stored"


class Boxes:
    def __init__(self, tensor):
        self.tensor = tensor


def modules_with_arguments():
    for operator in OPERATORS:
        call = operator.sample(channels=1, count=2)
        yield operator.module(**call.options), list(call.tensors.values())
    input, rois = samples.roi_align(images=1, count=2).tensors.values()
    rotated = samples.roi_align_rotated(images=1, count=2).boxes
    for module in (
        roi_ops.DeformPSRoIPoolPack(2, 4, hidden_channels=3, modulated=True),
        *(kind(2, 0.5) for kind in (mmcv.RoIAlign, mmcv.RoIPool, mmcv.PrRoIPool, mmcv.DeformRoIPool)),
        *(kind(2, 4, 3) for kind in (mmcv.DeformRoIPoolPack, mmcv.ModulatedDeformRoIPoolPack)),
        *(kind(2, 0.5) for kind in (torchvision.RoIPool, torchvision.PSRoIPool)),
        *(kind(2, 0.5, 2) for kind in (torchvision.RoIAlign, torchvision.PSRoIAlign, detectron2.ROIAlign)),
    ):
        yield module, [input, rois]
    for kind in (mmcv.RoIAlignRotated, detectron2.ROIAlignRotated):
        yield kind(2, 0.5, 2), [input, rotated]
    yield mmcv.RiRoIAlignRotated(2, 0.5, 2, 4), [input, rotated]
    yield mmcv.BezierAlign(2, 0.5, 2), [input, samples.bezier_align(images=1, count=2).boxes]
    for kind, layer, boxes in (
        (mmdet.SingleRoIExtractor, "RoIAlign", rois),
        (mmrotate.RotatedSingleRoIExtractor, "RoIAlignRotated", rotated),
    ):
        yield kind({"type": layer, "output_size": 2}, 4, [2, 4], finest_scale=4), [[input, -input], boxes]
    yield torchvision.MultiScaleRoIAlign(["a"], 2, 2), [{"a": input}, [rois[:, 1:]], [(22, 26)]]
    for pooler_type in ("ROIAlignV2", "ROIPool"):
        yield detectron2.ROIPooler(2, [0.5], 2, pooler_type), [[input], [rois[:, 1:]]]
    yield megengine.DeformablePSROIPooling(True, 2, 2, 2, 2, 0.5), [input, rois, None]
    yield megengine.SlidingWindow(5, stride=6), [input]
    yield megengine.SlidingWindowTranspose(3, 2), [exact_values(1, 1, 2, 2, 2, 2)]


def run(module, arguments):
    if isinstance(module, detectron2.ROIPooler):
        return module(arguments[0], [Boxes(own) for own in arguments[1]])
    return module(*arguments)


class Together(torch.nn.ModuleList):
    def forward(self, arguments):
        return [module(*own) for module, own in zip(self, arguments, strict=True)]


def store(folder):
    modules, arguments = zip(*modules_with_arguments(), strict=True)
    for parameter in flatten(list(module.parameters()) for module in modules):
        parameter.data = exact_values(*parameter.shape) / 8
    results = [each(torch.Tensor.detach, run(module, own)) for module, own in zip(modules, arguments, strict=True)]
    folder.mkdir(parents=True)
    torch.save((modules, arguments, results), folder / "modules.pt")
    program = torch.export.export(Together(modules[: len(OPERATORS)]), (arguments[: len(OPERATORS)],))
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which holds the paths of a machine
    torch.export.save(program, folder / "program.pt2")


each_version = pytest.mark.parametrize("folder", sorted(STORED.glob("*")), ids=lambda folder: folder.name)


def test_the_present_version_has_files():
    assert (STORED / roi_ops.__version__).is_dir()


@each_version
def test_pickled_modules(folder):
    modules, arguments, results = torch.load(folder / "modules.pt", weights_only=False)
    outputs = [run(module, own) for module, own in zip(modules, arguments, strict=True)]
    assert_results_close(flatten(outputs), flatten(results))


@each_version
def test_state_dicts(folder):
    fresh = {type(module): module for module, _ in modules_with_arguments()}
    stored = zip(*torch.load(folder / "modules.pt", weights_only=False), strict=True)
    trained = [(module, arguments, result) for module, arguments, result in stored if module.state_dict()]
    assert trained
    for module, arguments, result in trained:
        fresh[type(module)].load_state_dict(module.state_dict())
        assert_results_close([fresh[type(module)](*arguments)], [result])


@pytest.mark.slow
@each_version
def test_exported_program(folder):
    _, arguments, results = torch.load(folder / "modules.pt", weights_only=False)
    program = torch.export.load(folder / "program.pt2")
    count = len(program.call_spec.out_spec.unflatten(program.graph_signature.user_outputs))
    assert_results_close(flatten(program.module()(arguments[:count])), flatten(results[:count]))


if __name__ == "__main__":
    store(STORED / roi_ops.__version__)
