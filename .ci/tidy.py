"""Runs clang-tidy on the native sources, or on those named. CUDA sources need the CUDA toolkit."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch.utils import cpp_extension

CUDA = cpp_extension.CUDA_HOME
FOLDERS = ["csrc", "examples", "tests"]


def flags(source: Path) -> list[str]:
    system = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    own = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-DTORCH_EXTENSION_NAME=_C"]
    own += ["-Icsrc", "-Isrc/roi_ops/include"]
    if CUDA:
        system += [f"{CUDA}/include", f"{CUDA}/include/cccl"]
        own.append("-DROI_OPS_WITH_CUDA")
    if source.suffix == ".cu":
        own += ["-xcuda", "--cuda-host-only", f"--cuda-path={CUDA}", "-nocudalib", "-Wno-unknown-cuda-version"]
    if source.parts[2:3] in [("cpu",), ("cpu.cpp",)]:
        own.append("-DCPU_CAPABILITY=DEFAULT")
    return own + [f"-isystem{path}" for path in system]


def needs_cuda(source: Path) -> bool:
    return source.suffix == ".cu" or "cuda" in source.parts


def passes(source: Path) -> bool:
    command = ["clang-tidy", "--quiet", str(source), "--", *flags(source)]
    run = subprocess.run(command, capture_output=True, text=True)
    print(f"clang-tidy {source}", run.stdout + run.stderr if run.returncode else "", flush=True)
    return run.returncode == 0


if __name__ == "__main__":
    found = [path for folder in FOLDERS for path in Path(folder).rglob("*.c*") if path.suffix in (".cpp", ".cu")]
    sources = [Path(name) for name in sys.argv[1:]] or [path for path in found if CUDA or not needs_cuda(path)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(not all(list(pool.map(passes, sorted(sources)))))
