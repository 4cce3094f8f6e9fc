from dataclasses import dataclass, replace

import reference
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import roi_ops

from .devices import thread_count
from .inputs import exact_values, noise_like, untidy_bool

COLUMNS = {"roi_align_rotated": 6, "multiscale_roi_align_rotated": 6, "roi_align_3d": 7}
PLACEMENTS = ("boxes", "levels")
WITH_BOX_GRADIENT = (
    "roi_align",
    "multiscale_roi_align",
    "ps_roi_align",
    "roi_align_rotated",
    "multiscale_roi_align_rotated",
    "roi_align_3d",
    "precise_roi_pool",
)


def each(function, value):
    """Apply the function to a tensor, or to every tensor of a list. An absent tensor stays absent."""
    if value is None:
        return None
    return [function(tensor) for tensor in value] if isinstance(value, (list, tuple)) else function(value)


def flatten(values):
    lists = (value if isinstance(value, (list, tuple)) else [value] for value in values if value is not None)
    return [item for items in lists for item in items]


def incoming_gradient(output):
    return exact_values(*output.shape, seed=1).to(output)


def as_gradient_of_one_table(gradients, columns):
    """The gradients of a list of boxes, joined and given the zeros of an image column."""
    return torch.nn.functional.pad(torch.cat(gradients), (1, 0)) if gradients else torch.zeros(0, columns)


def bezier_align(input, boxes, **options):
    """Tests know the curves as boxes."""
    return roi_ops.bezier_align(input, boxes, **options)


@dataclass(frozen=True)
class Call:
    """An operator's name with its arguments. The first of `tensors` is the features: a tensor or a list."""

    name: str
    tensors: dict
    options: dict
    fixed_boxes: bool = False

    @property
    def function(self):
        return bezier_align if self.name == "bezier_align" else getattr(roi_ops, self.name)

    def spelt(self, argument):
        """The name that an error has for the argument."""
        return "curves" if (self.name, argument) == ("bezier_align", "boxes") else argument

    @property
    def is_rotated(self):
        return self.name.endswith("roi_align_rotated")

    @property
    def features_name(self):
        return next(iter(self.tensors))

    @property
    def features(self):
        return flatten([self.tensors[self.features_name]])

    @property
    def boxes(self):
        return self.tensors["boxes"]

    @property
    def value_names(self):
        """The tensors that share the dtype of the features."""
        return [name for name in self.tensors if name not in PLACEMENTS]

    @property
    def differentiates_boxes(self):
        moves = self.name in WITH_BOX_GRADIENT and not self.fixed_boxes
        return moves and all(boxes.is_floating_point() for boxes in flatten([self.boxes]))

    @property
    def differentiable_names(self):
        return [*self.value_names, "boxes"] if self.differentiates_boxes else self.value_names

    @property
    def leaves(self):
        return flatten(self.tensors[name] for name in self.differentiable_names)

    def replace(self, **arguments):
        tensors = {name: arguments.pop(name, value) for name, value in self.tensors.items()}
        return replace(self, tensors=tensors, options=self.options | arguments)

    def with_fixed_boxes(self):
        """For comparisons with what gives boxes no gradient, as the peers do."""
        return replace(self, fixed_boxes=True)

    def map(self, function, names=None):
        names = self.tensors if names is None else names
        return self.replace(**{name: each(function, self.tensors[name]) for name in names})

    def map_features(self, function):
        return self.map(function, [self.features_name])

    def map_values(self, function):
        return self.map(function, self.value_names)

    def to(self, device, dtype=None):
        """Move everything to the device. Boxes keep their dtype."""
        moved = self.map(lambda tensor: tensor.to(device)).map_values(lambda tensor: tensor.to(dtype=dtype))
        weight = self.options.get("weight")
        return moved if weight is None else moved.replace(weight=weight.to(device))

    def with_noise(self):
        """Use every bit of the values, so that ties vanish and the order of a sum shows."""
        return self.map_values(lambda tensor: tensor + 0.1 * noise_like(tensor))

    def without_moves(self):
        """With zeros for any offsets or angles."""
        if self.is_rotated:
            return self.replace(boxes=self.boxes * (torch.arange(6) < 5))
        return self.map(torch.zeros_like, ["offsets"]) if "offsets" in self.tensors else self

    def with_rows_repeated(self, times):
        """More boxes, sooner than a sample draws them."""
        names = [name for name in self.tensors if name in ("boxes", "offsets", "scores", "masks", "heatmaps")]
        return self.map(lambda rows: rows.repeat(times, *[1] * (rows.dim() - 1)), names)

    def with_empty_images(self, count):
        """More images, with no boxes. They make the maps large at no cost to the reference."""
        return self.map_features(lambda maps: torch.cat([maps, maps.new_zeros(count, *maps.shape[1:])]))

    def requiring_grad(self):
        return self.map(lambda tensor: tensor.detach().requires_grad_(), self.differentiable_names)

    def forward(self, function=None):
        return (function or self.function)(**self.tensors, **self.options)

    def outputs(self, function=None):
        return flatten([self.forward(function)])

    def results(self, gradient=incoming_gradient, function=None):
        """[output, gradient of each leaf]. `gradient` makes the incoming gradient from the output."""
        call = self.requiring_grad()
        output = call.forward(function)
        gradients = torch.autograd.grad(output, call.leaves, gradient(output.detach()))
        if call.differentiates_boxes and not torch.is_tensor(call.boxes):
            others = len(gradients) - len(call.boxes)
            gradients = [*gradients[:others], as_gradient_of_one_table(gradients[others:], COLUMNS.get(self.name, 5))]
        return [output.detach(), *gradients]

    # The reference makes many tiny calls, which waking other threads only slows down.
    @thread_count(1)
    def expected_output(self):
        return self.to("cpu", torch.float64).forward(getattr(reference, self.name))

    @thread_count(1)
    def expected(self, gradient=incoming_gradient):
        """What `results` should be, from the reference."""
        call = self.map(lambda leaf: leaf.to("cpu", torch.float64), self.differentiable_names).requiring_grad()
        output = call.expected_output()
        if not output.requires_grad:
            return [output, *map(torch.zeros_like, call.leaves)]
        gradients = torch.autograd.grad(output, call.leaves, gradient(output.detach()), materialize_grads=True)
        return [output.detach(), *gradients]


