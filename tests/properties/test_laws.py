"""What holds for any shape, stride, dtype, setting and box."""

import math
from dataclasses import replace

import pytest
import torch
from harness.calls import ByteCall, flatten, incoming_gradient
from harness.checks import assert_close, assert_identical, assert_results_close, summing_error
from harness.devices import deterministic_algorithms, on_cpu
from harness.inputs import BYTE_DTYPES, noise_like, seeded
from harness.table import OPERATORS

from .cases import SEEDS
from .grid_cases import grid_case
from .hostile_rows import bad_images, bad_levels, rows_without_a_map
from .region_cases import judged_case, wild_case
from .search import flip, some_of

DEFAULT_EXAMPLES = 20

POOLS_BOXES = {operator.sample().name: operator.pools_boxes for operator in OPERATORS if operator.is_linear}
OF_EACH_BOX = ("boxes", "offsets", "levels")

every_function = pytest.mark.parametrize("name", POOLS_BOXES)
region_functions = pytest.mark.parametrize("name", [name for name, pools in POOLS_BOXES.items() if pools])


def any_case(rng, name, device):
    return wild_case(rng, name, device) if POOLS_BOXES[name] else grid_case(rng, name)


def with_rows(call, rows):
    return call.map(lambda tensor: tensor[rows], [name for name in OF_EACH_BOX if name in call.tensors])


def assert_sums_close(actual, expected, error, results_for, drifts):
    """Compares an output and its gradients. `results_for` computes such results for another incoming gradient.

    A sum is rounded in proportion to its terms, and may be far smaller than they are. Their size is the root of the sum
    of their squares, which is also the root mean square of the sum when their signs are random. That takes several
    backward passes, so it is measured only for a gradient that fails without it. The first gradients may also have
    the errors in `drifts`.
    """
    try:
        return assert_results_close(actual, expected, sum_error=error)
    except AssertionError:
        assert_close(actual[0], expected[0], "output", error)
    flipped = [
        results_for(lambda output, seed=seed: incoming_gradient(output) * noise_like(output, seed).sign())[1:]
        for seed in range(8)
    ]
    for number, (ours, theirs, *sums) in enumerate(zip(actual[1:], expected[1:], *flipped, strict=True)):
        size = torch.stack(sums).double().square().mean(0).sqrt()
        assert_close(
            ours, theirs, f"gradient {number}", error + (drifts[number] if number < len(drifts) else 0), terms=size
        )


def drift(case):
    """The further error in the gradient of a map, where a rotated bin has several samples.

    Those are added one by one, and on one pixel they are nearly equal terms, whose roundings do not cancel. Each is up
    to half an ulp of a partial sum, which on average is half the whole, and a block of the sum has up to 256 terms.
    """
    call = case.call
    samples = math.prod(max(count, 1) for count in call.options["sampling_ratio"]) if call.is_rotated else 1
    terms = min(samples * math.prod(call.options["output_size"]) * len(call.boxes), 256) if samples > 1 else 0
    return terms * torch.finfo(torch.promote_types(case.dtype, torch.float32)).eps / 4


def assert_agrees_with_reference(case, device):
    # The reference knows no bad levels, whose rows are those of a bad image.
    judged = case.call
    if "levels" in judged.tensors:
        judged = judged.map(torch.clone, ["boxes"])
        judged.boxes[rows_without_a_map(judged), 0] = -2
    # This mode fills fresh memory with NaN, so that zeros cannot be there by luck.
    with deterministic_algorithms():
        results = case.results(device)
    drifts = [drift(case)] * len(judged.features)
    assert_sums_close(results, judged.expected(), summing_error(case.dtype), judged.expected, drifts)


@every_function
def test_exact_cases_agree_with_the_reference(name, device, for_all):
    @for_all
    def check(rng):
        case = judged_case(rng, name, device, exact=True) if POOLS_BOXES[name] else grid_case(rng, name)
        assert_agrees_with_reference(case, device)


