"""Compiles the engines, the binding that ties them to this torch, and the Python module.

FORCE_CUDA=1 insists on CUDA and FORCE_CUDA=0 leaves it out. ROI_OPS_SANITIZE=1 adds AddressSanitizer and UBSan, for
.ci/sanitize.
"""

import hashlib
import json
import os
import platform
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from setuptools import Extension
from torch.utils import cpp_extension

from build_support import toolkit

ROOT = Path(__file__).resolve().parents[1]
ENGINES, BINDING, MODULE = "roi_ops.libroi_ops_engines", "roi_ops.libroi_ops", "roi_ops._C"

WITHOUT_CUDA = toolkit.reason_for_cpu_only()
CUDA_HOME = None if WITHOUT_CUDA else toolkit.find()
if CUDA_HOME:
    cpp_extension.CUDA_HOME = str(CUDA_HOME)
ARCHITECTURES = toolkit.architectures(CUDA_HOME) if CUDA_HOME else []

# Contraction would move coordinates across floor, ceil and border tests; the engines fuse their sums explicitly.
CXX_FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-fvisibility=hidden"]
# The vector headers of ATen and GCC raise the first three warnings, and Clang does not know the second.
CXX_FLAGS += ["-Wno-unknown-pragmas", "-Wno-maybe-uninitialized", "-Wno-uninitialized", "-Wno-unknown-warning-option"]
NVCC_FLAGS = ["-O3", "-fmad=false", "-Xcompiler=-ffp-contract=off,-fvisibility=hidden"]
# Only libtorch.so leads to torch's CUDA library, and it looks unused.
BINDING_LIBRARIES = ["-lroi_ops_engines", "-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"]
# The binding finds its libraries when it is copied among them, or in site-packages. Elsewhere the program loads them.
BINDING_LINK_FLAGS = ["-Wl,-soname,libroi_ops.so", "-Wl,-rpath,$ORIGIN:$ORIGIN/../torch/lib", *BINDING_LIBRARIES]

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


@dataclass
class Job:
    """One run of a compiler. It takes several sources as one, so that torch's headers are parsed once for all."""

    name: str
    sources: list[str]
    flags: list[str]

    def cost(self) -> tuple[bool, int]:
        """A guess, so that the longest jobs can start first."""
        return self.name == "cuda", sum((ROOT / source).stat().st_size for source in self.sources)

    def own_flags(self) -> list[str]:
        """Those that go with its last source."""
        return self.flags + [flag for other in self.sources[:-1] for flag in ("-include", other.removeprefix("csrc/"))]


def engine_jobs() -> list[Job]:
    """In the order in which they are linked."""
    cuda_host = files("*/cuda/**/*.cpp") if CUDA_HOME else []
    jobs = [Job("host", files("*/plan.cpp", "*/plan/*.cpp") + cuda_host, [])]
    per_instruction_set = files("*/cpu.cpp", "*/cpu/**/*.cpp")
    for name, flags in INSTRUCTION_SETS.items():
        defines = [f"-DCPU_CAPABILITY={name}", f"-DCPU_CAPABILITY_{name}"]
        jobs += [Job(name, [source], flags + defines) for source in per_instruction_set]
    return jobs + [Job("cuda", [source], []) for source in files("**/*.cu") if CUDA_HOME]


def binding_jobs() -> list[Job]:
    cuda = [f'-DROI_OPS_WITHOUT_CUDA="{WITHOUT_CUDA}"' if WITHOUT_CUDA else "-DROI_OPS_WITH_CUDA"]
    defines = cuda + (["-DROI_OPS_WITH_AVX"] if "AVX2" in INSTRUCTION_SETS else [])
    return [Job("binding", files("binding/*.cpp"), defines), Job("ops", files("*/ops.cpp", "*/ops/**/*.cpp"), defines)]


def binding_sources() -> list[str]:
    return [source for job in binding_jobs() for source in job.sources] + files("**/*.h")


