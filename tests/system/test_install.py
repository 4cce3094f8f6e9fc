"""A build that cannot serve says so, with the command that mends it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import roi_ops
from roi_ops import _binding, _library

PACKAGE = Path(roi_ops.__file__).parent
# It takes the binding in use for the one that it links, since .ci/sdist compiles a real one. With STALL set, it writes
# a part of that and waits.
COMPILER = f"""
[[ " $* " =~ \\ -o\\ ([^ ]+) ]]
output=${{BASH_REMATCH[1]}}
head -c 9000 {_library.LIBRARY} > "$output"
if [[ $output == *.so && -v STALL ]]; then echo stalled; sleep 600; fi
cp {_library.LIBRARY} "$output"
"""


class Copy:
    """A copy of the package that was built for another torch."""

    def __init__(self, folder):
        self.package = shutil.copytree(PACKAGE, folder / "site/roi_ops", ignore=shutil.ignore_patterns("__pycache__"))
        self.cache = folder / "cache"
        self.edit_facts(torch="2.9.0")
        (folder / "compiler").write_text(COMPILER)
        self.environment = os.environ | {
            "PYTHONPATH": str(folder / "site"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "LD_LIBRARY_PATH": f"{self.package}:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "TORCH_EXTENSIONS_DIR": str(self.cache),
            "CXX": f"bash {folder / 'compiler'}",
        }

    def edit_facts(self, **facts):
        file = self.package / "_build.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | facts))

    def start(self, *arguments, **variables):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [sys.executable, "-m", "roi_ops", *arguments]
        return subprocess.Popen(command, env=self.environment | variables, start_new_session=True, **streams)

    def run(self, *arguments, succeeds, **variables):
        process = self.start(*arguments, **variables)
        output, _ = process.communicate()
        assert (process.returncode == 0) == succeeds, output
        return output


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


@pytest.mark.slow
def test_another_torch_takes_one_rebuild(copy):
    files = sorted(copy.package.rglob("*"))
    refusal = copy.run(succeeds=False)
    assert f"built for torch 2.9.0, but another, {torch.__version__}, is in use" in refusal
    assert refusal.endswith(f"{sys.executable} -m roi_ops rebuild\n")
    assert "chosen with CXX" in copy.run("rebuild", succeeds=False, CXX="/no/such/compiler")

    with copy.start("rebuild", STALL="1") as stalled:
        assert "stalled\n" in stalled.stdout
        os.killpg(stalled.pid, signal.SIGKILL)
    assert copy.run(succeeds=False) == refusal

    for process in [copy.start("rebuild") for _ in range(2)]:
        assert "self-check on cpu: passed" in process.communicate()[0]
    assert copy.run("--library", succeeds=True).startswith(str(copy.cache))
    assert sorted(copy.package.rglob("*")) == files
    copy.edit_facts(identity="of other engines")
    assert copy.run(succeeds=False) == refusal


@pytest.mark.slow
def test_an_unusable_build_names_the_command_that_mends_it(copy):
    shutil.copy(_library.LIBRARY, copy.package)
    copy.edit_facts(torch=str(torch.__version__), torch_commit=torch.version.git_version)
    engines, identity = copy.package / "libroi_ops_engines.so", _library._facts["identity"]
    engines.write_bytes(engines.read_bytes().replace(identity.encode(), identity[::-1].encode()))
    assert re.search(f"(?s)does not load.*{identity}' not found.*pip install", copy.run(succeeds=False))
    (copy.package / "_build.json").unlink()
    assert re.search("(?s)has not been built.*pip install", copy.run(succeeds=False))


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
        ("2.10.0a0+nv25.11", None, "2.10.0a0+nv25.11", None, True),
    ],
)
def test_only_an_official_release_is_known_by_its_version(monkeypatch, built, built_commit, found, found_commit, loads):
    monkeypatch.setattr(torch, "__version__", found)
    monkeypatch.setattr(torch.version, "git_version", found_commit)
    path = _binding.path({"torch": built, "torch_commit": built_commit, "identity": "0"})
    assert (path.parent == _binding.PACKAGE) == loads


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
        with pytest.raises(RuntimeError, match=r"(?s)CPU-only, because \w.*FORCE_CUDA=1 python -m pip install"):
            call()
    else:
        assert call().item() == 3


def test_build_info():
    info = roi_ops.build_info()
    assert info["version"] == roi_ops.__version__
    assert info["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert info["cpu_capability"] in info["cpu_capabilities"]
    assert bool(info["cuda_architectures"]) == (info["cuda"] is not None)
