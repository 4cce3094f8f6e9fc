"""What holds for any shape, stride, dtype, setting and box."""

from dataclasses import replace

import pytest
import torch
from harness.calls import ByteCall, flatten, incoming_gradient
from harness.checks import assert_close, assert_identical, assert_results_close, summing_error
from harness.devices import deterministic_algorithms, on_cpu
from harness.inputs import BYTE_DTYPES, noise_like, seeded
from harness.table import OPERATORS
from hypothesis import strategies as st

from .cases import SEEDS
from .grid_cases import grid_cases
from .hostile_rows import bad_images, bad_levels, rows_without_a_map
from .region_cases import judged_cases, wild_cases
from .search import for_all

DEFAULT_EXAMPLES = 20

POOLS_BOXES = {operator.sample().name: operator.pools_boxes for operator in OPERATORS if operator.is_linear}
OF_EACH_BOX = ("boxes", "offsets", "levels")

every_function = pytest.mark.parametrize("name", POOLS_BOXES)
region_functions = pytest.mark.parametrize("name", [name for name, pools in POOLS_BOXES.items() if pools])


def any_cases(name, device):
    return wild_cases(name, device) if POOLS_BOXES[name] else grid_cases(name)


def with_rows(call, rows):
    return call.map(lambda tensor: tensor[rows], [name for name in OF_EACH_BOX if name in call.tensors])


def assert_agrees_with_reference(case, device):
    # The reference knows no bad levels, whose rows are those of a bad image.
    judged = case.call
    if "levels" in judged.tensors:
        judged = judged.map(torch.clone, ["boxes"])
        judged.boxes[rows_without_a_map(judged), 0] = -2
    # This mode fills fresh memory with NaN, so that zeros cannot be there by luck.
    with deterministic_algorithms():
        results = case.results(device)
    assert_results_close(results, judged.expected(), sum_error=summing_error(case.dtype))


@every_function
def test_exact_cases_agree_with_the_reference(name, device, examples):
    @for_all(judged_cases(name, device, exact=True) if POOLS_BOXES[name] else grid_cases(name), examples)
    def check(case):
        assert_agrees_with_reference(case, device)


@region_functions
def test_arbitrary_boxes_agree_with_the_reference(name, device, examples):
    @for_all(judged_cases(name, device, exact=False), examples)
    def check(case):
        assert_agrees_with_reference(case, device)


@region_functions
def test_maps_of_bytes_agree_with_the_reference(name, device, examples):
    @for_all(st.tuples(judged_cases(name, device, exact=True), st.sampled_from(BYTE_DTYPES)), examples)
    def check(drawn):
        case, dtype = drawn
        call = ByteCall.of(case.call, dtype).with_fixed_boxes()
        assert_agrees_with_reference(replace(case, call=call, dtype=torch.float32), device)


def products(first, second):
    return (first.cpu().double() * second.double()).flatten()


@every_function
def test_backward_is_the_transpose(name, device, examples):
    @for_all(any_cases(name, device), examples)
    def check(case):
        output, *gradients = case.results(device, noise_like)
        # Bins that are NaN pass on no gradient.
        forward = products(output.nan_to_num(0), noise_like(output))
        backward = torch.cat(list(map(products, case.on(device).features, gradients)))
        error = summing_error(case.dtype) + torch.finfo(case.dtype).eps / 2
        assert (forward.sum() - backward.sum()).abs() <= error * (1 + forward.abs().sum() + backward.abs().sum())


@region_functions
def test_order_of_the_boxes_does_not_matter(name, device, examples):
    @for_all(st.tuples(wild_cases(name, device), SEEDS), examples)
    def check(drawn):
        case, seed = drawn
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
def test_every_element_is_written_whatever_the_boxes(name, device, examples):
    @for_all(wild_cases(name, device), examples)
    def check(case):
        with deterministic_algorithms():
            output, *gradients = case.results(device)
        assert torch.equal(output.isnan(), bins_that_are_nan(case.call.to("cpu", case.dtype), output.shape))
        assert not output.isinf().any()
        assert [gradient.isnan().sum().item() for gradient in gradients] == [0] * len(gradients)


@on_cpu
@region_functions
def test_first_row_without_a_map_is_named(name, device, examples):
    @for_all(st.tuples(wild_cases(name, device).filter(lambda case: len(case.call.boxes)), st.data()), examples)
    def check(drawn):
        case, data = drawn
        call = case.call.map(torch.clone)
        rows = data.draw(st.sets(st.integers(0, len(call.boxes) - 1), min_size=1, max_size=3))
        for row in rows:
            if "levels" in call.tensors and data.draw(st.booleans()):
                call.boxes[row, 0], call.tensors["levels"][row] = 0, data.draw(bad_levels(len(call.features)))
            else:
                call.boxes[row, 0] = data.draw(bad_images(len(call.features[0])))
        with pytest.raises(IndexError, match=rf"row {min(rows)}\b"):
            case.with_call(call).on(device).forward()
