"""Times inference and a training step of torchvision's Mask R-CNN, before and after `roi_ops.accelerate`."""

import argparse
import copy
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torchvision.models.detection import maskrcnn_resnet50_fpn, roi_heads

import roi_ops

from . import machine
from .meters import cuda_waits, synchronized_seconds

_IMAGES = 2
_OBJECTS = 12  # in each image
_CANDIDATES = 600  # in each image, that pass the score threshold
_DTYPES = {"cuda": "bfloat16", "cpu": "float32"}
_STEPS = {"cuda": 20, "cpu": 3}
_WARM_UP_STEPS = {"cuda": 3, "cpu": 1}

_Batch = tuple[list[Tensor], list[dict[str, Tensor]]]


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mask_rcnn", description=__doc__)
    add = parser.add_argument
    add("--device", choices=_STEPS, default=machine.devices()[0], help="default: the fastest")
    add("--size", type=int, nargs=2, default=[800, 1344], metavar=("HEIGHT", "WIDTH"), help="default: 800 1344")
    add("--boxes", type=int, default=512, help="sampled in each image for the box head (default: %(default)s)")
    add(
        "--detections",
        type=int,
        nargs="*",
        default=[20],
        metavar="COUNT",
        help="kept in each image; inference is timed for each count (default: 20)",
    )
    add("--steps", type=int, help=f"timed steps of each model (default: {_STEPS})")
    add("--dtype", choices=["float32", "bfloat16", "float16"], help=f"16-bit ones use autocast (default: {_DTYPES})")
    add("--deterministic", action="store_true", help="use deterministic algorithms, for which torchvision compiles")
    options = parser.parse_args(arguments)
    if options.device not in machine.devices():
        parser.error("--device cuda needs a GPU and a CUDA build of roi_ops")
    if options.steps is None:
        options.steps = _STEPS[options.device]
    options.dtype = options.dtype or _DTYPES[options.device]
    for name, value, least in (
        ("size", min(options.size), 64),
        ("boxes", options.boxes, 4),
        ("detections", min(options.detections, default=1), 1),
        ("steps", options.steps, 1),
    ):
        if value < least:
            parser.error(f"--{name} must be at least {least}, got {value}")
    return options


def _batch(height: int, width: int, device: str) -> _Batch:
    """Noise, with rectangular objects of sizes for every level of the pyramid."""
    targets = []
    for _ in range(_IMAGES):
        sides = (
            min(height, width) * torch.logspace(-4, -0.5, _OBJECTS, 2)[:, None] * (0.7 + 0.6 * torch.rand(_OBJECTS, 2))
        )
        corners = (torch.tensor([width, height]) - sides) * torch.rand(_OBJECTS, 2)
        boxes = torch.cat([corners, corners + sides], 1)
        masks = torch.zeros(_OBJECTS, height, width, dtype=torch.uint8)
        for mask, (x1, y1, x2, y2) in zip(masks, boxes.long().tolist(), strict=True):
            mask[y1:y2, x1:x2] = 1
        target = {"boxes": boxes, "labels": torch.randint(1, 91, (_OBJECTS,)), "masks": masks}
        targets.append({key: value.to(device) for key, value in target.items()})
    return list(torch.rand(_IMAGES, 3, height, width, device=device)), targets


def _autocast(options: argparse.Namespace) -> torch.autocast:
    return torch.autocast(options.device, getattr(torch, options.dtype), enabled=options.dtype != "float32")


