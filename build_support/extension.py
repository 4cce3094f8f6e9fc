"""Compiles libroi_ops.so, which holds the operators, and the Python module that loads it.

FORCE_CUDA=1 insists on CUDA and FORCE_CUDA=0 leaves it out; otherwise it is built where torch and nvcc allow.
ROI_OPS_SANITIZE=1 adds AddressSanitizer and UBSan, for .ci/sanitize.
"""

import json
import os
import platform
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from setuptools import Extension
from torch.utils import cpp_extension

ROOT = Path(__file__).resolve().parents[1]
LIBRARY, MODULE = "roi_ops.libroi_ops", "roi_ops._C"
MODULE_SOURCE = "csrc/module.cpp"
# 8.0 also runs on 8.6 and 8.9, and the driver compiles the PTX for anything newer.
PORTABLE_ARCHITECTURES = "7.5;8.0;9.0+PTX"

# Contraction would move coordinates across floor, ceil and border tests; the engines fuse their sums explicitly.
CXX_FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-fvisibility=hidden"]
# The vector headers of ATen and GCC raise the first three warnings, and Clang does not know the second.
CXX_FLAGS += ["-Wno-unknown-pragmas", "-Wno-maybe-uninitialized", "-Wno-uninitialized", "-Wno-unknown-warning-option"]
NVCC_FLAGS = ["-O3", "-fmad=false", "-Xcompiler=-ffp-contract=off,-fvisibility=hidden"]
# The library finds torch's when it is copied among them, or in site-packages. Elsewhere the program loads them.
LINK_FLAGS = ["-Wl,-soname,libroi_ops.so", "-Wl,-rpath,$ORIGIN:$ORIGIN/../torch/lib"]

SANITIZER_FLAGS: list[str] = []
if os.environ.get("ROI_OPS_SANITIZE") == "1":
    SANITIZER_FLAGS += ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    # Checks as calls, not inline, keep the build short.
    SANITIZER_FLAGS += ["-O1", "-g1", "-fno-omit-frame-pointer", "--param=asan-instrumentation-with-call-threshold=0"]

# Baseline first: of an inline function that several objects hold, the linker keeps the first copy.
INSTRUCTION_SETS: dict[str, list[str]] = {"DEFAULT": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["AVX2"] = ["-mavx2", "-mfma", "-mf16c"]
    INSTRUCTION_SETS["AVX512"] = ["-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq", "-mfma", "-mf16c"]


def files(*patterns: str) -> list[str]:
    return sorted(str(path.relative_to(ROOT)) for pattern in patterns for path in ROOT.glob(f"csrc/{pattern}"))


def cuda_obstacle() -> str | None:
    """Why CUDA cannot be built here, if it cannot."""
    if torch.version.hip is not None:
        return f"torch {torch.__version__} is for ROCm, and roi_ops supports only the CPU and NVIDIA GPUs"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} has no CUDA"
    nvcc = Path(cpp_extension.CUDA_HOME or "/usr/local/cuda", "bin", "nvcc")
    if cpp_extension.CUDA_HOME is None or not nvcc.exists():
        return "nvcc was not found; put it on PATH or set CUDA_HOME"
    release = re.search(r"release (\d+)\.", subprocess.check_output([nvcc, "--version"], text=True))
    if release and release[1] != torch.version.cuda.split(".")[0]:
        return f"nvcc is of CUDA {release[1]}, but torch was built with CUDA {torch.version.cuda}"
    return None


def builds_cuda() -> bool:
    forced = os.environ.get("FORCE_CUDA")
    if forced == "0":
        return False
    obstacle = cuda_obstacle()
    if obstacle and forced == "1":
        sys.exit(f"FORCE_CUDA=1, but {obstacle}")
    if obstacle:
        warnings.warn(f"building roi_ops for the CPU only: {obstacle}", stacklevel=1)
    return obstacle is None


def cuda_architectures() -> list[str]:
    """Those of TORCH_CUDA_ARCH_LIST, or else of the GPUs present, or else the portable ones."""
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST") or "native"
    if wanted == "native" and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = PORTABLE_ARCHITECTURES
    return [flag.rpartition("code=")[2] for flag in cpp_extension._get_cuda_arch_flags()]


WITH_CUDA = builds_cuda()
FACTS = {
    "torch": str(torch.__version__),
    "torch_commit": torch.version.git_version,
    "cuda": torch.version.cuda if WITH_CUDA else None,
    "cuda_architectures": cuda_architectures() if WITH_CUDA else [],
}


@dataclass
class Job:
    """One run of a compiler. It takes several sources as one, so that torch's headers are parsed once for all."""

    name: str
    sources: list[str]
    flags: list[str]

    def cost(self) -> tuple[bool, int]:
        """A guess, so that the longest jobs can start first."""
        return self.name == "cuda", sum((ROOT / source).stat().st_size for source in self.sources)


