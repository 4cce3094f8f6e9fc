"""The operators in DataLoader workers, after the parent has started their threads."""

import gc
from functools import partial

import pytest
from harness.checks import assert_results_identical
from harness.devices import thread_count
from harness.table import OPERATORS
from torch.utils.data import DataLoader, get_worker_info

pytestmark = pytest.mark.slow

SECONDS_UNTIL_A_WORKER_COUNTS_AS_HUNG = 300


def sample(row):
    """Large enough to be split among threads."""
    return OPERATORS[row].sample(channels=40, count=60)


def output_in_worker(row):
    assert get_worker_info() is not None
    return sample(row).outputs()


def results_in_worker(device, row):
    assert get_worker_info() is not None
    return [result.cpu() for result in sample(row).to(device).results()]


def loaded(work, start_method):
    return DataLoader(
        range(len(OPERATORS)),
        batch_size=None,
        collate_fn=work,
        num_workers=2 if start_method == "fork" else 1,  # a spawned one takes seconds to import torch
        multiprocessing_context=start_method,
        timeout=SECONDS_UNTIL_A_WORKER_COUNTS_AS_HUNG,
    )


def results_in_parent(device):
    with thread_count(3):
        return [sample(row).to(device).results() for row in range(len(OPERATORS))]


def test_forked_workers(device):
    """After a fork torch allows neither CUDA nor, where there is a GPU, autograd. Only the parent uses the device."""
    results_in_parent(device)
    expected = results_in_parent("cpu")
    gc.collect()  # a worker that collected the parent's CUDA tensors would abort
    with thread_count(3):
        for operator, output, wanted in zip(OPERATORS, loaded(output_in_worker, "fork"), expected, strict=True):
            assert_results_identical(output, wanted[: len(output)], operator.id)


def test_spawned_workers(device):
    expected = results_in_parent(device)
    in_workers = loaded(partial(results_in_worker, device), "spawn")
    for operator, results, wanted in zip(OPERATORS, in_workers, expected, strict=True):
        assert_results_identical(results, wanted, operator.id)
