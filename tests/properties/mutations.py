"""Random changes to the arguments of an operator, chosen by the types in its schema."""

import math

import torch
from harness.calls import each
from harness.inputs import FAST_LAYOUTS, FLOAT_DTYPES, ODD_LAYOUTS

from .cases import arranged

SMALL_INTEGERS = [-2, -1, 0, 1, 2, 3, 4, 5, 7, 16, 17, 33]
LIMITS = [2**power + step for power in (10, 12, 15, 16, 24, 28, 30, 31, 32, 62) for step in (-1, 0, 1)]
INTEGERS = [*SMALL_INTEGERS * 4, *LIMITS, 2**63 - 1, -(2**31), -(2**31) - 1, -(2**32), -(2**62), -(2**63)]
MAGNITUDES = [0.0, 5e-324, 1e-42, 1e-30, 1e-7, 0.3, 0.5, 1.0, 2.0, 13.0, 3e4, 2.0**24, 2.0**31, 1e19, 1e30, 3e38, 1e300]
FLOATS = [*MAGNITUDES, *(-value for value in MAGNITUDES), math.nan, math.inf, -math.inf]
WORDS = [
    "avg",
    "max",
    "torchvision",
    "megengine",
    "mmcv",
    "windows",
    "columns",
    "packed",
    "reflect",
    "replicate",
    "circular",
    "detectron2",
    "iou",
    "iof",
    "",
    "Max",
]
OTHER_DTYPES = [
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.uint16, torch.uint64, torch.bool),
    *(torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2),
]
FORMATS = [torch.contiguous_format, torch.channels_last, torch.channels_last_3d, torch.preserve_format]
PLACEMENTS = ("boxes", "curves", "boxes1", "boxes2", "groups", "offsets", "indices", "levels")
MOST_SAMPLES = 2**16  # of one box: a valid call with many more is merely slow


def mapped(function, value):
    return each(lambda item: function(item) if torch.is_tensor(item) else item, value)


