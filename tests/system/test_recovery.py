"""After an error, the next call gives what it gave before."""

import gc
from contextlib import contextmanager

import pytest
import torch
from harness.calls import incoming_gradient
from harness.checks import assert_results_identical
from harness.devices import on_cuda
from harness.table import for_operators

MEGABYTE = 2**20


@contextmanager
def leaving_no_trace_on(call):
    before = call.results()
    yield
    assert_results_identical(call.results(), before)


@for_operators(lambda operator: operator.refusals)
def test_after_a_refused_argument(operator, device):
    call = operator.sample().to(device)
    with leaving_no_trace_on(call):
        for refusal in operator.refusals:
            spoilt = refusal.spoil(operator.sample().to(device))
            with pytest.raises(refusal.error):
                spoilt.forward()


@pytest.mark.usefixtures("strict_checks")  # without which CUDA does not raise
@for_operators(lambda operator: operator.has_image_column)
def test_after_a_bad_image_index(operator, device):
    call = operator.sample().to(device)
    spoilt = call.map(torch.clone)
    spoilt.boxes[-1, 0] = 99
    with leaving_no_trace_on(call), pytest.raises(IndexError, match="image index"):
        spoilt.results()


def stretched(tensor, axis, size):
    return tensor.narrow(axis, 0, 1).expand(*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])


def with_result_beyond_any_memory(call):
    """Valid arguments that take no memory, and whose result passes the 2**48 bytes that a process can address."""
    if call.name == "roi_score_reshape":
        return call.replace(num_images=2**24, max_boxes=2**24)
    if call.name == "paste_masks":
        return call.replace(image_size=2**24)
    if call.name == "decode_keypoints":
        call = call.map(lambda tensor: stretched(tensor, 0, 2**26))
        return call.map_features(lambda maps: stretched(maps, 1, 2**24))
    if call.name == "box_iou":
        return call.map(lambda boxes: stretched(boxes, 0, 2**24)).replace(aligned=False)
    if call.name == "padded_nms":
        return call.map(lambda tensor: stretched(tensor, 0, 2**20)).replace(max_kept=2**28)
    if "boxes" not in call.tensors:
        return call.map(lambda tensor: stretched(tensor, 0, 2**46 if call.name == "roi_score_pool" else 2**40))
    call = call.map(lambda tensor: stretched(tensor, 0, 2**26), list(call.tensors)[1:])
    return call.map_features(lambda maps: stretched(maps, 1, maps.shape[1] * 2**18))


@for_operators(lambda operator: not operator.waits)
def test_after_a_result_that_no_memory_holds(operator, device):
    call = operator.sample().to(device)
    with leaving_no_trace_on(call), pytest.raises(RuntimeError, match=r"(?i)(tried|can't) (to )?allocate"):
        with_result_beyond_any_memory(call).forward()


@contextmanager
def room_on_the_gpu(size):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def fits(run, room):
    try:
        with room_on_the_gpu(room):
            run()
    except torch.OutOfMemoryError:
        return False
    return True


@on_cuda
@for_operators(lambda operator: operator.refusals)
def test_after_running_out_of_memory_midway(operator, device):
    """As the room grows, the failure moves from the result to the scratch memory and the gradients."""
    call = operator.sample(channels=64, count=200).to(device)
    gradient = incoming_gradient(call.outputs()[0]).to
    expected = call.results(gradient)
    gc.collect()
    torch.cuda.synchronize()
    # The allocator has no spare blocks for another stream, so the first try must fail.
    with torch.cuda.stream(torch.cuda.Stream()):
        for room in range(0, 256 * MEGABYTE, 2 * MEGABYTE):
            if fits(lambda: call.results(gradient), room):
                break
            assert all(map(torch.equal, call.results(gradient), expected)), f"after a failure with {room} bytes"
        else:
            pytest.fail("the call never fitted")
    torch.cuda.synchronize()
    assert room > 0
