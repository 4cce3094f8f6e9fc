"""Repeatability, threads and streams."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness.calls import flatten, incoming_gradient
from harness.checks import assert_results_close, assert_results_identical, fast_variants
from harness.devices import no_host_synchronisation, on_cpu, on_cuda, thread_count
from harness.inputs import noise_like
from harness.table import every_operator, for_operators, region_operators

operators_that_never_wait = for_operators(lambda operator: not operator.waits)


def crowded_variants(operator, device, **shape):
    """Enough work to be split among threads, and enough overlap for the order of a sum to show."""
    sample = operator.sample(**{"images": 3, "channels": 72, "count": 300} | shape).with_noise()
    for call, label in fast_variants(sample, device, [torch.float32, torch.bfloat16]):
        gradient = noise_like(call.outputs()[0])
        yield lambda call=call, gradient=gradient: call.results(lambda output: gradient), label


def assert_same_bits_for_any_thread_count(variants):
    for run, label in variants:
        with thread_count(1):
            expected = run()
        for count in (2, 2, 3, 7):
            with thread_count(count):
                assert_results_identical(run(), expected, f"{label}, {count} threads")


@pytest.mark.kernels
@on_cpu
@every_operator
def test_same_bits_for_any_thread_count(operator, device):
    assert_same_bits_for_any_thread_count(crowded_variants(operator, device))


@pytest.mark.kernels
@on_cpu
@for_operators(lambda operator: operator.id in ("roi_align", "roi_pool", "rotated", "precise_roi_pool"))
@pytest.mark.parametrize(("channels", "size"), [(1, (11, 13)), (3, (11, 13)), (3, (2, 90)), (20, (2, 90))], ids=str)
def test_same_bits_for_few_channels_and_wide_maps(operator, device, channels, size):
    variants = crowded_variants(operator, device, images=1, channels=channels, size=size, count=2400 // channels * 2)
    assert_same_bits_for_any_thread_count(variants)


@pytest.mark.kernels
@on_cpu
@for_operators(lambda operator: operator.id in ("rotated", "rotated_unaligned"))
def test_same_bits_where_rotated_bins_list_their_pixels(operator, device):
    assert_same_bits_for_any_thread_count(crowded_variants(operator, device, images=1, channels=260, size=(40, 13)))


@pytest.mark.kernels
@on_cpu
@for_operators(lambda operator: not operator.is_linear)
def test_same_bits_for_thousands_of_candidates(operator, device):
    assert_same_bits_for_any_thread_count(crowded_variants(operator, device, count=5000))


@on_cuda
@every_operator
def test_same_bits_run_after_run(operator, device):
    for run, label in crowded_variants(operator, device):
        expected = run()
        for _ in range(3):
            assert all(map(torch.equal, run(), expected)), label


@every_operator
def test_calls_from_several_threads(operator, device):
    calls = [operator.sample(channels=3 + 5 * thread, count=4 + 3 * thread).to(device) for thread in range(4)]
    expected = [call.expected() for call in calls]
    with ThreadPoolExecutor(len(calls)) as pool:
        results = list(pool.map(lambda call: call.results(), calls * 4))
    for actual, wanted in zip(results, expected * 4, strict=True):
        assert_results_close(actual, wanted)


def prepared(operator, device):
    """A call and its incoming gradient, with nothing left to copy from the host."""
    call = operator.sample().to(device)
    gradient = incoming_gradient(call.outputs()[0])
    return call, lambda output: gradient


def copy_tensors(destination, source):
    for target, values in zip(flatten(destination.tensors.values()), flatten(source.tensors.values()), strict=True):
        target.copy_(values)


@on_cuda
@every_operator
def test_work_goes_on_the_current_stream(operator, device):
    call, gradient = prepared(operator, device)
    late = call.map(torch.zeros_like)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would overtake the delay and read zeros.
        torch.cuda._sleep(20_000_000)
        copy_tensors(late, call)
        results = late.results(gradient)
    torch.cuda.synchronize()
    assert_results_close(results, call.expected())


@on_cuda
@every_operator
def test_work_goes_to_the_device_of_the_input(operator, device):
    last = torch.device(device, torch.cuda.device_count() - 1)
    call = operator.sample().to(last)
    with torch.cuda.device(0):
        results = call.results()
    assert {result.device for result in results} == {last}
    assert_results_close(results, call.expected())


@on_cuda
@operators_that_never_wait
def test_no_host_synchronisation(operator, device):
    call, gradient = prepared(operator, device)
    with no_host_synchronisation():
        results = call.results(gradient)
    assert_results_close(results, call.expected())


@on_cuda
@region_operators
def test_no_host_synchronisation_for_a_list_of_boxes(operator, device):
    call, gradient = prepared(operator, device)
    call.boxes[:4, 0], call.boxes[4:, 0] = 0, 1
    with no_host_synchronisation():
        results = call.replace(boxes=[call.boxes[:4, 1:], call.boxes[4:, 1:]]).results(gradient)
    assert_results_close(results, call.expected())


@on_cuda
@operators_that_never_wait
def test_graph_replays_on_new_values(operator, device):
    call, gradient = prepared(operator, device)
    static = call.map(lambda tensor: tensor.flip(0))
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        static.results(gradient)
    with torch.cuda.graph(graph, stream=stream):
        results = static.results(gradient)
    copy_tensors(static, call)
    for _ in range(2):
        graph.replay()
    assert_results_close(results, call.expected())
