"""uint8 and bool maps pool as their float32 copies do, with no such copy."""

import itertools
from functools import partial

import pytest
import torch
from harness import samples
from harness.calls import ByteCall, as_function_of
from harness.checks import (
    BYTES_PER_CPU_THREAD,
    CPU_THREADS,
    assert_close,
    assert_identical,
    assert_results_close,
    assert_results_identical,
)
from harness.devices import deterministic_algorithms, no_host_synchronisation, on_cuda, thread_count, with_scratch_bytes
from harness.inputs import BYTE_DTYPES, FAST_LAYOUTS, ODD_LAYOUTS, channels_last, exact_values
from harness.paths import calls_on_every_path, has_paths_of_its_own
from harness.table import for_operators, region_operators
from scripting import script

import roi_ops

one_row_a_function = for_operators(lambda operator: operator.pools_boxes and operator.refusals)


def variants(sample, device, layouts=FAST_LAYOUTS):
    for dtype, layout in itertools.product(BYTE_DTYPES, layouts):
        yield ByteCall.of(sample.to(device), dtype).map_features(layout), f"{dtype} {layout.__name__}"


def assert_pools_as_floats(call, label):
    # This mode fills fresh memory with NaN.
    with deterministic_algorithms():
        output, expected = call.forward(), call.as_floats().forward()
    assert (output.dtype, output.stride()) == (torch.float32, expected.stride()), label
    assert_close(output, expected, label)


@pytest.mark.kernels
@region_operators
def test_results_and_the_gradients_of_boxes_and_offsets(operator, device):
    for call, label in variants(operator.sample(), device):
        assert_results_close(call.results(), call.without_map_gradients(call.as_floats().results()), label)
        assert_close(call.forward(), call.expected_output(), label)


@pytest.mark.kernels
@for_operators(has_paths_of_its_own)
def test_every_path(operator, device):
    for sample, path in calls_on_every_path(operator):
        for call, label in variants(sample, device):
            assert_pools_as_floats(call, f"{path} {label}")
            if call.leaves and call.features[0].dtype == torch.uint8:
                assert_results_close(call.results(), call.without_map_gradients(call.as_floats().results()), label)


@pytest.mark.kernels
@region_operators
@pytest.mark.parametrize("channels", [3, 16])
def test_any_strides_and_memory_format(operator, device, channels):
    sample = operator.sample(channels=channels, count=20)
    for call, label in variants(sample, device, ODD_LAYOUTS):
        assert_pools_as_floats(call, label)
    last = torch.channels_last if operator.box_form.axes == 2 else torch.channels_last_3d
    for (call, label), wanted in itertools.product(variants(sample, device), [torch.contiguous_format, last]):
        assert_pools_as_floats(call.replace(memory_format=wanted), f"{label} to {wanted}")


@region_operators
def test_padding_bad_rows_and_nothing_to_pool(operator, device):
    spoilt = operator.sample()
    spoilt.boxes[0, 0], spoilt.boxes[1, 1] = -1, torch.nan
    for sample in (spoilt, operator.sample(count=0), operator.sample(channels=0)):
        for call, label in variants(sample, device):
            assert_pools_as_floats(call, label)


def test_second_results(device):
    indexed = samples.roi_align(mode="max", return_indices=True)
    for sample in (indexed, samples.deform_ps_roi_pool(return_counts=True)):
        for call, label in variants(sample, device):
            assert_results_identical(call.outputs(), call.as_floats().outputs(), label)


def test_a_pixel_exact_crop_of_a_decoded_frame(device):
    frame = (64 * exact_values(1, 9, 12, 3) + 128).byte().to(device).permute(0, 3, 1, 2)
    crop = roi_ops.roi_align(frame, [torch.tensor([[2, 1, 9, 6]], device=device)], (5, 7), aligned=True)
    assert_identical(crop, frame[..., 1:6, 2:9].float())


@for_operators(lambda operator: operator.refusals and len(operator.sample().leaves) > len(operator.sample().features))
def test_tangents_of_boxes_and_offsets(operator, device):
    def tangent(call):
        function, (parameter,) = as_function_of(call, call.differentiable_names[-1:])
        return torch.func.jvp(function, (parameter,), (exact_values(*parameter.shape).to(parameter),))[1]

    for call, label in variants(operator.sample(), device):
        assert_close(tangent(call), tangent(call.as_floats()), label)


@one_row_a_function
def test_autocast_meta_tensors_vmap_and_torchscript(operator, device):
    call = ByteCall.of(operator.sample().to(device), torch.uint8).map_features(channels_last)
    expected = call.forward()
    with torch.autocast(device):
        assert_identical(call.forward(), expected)
    on_meta = call.to("meta").forward()
    assert (on_meta.dtype, on_meta.shape, on_meta.stride()) == (expected.dtype, expected.shape, expected.stride())
    function, maps = as_function_of(call, [call.features_name])
    assert_close(torch.vmap(function)(*(torch.stack([0 * level, level]) for level in maps))[1], expected)
    assert_identical(script(operator.module(**call.options))(*call.tensors.values()), expected)


@pytest.mark.slow
@for_operators(lambda operator: operator.id in ("multiscale_max", "deform_roi_pool", "rotated"))
def test_compiles(operator, device):
    call = ByteCall.of(operator.sample().to(device), torch.uint8)
    torch.compiler.reset()
    compiled = torch.compile(call.function, fullgraph=True, backend="aot_eager")
    assert_results_identical(call.results(function=compiled), call.results())


@region_operators
def test_same_bits_for_any_thread_count_and_run(operator, device):
    for call, label in variants(operator.sample(channels=20, count=10).with_rows_repeated(30), device):
        with thread_count(1):
            expected = call.forward()
        with thread_count(3):
            assert_identical(call.forward(), expected, label)


@on_cuda
@region_operators
def test_no_host_synchronisation(operator, device):
    for call, _ in variants(operator.sample(), device):
        with no_host_synchronisation():
            call.forward()


@pytest.mark.slow
@one_row_a_function
@pytest.mark.parametrize("channels", [3, 32])
@thread_count(CPU_THREADS)
def test_no_float_copy_is_made(operator, device, channels):
    def enlarged(maps):
        return maps.new_ones(*maps.shape[:-2], 512, 2**14 // maps.shape[:-2].numel())

    call = ByteCall.of(operator.sample(images=1, channels=channels, output_size=2).to(device), torch.uint8)
    for layout in FAST_LAYOUTS:
        large = call.map_features(enlarged).map_features(layout).with_rows_repeated(100)
        large = large.requiring_grad()
        output, scratch = with_scratch_bytes(large.forward, device)
        bound = output.nbytes + sum(maps.nbytes for maps in large.features)
        bound += CPU_THREADS * BYTES_PER_CPU_THREAD if device == "cpu" else 0
        assert scratch < bound
        if large.leaves:
            backward = partial(torch.autograd.grad, output, large.leaves, torch.ones_like(output))
            assert with_scratch_bytes(backward, device)[1] < bound
