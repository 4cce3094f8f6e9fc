"""What `accelerate` makes of ``nn.Unfold`` and ``nn.Fold``: our modules, which fall back to torch's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from roi_ops import windows
from roi_ops.compat import _fallback

_REFUSALS = (*_fallback.SAFE_REFUSALS, ValueError)  # torch checks values too


class _FallsBack(windows._WindowModule, _fallback.Swappable):
    def _call(self, function: Callable[..., Any], *tensors: Any, **named: Any) -> Any:
        ours = partial(super()._call, function)
        if self._options() or getattr(self, "reduce", "sum") != "sum":  # which torch's modules lack
            return ours(*tensors)
        cause = _fallback.obstacle(tensors[0])
        if isinstance(tensors[0], torch.fx.Proxy):
            cause = "a graph of torch.fx would lose this fallback, and could not be scripted"
        return _fallback.serve_swapped(self, ours, cause, *tensors, refusals=_REFUSALS)


class Unfold(windows.Unfold, _FallsBack):
    """A swapped ``nn.Unfold``."""


class Fold(windows.Fold, _FallsBack):
    """A swapped ``nn.Fold``."""


def _load(module: Any, state: dict[str, Any]) -> None:
    """In the pickles of 0.1.0 and 0.2.0, a swapped module has the class of one that was constructed."""
    torch.nn.Module.__setstate__(module, state)
    if "_original" in state:
        module.__class__ = {windows.Unfold: Unfold, windows.Fold: Fold}.get(type(module), type(module))


windows.Unfold.__setstate__ = windows.Fold.__setstate__ = _load  # type: ignore[assignment]
