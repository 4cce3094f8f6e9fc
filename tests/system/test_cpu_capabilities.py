"""The CPU kernels are compiled once for each instruction set, and a process uses only one of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import roi_ops

REQUIRED_FLAGS = {
    "DEFAULT": set(),
    "AVX2": {"avx2", "fma"},
    "AVX512": {"avx512vl", "avx512bw", "avx512dq", "fma"},
}

RUN_KERNEL_TESTS = """
import sys, pytest, roi_ops
capability = roi_ops.build_info()["cpu_capability"]
assert capability == sys.argv[1], capability
sys.exit(pytest.main(["-qx", "-n2", "-p", "no:cacheprovider", "-m", "kernels and not slow", "-k", "not cuda", "."]))
"""


def other_capabilities():
    cpuinfo = Path("/proc/cpuinfo")
    flags = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    in_use = roi_ops.build_info()["cpu_capability"]
    return [name for name, required in REQUIRED_FLAGS.items() if required <= flags and name != in_use]


def test_instruction_set_is_the_one_that_torch_uses():
    of_torch = torch.backends.cpu.get_cpu_capability()
    assert roi_ops.build_info()["cpu_capability"] == (of_torch if of_torch in REQUIRED_FLAGS else "DEFAULT")


# An empty parameter list would be reported as a skip.
if other_capabilities():

    @pytest.mark.slow
    @pytest.mark.parametrize("capability", other_capabilities())
    def test_kernels_under_another_instruction_set(capability):
        package_root = str(Path(roi_ops.__file__).parents[1])
        search_path = os.pathsep.join(filter(None, [package_root, os.environ.get("PYTHONPATH")]))
        finished = subprocess.run(
            [sys.executable, "-c", RUN_KERNEL_TESTS, capability],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"ATEN_CPU_CAPABILITY": capability.lower(), "PYTHONPATH": search_path},
            capture_output=True,
            text=True,
            check=False,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
