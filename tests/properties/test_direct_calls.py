"""Hostile calls of torch.ops.roi_ops.*: each raises a clear error or gives well-formed results.

A case depends only on the operator's name, --seed and its number. With `-vv -s` each is printed before it runs, so
that the last line names the one that crashed or hung.
"""

import random
import re
from collections import Counter

import pytest
import torch
from harness.calls import flatten
from harness.inputs import FLOAT_DTYPES

from .allocations import TooLargeError, WatchedAllocations, refuse_more_than_the_cap, tensors_among
from .mutations import hostile_arguments, mapped, placed
from .recordings import REGISTERED, recordings

DEFAULT_EXAMPLES = 300

# The operators name some arguments as the Python functions do.
OTHER_NAMES = ["input", "features", "windows", "spatial_scale"]
REFUSALS_BY_TORCH = re.compile("negative dimension|size calculation overflowed|derivative for .* is not implemented")

every_registered_operator = pytest.mark.parametrize("name", REGISTERED, ids=lambda name: name.removeprefix("roi_ops::"))


def described(number, arguments):
    def describe(tensor):
        return f"{tensor.dtype} {list(tensor.shape)} by {list(tensor.stride())} on {tensor.device}"

    return f"case {number}: " + ", ".join(f"{name}={mapped(describe, value)}" for name, value in arguments.items())


def moved(arguments, device):
    return {name: mapped(lambda tensor: tensor.detach().to(device), value) for name, value in arguments.items()}


def is_clear(error, op):
    if isinstance(error, (TypeError, ValueError, IndexError)):
        names = [argument.name for argument in op._schema.arguments] + OTHER_NAMES
        return re.search(rf"\b({'|'.join(names)})\b", str(error)) is not None
    return isinstance(error, RuntimeError) and REFUSALS_BY_TORCH.search(str(error)) is not None


def outputs_and_gradients(op, arguments):
    outputs = flatten([op(**arguments)])
    refuse_more_than_the_cap(max((output.numel() for output in outputs), default=0))
    attached = [output for output in outputs if output.requires_grad and output.dtype in FLOAT_DTYPES]
    if not attached:
        return outputs, []
    leaves = [tensor for tensor in tensors_among(arguments.values()) if tensor.requires_grad]
    gradients = torch.autograd.grad(attached, leaves, list(map(torch.ones_like, attached)), allow_unused=True)
    return outputs, flatten(gradients)


def forms(tensors):
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def bits(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(torch.uint8)


def outcome_of(op, arguments, byte):
    try:
        with WatchedAllocations(byte):
            watched = outputs_and_gradients(op, arguments)
    except TooLargeError:
        return "over the memory cap"
    except Exception as error:
        if not is_clear(error, op):
            raise
        return "refused"
    outputs, gradients = outputs_and_gradients(op, arguments)
    on_meta = flatten([op(**moved(arguments, "meta"))])
    if op.name() in ("roi_ops::nms", "roi_ops::soft_nms"):  # for which they give the greatest length
        on_meta = [own[: len(outputs[0])] for own in on_meta]
    assert forms(outputs) == forms(on_meta), "meta tensors give other results"
    devices = {tensor.device for tensor in tensors_among(arguments.values())}
    assert all({result.device} == devices for result in outputs + gradients), "the devices differ"
    # An element that is not written, or that comes from memory that is not, differs between the two runs.
    for first, second in zip(flatten(watched), outputs + gradients, strict=True):
        assert first.is_meta or torch.equal(bits(first), bits(second)), "two runs differ"
    return "accepted"


def test_every_registered_operator_is_reached():
    assert REGISTERED
    assert sorted(recordings()) == REGISTERED


def test_the_cap_reaches_into_a_kernel(device):
    op, recorded = recordings()["roi_ops::roi_align"][0]
    large = moved(recorded, device) | {"output_size": [512, 512]}
    assert outcome_of(op, large, byte=0xFF) == "over the memory cap"


@every_registered_operator
def test_recorded_call_is_accepted(name, device):
    op, recorded = recordings()[name][0]
    assert outcome_of(op, moved(recorded, device), byte=0xFF) == "accepted"


@every_registered_operator
def test_hostile_calls(name, device, examples, request):
    outcomes, faults = Counter(), {}
    verbose, seed = request.config.getoption("verbose") > 1, request.config.getoption("seed")
    for number in range(examples):
        rng = random.Random(f"{name} {seed} {number}")
        op, recorded = rng.choice(recordings()[name])
        arguments = placed(rng, hostile_arguments(rng, op, recorded), device)
        if verbose:
            print(described(number, arguments), flush=True)
        try:
            outcomes[outcome_of(op, arguments, byte=rng.randrange(1, 256))] += 1
        except Exception as error:
            outcomes["faulty"] += 1
            faults.setdefault(re.sub(r"-?\d+", "N", repr(error))[:60], f"{error!r} in {described(number, arguments)}")
    request.node.user_properties.append(("hostile calls", dict(outcomes)))
    assert not faults, "The first case of each kind:\n" + "\n".join(faults.values())
    # Each operator accepts a fifth or more. The margin is for chance, which rules a short run.
    assert outcomes["accepted"] >= examples // 8 - 5, f"too few calls reach the kernel: {dict(outcomes)}"
