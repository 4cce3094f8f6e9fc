"""CPU work runs on torch's threads."""

import os
import subprocess
import sys

import pytest
import torch
from harness.checks import assert_results_identical
from harness.devices import thread_count
from harness.table import OPERATORS

import roi_ops

# A thread starts when it is first needed, so each call is allowed one more than the last.
PRINT_THREADS_STARTED = """
import os, torch, roi_ops
torch.set_num_threads(1)
maps = torch.ones(8, 64, 64, 64)
boxes = torch.tensor([[image, 4.0, 4, 60, 60] for image in range(8)] * 20)
calls = [
    lambda: roi_ops.roi_align(maps, boxes, 7),
    lambda: roi_ops.unfold(maps, 2),
    lambda: roi_ops.roi_score_pool([maps.flatten(2)], 64),
]
for count, call in enumerate(calls, 2):
    torch.set_num_threads(count)
    before = len(os.listdir("/proc/self/task"))
    call()
    print(len(os.listdir("/proc/self/task")) - before)
"""

# Prints the threads that small calls start, and then the exit status of a child after each kind of work.
PRINT_FATES_OF_CHILDREN = """
import os, signal, torch
from harness.inputs import channels_last
from harness.table import OPERATORS
torch.set_num_threads(1)
small = [operator.sample(channels=2).requiring_grad() for operator in OPERATORS]
large = [operator.sample(images=4, channels=64, count=300) for operator in OPERATORS]
large += [call.map_features(channels_last) for call in large]  # some of which ATen copies first

def run_large():
    for call in large:
        call.forward()

def run_small():
    for call in small:
        output = call.forward()
        if call.leaves and not torch.cuda.is_available():  # beside a GPU, torch refuses autograd after a fork
            output.sum().backward()

def in_a_child(work):
    if os.fork() == 0:
        signal.alarm(60)
        work()
        os._exit(0)
    print(os.wait()[1], flush=True)

run_small()
torch.set_num_threads(2)
before = len(os.listdir("/proc/self/task"))
run_small()
print(len(os.listdir("/proc/self/task")) - before, flush=True)
in_a_child(run_small)
torch.ones(2**20).exp()
in_a_child(run_small)
in_a_child(run_large)
run_large()
in_a_child(run_large)
"""

# The parent has used torch's threads, and only the child imports roi_ops.
PRINT_THREADS_OF_A_LATE_IMPORT = """
import os, signal, torch
torch.set_num_threads(2)
maps, boxes = torch.ones(8, 64, 64, 64).exp(), torch.tensor([[image, 4.0, 4, 60, 60] for image in range(8)] * 20)
if os.fork() == 0:
    signal.alarm(60)
    import roi_ops
    for count in (2, 3):
        torch.set_num_threads(count)
        before = len(os.listdir("/proc/self/task"))
        roi_ops.roi_align(maps, boxes, 7)
        print(len(os.listdir("/proc/self/task")) > before, flush=True)
    os._exit(0)
print(os.wait()[1])
"""


def assert_prints(program, expected):
    finished = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.stdout.split() == expected, finished.stderr


@pytest.mark.slow
def test_a_call_starts_the_threads_that_torch_allows():
    assert_prints(PRINT_THREADS_STARTED, ["1", "1", "1"])


@pytest.mark.slow
def test_small_work_starts_no_thread_and_a_forked_child_never_hangs():
    assert_prints(PRINT_FATES_OF_CHILDREN, ["0"] * 5)


@pytest.mark.slow
def test_a_child_that_imports_roi_ops_gets_threads_of_its_own():
    assert_prints(PRINT_THREADS_OF_A_LATE_IMPORT, ["True", "True", "0"])


@pytest.mark.parametrize("threads", [1, 3])
def test_an_error_in_a_thread_reaches_the_caller(threads):
    # Each thread tries to pack one of these images into a panel, which no memory holds.
    maps = torch.ones(()).expand(8, 8, 2**24, 2**24)
    boxes = torch.tensor([[image, 0.0, 0, 4, 4] for image in range(8)])
    call = OPERATORS[0].sample(channels=40, count=60)
    with thread_count(threads):
        before = call.results()
        with pytest.raises(RuntimeError, match="can't allocate"):
            roi_ops.roi_align(maps, boxes, 2)
        assert_results_identical(call.results(), before)