def library_jobs() -> list[Job]:
    """In the order in which they are linked."""
    cuda_binding = files("binding/cuda/*.cpp") if WITH_CUDA else []
    cuda_host = files("regions/cuda/**/*.cpp") if WITH_CUDA else []
    jobs = [
        Job("binding", files("binding/*.cpp") + cuda_binding, []),
        Job("ops", files("*/ops.cpp", "*/ops/**/*.cpp"), []),
        Job("host", files("core/*.cpp", "*/plan.cpp", "*/plan/*.cpp") + cuda_host, []),
    ]
    per_instruction_set = files("*/cpu.cpp", "*/cpu/**/*.cpp")
    for name, flags in INSTRUCTION_SETS.items():
        defines = [f"-DCPU_CAPABILITY={name}", f"-DCPU_CAPABILITY_{name}"]
        jobs += [Job(name, [source], flags + defines) for source in per_instruction_set]
    return jobs + [Job("cuda", [source], []) for source in files("**/*.cu") if WITH_CUDA]


class Build(cpp_extension.BuildExtension):
    """Runs all jobs of the library in one pool, whatever their flags, and records what the build is for."""

    build_temp: str

    def finalize_options(self) -> None:
        super().finalize_options()
        # Objects are kept, also under pip, and apart for each torch. ninja alone decides which are out of date.
        self.build_temp = str(ROOT / f"build/torch{FACTS['torch']}")
        self.force = True
        self.parallel = None  # the module links to the library, so it has to wait for it

    def get_ext_filename(self, ext_name: str) -> str:
        # A linker looks for the plain name. setuptools asks both with and without the package.
        if ext_name in (LIBRARY, LIBRARY.rpartition(".")[2]):
            return ext_name.replace(".", os.sep) + ".so"
        return str(super().get_ext_filename(ext_name))  # type: ignore[no-untyped-call]

    def build_extension(self, ext: Any) -> None:
        if ext.name != LIBRARY:
            ext.library_dirs = [str(Path(self.get_ext_fullpath(LIBRARY)).parent)]
            super().build_extension(ext)
            return
        jobs = library_jobs()
        workers = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
        # Without ninja on PATH, torch switches one compiler object between nvcc and C++, which threads cannot share.
        with ThreadPoolExecutor(workers if self.use_ninja else 1) as pool:
            order = sorted(range(len(jobs)), key=lambda k: jobs[k].cost(), reverse=True)
            objects = dict(zip(order, pool.map(lambda k: self.compile(ext, jobs[k]), order), strict=True))
        self.compiler.link_shared_object(
            [objects[k] for k in range(len(jobs))],
            self.get_ext_fullpath(LIBRARY),
            libraries=ext.libraries,
            library_dirs=ext.library_dirs,
            extra_postargs=ext.extra_link_args,
            target_lang="c++",
        )

    def compile(self, ext: Any, job: Job) -> str:
        *others, source = job.sources
        included = [flag for other in others for flag in ("-include", other.removeprefix("csrc/"))]
        flags = ext.extra_compile_args | {"cxx": ext.extra_compile_args["cxx"] + job.flags + included}
        folder = Path(self.build_temp, job.name, Path(source).with_suffix(""))
        objects = self.compiler.compile([source], str(folder), include_dirs=ext.include_dirs, extra_postargs=flags)
        return str(objects[0])

    def run(self) -> None:
        super().run()
        Path(self.get_ext_fullpath(MODULE)).with_name("_build.json").write_text(json.dumps(FACTS))


def library() -> Extension:
    defines = ["-DROI_OPS_WITH_AVX"] if "AVX2" in INSTRUCTION_SETS else []
    if WITH_CUDA:
        defines.append("-DROI_OPS_WITH_CUDA")
    kind: Any = cpp_extension.CUDAExtension if WITH_CUDA else cpp_extension.CppExtension
    built: Extension = kind(
        LIBRARY,
        [source for job in library_jobs() for source in job.sources],
        include_dirs=[str(ROOT / "csrc")],
        extra_compile_args={"cxx": CXX_FLAGS + SANITIZER_FLAGS + defines, "nvcc": NVCC_FLAGS + defines},
        extra_link_args=LINK_FLAGS + SANITIZER_FLAGS,
    )
    built.libraries.remove("torch_python")
    return built


def module() -> Extension:
    return Extension(
        MODULE,
        [MODULE_SOURCE],
        include_dirs=[str(ROOT / "csrc"), *cpp_extension.include_paths()],
        libraries=["roi_ops"],
        extra_compile_args={"cxx": [*CXX_FLAGS, "-O0"]},  # which builds sooner, and it is called once
        extra_link_args=["-Wl,-rpath,$ORIGIN"],
    )
