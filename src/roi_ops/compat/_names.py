"""The other libraries' names for arguments: in errors, and as keywords."""

import functools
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


def with_old_keywords(**new_names: str) -> Callable[[_Function], _Function]:
    """Lets a function take each keyword for its value, as old configuration files still do."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            for old, new in new_names.items():
                if old in keywords:
                    if new in keywords:
                        raise TypeError(f"{old} is the old name of {new}, so only one of them may be given")
                    keywords[new] = keywords.pop(old)
            return function(*arguments, **keywords)

        return cast(_Function, call)

    return decorate
