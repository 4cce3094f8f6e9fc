"""Describes this installation of roi_ops and checks it on each device, or prints what a C++ build needs to use it."""

import argparse
import platform
import shlex
import sys
from pathlib import Path

import torch

import roi_ops
from roi_ops._binding import PACKAGE
from roi_ops._library import LIBRARY

_TORCH = Path(torch.__file__).resolve().parent
# (dtype, channels, boxes). The larger ones reach the kernels whose code depends on the GPU's architecture.
_CASES = [(torch.float32, 1, 1), (torch.float32, 128, 40), (torch.float16, 128, 40)]


def _description() -> dict[str, str]:
    info = roi_ops.build_info()
    return {
        "roi_ops": f"{info['version']} in {PACKAGE}",
        "python": platform.python_version(),
        "torch": f"{torch.__version__} (built for {info['torch']})",
        "library": str(LIBRARY),
        "instruction set": f"{info['cpu_capability']} (built: {', '.join(info['cpu_capabilities'])})",
        "threads": str(torch.get_num_threads()),
        "CUDA": info["cuda"] or "not built",
        "CUDA architectures": ", ".join(info["cuda_architectures"]) or "none",
    }


def _check_known_values(device: str, dtype: torch.dtype, channels: int, count: int) -> None:
    # Each bin's four samples fall on the centres of four pixels, so it is their mean.
    ramp = torch.arange(36, dtype=dtype, device=device).view(6, 6).repeat(1, channels, 1, 1).requires_grad_()
    boxes = torch.tensor([[0.0, 1, 1, 5, 5]] * count, device=device)
    pooled = roi_ops.roi_align(ramp, boxes, 2, sampling_ratio=2, aligned=True)
    (gradient,) = torch.autograd.grad(pooled.sum(), ramp)
    expected_gradient = torch.zeros(6, 6)
    expected_gradient[1:5, 1:5] = count / 4
    for direction, found, expected in [
        ("forward", pooled, torch.tensor([[10.5, 12.5], [22.5, 24.5]])),
        ("backward", gradient, expected_gradient),
    ]:
        for plane in found.cpu().float().flatten(0, 1).unique(dim=0):
            if not torch.equal(plane, expected):
                raise ArithmeticError(
                    f"the {direction} pass gave {plane.tolist()} instead of {expected.tolist()} "
                    f"for {count} boxes on {channels} channels of {dtype}"
                )


def _report() -> bool:
    """Returns whether every device passed."""
    for name, value in _description().items():
        print(f"{name}: {value}", flush=True)
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if roi_ops.build_info()["cuda"] is None:
        for gpu in gpus:
            print(f"self-check on {gpu}: skipped, since this build is CPU-only")
        gpus = []
    passed = True
    for device in ["cpu", *gpus]:
        try:
            for case in _CASES:
                _check_known_values(device, *case)
            verdict = "passed"
        except Exception as error:  # one broken device must not hide the others
            verdict, passed = f"FAILED: {error}", False
        print(f"self-check on {device}: {verdict}", flush=True)
    return passed


def _compiler_flags() -> list[str]:
    torch_folders = [_TORCH / "include", _TORCH / "include/torch/csrc/api/include"]
    return ["-std=c++20", f"-I{PACKAGE / 'include'}", *(f"-isystem{folder}" for folder in torch_folders)]


def _linker_flags() -> list[str]:
    search = [flag for folder in (_TORCH / "lib", LIBRARY.parent) for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    names = ["torch", "torch_cpu", "c10", "roi_ops"]
    # Libraries that only register kernels look unused to the linker.
    return [*search, "-Wl,--push-state,--no-as-needed", *(f"-l{name}" for name in names), "-Wl,--pop-state"]


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m roi_ops", description=__doc__)
    # Importing the package has already done this.
    parser.add_argument("action", nargs="?", choices=["rebuild"], help="first build the binding for this torch")
    for option, text, meaning in [
        ("--cflags", shlex.join(_compiler_flags()), "the compiler's flags for roi_ops and torch"),
        ("--libs", shlex.join(_linker_flags()), "the linker's flags for roi_ops and torch"),
        ("--include-dir", str(PACKAGE / "include"), "the folder of roi_ops/roi_ops.h"),
        ("--library", str(LIBRARY), "the path of the shared library"),
    ]:
        parser.add_argument(option, dest="answers", action="append_const", const=text, help=f"print {meaning}")
    answers = parser.parse_args().answers
    if answers:
        print(*answers)
    elif not _report():
        sys.exit(1)


if __name__ == "__main__":
    _main()
