"""Gives classes and functions the name of the public module, so that pickles leave files free to move."""

from typing import Any


class _ModuleName(str):
    """Reads and pickles as the public module, but is looked up in ``sys.modules`` as the one that defines a class.

    pickle writes a class's ``__module__``, and `inspect` searches only the file of that module for the class's source.
    """

    def __init__(self, public: str) -> None:
        self.defining = public

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.defining)

    def __hash__(self) -> int:
        return hash(self.defining)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def publish(value: Any, module: str) -> None:
    if not isinstance(value, type):  # a function knows its own file
        value.__module__ = module
        return
    name, line = _ModuleName(module), vars(value).get("__firstlineno__")
    name.defining = getattr(value.__module__, "defining", value.__module__)
    value.__module__ = name
    if line is not None:  # from Python 3.13, which drops it when the module changes
        value.__firstlineno__ = line  # type: ignore[attr-defined]
