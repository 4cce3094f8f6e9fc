"""More boxes, images and channels than the 65,535 blocks that a CUDA grid has along its second and third axis."""

import pytest
import torch
from harness import samples
from harness.calls import flatten, incoming_gradient
from harness.checks import assert_results_close, fast_variants, rotation_error
from harness.devices import deterministic_algorithms
from harness.table import for_operators, linear_operators

pytestmark = pytest.mark.slow

MANY = 65_541  # a multiple of PERIOD
PERIOD = 7
SOME_IMAGES = [MANY - 1, 0, 65_535, 32_768, 65_536, 65_534]
OF_EACH_BOX = ("boxes", "offsets", "masks")


def small_sample(operator, **counts):
    """Few pixels and bins, since one of the counts is large."""
    if operator.id.startswith("roi_score"):
        return operator.sample(**counts)
    if "paste" in operator.id:
        return operator.sample(size=(2, 2), image_size=(2, 3), **counts)
    volume = operator.id in ("roi_align_3d", "fold_mean_volume")
    if not operator.pools_boxes:
        size = (1, 1, 3) if volume else (1, 3)
        return operator.sample(size=size, kernel_size=(*size[:-1], 2), padding=0, stride=1, dilation=1, **counts)
    shape = {"size": (2, 2, 2) if volume else (2, 3)}
    if operator.id.startswith("multiscale"):
        shape = {"sizes": ((2, 3), (1, 2), (1, 1)), "canonical_size": 2}
    return operator.sample(output_size=(1, 1, 2) if volume else (1, 2), **shape, **counts)


def assert_variants_give(expected, sample, device, gradient=incoming_gradient):
    # This mode fills fresh memory with NaN, which shows the blocks that never ran.
    with deterministic_algorithms():
        for call, label in fast_variants(sample, device, [torch.float32]):
            error = rotation_error(call) if call.is_rotated else None
            assert_results_close(call.results(gradient), expected, label, error)


@for_operators(lambda operator: operator.pools_boxes or "paste" in operator.id)
def test_many_boxes(operator, device):
    """A few boxes, over and over. Only some repeats get a gradient, so that the sums stay short."""
    few, repeats = small_sample(operator, channels=2, count=PERIOD), MANY // PERIOD
    weights = torch.zeros(repeats)
    weights[[0, repeats // 2, -2, -1]] = torch.tensor([1, 0.5, -1, 2])

    def repeated(tensor, weights=None):
        weights = torch.ones(repeats) if weights is None else weights
        return (weights.to(tensor).view(-1, *[1] * tensor.dim()) * tensor).flatten(0, 1)

    output, *gradients = few.expected()
    names = [name for name in few.differentiable_names for _ in flatten([few.tensors[name]])]
    expected = [
        repeated(gradient, weights) if name in OF_EACH_BOX else gradient * weights.sum()
        for name, gradient in zip(names, gradients, strict=True)
    ]
    many = few.map(repeated, [name for name in OF_EACH_BOX if name in few.tensors])
    incoming = repeated(incoming_gradient(output), weights)
    assert_variants_give([repeated(output), *expected], many, device, incoming.to)


@for_operators(lambda operator: operator.id.startswith("roi_score"))
def test_scores_of_many_boxes(operator, device):
    sample = operator.sample(count=MANY)
    assert_variants_give(sample.expected(), sample, device)


@for_operators(
    lambda operator: operator.is_linear and operator.id != "roi_score_reshape" and "paste" not in operator.id
)
def test_many_images(operator, device):
    sample = small_sample(operator, images=MANY, channels=2, count=len(SOME_IMAGES))
    if operator.pools_boxes:
        sample.boxes[:, 0] = torch.tensor(SOME_IMAGES)
    assert_variants_give(sample.expected(), sample, device)


def test_scores_reshaped_for_many_images(device):
    """The reference would go through the images one by one, so it gets only those that have a box."""
    count = len(SOME_IMAGES)
    few = samples.roi_score_reshape(images=count, count=count).replace(max_boxes=2)
    many = few.map(torch.clone).replace(num_images=MANY)
    few.boxes[:, 0], many.boxes[:, 0] = torch.arange(count), torch.tensor(SOME_IMAGES)
    expected = torch.zeros(MANY, 4, 2, 1, dtype=torch.float64)
    expected[SOME_IMAGES], gradient = few.expected(lambda _: incoming_gradient(expected)[SOME_IMAGES])
    assert_variants_give([expected, gradient], many, device)


@for_operators(lambda operator: operator.id.startswith("padded_nms"))
def test_suppression_in_many_images(operator, device):
    few = operator.sample(images=PERIOD, count=5)

    def repeated(tensor):
        return tensor.repeat(MANY // PERIOD, *[1] * (tensor.dim() - 1))

    assert_variants_give(list(map(repeated, few.expected())), few.map(repeated), device)


@for_operators(lambda operator: operator.id.startswith("box_io"))
@pytest.mark.parametrize("axis", [0, 1])
def test_overlaps_of_many_boxes(operator, device, axis):
    few = operator.sample(count=PERIOD, channels=PERIOD)
    names = list(few.tensors) if few.options["aligned"] else [list(few.tensors)[axis]]
    expected = torch.cat(few.expected() * (MANY // PERIOD), 0 if few.options["aligned"] else axis)
    assert_variants_give([expected], few.map(lambda boxes: boxes.repeat(MANY // PERIOD, 1), names), device)


def gradient_of_few_channels(output):
    """The gradients of boxes and offsets are sums over the channels, which this keeps short."""
    gradient = incoming_gradient(output)
    gradient[:, 16:-16] = 0
    return gradient


@linear_operators
def test_many_channels(operator, device):
    sample = small_sample(operator, images=1, channels=MANY, count=2)
    gradient = gradient_of_few_channels if operator.pools_boxes else incoming_gradient
    assert_variants_give(sample.expected(gradient), sample, device, gradient)
