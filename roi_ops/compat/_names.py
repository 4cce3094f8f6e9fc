"""Errors that call an argument what the other library calls it."""

import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def renaming(function: _Function, **their_names: str) -> _Function:
    """`function`, whose refusals have each keyword's value in place of the keyword."""
    our_names = re.compile(rf"\b({'|'.join(their_names)})\b")

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (TypeError, ValueError, IndexError) as error:
            error.args = (our_names.sub(lambda name: their_names[name[0]], str(error)),)
            raise

    return cast(_Function, call)
