"""Valid calls of the dispatcher's operators, recorded from forward and backward passes."""

import itertools
from collections import defaultdict
from contextlib import suppress
from functools import cache

import torch
from harness import samples
from harness.calls import ByteCall, Call, ForwardCall, RecordedOps, each, incoming_gradient
from harness.inputs import BYTE_DTYPES
from harness.table import OPERATORS
from torch.autograd import forward_ad

REGISTERED = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("roi_ops::"))

SHAPES = [
    {},
    {"images": 1, "channels": 1, "count": 1},
    {"channels": 3, "count": 40},
    {"channels": 8, "count": 0},
    {"images": 3, "channels": 17, "count": 5},
    {"channels": 40, "count": 3},
    {"images": 1, "channels": 64, "count": 6},
]


def sample_calls():
    for shape in SHAPES:
        yield from (operator.sample(**shape) for operator in OPERATORS)
        yield samples.deform_ps_roi_pool(**shape, return_counts=True)
        blend = samples.transposed_windows("unfold", "mean", **shape)
        yield Call(blend.name, blend.tensors | {"weight": torch.ones(3, 2)}, blend.options)
        yield ForwardCall(**vars(samples.paste_masks(**shape, threshold=0.5)))
        pyramids = [samples.multiscale_roi_align(**shape, mode=mode) for mode in ("avg", "max")]
        for pyramid in (*pyramids, samples.multiscale_roi_align_rotated(**shape)):
            levels = torch.arange(len(pyramid.boxes)) % len(pyramid.features)
            yield Call(pyramid.name, pyramid.tensors | {"levels": levels}, pyramid.options)
    for operator, dtype in itertools.product(OPERATORS, BYTE_DTYPES):
        if operator.pools_boxes:
            yield ForwardCall(**vars(ByteCall.of(operator.sample(), dtype)))


def recorded_from(call):
    if call.name == "box_iou":
        call = call.map(lambda boxes: boxes.clone().requires_grad_())
        with RecordedOps() as recorded:
            call.forward().sum().backward()
        return recorded.calls
    if not call.leaves:
        with RecordedOps() as recorded:
            call.forward()
        return recorded.calls
    call = call.requiring_grad()
    with RecordedOps() as recorded:
        output = call.forward()
        output = output[0] if isinstance(output, tuple) else output
        incoming = incoming_gradient(output).requires_grad_()
        gradient, *_ = torch.autograd.grad(output, call.leaves, incoming, create_graph=True)
        # The second order hands `indices` to a forward operator.
        torch.autograd.grad(gradient, incoming, torch.ones_like(gradient))
        # Only without autograd do the operators that are made of others show.
        with torch.inference_mode():
            call.forward()
            torch.autograd.grad(output, call.leaves, incoming)
    return recorded.calls


def recorded_in_forward_mode(call):
    """Not every argument that has a gradient has a tangent."""
    if not call.leaves:
        return []
    with forward_ad.dual_level():
        dual = call.map(lambda leaf: forward_ad.make_dual(leaf, leaf.clone()), call.differentiable_names)
        with RecordedOps() as recorded, suppress(NotImplementedError):
            dual.forward()
        return [(op, list(map(detached, args)), kwargs) for op, args, kwargs in recorded.calls]


def detached(value):
    return each(lambda item: item.detach().clone() if torch.is_tensor(item) else item, value)


@cache
def recordings():
    """For each operator's name, a list of (operator, arguments by name)."""
    found = defaultdict(list)
    for call in sample_calls():
        for op, args, kwargs in recorded_from(call) + recorded_in_forward_mode(call):
            if op.namespace == "roi_ops":
                named = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
                found[op.name()].append((op, {name: detached(value) for name, value in named.items()}))
    return dict(found)
