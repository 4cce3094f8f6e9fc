"""A build that cannot serve says so, with the command that mends it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import roi_ops
from roi_ops import _library

PACKAGE = Path(roi_ops.__file__).parent


def import_error_of_copy(folder, facts):
    """Import a copy of the package that has these build facts and no library."""
    copy = shutil.copytree(PACKAGE, folder / "roi_ops", ignore=shutil.ignore_patterns("*.so", "_build.json"))
    if facts is not None:
        (copy / "_build.json").write_text(json.dumps({**roi_ops.build_info(), **facts}))
    (folder / "csrc").mkdir()
    (folder / "setup.py").touch()
    # Without site hooks, an editable install cannot lend the copy its library.
    code = f"import sys; sys.path += {sys.path!r}; import roi_ops"
    run = subprocess.run([sys.executable, "-S", "-c", code], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 1
    return run.stderr.rpartition("ImportError: ")[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"torch": "2.9.0"}, f"built for torch 2.9.0, but torch {torch.__version__} is installed"),
        ({"cuda": "9.0"}, "built for torch"),
        (None, "has not been built"),
        ({}, "does not load"),
    ],
    ids=["other_torch", "other_cuda", "unbuilt", "missing_library"],
)
def test_an_unusable_build_names_the_command_that_mends_it(tmp_path, facts, cause):
    message = import_error_of_copy(tmp_path, facts)
    assert cause in message
    assert "--no-build-isolation --no-deps" in message
    assert message.strip().endswith(f"-e {tmp_path}")


@pytest.mark.parametrize(
    ("has_pip", "has_uv", "first", "install"),
    [
        (True, True, [], "{python} -m pip install"),
        (False, True, [], "uv pip install --python {python}"),
        (False, False, ["{python} -m ensurepip"], "{python} -m pip install"),
    ],
    ids=["pip", "uv", "neither"],
)
def test_the_command_uses_an_installer_that_is_there(has_pip, has_uv, first, install, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setenv("PATH", str(tmp_path))
    if has_pip:
        (tmp_path / "pip-25.0.dist-info").mkdir()
    if has_uv:
        (tmp_path / "uv").touch(0o755)
    commands = _library._refusal("").msg.replace(sys.executable, "{python}").split("\n  ")[1:]
    assert commands[:-1] == [*first, f"{install} 'setuptools>=77' ninja"]
    assert commands[-1].startswith(install)
    assert " --no-build-isolation --no-deps --no-cache-dir --force-reinstall " in commands[-1]


ONE, ANOTHER = "a" * 40, "b" * 40


@pytest.mark.parametrize(
    ("built", "built_commit", "found", "found_commit", "loads"),
    [
        ("2.10.0+cpu", ONE, "2.10.0+cu130", ANOTHER, True),
        ("2.10.0", None, "2.10.0+cpu", ONE, True),
        ("2.10.0+cpu", ONE, "2.10.0+custom", ANOTHER, False),
        ("2.11.0.dev20260101+cpu", ONE, "2.11.0.dev20260101+cu130", ONE, True),
        ("2.11.0.dev20260101+cpu", ONE, "2.11.0.dev20260101+cpu", ANOTHER, False),
        ("2.10.0a0+gitaaaaaaa", ONE, "2.10.0a0+gitbbbbbbb", ANOTHER, False),
        ("2.10.0a0+nv25.11", "Unknown", "2.10.0a0+nv25.12", "Unknown", False),
        ("2.10.0a0+nv25.11", None, "2.10.0a0+nv25.11", ONE, True),
    ],
)
def test_only_an_official_release_is_known_by_its_version(
    tmp_path, monkeypatch, built, built_commit, found, found_commit, loads
):
    facts = {"torch": built, "cuda": None} | ({"torch_commit": built_commit} if built_commit else {})
    (tmp_path / "_build.json").write_text(json.dumps(facts))
    monkeypatch.setattr(_library, "_PACKAGE", tmp_path)
    monkeypatch.setattr(torch, "__version__", found)
    monkeypatch.setattr(torch.version, "git_version", found_commit)
    if loads:
        assert _library._load()[1] == facts
    else:
        with pytest.raises(ImportError, match=r"built for torch (.+), but torch (?!\1 is).+ is installed"):
            _library._load()


@pytest.mark.slow
def test_the_import_survives_a_private_name_that_has_moved():
    code = """
import torch
del torch._subclasses.functional_tensor.FunctionalTensorMode
import roi_ops
print(roi_ops.roi_pool(torch.ones(1, 1, 2, 2), torch.zeros(1, 5), 1).item())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1.0"


def test_the_cuda_kernel_refuses_exactly_in_a_cpu_only_build():
    # Sending CPU tensors to the CUDA entry reaches it without a GPU.
    def call():
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
        return torch.ops.roi_ops.roi_score_pool.default.redispatch(keys, [torch.ones(1, 3)], 1)

    if roi_ops.build_info()["cuda"] is None:
        with pytest.raises(RuntimeError, match=r"(?s)CPU-only.*FORCE_CUDA=1 python -m pip install"):
            call()
    else:
        assert call().item() == 3


def test_build_info():
    info = roi_ops.build_info()
    assert info["version"] == roi_ops.__version__
    assert info["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert info["cpu_capability"] in info["cpu_capabilities"]
    assert bool(info["cuda_architectures"]) == (info["cuda"] is not None)