class ForwardCall(Call):
    """A call of an operator that has no gradient. Its results are its outputs, and boxes change dtype like scores."""

    differentiable_names = ()

    @property
    def value_names(self):
        return [name for name in self.tensors if name != "groups"]

    def requiring_grad(self):
        return self

    def results(self, gradient=None, function=None):
        return self.outputs(function)

    def expected(self, gradient=None):
        return flatten([self.expected_output()])


class ByteCall(Call):
    """A call on uint8 or bool maps. They keep their dtype, and its results lack their gradients."""

    @classmethod
    def of(cls, call, dtype):
        """Exact values become bytes of the whole range, or their signs."""
        return cls(**vars(call)).map_features(
            lambda maps: untidy_bool(maps > 0) if dtype == torch.bool else (64 * maps + 128).to(dtype)
        )

    @property
    def value_names(self):
        return super().value_names[1:]

    def as_floats(self):
        return Call(**vars(self)).map_features(torch.Tensor.float)

    def without_map_gradients(self, results):
        return [results[0], *results[1 + len(self.features) :]]

    def results(self, gradient=incoming_gradient, function=None):
        return super().results(gradient, function) if self.leaves else self.outputs(function)

    def expected_output(self):
        return self.as_floats().expected_output()

    def expected(self, gradient=incoming_gradient):
        return self.without_map_gradients(self.as_floats().expected(gradient))


def as_function_of(call, names):
    """The call as a function of the named tensors, and those tensors."""

    def function(*tensors):
        remaining = iter(tensors)
        return call.map(lambda _: next(remaining), names).forward()

    return function, tuple(flatten(call.tensors[name] for name in names))


def call_on(name, input, boxes, **options):
    """A call with one bin unless told otherwise. `boxes` is a tensor, or rows of numbers."""
    if not torch.is_tensor(boxes):
        boxes = torch.tensor(boxes, dtype=torch.float32)
    tensors = {"input": input, "boxes": boxes.to(input.device)}
    if "offsets" in options:
        tensors["offsets"] = options.pop("offsets")
    return Call(name, tensors, {"output_size": 1} | options)


def pooled_by(name, input, *boxes, **options):
    return call_on(name, input, boxes, **options).forward().flatten().tolist()


class RecordedOps(TorchDispatchMode):
    """Collects (op, args, kwargs) of the calls that reach the dispatcher."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls.append((op, args, kwargs or {}))
        return op(*args, **(kwargs or {}))
