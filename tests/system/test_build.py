"""What a build refuses, what it leaves out, and which toolkit it takes. .ci/sdist runs whole installs."""

import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

import roi_ops
from build_support import requirements, toolkit

ROOT = Path(__file__).parents[2]


def refusal():
    with pytest.raises(SystemExit) as stop:
        requirements.check()
    return stop.value.code


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Sets CXX to a program that defines the given macros."""

    def choose(**macros):
        (tmp_path / "macros").write_text("".join(f"#define {name} {value}\n" for name, value in macros.items()))
        (tmp_path / "compiler").write_text(f"cat {tmp_path / 'macros'}")
        monkeypatch.setenv("CXX", f"sh {tmp_path / 'compiler'}")  # two words, as with ccache

    return choose


@pytest.mark.parametrize(("system", "name"), [("Darwin", "macOS"), ("Windows", "Windows")])
def test_another_system_is_refused_before_any_program_runs(system, name, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.delattr(subprocess, "Popen")
    assert refusal() == f"roi_ops supports only Linux, on the CPU and on NVIDIA GPUs, but this is {name}."


def test_an_old_torch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    assert refusal() == "roi_ops needs torch 2.10 or newer, but 2.9.1+cpu is installed."
    monkeypatch.setattr(torch, "__version__", "2.10.0a0+b558c98.nv25.11")
    assert requirements.torch_obstacle() is None


@pytest.mark.parametrize(("name", "macro"), [("GCC", "__GNUC__"), ("Clang", "__clang_major__")])
def test_the_least_compiler_is_the_documented_one(name, macro, compiler):
    least = requirements.LEAST_COMPILERS[name]
    assert f"{name} {least}" in (ROOT / "docs/building.md").read_text()
    compiler(**{"__GNUC__": 4, macro: least})
    assert requirements.compiler_obstacle() is None
    compiler(**{"__GNUC__": 4, macro: least - 1})
    assert refusal().endswith(f"is {name} {least - 1}.")


def test_an_unknown_or_missing_compiler_is_refused(compiler, tmp_path, monkeypatch):
    compiler()
    assert refusal().endswith("is neither.")
    monkeypatch.setenv("CXX", str(tmp_path / "missing"))
    assert refusal().endswith("missing` does not run.")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets torch's CUDA, whether there is a GPU, and the releases of the system's nvcc and of that in a wheel."""

    def install_nvcc(home, release):
        (home / "bin").mkdir(parents=True)
        later = "compute_100 compute_120" if release >= "12.8" else ""
        (home / "bin/nvcc").write_text(f"#!/bin/sh\necho release {release}, compute_75 compute_80 compute_90 {later}")
        (home / "bin/nvcc").chmod(0o755)

    def arrange(cuda, gpu=True, system=None, wheel=None):
        monkeypatch.setattr(os, "environ", {})
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
        monkeypatch.setattr(cpp_extension, "CUDA_HOME", system and str(tmp_path / "system"))
        monkeypatch.setattr(sys, "path", [str(tmp_path)])
        for folder, release in (("system", system), ("nvidia/cu13", wheel)):
            if release:
                install_nvcc(tmp_path / folder, release)

    return arrange


@pytest.mark.parametrize(("system", "folder"), [("13.1", "system"), ("12.8", "nvidia/cu13"), (None, "nvidia/cu13")])
def test_the_wheels_serve_where_the_system_has_no_fitting_toolkit(machine, tmp_path, system, folder):
    machine("13.0", system=system, wheel="13.0")
    assert toolkit.find() == tmp_path / folder
    assert toolkit.reason_for_cpu_only() is None


@pytest.mark.parametrize(
    ("cuda", "remedy"),
    [("13.0", "-m pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm]==13.0.*'"), ("12.8", "CUDA Toolkit 12.8 and set")],
)
def test_with_a_gpu_a_build_never_leaves_cuda_out_by_itself(machine, cuda, remedy):
    machine(cuda, system="11.8")
    with pytest.raises(SystemExit, match=re.escape(remedy)):
        toolkit.reason_for_cpu_only()
    os.environ["FORCE_CUDA"] = "0"
    assert toolkit.reason_for_cpu_only() == "FORCE_CUDA was 0"


@pytest.mark.parametrize(
    ("cuda", "hip", "cause"), [("13.0", None, "no nvcc"), (None, None, "had no CUDA"), (None, "7.1.0", "was for ROCm")]
)
def test_with_no_nvidia_gpu_it_may(machine, monkeypatch, cuda, hip, cause):
    machine(cuda, gpu=hip is not None)
    monkeypatch.setattr(torch.version, "hip", hip)
    with pytest.warns(UserWarning, match=f"for the CPU only, because .*{cause}"):
        build = runpy.run_path(str(ROOT / "build_support/extension.py"))
    assert {Path(source).suffix for own in build["extensions"]() for source in own.sources} == {".cpp"}
    assert cause in build["binding_jobs"]()[0].flags[0]
    os.environ["FORCE_CUDA"] = "1"
    with pytest.raises(SystemExit, match=cause):
        toolkit.reason_for_cpu_only()


@pytest.mark.parametrize(("release", "later"), [("12.6", set()), ("13.0", {"sm_100", "sm_120"})])
def test_the_default_architectures_are_those_that_nvcc_has(machine, tmp_path, release, later):
    machine(release, gpu=False, system=release)
    assert set(toolkit.architectures(tmp_path / "system")) == {"sm_75", "sm_80", "sm_90", "compute_90", *later}


def test_the_metadata_is_static_and_has_the_package_s_version():
    lines = (ROOT / "pyproject.toml").read_text().splitlines()
    assert f'version = "{roi_ops.__version__}"' in lines
    assert not any(line.startswith("dynamic") for line in lines)


@pytest.mark.slow
def test_an_isolated_build_names_the_command_that_works(tmp_path):
    for name in ["README.md", "pyproject.toml", "setup.py"]:
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "src").mkdir()
    shutil.copytree(ROOT / "build_support", tmp_path / "build_support")
    hook = "from setuptools import build_meta; build_meta.prepare_metadata_for_build_wheel('.')"
    code = f"import sys; sys.modules['torch'] = None; {hook}"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1
    assert "pip install --no-build-isolation" in run.stderr
    assert "Traceback" not in run.stderr


def test_only_the_binding_links_to_libtorch():
    """The engines may use torch's headers, but none of its symbols."""
    of_torch = re.compile(r" (_Z(?:T[ISV])?NK?(?:3c10|2at|5torch|6caffe2)\w+|(?:aoti_)?torch_\w+)")

    def needs(pattern):
        (path,) = Path(roi_ops.__file__).parent.glob(pattern)
        return of_torch.findall(subprocess.check_output(["nm", "--dynamic", "--undefined-only", path], text=True))

    assert needs("libroi_ops.so")
    assert needs("libroi_ops_engines.so") == needs(f"_C{EXTENSION_SUFFIXES[0]}") == []
