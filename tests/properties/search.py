"""Runs a check on generated cases.

Each case is drawn from a `random.Random` of its own, whose seed is the test's name, --seed and the case's number. So it
is the same whichever tests run beside it, and whatever is installed.
"""

import random

import pytest


@pytest.fixture
def for_all(request, examples):
    """A decorator that runs a function of a `random.Random` at once, for each case."""
    seed = request.config.getoption("seed")

    def run(check):
        for number in range(examples):
            try:
                check(random.Random(f"{request.node.name} {seed} {number}"))
            except (Exception, pytest.fail.Exception) as error:
                raise AssertionError(f"case {number} of --seed {seed}: {error}") from error

    return run


def flip(rng):
    return rng.random() < 0.5


def some_of(rng, values, least, most):
    """From `least` to `most` distinct values, as far as there are so many."""
    return rng.sample(values, rng.randint(min(least, len(values)), min(most, len(values))))