@region_functions
def test_arbitrary_boxes_agree_with_the_reference(name, device, for_all):
    @for_all
    def check(rng):
        case = judged_case(rng, name, device, exact=False)
        assert_agrees_with_reference(case, device)


@region_functions
def test_maps_of_bytes_agree_with_the_reference(name, device, for_all):
    @for_all
    def check(rng):
        case, dtype = judged_case(rng, name, device, exact=True), rng.choice(BYTE_DTYPES)
        call = ByteCall.of(case.call, dtype).with_fixed_boxes()
        assert_agrees_with_reference(replace(case, call=call, dtype=torch.float32), device)


def products(first, second):
    return (first.cpu().double() * second.double()).flatten()


@every_function
def test_backward_is_the_transpose(name, device, for_all):
    @for_all
    def check(rng):
        case = any_case(rng, name, device)
        output, *gradients = case.results(device, noise_like)
        # Bins that are NaN pass on no gradient.
        forward = products(output.nan_to_num(0), noise_like(output))
        backward = torch.cat(list(map(products, case.on(device).features, gradients)))
        error = summing_error(case.dtype) + torch.finfo(case.dtype).eps / 2
        assert (forward.sum() - backward.sum()).abs() <= error * (1 + forward.abs().sum() + backward.abs().sum())


@region_functions
def test_order_of_the_boxes_does_not_matter(name, device, for_all):
    @for_all
    def check(rng):
        case, seed = wild_case(rng, name, device), rng.choice(SEEDS)
        call = case.call
        order = torch.randperm(len(call.boxes), generator=seeded(seed))
        output, *gradients = case.results(device)
        shuffled = case.with_call(with_rows(call, order))
        new_output, *new_gradients = shuffled.results(device, lambda output: incoming_gradient(output)[order])
        assert_identical(new_output, output[order])
        names = [name for name in call.differentiable_names for _ in flatten([call.tensors[name]])]
        # Here both sides carry the error of a sum and a rounding.
        error = 2 * summing_error(case.dtype) + torch.finfo(case.dtype).eps / 2
        for leaf, new, old in zip(names, new_gradients, gradients, strict=True):
            assert_close(new, old[order] if leaf in OF_EACH_BOX else old, leaf, error)


def bins_that_are_nan(call, shape):
    used = call.boxes[:, 0] != -1
    nan = torch.zeros(shape, dtype=torch.bool)
    if call.tensors.get("offsets") is not None:
        # Which bins an offset spoils does not depend on the box, so the reference gets one that it can pool.
        rows = used & ~call.tensors["offsets"].isfinite().flatten(1).all(1)
        nan[rows] = with_rows(call, rows).map(torch.zeros_like, ["boxes"]).expected_output().isnan()
    nan[rows_without_a_map(call) | (used & ~call.boxes.isfinite().all(1))] = True
    return nan


@region_functions
def test_every_element_is_written_whatever_the_boxes(name, device, for_all):
    @for_all
    def check(rng):
        case = wild_case(rng, name, device)
        with deterministic_algorithms():
            output, *gradients = case.results(device)
        assert torch.equal(output.isnan(), bins_that_are_nan(case.call.to("cpu", case.dtype), output.shape))
        assert not output.isinf().any()
        assert [gradient.isnan().sum().item() for gradient in gradients] == [0] * len(gradients)


@on_cpu
@region_functions
def test_first_row_without_a_map_is_named(name, device, for_all):
    @for_all
    def check(rng):
        case = wild_case(rng, name, device)
        while len(case.call.boxes) == 0:
            case = wild_case(rng, name, device)
        call = case.call.map(torch.clone)
        rows = some_of(rng, range(len(call.boxes)), 1, 3)
        for row in rows:
            if "levels" in call.tensors and flip(rng):
                call.boxes[row, 0], call.tensors["levels"][row] = 0, rng.choice(bad_levels(len(call.features)))
            else:
                call.boxes[row, 0] = rng.choice(bad_images(len(call.features[0])))
        with pytest.raises(IndexError, match=rf"row {min(rows)}\b"):
            case.with_call(call).on(device).forward()
