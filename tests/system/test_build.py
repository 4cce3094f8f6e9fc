"""What a build refuses, what it leaves out, and which torch its wheel requires. .ci/sdist runs whole installs."""

import importlib.metadata
import platform
import re
import runpy
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import setuptools
import torch
from packaging.requirements import Requirement

import roi_ops
from build_support import requirements
from build_support.wheel import PinnedWheel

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


def test_a_rocm_torch_gets_a_cpu_build(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.1.0")
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.delenv("FORCE_CUDA", raising=False)
    script = str(ROOT / "build_support/extension.py")
    with pytest.warns(UserWarning, match="for the CPU only: .* is for ROCm, and roi_ops supports only the CPU and"):
        build = runpy.run_path(script)
    library = build["library"]()
    assert {Path(source).suffix for source in library.sources} == {".cpp"}
    assert sorted(library.libraries) == ["c10", "torch", "torch_cpu"]
    assert build["FACTS"]["cuda"] is None

    monkeypatch.setenv("FORCE_CUDA", "1")
    with pytest.raises(SystemExit, match="is for ROCm"):
        runpy.run_path(script)


@pytest.mark.parametrize(
    ("built", "accepted", "refused"),
    [
        ("2.10.0", "2.10.0+cpu", "2.10.1"),
        ("2.10.0+cu130", "2.10.0", "2.11.0+cu130"),
        ("2.10.0+rocm7.1", "2.10.0+cpu", "2.10.0a0"),
        ("2.11.0.dev20260101+cpu", "2.11.0.dev20260101+cu130", "2.11.0.dev20260102+cpu"),
        ("2.10.0a0+gitaaaaaaa", "2.10.0a0+gitaaaaaaa", "2.10.0a0+gitbbbbbbb"),
        ("2.10.0a0+b558c98.nv25.09", "2.10.0a0+b558c98.nv25.9", "2.10.0a0+b558c98.nv25.10"),
    ],
)
def test_a_wheel_requires_its_torch(built, accepted, refused, tmp_path, monkeypatch):
    others = ['torchvision; extra == "demo"']
    (tmp_path / "METADATA").write_text("".join(f"Requires-Dist: {each}\n" for each in ["torch>=2.10.0a0", *others]))
    command = PinnedWheel(setuptools.Distribution({"name": "roi_ops"}))
    command.ensure_finalized()
    monkeypatch.setattr(importlib.metadata, "version", {"torch": built}.get)
    command.write_wheelfile(str(tmp_path))

    pin, *rest = importlib.metadata.Distribution.at(tmp_path).requires
    assert rest == others
    assert list(Requirement(pin).specifier.filter([built, accepted, refused], prereleases=True)) == [built, accepted]


def test_the_metadata_is_static_and_has_the_package_s_version():
    lines = (ROOT / "pyproject.toml").read_text().splitlines()
    assert f'version = "{roi_ops.__version__}"' in lines
    assert not any(line.startswith("dynamic") for line in lines)


@pytest.mark.slow
def test_an_isolated_build_names_the_command_that_works(tmp_path):
    for name in ["README.md", "pyproject.toml", "setup.py"]:
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "build_support", tmp_path / "build_support")
    hook = "from setuptools import build_meta; build_meta.prepare_metadata_for_build_wheel('.')"
    code = f"import sys; sys.modules['torch'] = None; {hook}"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1
    assert "pip install --no-build-isolation" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.slow
def test_only_ops_and_binding_link_to_libtorch():
    """On the objects of the build in this checkout. The engines may use torch's headers, but none of its symbols."""
    of_torch = re.compile(r" (_Z(?:T[ISV])?NK?(?:3c10|2at|5torch|6caffe2)\w+|(?:aoti_)?torch_\w+)")
    needs = defaultdict(set)
    folder = ROOT / f"build/torch{torch.__version__}"
    for path in folder.rglob("*.o"):
        job, *_ = path.relative_to(folder).parts
        needs[job].update(of_torch.findall(subprocess.check_output(["nm", "--undefined-only", path], text=True)))
    assert needs.pop("ops")
    assert needs.pop("binding")
    info = roi_ops.build_info()
    assert needs.keys() >= {"host", *info["cpu_capabilities"], *(["cuda"] if info["cuda"] else [])}
    assert {job: symbols for job, symbols in needs.items() if symbols} == {}
