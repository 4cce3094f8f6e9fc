"""Stops a build that cannot succeed with one sentence, before anything is compiled."""

import importlib.util
import os
import platform
import re
import shlex
import subprocess
import sys

LEAST_TORCH = (2, 10)
# Newer versions of torch are compiled with -std=c++20, which GCC 9 lacks.
LEAST_COMPILERS = {"GCC": 10, "Clang": 12}


def system_obstacle() -> str | None:
    system = platform.system().replace("Darwin", "macOS")
    if system != "Linux":
        return f"roi_ops supports only Linux, on the CPU and on NVIDIA GPUs, but this is {system}."
    return None


def torch_obstacle() -> str | None:
    if importlib.util.find_spec("torch") is None:
        return (
            "roi_ops is compiled against your own torch, which this build cannot see: run "
            "`pip install torch 'setuptools>=77' ninja`, then `pip install --no-build-isolation SOURCE` "
            "(with uv, `uv pip install`; docs/building.md has the settings for a uv project)."
        )
    import torch

    if tuple(map(int, torch.__version__.split(".")[:2])) < LEAST_TORCH:
        return f"roi_ops needs torch {LEAST_TORCH[0]}.{LEAST_TORCH[1]} or newer, but {torch.__version__} is installed."
    return None


def compiler_obstacle() -> str | None:
    compiler = os.environ.get("CXX", "c++")  # as torch chooses it
    supported = " or ".join(f"{name} {least}+" for name, least in LEAST_COMPILERS.items())
    advice = f"roi_ops needs {supported}, chosen with CXX, but `{compiler}`"
    try:
        macros = subprocess.check_output([*shlex.split(compiler), "-dM", "-E", "-x", "c++", os.devnull], text=True)
    except (OSError, subprocess.CalledProcessError):
        return f"{advice} does not run."
    # Clang first, since it also calls itself GCC 4.
    for name, macro in [("Clang", "__clang_major__"), ("GCC", "__GNUC__")]:
        if major := re.search(rf"#define {macro} (\d+)", macros):
            return f"{advice} is {name} {major[1]}." if int(major[1]) < LEAST_COMPILERS[name] else None
    return f"{advice} is neither."


def check() -> None:
    if obstacle := system_obstacle() or torch_obstacle() or compiler_obstacle():
        sys.exit(obstacle)
