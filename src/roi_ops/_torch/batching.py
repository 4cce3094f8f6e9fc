"""The rules of ``torch.vmap``. Nearly all fold the batch into the images or the boxes, and call their operator once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from roi_ops import _library  # noqa: F401 (defines the operators)

_REGION_OPERATORS = (
    *("roi_align", "roi_align_rotated", "roi_align_3d", "roi_pool", "precise_roi_pool"),
    *("ps_roi_align", "ps_roi_pool", "deform_roi_pool", "deform_ps_roi_pool"),
    *("multiscale_roi_align_rotated", "bezier_align"),
)
_PARAMETERS = (
    *("roi_align_boxes", "roi_align_rotated_boxes", "roi_align_3d_boxes", "precise_roi_pool_boxes"),
    *("ps_roi_align_boxes", "deform_roi_pool_offsets", "deform_ps_roi_pool_offsets"),
    "multiscale_roi_align_rotated_boxes",
)
_WITH_A_ROW_FOR_EACH_BOX = ("grad", "tangent", "boxes", "levels", "indices", "offsets")


def _along(function: Callable[[Tensor, int | None], Tensor], value: Any, axes: Any) -> Any:
    """Applies it to a tensor and its batch axis, or to each of several."""
    return function(value, axes) if isinstance(value, Tensor) else type(value)(map(function, value, axes))


class _Call:
    """An operator with its arguments by name, some of which have a batch axis."""

    def __init__(self, operator: Any, size: int, axes: tuple[Any, ...], values: tuple[Any, ...]) -> None:
        names = ["boxes" if argument.name == "curves" else argument.name for argument in operator._schema.arguments]
        self.operator = operator
        self.size = size
        self.values = dict(zip(names, values, strict=False))  # torch leaves out trailing defaults
        self._axes = dict(zip(names, axes, strict=False))

    def is_batched(self, name: str) -> bool:
        axes = self._axes[name]
        return any(axis is not None for axis in axes) if isinstance(axes, (list, tuple)) else axes is not None

    def fold(self, name: str) -> None:
        """Merges the batch with the argument's first axis, repeating the argument if it has no batch."""

        def folded(tensor: Tensor, axis: int | None) -> Tensor:
            stacked = tensor.expand(self.size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            return stacked.flatten(0, 1) if stacked.dim() > 1 else stacked

        self.values[name] = _along(folded, self.values[name], self._axes[name])

    def stacked(self, name: str) -> Tensor:
        """A batched tensor, with the batch first."""
        tensor: Tensor = self.values[name].movedim(self._axes[name], 0)
        return tensor

    def add_blank_sample(self) -> None:
        """Zeros, or padding rows for the boxes."""

        def lengthened(name: str, tensor: Tensor, axis: int | None) -> Tensor:
            if axis is None:
                return tensor
            shape = (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
            blank = tensor.new_full(shape, -1, dtype=torch.int8) if name == "boxes" else tensor.new_zeros(shape)
            return torch.cat([tensor, blank], axis)

        for name in filter(self.is_batched, self._axes):
            self.values[name] = _along(partial(lengthened, name), self.values[name], self._axes[name])
        self.size += 1

    def number_images_through(self, images: int) -> None:
        """Points folded boxes at folded images. A bad image index stays bad, and padding stays padding."""
        boxes = self.values["boxes"]
        if boxes.dim() != 2 or boxes.shape[1] == 0 or boxes.dtype == torch.bool or boxes.dtype.is_complex:
            return  # for the operator to refuse
        image, rest = boxes.double().unflatten(0, (self.size, -1)).tensor_split([1], 2)
        first = images * torch.arange(self.size, device=boxes.device).view(-1, 1, 1)
        others = torch.where(image == -1, image, torch.nan)
        image = torch.where((image >= 0) & (image < images), image.trunc() + first, others)
        self.values["boxes"] = torch.cat([image, rest], 2).flatten(0, 1)

    def run(self) -> Any:
        return self.operator(*self.values.values())

    def split(self, result: Tensor, axis: int = 0) -> Tensor:
        """Takes the batch out of that axis, and puts it first."""
        return torch.unflatten(result, axis, (self.size, result.shape[axis] // self.size)).movedim(axis, 0)

    def unfolded(self, result: Any) -> tuple[Any, Any]:
        """The result with its batch axes, as a rule returns it."""
        if isinstance(result, Tensor):
            if result.dim() == 1:  # stands for a result that was not asked for
                return result, None
            return self.split(result), 0
        pairs = [self.unfolded(entry) for entry in result]
        return type(result)(value for value, _ in pairs), type(result)(axis for _, axis in pairs)


def _fold_rows(call: _Call) -> None:
    for name in _WITH_A_ROW_FOR_EACH_BOX:
        if call.values.get(name) is not None:
            call.fold(name)


def _pool(call: _Call) -> tuple[Any, Any]:
    """The maps are shared, and not copied, where only the boxes are batched."""
    box_dtype = call.values["boxes"].dtype
    _fold_rows(call)
    name = "features" if "features" in call.values else "input"
    if call.is_batched(name):
        call.fold(name)
        maps = call.values[name]
        call.number_images_through((maps if isinstance(maps, Tensor) else maps[0]).shape[0] // call.size)
    result = call.run()
    return call.unfolded(result.to(box_dtype) if call.operator.name().endswith("_boxes_backward") else result)


def _pool_transposed(call: _Call) -> tuple[Any, Any]:
    _fold_rows(call)
    shapes = list(call.values["shapes"])
    rank = len(shapes) // max(len(call.values["channels_last"]), 1)
    if rank > 0:
        call.number_images_through(shapes[0])
        shapes[::rank] = [call.size * images for images in shapes[::rank]]
    call.values["shapes"] = shapes
    return call.unfolded(call.run())


def _by_images(call: _Call) -> tuple[Any, Any]:
    call.fold(next(iter(call.values)))
    return call.unfolded(call.run())


def _one_by_one(call: _Call) -> tuple[Tensor, int]:
    entries = (
        call.stacked(name) if call.is_batched(name) else [value] * call.size for name, value in call.values.items()
    )
    return torch.stack([call.operator(*values) for values in zip(*entries, strict=True)]), 0


def _windows(call: _Call) -> tuple[Any, Any]:
    """All images of a call share its weight, so a batch of weights takes a call for each."""
    has_weights = call.values.get("weight") is not None and call.is_batched("weight")
    return _one_by_one(call) if has_weights else _by_images(call)


def _score_slots(call: _Call) -> tuple[Tensor, int]:
    images = call.values["num_images"]
    places = images * call.values["max_boxes"]
    call.fold("boxes")
    call.number_images_through(images)
    call.values["num_images"] = call.size * images
    slots: Tensor = call.run()
    slots = slots.view(call.size, slots.shape[0] // call.size)
    # A row with no place is past the end of every table.
    return (slots - places * torch.arange(call.size, device=slots.device)[:, None]).clamp(max=places), 0


def _by_rows(call: _Call) -> tuple[Any, Any]:
    """For an operator whose tensors and results all share their first axis."""
    for name, value in call.values.items():
        if isinstance(value, Tensor):
            call.fold(name)
    result = call.run()
    return (call.split(result), 0) if isinstance(result, Tensor) else (tuple(map(call.split, result)), (0, 0))


def _box_iou(call: _Call) -> tuple[Any, Any]:
    """The batch becomes the operator's own batch axis, or is folded into that."""
    has_own_batch = call.values["boxes1"].dim() - call.is_batched("boxes1") != 2
    for name, value in call.values.items():
        if isinstance(value, Tensor):
            stacked = call.stacked(name) if call.is_batched(name) else value.expand(call.size, *value.shape)
            call.values[name] = stacked.flatten(0, 1) if has_own_batch else stacked
    results = call.run()
    if has_own_batch:
        return call.unfolded(results)
    return results, 0 if isinstance(results, Tensor) else tuple(0 if own.dim() > 1 else None for own in results)


def _refuse_nms(call: _Call) -> tuple[Any, Any]:
    name = call.operator.name().removeprefix("roi_ops::")
    advice = ". Use padded_nms" if name == "nms" else ""
    raise RuntimeError(f"{name} does not support vmap, because the length of its result depends on data{advice}")


def _on_an_empty_batch(rule: Callable[[_Call], tuple[Any, Any]], call: _Call) -> tuple[Any, Any]:
    """Folding would lose the lengths of the first axes, so a blank sample stands in, and its results are cut off."""
    call.add_blank_sample()
    results, axes = rule(call)
    return _along(lambda result, axis: result if axis is None else result[:0], results, axes), axes


def _register(rule: Callable[[_Call], tuple[Any, Any]], *names: str) -> None:
    def apply(operator: Any, info: Any, axes: tuple[Any, ...], *values: Any) -> tuple[Any, Any]:
        call = _Call(operator, info.batch_size, axes, values)
        return rule(call) if call.size > 0 else _on_an_empty_batch(rule, call)

    for name in names:
        torch.library.register_vmap(f"roi_ops::{name}", partial(apply, getattr(torch.ops.roi_ops, name).default))


_register(_pool, *_REGION_OPERATORS, *(f"{name}_{kind}" for name in _PARAMETERS for kind in ("backward", "tangent")))
_register(_pool, "roi_align_values", "roi_pool_values")
_register(_pool_transposed, *(f"{name}_backward" for name in _REGION_OPERATORS))
_register(_by_images, "roi_score_pool")
_register(_windows, "windows", "windows_transpose")
_register(_one_by_one, "windows_weight_backward", "windows_weight_tangent")
_register(_score_slots, "roi_score_slots")
_register(_by_rows, "paste_masks", "paste_masks_backward", "padded_nms", "decode_keypoints")
_register(_box_iou, "box_iou", "box_iou_backward")
_register(_refuse_nms, "nms", "soft_nms")
