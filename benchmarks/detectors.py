"""Times inference of torchvision's detectors: as they are, after `accelerate`, padded, and as one CUDA graph."""

import argparse
import copy
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import get_model

import roi_ops
from roi_ops.compat.torchvision import PaddedDetector

from . import machine
from .meters import cuda_waits, synchronized_seconds

_MODELS = {
    "mask_rcnn": "maskrcnn_resnet50_fpn",
    "keypoint_rcnn": "keypointrcnn_resnet50_fpn",
    "retinanet": "retinanet_resnet50_fpn",
    "fcos": "fcos_resnet50_fpn",
    "ssd300": "ssd300_vgg16",
    "ssdlite": "ssdlite320_mobilenet_v3_large",
}
_IMAGES = 2
_SURPLUS = 3  # so many times as many detections pass the threshold as the model keeps
_STEPS = {"cuda": 20, "cpu": 3}
_WARM_UP_STEPS = {"cuda": 3, "cpu": 1}


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detectors", description=__doc__)
    add = parser.add_argument
    add("--device", choices=machine.devices(), default=machine.devices()[0], help="default: the fastest")
    add("--model", choices=_MODELS, nargs="+", default=list(_MODELS), help="default: all")
    add("--size", type=int, nargs=2, default=[800, 1344], metavar=("HEIGHT", "WIDTH"), help="default: 800 1344")
    add("--steps", type=int, help=f"timed steps of each form (default: {_STEPS})")
    options = parser.parse_args(arguments)
    options.steps = _STEPS[options.device] if options.steps is None else options.steps
    if min(options.size) < 64 or options.steps < 1:
        parser.error("--size must be at least 64, and --steps at least 1")
    return options


def _calibrate(model: Any, images: Tensor) -> None:
    """Gives random weights the work of trained ones: activations of a sane size, and few candidates."""
    scaled = set()

    def scale(layer: Any, _: object, output: Tensor) -> Tensor | None:
        if layer in scaled:
            return None
        scaled.add(layer)
        bias = 0 if layer.bias is None else layer.bias.view(-1, *[1] * (output.dim() - 2))
        factor = 1 / (output - bias).std()
        layer.weight.mul_(factor)
        scaled_output: Tensor = (output - bias) * factor + bias
        return scaled_output

    settings = getattr(model, "roi_heads", model)
    kept, settings.score_thresh = settings.detections_per_img, 0.0
    settings.detections_per_img = _SURPLUS * kept
    hooks = [own.register_forward_hook(scale) for own in model.modules() if isinstance(own, (nn.Conv2d, nn.Linear))]
    scores = PaddedDetector(model, paste_masks=False)(images)["scores"]
    for hook in hooks:
        hook.remove()
    settings.detections_per_img, settings.score_thresh = kept, scores[:, -1].min().item()


def _forms(model: Any, images: Tensor) -> dict[str, Callable[[], Any]]:
    accelerated, padded = roi_ops.accelerate(copy.deepcopy(model)), PaddedDetector(model)
    forms: dict[str, Callable[[], Any]] = {
        "original": lambda: model(list(images)),
        "accelerate": lambda: accelerated(list(images)),
        "padded": lambda: padded(images),
    }
    if images.is_cuda:
        padded(images)  # which also leaves autocast's copies of the weights outside the graph
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = padded(images)

        def replay() -> Any:
            graph.replay()
            return result

        forms["graph"] = replay
    return forms


def _compare(forms: dict[str, Callable[[], Any]], options: argparse.Namespace) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in forms}
    for _ in range(_WARM_UP_STEPS[options.device] + options.steps):
        for name, form in forms.items():  # in turns, so that drift in the machine's speed hits all alike
            seconds[name].append(synchronized_seconds(form, options.device))
    medians = {name: 1e3 * statistics.median(times[-options.steps :]) for name, times in seconds.items()}
    for name, form in forms.items():
        result = form()
        count = int(result["counts"].sum()) if isinstance(result, dict) else sum(len(own["boxes"]) for own in result)
        waits = f", {cuda_waits(form)} waits" if options.device == "cuda" else ""
        gain = medians["original"] / medians[name]
        print(f"  {name:10} {medians[name]:8.2f} ms {gain:6.2f}x  ({count} detections{waits})", flush=True)


@torch.no_grad()
def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    on_cuda = options.device == "cuda"
    print(f"{machine.hardware(options.device)}; {', '.join(map(' '.join, machine.versions().items()))}")
    print(f"random weights, {'bfloat16' if on_cuda else 'float32'}, channels_last; median of {options.steps} steps")
    for name in options.model:
        torch.manual_seed(0)
        sizes = {} if name.startswith("ssd") else {"min_size": min(options.size), "max_size": max(options.size)}
        model = get_model(_MODELS[name], weights=None, weights_backbone=None, **sizes)
        model.eval().to(options.device, memory_format=torch.channels_last)
        height, width = model.transform.fixed_size or options.size
        images = torch.rand(_IMAGES, 3, height, width, device=options.device)
        _calibrate(model, images)
        print(f"\n{_MODELS[name]}, {_IMAGES} images of {height} × {width}")
        with torch.autocast(options.device, torch.bfloat16, enabled=on_cuda):
            _compare(_forms(model, images), options)


if __name__ == "__main__":
    main(sys.argv[1:])
