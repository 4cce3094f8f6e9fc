"""Decides whether a build has CUDA, and finds its toolkit: the system's, or that of NVIDIA's wheels.

Run as a module, it prints the requirement that pip still has to install, if there is one.
"""

import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import torch
from torch.utils import cpp_extension

FIRST_IN_WHEELS = 13  # the wheels of CUDA 12 lack nvcc itself
# 8.0 also runs on 8.6 and 8.9, and the driver compiles the PTX for any later GPU that has no code here.
PORTABLE_ARCHITECTURES = ["7.5", "8.0", "9.0+PTX", "10.0", "12.0"]


def major() -> str:
    return str(torch.version.cuda).partition(".")[0]


def ask_nvcc(home: Path, option: str) -> str:
    return subprocess.check_output([home / "bin/nvcc", option], text=True)


def find() -> Path | None:
    """A toolkit of torch's major version of CUDA, which the driver is thus known to run."""
    system = [Path(cpp_extension.CUDA_HOME)] if cpp_extension.CUDA_HOME else []
    for home in system + [Path(folder, f"nvidia/cu{major()}") for folder in sys.path]:
        if (home / "bin/nvcc").exists() and f"release {major()}." in ask_nvcc(home, "--version"):
            return home
    return None


def requirement() -> str | None:
    """The wheels of the toolkit that torch was built with. Those of another would replace torch's own runtime."""
    if torch.version.cuda is None or int(major()) < FIRST_IN_WHEELS:
        return None
    return f"cuda-toolkit[nvcc,cccl,crt,nvvm]=={torch.version.cuda}.*"


def obstacle() -> tuple[str, str] | None:
    """Why CUDA cannot be built, if it cannot, and what mends that."""
    if torch.version.cuda is None:
        kind = "was for ROCm" if torch.version.hip else "had no CUDA"
        return f"torch {kind}", "roi_ops supports only the CPU and NVIDIA GPUs, which need a torch with CUDA."
    if find() is not None:
        return None
    cause = f"no nvcc of CUDA {major()} was found"
    if wheels := requirement():
        return cause, f"Install it with:\n  {shlex.join([sys.executable, '-m', 'pip', 'install', wheels])}"
    return cause, (
        f"No wheel has it. Install NVIDIA's CUDA Toolkit {torch.version.cuda} and set CUDA_HOME to its folder, "
        f"or install a torch for CUDA {FIRST_IN_WHEELS}."
    )


def reason_for_cpu_only() -> str | None:
    """None if the build has CUDA. Where CUDA is wanted and cannot be built, it stops the build."""
    forced = os.environ.get("FORCE_CUDA")
    if forced == "0":
        return "FORCE_CUDA was 0"
    if (found := obstacle()) is None:
        return None
    cause, remedy = found
    if forced == "1" or (torch.version.cuda is not None and torch.cuda.is_available()):
        sys.exit(f"roi_ops cannot build its CUDA kernels, because {cause}. {remedy}\nFORCE_CUDA=0 builds without them.")
    warnings.warn(f"building roi_ops for the CPU only, because {cause}. {remedy}", stacklevel=1)
    return cause


def architectures(home: Path) -> list[str]:
    """Those of TORCH_CUDA_ARCH_LIST, or else of the GPUs present, or else the portable ones that this nvcc has."""
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST") or "native"
    if wanted == "native" and not torch.cuda.is_available():
        known = re.findall(r"compute_(\d+)", ask_nvcc(home, "--list-gpu-arch"))
        portable = [name for name in PORTABLE_ARCHITECTURES if re.sub(r"\D", "", name) in known]
        os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(portable)
    return [flag.rpartition("code=")[2] for flag in cpp_extension._get_cuda_arch_flags()]


if __name__ == "__main__":
    if os.environ.get("FORCE_CUDA") != "0" and requirement() and find() is None:
        print(requirement())
