"""What becomes of an operator while an exporter decomposes its graph.

The rules hang on the tracer, as those of vmap hang on vmap, so that an eager call never meets them.
"""

import sys
from typing import Any

import torch

from roi_ops import _library, _onnx  # noqa: F401 (the first defines the operators)

# Before 2.12, AOTInductor hands a custom operator the number that a memory format has in an exported program. That
# turns contiguous_format into preserve_format, and preserve_format into no format at all.
_GARBLED_FORMATS = (torch.contiguous_format, torch.preserve_format) if torch.__version__ < (2, 12) else ()  # type: ignore[operator]


def _compiles_ahead_of_time() -> bool:
    inductor = sys.modules.get("torch._inductor.virtualized")
    return inductor is not None and inductor.V.aot_compilation is True


def _without_memory_format(operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], place: int) -> Any:
    result = operator(*arguments[:place], None, *arguments[place + 1 :], **keywords)
    if arguments[place] is torch.preserve_format:
        return result
    return result.contiguous() if isinstance(result, torch.Tensor) else tuple(part.contiguous() for part in result)


def _trace(mode: Any, operator: Any, types: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if torch.onnx.is_in_onnx_export():
        with mode:
            return _onnx.translated(operator, arguments, keywords)
    for place, value in enumerate(arguments):
        if isinstance(value, torch.memory_format) and value in _GARBLED_FORMATS and _compiles_ahead_of_time():
            with mode:
                return _without_memory_format(operator, arguments, keywords, place)
    return mode.__torch_dispatch__(operator, types, arguments, keywords)


def _register() -> None:
    try:
        from torch._subclasses.functional_tensor import FunctionalTensorMode
    except ImportError:
        # The name is private. Without it only an export to ONNX fails, on an operator that it cannot translate.
        return
    for name in _onnx.TRANSLATIONS:
        torch.library.register_torch_dispatch(f"roi_ops::{name}", FunctionalTensorMode, _trace)


_register()
