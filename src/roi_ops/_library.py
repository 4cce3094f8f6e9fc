"""Loads the binding that was built for the torch in use, and through it the engines."""

import ctypes
import importlib
import json
import shlex
import sys
from typing import Any

import torch

from roi_ops import _binding
from roi_ops._version import __version__

_REINSTALL = (
    "Run this in the source folder of roi_ops, with -e before the dot for an editable install:\n"
    "  python -m pip install --no-build-isolation --no-deps --no-cache-dir --force-reinstall ."
)


def _is_asked_to_rebuild() -> bool:
    """`python -m roi_ops rebuild` imports the package before its `__main__`, and that needs the binding already."""
    return sys.argv[:1] == ["-m"] and "rebuild" in sys.argv and sys.orig_argv[-len(sys.argv)].endswith("roi_ops")


def _load() -> tuple[Any, dict[str, Any]]:
    try:
        facts = json.loads((_binding.PACKAGE / "_build.json").read_text())
    except FileNotFoundError:
        raise ImportError(f"roi_ops has not been built. {_REINSTALL}") from None
    path, remedy = _binding.path(facts), _REINSTALL
    if path.parent != _binding.PACKAGE:
        if _is_asked_to_rebuild():
            _binding.rebuild(facts)
        remedy = f"Run this, which needs only a C++ compiler:\n  {shlex.quote(sys.executable)} -m roi_ops rebuild"
        if not path.exists():
            raise ImportError(
                f"roi_ops was built for torch {facts['torch']}, but another, {torch.__version__}, is in use. {remedy}"
            )
        facts["torch"] = str(torch.__version__)
    try:
        ctypes.CDLL(str(path))
        return importlib.import_module("roi_ops._C"), facts | {"library": path}
    except (ImportError, OSError) as error:
        raise ImportError(f"the library of roi_ops does not load ({error}). {remedy}") from error


_extension, _facts = _load()

LIBRARY = _facts["library"]
MAX_BINS: int = _extension.MAX_BINS
MAX_COUNT: int = _extension.MAX_COUNT
MAX_MAPS: int = _extension.MAX_MAPS
MAX_MAP_SIDE: int = _extension.MAX_MAP_SIDE
MAX_MASK_SIDE: int = _extension.MAX_MASK_SIDE
MAX_SAMPLING_RATIO: int = _extension.MAX_SAMPLING_RATIO
FAR_AWAY: float = _extension.FAR_AWAY
window_settings_error = _extension.window_settings_error


def build_info() -> dict[str, Any]:
    """What this build of roi_ops is made for, and which CPU code it runs.

    The keys are ``version``, ``torch``, ``cuda`` (None in a CPU-only build), ``cuda_architectures``,
    ``cpu_capability`` (the instruction set in use) and ``cpu_capabilities`` (those built).
    """
    return {
        "version": __version__,
        "torch": _facts["torch"],
        "cuda": _facts["cuda"],
        "cuda_architectures": list(_facts["cuda_architectures"]),
        "cpu_capability": _extension.cpu_capability(),
        "cpu_capabilities": _extension.cpu_capabilities(),
    }
