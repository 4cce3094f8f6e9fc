"""Loads the compiled library, after checking that it was built for the torch in use."""

import importlib
import importlib.metadata
import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import torch

from roi_ops._version import __version__

_PACKAGE = Path(__file__).resolve().parent
_OFFICIAL_RELEASE = re.compile(r"\d+\.\d+\.\d+(\+(cpu|cu\d+|rocm[\d.]+|xpu))?")
_COMMIT = re.compile(r"[0-9a-f]{7,}")


def _source() -> list[str]:
    """The arguments with which an installer finds this package's source again."""
    if (_PACKAGE.parent / "csrc").is_dir() and (_PACKAGE.parent / "setup.py").is_file():
        return ["-e", str(_PACKAGE.parent)]
    try:
        origin = json.loads(importlib.metadata.distribution("roi_ops").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        origin = {}
    if "vcs_info" in origin:
        return [f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"]
    if "url" in origin and not origin["url"].endswith(".whl"):
        return [origin["url"]]
    return ["PATH_TO_THE_ROI_OPS_SOURCE"]


def _rebuild_commands() -> list[list[str]]:
    tools = ["setuptools>=77", "ninja"]
    build = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--force-reinstall", *_source()]
    pip = [sys.executable, "-m", "pip", "install"]
    if list(importlib.metadata.distributions(name="pip")):
        return [pip + tools, pip + build]
    if shutil.which("uv"):
        uv = ["uv", "pip", "install", "--python", sys.executable]
        return [uv + tools, [*uv, "--no-config", *build]]  # a project's match-runtime fails under --no-deps
    return [[sys.executable, "-m", "ensurepip"], pip + tools, pip + build]


def _refusal(cause: str) -> ImportError:
    lines = [f"{cause}. Build it for this torch with:", *map(shlex.join, _rebuild_commands())]
    return ImportError("\n  ".join(lines))


def _other_torch(facts: dict[str, Any]) -> tuple[str, str] | None:
    """The torch that the library was built for and the one in use, if they differ."""
    built, found = facts["torch"], str(torch.__version__)
    same_release = built.partition("+")[0] == found.partition("+")[0]
    same_cuda = facts["cuda"] is None or facts["cuda"].split(".")[0] == (torch.version.cuda or "").split(".")[0]
    if not (same_release and same_cuda):
        return built, found
    if _OFFICIAL_RELEASE.fullmatch(built) and _OFFICIAL_RELEASE.fullmatch(found):
        return None
    # Nightly, container and source builds share versions. Those made outside a git checkout know no commit.
    built_commit, found_commit = facts.get("torch_commit") or "", torch.version.git_version or ""
    if _COMMIT.fullmatch(built_commit) and _COMMIT.fullmatch(found_commit):
        built, found = f"{built} (commit {built_commit})", f"{found} (commit {found_commit})"
        return None if built_commit == found_commit else (built, found)
    return None if built == found else (built, found)


def _load() -> tuple[Any, dict[str, Any]]:
    # Checked first, because a library built for another torch can crash as it loads.
    try:
        facts = json.loads((_PACKAGE / "_build.json").read_text())
    except FileNotFoundError:
        raise _refusal("roi_ops has not been built") from None
    if other := _other_torch(facts):
        built, found = other
        raise _refusal(f"roi_ops was built for torch {built}, but torch {found} is installed")
    try:
        return importlib.import_module("roi_ops._C"), facts
    except ImportError as error:
        raise _refusal(f"the library of roi_ops does not load ({error})") from error


_extension, _facts = _load()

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
