"""Makes a wheel require the torch that it was built for."""

import importlib.metadata
import re
from pathlib import Path
from typing import Any

from setuptools.command.bdist_wheel import bdist_wheel


def pinned_version(version: str) -> str:
    """Without a suffix that only names the device, which the same torch from PyPI lacks. Others tell builds apart."""
    return re.sub(r"\+(cpu|cu\d+|rocm[\d.]+|xpu)$", "", version)


class PinnedWheel(bdist_wheel):  # type: ignore[misc]
    """Pins the finished wheel alone. Installers cache a source's metadata, and a pin there would outlive its torch."""

    def write_wheelfile(self, wheelfile_base: str, *others: Any, **options: Any) -> None:
        super().write_wheelfile(wheelfile_base, *others, **options)
        # An installer compares the version in torch's metadata, which need not be torch.__version__.
        pin = f"Requires-Dist: torch=={pinned_version(importlib.metadata.version('torch'))}"
        metadata = Path(wheelfile_base, "METADATA")
        metadata.write_text(re.sub(r"(?m)^Requires-Dist: torch>=.*", pin, metadata.read_text("utf-8")), "utf-8")