@torch.no_grad()
def _calibrate(model: Any, batch: _Batch, options: argparse.Namespace) -> None:
    """Gives random weights the work of trained ones: activations of a sane size, and few candidates."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0  # one pass sets its statistics, and later ones leave them so
    outputs = []
    with _autocast(options):
        model.train()(*batch)
        with model.roi_heads.box_predictor.register_forward_hook(lambda _, inputs, output: outputs.append(output)):
            model.roi_heads.score_thresh = 1.0  # spares this pass the masks
            model.eval()(batch[0])
    scores = outputs[0][0].float().softmax(1)[:, 1:].flatten()
    model.roi_heads.score_thresh = scores.topk(min(_IMAGES * _CANDIDATES, len(scores))).values[-1].item()


class _Detector:
    """One of the two models, with what its last step gave."""

    def __init__(self, model: Any, crop_masks: Callable[..., Tensor], batch: _Batch, options: argparse.Namespace):
        self._model, self._crop_masks, self._batch, self._options = model, crop_masks, batch, options
        self._loss = torch.zeros(())
        self._scores: list[Tensor] = []
        self._mask_boxes = 0
        model.roi_heads.mask_roi_pool.register_forward_hook(self._count_mask_boxes)

    def _count_mask_boxes(self, module: nn.Module, arguments: object, pooled: Tensor) -> None:
        self._mask_boxes = len(pooled)

    def _infer(self) -> None:
        with torch.no_grad(), _autocast(self._options):
            self._scores = [found["scores"] for found in self._model(self._batch[0])]

    def _train(self) -> None:
        """With no update, so that both models keep proposing the same boxes."""
        with _autocast(self._options):
            loss = torch.stack(list(self._model(*self._batch).values())).sum()
        self._model.zero_grad()
        loss.backward()
        self._loss = loss.detach()

    def step(self, detections: int | None, measure: Callable[[Callable[[], None]], float]) -> float:
        """Measures inference with that many detections an image, or with None a training step."""
        self._model.train(detections is None)
        if detections is not None:
            self._model.roi_heads.detections_per_img = detections
        torch.manual_seed(1)
        with mock.patch.object(roi_heads, "project_masks_on_boxes", self._crop_masks):
            return measure(self._train if detections is None else self._infer)

    def outcome(self) -> str:
        """Shows whether both models did the same work."""
        if self._model.training:
            return f"last loss {self._loss.item():.4f}, with {self._mask_boxes} boxes in the mask head"
        scores = torch.cat(self._scores).float()
        return f"{len(scores)} detections, of mean score {scores.mean().item():.4f}"


def _compare(detectors: dict[str, _Detector], detections: int | None, options: argparse.Namespace) -> None:
    print("\ntraining step" if detections is None else f"\ninference, {detections} detections an image", flush=True)
    seconds: dict[str, list[float]] = {name: [] for name in detectors}
    for step in range(_WARM_UP_STEPS[options.device] + options.steps):
        # They take turns, and turns at going first, so that drift in the machine's speed hits both alike.
        for name in sorted(detectors, reverse=step % 2 == 0):
            seconds[name].append(detectors[name].step(detections, partial(synchronized_seconds, device=options.device)))

    medians = {}
    for name, detector in detectors.items():
        times = [1e3 * time for time in seconds[name][-options.steps :]]
        medians[name] = statistics.median(times)
        notes = [f"from {min(times):.1f} to {max(times):.1f}", detector.outcome()]
        if options.device == "cuda":
            notes.append(f"{detector.step(detections, cuda_waits)} waits for the device")
        print(f"{name:6} {medians[name]:9.1f} ms  ({'; '.join(notes)})")
    print(f"speed-up: {medians['before'] / medians['after']:.2f}x", flush=True)


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    if options.deterministic:
        torch.use_deterministic_algorithms(True, warn_only=True)
    torch.manual_seed(0)
    height, width = options.size
    model = maskrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        min_size=min(height, width),
        max_size=max(height, width),
        box_batch_size_per_image=options.boxes,
    ).to(options.device, memory_format=torch.channels_last)
    batch = _batch(height, width, options.device)

    print(f"{machine.hardware(options.device)}; {', '.join(map(' '.join, machine.versions().items()))}")
    print(
        f"maskrcnn_resnet50_fpn with random weights, {_IMAGES} images of {height} × {width}, {options.dtype}, "
        f"channels_last{', deterministic' * options.deterministic}; median of {options.steps} steps",
        flush=True,
    )
    if options.detections:
        _calibrate(model, batch, options)
    accelerated = roi_ops.accelerate(copy.deepcopy(model))
    detectors = {
        "before": _Detector(model, roi_heads.project_masks_on_boxes, batch, options),
        "after": _Detector(accelerated, roi_ops.compat.torchvision.project_masks_on_boxes, batch, options),
    }
    for detections in (*options.detections, None):
        _compare(detectors, detections, options)


if __name__ == "__main__":
    main(sys.argv[1:])