def resized(tensor, shape):
    """The tensor's values, repeated or cut off."""
    values = tensor.flatten() if tensor.numel() else tensor.new_zeros(1)
    return values.repeat(math.prod(shape) // len(values) + 1)[: math.prod(shape)].view(shape)


def with_hostile_values(rng, tensor):
    if not tensor.numel() or tensor.dtype not in (*FLOAT_DTYPES, torch.int32, torch.int64):
        return tensor
    count = rng.choice([1, 2, 5, 40])
    if tensor.is_floating_point():
        values = torch.tensor(rng.choices(FLOATS, k=count), dtype=torch.float64).to(tensor.dtype)
    else:
        values = torch.tensor(rng.choices(INTEGERS, k=count)).to(tensor.dtype)
    if rng.random() < 0.2:
        spoilt = resized(values, tensor.shape)
    else:
        spoilt = tensor.flatten().clone()
        spoilt[rng.choices(range(len(spoilt)), k=count)] = values
    return spoilt.view(tensor.shape)


def with_hostile_coordinates(rng, boxes):
    """The images stay valid, since the CPU would otherwise refuse nearly every call."""
    if boxes.dim() != 2 or not boxes.numel():
        return boxes
    return torch.cat([boxes[:, :1], with_hostile_values(rng, boxes[:, 1:])], 1)


def with_other_shape(rng, tensor):
    shape = list(tensor.shape)
    kind = rng.choice(["size", "size", "size", "fewer axes", "more axes", "reversed", "vast and empty"])
    if not shape or kind == "more axes":
        shape.insert(rng.randint(0, len(shape)), rng.choice([1, 2]))
    elif kind == "fewer axes":
        shape = shape[rng.randint(1, len(shape)) :]
    elif kind == "reversed":
        shape.reverse()
    elif kind == "size":
        axis = rng.randrange(len(shape))
        shape[axis] = rng.choice([0, 1, 2, abs(shape[axis] - 1), shape[axis] + 1, 2 * shape[axis], 70])
    else:
        shape[rng.randrange(len(shape))] = rng.choice([2**16, 2**24, 2**24 + 1, 2**28 + 1, 2**31, 2**32])
        shape[rng.randrange(len(shape))] = 0
    too_large = math.prod(shape) > 2**20 or math.prod(max(size, 1) for size in shape) > 2**56
    return tensor if too_large else resized(tensor, shape)


def with_other_dtype(rng, tensor):
    return (tensor.real if tensor.is_complex() else tensor).to(rng.choice(FLOAT_DTYPES + OTHER_DTYPES))


def mutated_tensor(rng, tensor):
    if tensor is None:
        return torch.zeros(
            [rng.choice([0, 1, 9])] * rng.choice([0, 1, 4]), dtype=rng.choice([torch.int32, torch.float])
        )
    changes = [with_hostile_values] * 3 + [with_other_shape] * 4 + [with_other_dtype] * 2 + [lambda *_: None]
    return rng.choice(changes)(rng, tensor)


def mutated_list(rng, kind, values):
    values = list(values or [])
    if values and rng.random() < 0.75:
        position = rng.randrange(len(values))
        changed = mutated(rng, kind, values[position])
        values[position] = values[position] if changed is None else changed  # torch lets no None into a list
        return values
    length = rng.choice([0, 1, abs(len(values) - 1), len(values) + 1, 2 * len(values), 16, 17])
    return ((values or [mutated(rng, kind, None)]) * length)[:length]


def mutated(rng, kind, value):
    if isinstance(kind, torch.OptionalType):
        return None if rng.random() < 0.2 else mutated(rng, kind.getElementType(), value)
    if isinstance(kind, torch.ListType):
        return mutated_list(rng, kind.getElementType(), value)
    if isinstance(kind, torch.TensorType):
        return mutated_tensor(rng, value)
    choices = {"int": INTEGERS, "SymInt": INTEGERS, "float": FLOATS, "bool": [False, True], "str": WORDS}
    return rng.choice((choices | {"MemoryFormat": FORMATS})[str(kind)])


def samples_of_a_box(arguments):
    settings = [*(arguments.get("output_size") or []), *arguments.get("sampling_ratio", [])]
    return math.prod(value for value in settings if 0 < value <= 4096)


def hostile_arguments(rng, op, recorded):
    """Few arguments change at a time, so that many calls get past the checks and into an engine."""
    dtype = rng.choice(FLOAT_DTYPES)
    dtypes = dict.fromkeys(["boxes", "curves"], rng.choice([torch.float32, torch.float64]))
    arguments = {
        name: mapped(
            lambda item, name=name: item.to(dtypes.get(name, dtype)) if item.is_floating_point() else item, value
        )
        for name, value in recorded.items()
    }
    for name in PLACEMENTS:
        if arguments.get(name) is not None and rng.random() < 0.6:
            has_images = name in dtypes and not any(word in op.name() for word in ("nms", "paste"))
            spoil = with_hostile_coordinates if has_images else with_hostile_values
            arguments[name] = spoil(rng, arguments[name])
    for argument in rng.choices(op._schema.arguments, k=rng.choice([0, 1, 1, 1, 2, 3])):
        changed = arguments | {argument.name: mutated(rng, argument.real_type, arguments.get(argument.name))}
        if samples_of_a_box(changed) <= MOST_SAMPLES:
            arguments = changed
    return arguments


def placed(rng, arguments, device):
    """Give each tensor its device, strides and need of a gradient."""
    differentiates = rng.random() < 0.3

    def place(tensor):
        odd = rng.random()
        if odd < 0.005:
            return tensor.to("meta" if device == "cpu" else "cpu")
        tensor = tensor.to(device)
        if tensor.dtype not in (*FLOAT_DTYPES, torch.int32, torch.int64):
            return tensor
        if odd < 0.05 and tensor.dim() and tensor.numel():
            tensor = tensor.narrow(rng.randrange(tensor.dim()), 0, 1).expand_as(tensor)
        else:
            tensor = arranged(tensor, rng.choice(FAST_LAYOUTS * 6 + ODD_LAYOUTS))
        return tensor.detach().requires_grad_(differentiates and tensor.is_floating_point())

    return {name: mapped(place, value) for name, value in arguments.items()}
