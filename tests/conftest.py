from collections import Counter

import pytest
import torch

pytest.register_assert_rewrite("harness")

from harness.devices import CUDA  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, metavar="N", help="cases for each test of tests/properties")
    parser.addoption("--seed", type=int, default=0, metavar="N", help="which cases those are")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: compiles, exports, starts a process or needs gigabytes")
    config.addinivalue_line("markers", "kernels: is run again under each instruction set of the processor")
    config.addinivalue_line("filterwarnings", r"ignore:`torch\.jit\.\w+` is deprecated")


def pytest_terminal_summary(terminalreporter):
    outcomes = Counter()
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        outcomes.update(dict(report.user_properties).get("hostile calls", {}))
    if outcomes:
        shares = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
        terminalreporter.write_line(f"{outcomes.total()} hostile calls: {shares}")


@pytest.fixture
def examples(request):
    """The value of --examples, or else the module's DEFAULT_EXAMPLES."""
    return request.config.getoption("examples") or request.module.DEFAULT_EXAMPLES


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def default_environment(monkeypatch):
    monkeypatch.delenv("ROI_OPS_CHECK", raising=False)
    monkeypatch.delenv("ROI_OPS_FORCE", raising=False)
    monkeypatch.delenv("ROI_OPS_LOG", raising=False)
    torch.manual_seed(0)


@pytest.fixture
def strict_checks(default_environment, monkeypatch):
    monkeypatch.setenv("ROI_OPS_CHECK", "1")
