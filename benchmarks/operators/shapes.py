"""Single calls of any operator, each with the dtype and layout that its model has."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchvision
from torch.nn import functional

import roi_ops

from ..case import Case, Contender, Setting, Shape
from ..workloads import Volume
from . import roi_align_3d, windows

Size = int | tuple[int, int]
Sides = tuple[float, float]  # the least and the greatest of a box, in pixels of the image


def _boxes(images: int, count: int, height: int, width: int, sides: Sides) -> torch.Tensor:
    """(count, 5), spread evenly over the images. Sides are log-uniform."""
    least, greatest = sides
    limit = torch.tensor([width, height])
    centres = torch.rand(count, 2) * limit
    halves = least * (greatest / least) ** torch.rand(count, 1) * (0.35 + 0.3 * torch.rand(count, 2))
    corners = torch.cat([centres - halves, centres + halves], 1).clamp(min=0).minimum(limit.repeat(2))
    return torch.cat([(torch.arange(count) * images // count)[:, None], corners], 1)


def region(
    name: str, shape: tuple[int, int, int, int], count: int, output_size: Size, stride: int, sides: Sides, *options: Any
) -> Shape:
    """`count` boxes on a map of `shape`. `options` are the arguments of the function after its scale."""
    images, _, height, width = shape
    deformable = name == "deform_roi_pool"

    def build(setting: Setting) -> Case:
        input = setting.leaf(torch.randn(shape, device=setting.device))
        boxes = setting.coordinates(_boxes(images, count, height * stride, width * stride, sides))
        settings = (output_size, 1 / stride, *options)
        if deformable:
            offsets = torch.randn(count, 2, *torch.tensor(output_size).expand(2).tolist()).to(boxes)
            pool = partial(
                roi_ops.deform_roi_pool, input, boxes, offsets, output_size, 1 / stride, sampling_ratio=options[0]
            )
        else:
            pool = partial(getattr(roi_ops, name), input, boxes, *settings)
        ours = Contender("roi_ops", pool, [input])
        function = getattr(torchvision.ops, "roi_align" if deformable else name)
        peer = Contender(
            "torchvision", lambda: function(input.to(boxes.dtype), boxes, *settings).to(input.dtype), [input]
        )
        # torchvision's gradient of ps_roi_pool is not that of its forward pass at the last row and column.
        return Case(ours, [peer], ours.reached_bytes(), not deformable, same_gradients=name != "ps_roi_pool")

    return Shape(build)


def curves(shape: tuple[int, int, int, int], count: int, output_size: int, sides: Sides) -> Shape:
    """`count` arches, each in a box as for `region`. It has no peer."""
    images, _, height, width = shape

    def build(setting: Setting) -> Case:
        input = setting.leaf(torch.randn(shape, device=setting.device))
        boxes = _boxes(images, count, height, width, sides)
        top = torch.tensor([[0, 0.25], [1 / 3, 0], [2 / 3, 0], [1, 0.25]])
        outline = torch.cat([top, top.flip(0) + torch.tensor([0, 0.75])])
        points = torch.lerp(boxes[:, None, 1:3], boxes[:, None, 3:], outline).flatten(1)
        rows = setting.coordinates(torch.cat([boxes[:, :1], points], 1))
        ours = Contender("roi_ops", partial(roi_ops.bezier_align, input, rows, output_size, 1.0, 2), [input])
        return Case(ours, [], ours.reached_bytes())

    return Shape(build)


def volume(load: Volume) -> Shape:
    return Shape(lambda setting: roi_align_3d.build(load, replace(setting, compiled_peers=False)))


def _of_one_input(input: torch.Tensor, ours: Callable[..., Any], peers: dict[str, Callable[..., Any]]) -> Case:
    def contender(name: str, function: Callable[..., Any]) -> Contender:
        return Contender(name, partial(function, input), [input])

    return Case(contender("roi_ops", ours), [contender(*peer) for peer in peers.items()], input.nbytes)


def unfold(shape: tuple[int, ...], kernel: Size, stride: int, padding: Size = 0, dilation: int = 1) -> Shape:
    def build(setting: Setting) -> Case:
        if isinstance(kernel, int) and isinstance(padding, int) and dilation == 1:
            return windows.unfold((shape, kernel, stride, padding), setting)
        options: dict[str, Any] = {"kernel_size": kernel, "dilation": dilation, "padding": padding, "stride": stride}
        input = setting.leaf(torch.randn(shape, device=setting.device))
        peers: dict[str, Callable[..., Any]] = {"F.unfold": partial(functional.unfold, **options)}
        return _of_one_input(input, partial(roi_ops.unfold, **options), peers)

    return Shape(build)


def fold(
    shape: tuple[int, ...], kernel: Size, stride: int, padding: int = 0, dilation: Size = 1, reduce: str = "sum"
) -> Shape:
    """`shape` is that of the result."""
    options: dict[str, Any] = {"kernel_size": kernel, "dilation": dilation, "padding": padding, "stride": stride}
    add: Callable[[torch.Tensor], torch.Tensor] = partial(functional.fold, output_size=shape[2:], **options)

    def mean(columns: torch.Tensor) -> torch.Tensor:
        return add(columns) / add(torch.ones_like(columns)).clamp(min=1)

    def build(setting: Setting) -> Case:
        columns = setting.leaf(functional.unfold(torch.randn(shape, device=setting.device), **options))
        ours = partial(roi_ops.fold, output_size=shape[2:], reduce=reduce, **options)
        return _of_one_input(columns, ours, {"F.fold": mean if reduce == "mean" else add})

    return Shape(build)


def scores(shape: tuple[int, ...], classes: int) -> Shape:
    def plain(input: torch.Tensor) -> torch.Tensor:
        return torch.unflatten(input, 1, (-1, classes)).sum((1, *range(3, input.dim() + 1)))

    def build(setting: Setting) -> Case:
        input = setting.leaf(torch.randn(shape, device=setting.device))
        ours = partial(roi_ops.roi_score_pool, num_classes=classes)
        return replace(_of_one_input(input, ours, {"eager PyTorch": plain}), close=True)

    return Shape(build)


def channels_last(shape: Shape) -> Shape:
    return replace(shape, layout="channels_last")


def bfloat16(shape: Shape) -> Shape:
    return replace(shape, dtype="bfloat16")
