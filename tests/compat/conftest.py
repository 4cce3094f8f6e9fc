import logging

import pytest

from roi_ops.compat import _fallback


@pytest.fixture
def log(caplog, monkeypatch):
    """The messages of roi_ops, with each warning given afresh."""
    monkeypatch.setattr(_fallback, "_reported", set())
    monkeypatch.setattr(caplog.handler, "filters", [logging.Filter("roi_ops")])
    return caplog
