"""Finds and builds the binding, libroi_ops.so, which is the one part that depends on torch's version."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

PACKAGE = Path(__file__).resolve().parent
_NAME = "libroi_ops.so"
_OFFICIAL_RELEASE = re.compile(r"\d+\.\d+\.\d+(\+(cpu|cu\d+|rocm[\d.]+|xpu))?")
_COMMIT = re.compile(r"[0-9a-f]{7,}")


def _torch_name(version: str, commit: str | None) -> str:
    """The same for torches that can share a binding."""
    release = version.partition("+")[0]
    if _OFFICIAL_RELEASE.fullmatch(version):
        return release
    # Nightly, container and source builds share versions. Those made outside a git checkout know no commit.
    return f"{release}-{commit}" if _COMMIT.fullmatch(commit or "") else version


def path(facts: dict[str, Any]) -> Path:
    """Where the binding for this torch belongs: in the package, or among torch's extensions."""
    name = _torch_name(str(torch.__version__), torch.version.git_version)
    if name == _torch_name(facts["torch"], facts["torch_commit"]):
        return PACKAGE / _NAME
    # As torch.utils.cpp_extension, which is slow to import.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch_extensions")
    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache).expanduser().absolute()
    # A binding holds the path of its engines.
    engines = hashlib.sha256(os.fsencode(PACKAGE / facts["identity"])).hexdigest()[:16]
    return root / "roi_ops" / f"torch{name}-{engines}" / _NAME


def rebuild(facts: dict[str, Any]) -> None:
    """Builds in a folder of its own and then renames, so that no process ever sees half a library.

    cpp_extension.load would need ninja, and its lock outlives a process that is killed.
    """
    from torch.utils import cpp_extension

    target, compiler = path(facts), shlex.split(cpp_extension.get_cxx_compiler())
    flags = ["-std=c++20", "-fPIC", "-DNDEBUG", "-Icsrc", *(f"-isystem{own}" for own in cpp_extension.include_paths())]
    folders = [f"-L{own}" for own in (PACKAGE, *cpp_extension.library_paths())]
    jobs = {f"{name}.o": arguments for name, arguments in facts["binding_jobs"].items()}
    print(f"Building the binding for torch {torch.__version__}, which takes about a minute.", flush=True)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as work, ThreadPoolExecutor() as pool:

            def run(*arguments: str) -> None:
                subprocess.run([*compiler, *arguments], cwd=work, check=True)

            shutil.unpack_archive(PACKAGE / "_binding.zip", work)
            list(pool.map(lambda name: run(*flags, *jobs[name], "-c", "-o", name), jobs))
            run("-shared", *jobs, "-o", _NAME, *folders, "-Xlinker", f"-rpath={PACKAGE}", *facts["binding_link_flags"])
            Path(work, _NAME).replace(target)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error if isinstance(error, OSError) else "the compiler failed"
        sys.exit(
            f"roi_ops could not build its binding: {cause}. It needs GCC 10+ or Clang 12+, chosen with CXX, and a "
            "folder to write to, chosen with TORCH_EXTENSIONS_DIR."
        )
