"""Overrides a method of torchvision, and leaves it the calls that roi_ops cannot serve."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torchvision.ops import boxes as box_ops

from roi_ops import _fallback

# What our stages do in their own way, with the functions that torchvision has there. Programs do replace these.
DECODING = {"box_coder.decode": "BoxCoder.decode", "box_coder.decode_single": "BoxCoder.decode_single"}
FILTERING = {f"box_ops.{name}": name for name in ("clip_boxes_to_image", "remove_small_boxes", "batched_nms", "nms")}
MATCHING = {f"proposal_matcher.{name}": f"Matcher.{name}" for name in ("__call__", "set_low_quality_matches_")}
SAMPLING = {"fg_bg_sampler.__call__": "BalancedPositiveNegativeSampler.__call__"}

# The originals are Python, so no value crashes them.
_REFUSALS = (*_fallback.SAFE_REFUSALS, ValueError)


def _is_unchanged(function: object, name: str) -> bool:
    library = str(getattr(function, "__module__", "")).partition(".")[0]
    named = getattr(function, "__qualname__", None) == name
    return named and library in ("torchvision", "roi_ops") and not hasattr(function, "__wrapped__")


def _find(module: Any, path: str) -> object:
    for name in path.split("."):
        module = box_ops if name == "box_ops" else getattr(module, name, None)
    return module


def _first_tensor(value: Any) -> object:
    while isinstance(value, (list, tuple, dict)) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value


class _Stage:
    """Ours on an instance. On the class it is torchvision's function, which is where TorchScript looks for it."""

    def __init__(self, method: Callable[..., Any], skipped: dict[str, str]) -> None:
        self._method, self._skipped = method, skipped

    def __set_name__(self, owner: type, name: str) -> None:
        self._base, self._name = owner.__bases__[-1], name  # torchvision's class comes last
        self._title = f"{owner.__name__}.{name}"

    def __get__(self, module: Any, kind: Any = None) -> Any:
        return getattr(self._base, self._name) if module is None else partial(self._call, module)

    def _call(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        original = getattr(self._base, self._name)
        cause = _fallback.export_obstacle()
        if cause is None and _fallback.is_exporting():
            cause = "the model is being exported"
        if cause is None:
            return self._call_eagerly(original, module, arguments, keywords)
        _fallback.report(self._title, cause)
        return original(module, *arguments, **keywords)

    @torch.compiler.disable  # type: ignore[misc, untyped-decorator]
    def _call_eagerly(self, original: Any, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Sizes here depend on the data, so a compiler would only break its graph, and compile again and again."""
        ours, theirs = (partial(method, module, *arguments, **keywords) for method in (self._method, original))
        if cause := self._obstacle(original, module) or _fallback.obstacle(_first_tensor(arguments or keywords)):
            _fallback.report(self._title, cause)
            return theirs()  # and its errors stand, since ours would ignore what was replaced
        return _fallback.serve(self._title, ours, theirs, None, refusals=_REFUSALS)

    def _obstacle(self, original: Any, module: Any) -> str | None:
        if not _is_unchanged(original, self._title):
            return "it has been replaced in torchvision's class"
        for path, name in self._skipped.items():
            if not _is_unchanged(_find(module, path), name):
                return f"{path.removesuffix('.__call__')} has been replaced"
        return None


def stage(skipped: dict[str, str]) -> Callable[[Callable[..., Any]], Any]:
    """Makes a method a `_Stage`. `skipped` lists what the original would call and the method does not."""
    return partial(_Stage, skipped=skipped)


class Staged:
    """A module that has stages."""

    def __prepare_scriptable__(self) -> "Staged":
        _fallback.report(type(self).__name__, "torch.jit is scripting the model")
        return self
