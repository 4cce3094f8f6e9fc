"""Settings as configuration files give them."""

from typing import Any

from roi_ops import _arguments as check


def whole(value: Any) -> Any:
    """Ints in place of floats that are whole. Anything else stays, to be checked by the function that gets it."""
    if type(value) is int:
        return value
    value = check.entries(value)
    if isinstance(value, (list, tuple)):
        return [whole(entry) for entry in value]
    return int(value) if isinstance(value, float) and value % 1 == 0 else value
