"""Overrides a method of torchvision, and leaves it the calls that roi_ops cannot serve.

On a GPU their time is the host's, so each stage makes few calls of torch, and waits for the device at most once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from roi_ops.compat import _fallback, _patches

# The parts of a module whose work a stage does in its own way, with what torchvision has there.
DECODING = {"box_coder": "BoxCoder.decode"}
DISTANCE_DECODING = {"box_coder": "BoxLinearCoder.decode"}
MATCHING = {"proposal_matcher": "Matcher.__call__"}
SAMPLING = {"fg_bg_sampler": "BalancedPositiveNegativeSampler.__call__"}

# What a detector's `forward` calls only in training mode. Programs often replace these.
TRAINING_ONLY = frozenset(
    {"assign_targets_to_anchors", "compute_loss", "select_training_samples", "torch_choice", "box_iou"}
    | {"fastrcnn_loss", "keypointrcnn_loss", "maskrcnn_loss"}
)

# The originals are Python, so no value crashes them.
_REFUSALS = (*_fallback.SAFE_REFUSALS, ValueError)


def _first_tensor(value: Any) -> object:
    while isinstance(value, (list, tuple, dict)) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value


class _Stage:
    """Ours on an instance. On the class it is torchvision's function, which is where TorchScript looks for it."""

    def __init__(self, method: Callable[..., Any], parts: dict[str, str]) -> None:
        self._method, self._parts = method, parts

    def __set_name__(self, owner: type, name: str) -> None:
        self._base, self._name = owner.__bases__[-1], name  # torchvision's class comes last
        self._title = f"{owner.__name__}.{name}"

    def __get__(self, module: Any, kind: Any = None) -> Any:
        return getattr(self._base, self._name) if module is None else partial(self._call, module)

    def _call(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        original = getattr(self._base, self._name)
        cause = _fallback.trace_obstacle()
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
        if cause := self._patch(module) or _fallback.obstacle(_first_tensor(arguments or keywords)):
            _fallback.report(self._title, cause)
            return theirs()  # and its errors stand, since ours would ignore what was replaced
        return _fallback.serve(self._title, ours, theirs, None, refusals=_REFUSALS)

    def _patch(self, module: Any) -> str | None:
        # The search starts at torchvision's class, so it passes over methods of the module, which ours call too.
        if patch := _patches.find(self._base, self._title, "torchvision"):
            return patch
        for part, name in self._parts.items():
            if patch := _patches.find(getattr(module, part, None), name, "torchvision"):
                return f"its {part} is customised: {patch}"
        return None


def stage(parts: dict[str, str]) -> Callable[[Callable[..., Any]], Any]:
    """Makes a method a `_Stage`. `parts` lists the attributes that the original would call and the method does not."""
    return partial(_Stage, parts=parts)


class Staged:
    """A module that has stages."""

    def __prepare_scriptable__(self) -> "Staged":
        _fallback.report(type(self).__name__, "torch.jit is scripting the model")
        return self
