"""Hands a call that roi_ops cannot serve, or whose code a program has patched, to the library that it stands in for.

The other libraries' region kernels check little, and crash on some of what we refuse. So a ValueError or IndexError of
ours stands, and the values that only we refuse are listed in `region_obstacle`.
"""

import importlib
import logging
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from roi_ops import _library
from roi_ops._library import MAX_BINS, MAX_COUNT, MAX_MAP_SIDE, MAX_MAPS, MAX_SAMPLING_RATIO
from roi_ops._torch import tracing
from roi_ops.compat import _patches
from roi_ops.compat._settings import whole

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")
_Guard = Callable[[Callable[..., Any]], Callable[..., Any]]
_Errors = tuple[type[Exception], ...]

_log = logging.getLogger("roi_ops")
_reported: set[tuple[str, str]] = set()

# Every library checks these for itself: types, dtypes, and whether it has a kernel.
SAFE_REFUSALS: _Errors = (TypeError, NotImplementedError)
_THEIR_REFUSALS: _Errors = (
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    RuntimeError,
    AssertionError,
    ArithmeticError,
)


class BadRowError(IndexError):
    """A row of boxes must not reach the original."""


def run_while_compiling(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without its slow import of the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@run_while_compiling
def report(name: str, cause: str, details: str = "") -> bool:
    if (name, cause) not in _reported:
        _reported.add((name, cause))
        _log.warning("the original %s runs in place of roi_ops, because %s%s", name, cause, details)
    return True


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Whether code such as ``sm_86`` or ``compute_90a`` suits a GPU."""
    kind, _, version = architecture.partition("_")
    built = divmod(int(version.rstrip("af")), 10)
    if version.endswith("a"):
        return built == capability
    return built <= capability and (built[0] == capability[0] or (kind == "compute" and not version.endswith("f")))


_served_devices: dict[torch.device, bool] = {}


@run_while_compiling
def _has_kernels(device: torch.device) -> bool:
    if device not in _served_devices:
        built = _library.build_info()["cuda_architectures"] if device.type == "cuda" else []
        if built and torch.cuda.is_available():
            capability = torch.cuda.get_device_capability(device)
            _served_devices[device] = any(_runs_on(architecture, capability) for architecture in built)
        else:  # a fake tensor needs no GPU
            _served_devices[device] = bool(built) or device.type in ("cpu", "meta")
    return _served_devices[device]


def obstacle(input: object) -> str | None:
    """Why no operator of ours should be tried on this input, if there is a reason."""
    if tracing.is_tracing() and torch.onnx.is_in_onnx_export():
        return "the ONNX exporter with dynamo=False knows no operator of roi_ops"
    if not isinstance(input, Tensor):
        return None
    kind = type(input)
    dispatches = kind is not Tensor and kind.__torch_dispatch__ is not Tensor.__torch_dispatch__
    if dispatches and not kind.__module__.startswith("torch._subclasses"):  # the tracers' own take any operator
        return f"a {kind.__name__} may know no operator of roi_ops"
    if not input.is_cpu and not _has_kernels(input.device):
        return f"this build has no kernels for {input.device}"
    return None


@run_while_compiling
def is_exporting() -> bool:
    """If torch 2.10 traced this question, it would say yes under torch.compile too."""
    return torch.compiler.is_exporting()


def trace_obstacle() -> str | None:
    """For NMS, IoU and pasting, of which torchvision has versions made for traces and the older ONNX exporter."""
    if not tracing.is_tracing():
        return None
    return "the model is being exported to ONNX" if torch.onnx.is_in_onnx_export() else "torch.jit is tracing the model"


def _has_no_rows(boxes: Any) -> bool:
    tables = boxes if isinstance(boxes, (list, tuple)) else [boxes]
    return all(isinstance(table := getattr(own, "tensor", own), Tensor) and table.numel() == 0 for own in tables)


def _map_obstacle(input: object, boxes: object, reads_empty_maps: bool) -> str | None:
    # Asking for a traced size would constrain it.
    if type(input) is not Tensor or torch.compiler.is_compiling() or tracing.is_tracing():
        return None
    if 0 < input.numel() <= MAX_MAP_SIDE or input.dim() != 4 or input.is_nested:
        return None
    images, channels, height, width = input.shape
    if max(images, channels) > MAX_COUNT or max(height, width) > MAX_MAP_SIDE:
        return "the map is past our limits"
    if height * width == 0 and (not reads_empty_maps or _has_no_rows(boxes)):
        return "the map has no pixels"
    return None


def _number(value: Any) -> Any:
    """Python's form of a setting from numpy. A tensor is not read, as that could wait for its device."""
    return (
        value if isinstance(value, (int, float, tuple, list, Tensor)) or not hasattr(value, "ndim") else value.tolist()
    )


def region_obstacle(
    maps: Any,
    boxes: object,
    output_size: Any,
    spatial_scale: Any = 1.0,
    sampling_ratio: Any = 0,
    *,
    divides_by_bins: bool = False,
    reads_empty_maps: bool = True,
) -> str | None:
    """As `obstacle`, for a map or a list of them. The keywords say on what the original would crash.

    A compiled graph cannot catch the operators' refusals, so they are foreseen here.
    """
    maps = maps if isinstance(maps, (list, tuple)) else (maps,)
    for input in maps:
        if cause := obstacle(input) or _map_obstacle(input, boxes, reads_empty_maps):
            return cause
    if len(maps) > MAX_MAPS:
        return f"the pyramid has more than {MAX_MAPS} maps"
    return _settings_obstacle(output_size, spatial_scale, sampling_ratio, divides_by_bins)


def is_past_limits(output_size: Any, spatial_scale: Any, sampling_ratio: Any) -> bool:
    """Whether only roi_ops refuses these. A constructor then accepts them, as the other libraries' do."""
    return _settings_obstacle(whole(output_size), spatial_scale, sampling_ratio, divides_by_bins=True) is not None


def _settings_obstacle(output_size: Any, spatial_scale: Any, sampling_ratio: Any, divides_by_bins: bool) -> str | None:
    bins, scale, ratio = _number(output_size), _number(spatial_scale), _number(sampling_ratio)
    sides = bins if isinstance(bins, (list, tuple)) else (bins,)
    unusual = len(sides) > 2  # torchvision reads the first two
    for side in sides:
        if isinstance(side, int) and not 0 < side <= MAX_BINS:
            if side < 0 or (side == 0 and divides_by_bins):
                return None
            unusual = True
    if unusual:
        return "output_size is past our limits"
    if isinstance(ratio, (int, float)) and ratio > MAX_SAMPLING_RATIO:
        return "sampling_ratio is past our limits"
    if isinstance(scale, (int, float)) and -math.inf < scale <= 0:
        return "spatial_scale is not positive"
    return None


def serve(
    name: str,
    ours: Callable[..., _Result],
    original: Callable[..., _Result],
    cause: str | None,
    *arguments: Any,
    refusals: _Errors = SAFE_REFUSALS,
) -> _Result:
    """Calls `ours`, or `original` first if there is a `cause`, and the other if that refuses.

    If both do, the error is ours, which names the argument.
    """
    if cause is not None:
        try:
            result = original(*arguments)
        except (torch.OutOfMemoryError, BadRowError):
            raise
        except _THEIR_REFUSALS:
            return ours(*arguments)
        report(name, cause)
        return result
    try:
        return ours(*arguments)
    except refusals as refusal:
        try:
            result = original(*arguments)
        except (torch.OutOfMemoryError, BadRowError):
            raise
        except _THEIR_REFUSALS:
            raise refusal  # noqa: B904 (neither error is the cause of the other)
        report(name, f"of a {type(refusal).__name__}", f": {refusal}")
        return result


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _original_class(name: str) -> Any:
    file, _, class_name = name.rpartition(".")
    try:
        library = sys.modules[file] if file in sys.modules else importlib.import_module(file)
    except ImportError as error:  # a pickle also loads where the library is absent
        raise NotImplementedError(f"{name} cannot be imported") from error
    # A program may have put a subclass under the name, for the modules that it builds later.
    found = getattr(library, class_name)
    for kind in found.__mro__:
        if full_name(kind) == name:
            return kind
    return found


@run_while_compiling
def _patch_in(name: str, method: str) -> str | None:
    file, _, class_name = name.rpartition(".")
    if not isinstance(getattr(sys.modules.get(file), class_name, None), type):  # then nothing can have patched it
        return None
    kind = _original_class(name)
    is_original = full_name(kind) == name and method in vars(kind)
    return _patches.find(kind, f"{class_name}.{method}", file.partition(".")[0]) if is_original else None


def patch_of(module: Any, method: str = "forward") -> str | None:
    """Describes a patch to what a swapped module's original would run, if there is one."""
    name = getattr(module, "_original", "")
    return _patch_in(name, method) if name else None


def agree(ours: Callable[..., Tensor], original: Callable[..., Tensor], *arguments: Any) -> bool:
    """Whether both give about the same for made-up arguments."""
    try:
        torch.testing.assert_close(original(*arguments), ours(*arguments), rtol=1e-3, atol=1e-3)
    except Exception:  # edited code can fail in any way
        return False
    return True


def unswapped(module: Any) -> Any:
    """A module of the original's class that shares all attributes with a swapped one."""
    twin = object.__new__(_original_class(module._original))
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


def call_patched(module: Any, patch: str, *arguments: Any, guard: _Guard = lambda original: original) -> Tensor:
    """Runs the original's `forward`. Its errors stand, since ours would ignore the patch."""
    report(module._original, patch)
    kind = _original_class(module._original)
    result: Tensor = guard(partial(kind.forward, module if isinstance(module, kind) else unswapped(module)))(*arguments)
    return result


def serve_swapped(
    module: Any,
    ours: Callable[..., Tensor],
    cause: str | None,
    *arguments: Any,
    refusals: _Errors = SAFE_REFUSALS,
    guard: _Guard = lambda original: original,
) -> Tensor:
    """`serve` for a module whose `_original` names the class that it had before `accelerate`."""
    if patch := patch_of(module):
        return call_patched(module, patch, *arguments, guard=guard)

    def original(*arguments: Any) -> Tensor:
        result: Tensor = _original_class(module._original).forward(module, *arguments)
        return result

    return serve(module._original, ours, guard(original), cause, *arguments, refusals=refusals)


class Swappable:
    """A module that `accelerate` can make from another."""

    _original = ""  # the class before `accelerate`, by name, so that a pickle does not need its library

    def __prepare_scriptable__(self) -> Any:
        """A scripted module has no fallback, so it has to choose now."""
        return unswapped(self) if patch_of(self) else self
