"""`python -m roi_ops` describes the installation, and fails if the operators do."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import roi_ops


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs it in this process, and returns its exit status and its output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["roi_ops", *arguments])
        try:
            runpy.run_module("roi_ops", run_name="__main__")
        except SystemExit as stop:
            return stop.code, capsys.readouterr().out
        return 0, capsys.readouterr().out

    return run


@pytest.mark.slow
def test_it_describes_the_build_and_checks_each_device(tmp_path):
    (tmp_path / "roi_ops").symlink_to(Path(__file__).parents[2])  # a checkout of that name must not hide the package
    printed = subprocess.check_output([sys.executable, "-m", "roi_ops"], cwd=tmp_path, text=True)
    lines = dict(line.split(": ", 1) for line in printed.splitlines())
    info = roi_ops.build_info()
    assert lines["roi_ops"].startswith(roi_ops.__version__)
    assert lines["torch"].startswith(torch.__version__)
    assert lines["instruction set"].startswith(info["cpu_capability"])
    assert int(lines["threads"]) >= 1
    assert lines["CUDA architectures"] == (", ".join(info["cuda_architectures"]) if info["cuda"] else "none")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if info["cuda"] else 0)]
    for device in ["cpu", *gpus]:
        assert lines[f"self-check on {device}"] == "passed"


def refuse(pooled):
    raise RuntimeError("no kernel image")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda pooled: pooled + 0.001, "the forward pass gave"),
        (lambda pooled: 2 * pooled - pooled.detach(), "the backward pass gave"),
        (refuse, "no kernel image"),
    ],
    ids=["forward", "backward", "error"],
)
def test_a_faulty_operator_fails_the_check(spoil, reason, command, monkeypatch):
    sound = roi_ops.roi_align
    monkeypatch.setattr(roi_ops, "roi_align", lambda *arguments, **keywords: spoil(sound(*arguments, **keywords)))
    status, printed = command()
    assert status == 1
    assert f"self-check on cpu: FAILED: {reason}" in printed


def test_a_cpu_only_build_says_that_it_leaves_a_gpu_out(command, monkeypatch):
    info = roi_ops.build_info() | {"cuda": None, "cuda_architectures": []}
    monkeypatch.setattr(roi_ops, "build_info", lambda: info)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    status, printed = command()
    assert status == 0
    assert "self-check on cuda:0: skipped, since this build is CPU-only" in printed
    assert "self-check on cpu: passed" in printed


@pytest.mark.parametrize(("option", "file"), [("--include-dir", "roi_ops/roi_ops.h"), ("--library", "")])
def test_the_printed_paths_exist(option, file, command):
    status, printed = command(option)
    assert status == 0
    assert Path(printed.strip(), file).is_file()
