from hypothesis import HealthCheck, given, settings


def for_all(strategy, examples):
    """Run the decorated function at once on that many draws, which are the same in every run."""
    seeded = settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    return lambda check: seeded(given(strategy)(check))()