class Build(cpp_extension.BuildExtension):
    """Runs the jobs of both libraries in one pool, and records how to build the binding for another torch."""

    build_temp: str

    def finalize_options(self) -> None:
        super().finalize_options()
        # Objects are kept, also under pip, and apart for each torch. ninja alone decides which are out of date.
        self.build_temp = str(ROOT / f"build/torch{torch.__version__}")
        self.force = True
        self.parallel = None  # each extension links to the one before

    def get_ext_filename(self, ext_name: str) -> str:
        # A linker looks for the plain name. setuptools asks both with and without the package.
        if ext_name.rpartition(".")[2].startswith("lib"):
            return ext_name.replace(".", os.sep) + ".so"
        return str(super().get_ext_filename(ext_name))  # type: ignore[no-untyped-call]

    def build_extension(self, ext: Any) -> None:
        ext.library_dirs.append(str(Path(self.get_ext_fullpath(ENGINES)).parent))
        if ext.name == MODULE:
            super().build_extension(ext)
            return
        if ext.name == ENGINES:
            objects = self.compile_all(ext, binding_jobs() + engine_jobs())
            self.binding_objects, objects = objects[: len(binding_jobs())], objects[len(binding_jobs()) :]
            ext.extra_link_args.append(f"-Wl,--version-script={self.write_version_script(objects)}")
        self.compiler.link_shared_object(
            objects if ext.name == ENGINES else self.binding_objects,
            self.get_ext_fullpath(ext.name),
            library_dirs=ext.library_dirs,
            extra_postargs=ext.extra_link_args + SANITIZER_FLAGS,
            target_lang="c++",
        )

    def compile_all(self, ext: Any, jobs: list[Job]) -> list[str]:
        def compile(job: Job) -> str:
            source = job.sources[-1]
            flags = ext.extra_compile_args | {"cxx": ext.extra_compile_args["cxx"] + job.own_flags()}
            folder = str(Path(self.build_temp, job.name, Path(source).with_suffix("")))
            return str(self.compiler.compile([source], folder, include_dirs=ext.include_dirs, extra_postargs=flags)[0])

        workers = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
        # Without ninja on PATH, torch switches one compiler object between nvcc and C++, which threads cannot share.
        with ThreadPoolExecutor(workers if self.use_ninja else 1) as pool:
            order = sorted(range(len(jobs)), key=lambda k: jobs[k].cost(), reverse=True)
            objects = dict(zip(order, pool.map(lambda k: compile(jobs[k]), order), strict=True))
        return [objects[k] for k in range(len(jobs))]

    def write_version_script(self, objects: list[str]) -> Path:
        """Gives the engines' symbols the hash of this build as their version, so that no other binding loads them."""
        digest = hashlib.sha256()
        for file in objects + binding_sources():
            digest.update((ROOT / file).read_bytes())
        self.identity = digest.hexdigest()[:16]
        script = Path(self.build_temp, "engines.map")
        script.write_text(f'ROI_OPS_{self.identity} {{ global: extern "C++" {{ roi_ops::*; }}; local: *; }};')
        return script

    def run(self) -> None:
        super().run()
        package = Path(self.get_ext_fullpath(MODULE)).parent
        with zipfile.ZipFile(package / "_binding.zip", "w", strict_timestamps=False) as archive:
            for source in binding_sources():
                archive.write(ROOT / source, source)
        facts = {
            "identity": self.identity,
            "torch": str(torch.__version__),
            "torch_commit": torch.version.git_version,
            "cuda": torch.version.cuda if CUDA_HOME else None,
            "cuda_architectures": ARCHITECTURES,
            "binding_jobs": {job.name: [*CXX_FLAGS, *job.own_flags(), job.sources[-1]] for job in binding_jobs()},
            "binding_link_flags": BINDING_LINK_FLAGS,
        }
        (package / "_build.json").write_text(json.dumps(facts))


def extensions() -> list[Extension]:
    folders = [str(ROOT / "csrc"), *cpp_extension.include_paths("cuda" if CUDA_HOME else "cpu")]
    # CUDA's runtime is linked in, so that the engines need none of torch's libraries.
    runtime = ["-lcudart_static", "-ldl", "-lrt", "-pthread"] if CUDA_HOME else []
    engines = Extension(
        ENGINES,
        [source for job in engine_jobs() for source in job.sources],
        include_dirs=folders,
        library_dirs=[str(CUDA_HOME / name) for name in ("lib64", "lib")] if CUDA_HOME else [],
        extra_compile_args={"cxx": CXX_FLAGS + SANITIZER_FLAGS, "nvcc": list(NVCC_FLAGS)},
        extra_link_args=["-Wl,-soname,libroi_ops_engines.so", *runtime],
    )
    binding = Extension(
        BINDING,
        [source for job in binding_jobs() for source in job.sources],
        library_dirs=cpp_extension.library_paths(),
        extra_link_args=BINDING_LINK_FLAGS,
    )
    module = Extension(
        MODULE,
        ["csrc/module.cpp"],
        include_dirs=folders,
        libraries=["roi_ops"],
        extra_compile_args={"cxx": [*CXX_FLAGS, "-O0"]},  # which builds sooner, and it is called once
    )
    return [engines, binding, module]
