"""Notices that a program has replaced something that an original would call.

A swapped module skips its original's code, and with it every patch to that code. So this reads the original's bytecode,
and follows each name in it through the library. A name is unchanged if it holds a function or class of that very name,
which the library, torch or Python defines, or roi_ops' own version of it.
"""

import base64
import dis
import functools
import hashlib
import inspect
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

# The libraries that each one calls.
_DEPENDENCIES = {
    "detectron2": ("torchvision",),
    "mmcv": ("mmengine", "torchvision"),
    "mmdet": ("mmcv", "mmengine"),
    "mmrotate": ("mmdet", "mmcv", "mmengine"),
}
# torch's other wrappers, as of torch.compile and torch.fx, leave a function's results as they are.
_WRAPPERS_WITH_EFFECT = ("torch.amp", "torch.utils._contextlib")


def _package(module: str) -> str:
    return module.partition(".")[0]


def _home(value: Any) -> str:
    """The module that defines a value. That of a function is not its ``__module__``, which wrappers copy."""
    value = value.__func__ if inspect.ismethod(value) else value
    if inspect.isfunction(value):
        return str(value.__globals__.get("__name__"))
    return str((value if inspect.isclass(value) or inspect.isbuiltin(value) else type(value)).__module__ or "builtins")


@functools.cache
def _dotted_names(code: CodeType) -> list[list[str]]:
    """Those that start at a global, at ``self``, or after "import" at a module's name."""
    found: list[list[str]] = []
    current: list[str] = []
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            current.append(name)
        elif operation != "EXTENDED_ARG":
            name = name[-1] if "LOAD_FAST" in operation and isinstance(name, tuple) else name
            is_self = ("LOAD_FAST" in operation or operation == "LOAD_DEREF") and name == "self"
            current = ["import", name] if operation == "IMPORT_NAME" else [name]
            if is_self or operation in ("LOAD_GLOBAL", "IMPORT_NAME"):
                found.append(current)
    return found + [path for inner in code.co_consts if isinstance(inner, CodeType) for path in _dotted_names(inner)]


@functools.cache
def _was_edited(file: str, package: str) -> bool:
    """Whether a source file differs from the one that its installer recorded."""
    path = Path(file)
    site = next((folder.parent for folder in path.parents if folder.name == package), None)
    if site is None or not path.is_file():
        return False
    records = "".join(record.read_text("utf-8") for record in site.glob(f"{package}[-_]*.dist-info/RECORD"))
    entry = f"{path.relative_to(site)},sha256="
    digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).decode().rstrip("=")
    return entry in records and entry + digest not in records


class _Search:
    """A search for patches in a library. It keeps each lookup, so that later calls need only repeat those."""

    def __init__(self, library: str, ignored: frozenset[str] = frozenset()) -> None:
        self._ignored = ignored
        self._libraries = {library, *_DEPENDENCIES.get(library, ())} - {"torch"}
        self._trusted = {*self._libraries, "torch", "numpy", "packaging", *sys.stdlib_module_names}
        self._seen: set[tuple[int, str]] = set()
        self._holders: list[Any] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self.methods: set[str] = set()  # that were reached through ``self``

    def is_current(self) -> bool:
        return list(map(getattr, self._holders, self._names, itertools.repeat(None))) == self._values

    def look_up(self, holder: Any, name: str) -> Any:
        value = getattr(holder, name, None)
        if (id(holder), name) not in self._seen and (value is None or callable(value) or inspect.ismodule(value)):
            self._seen.add((id(holder), name))
            self._holders.append(holder)
            self._names.append(name)
            self._values.append(value)
        return value

    def _stands_in(self, value: Any) -> bool:
        """Whether a function of roi_ops is one of the core, or one made for these libraries."""
        package, submodule, library, *_ = f"{value.__module__}..".split(".")
        return package == "roi_ops" and (submodule != "compat" or library in self._libraries)

    def is_stock(self, value: Any, name: str) -> bool:
        """`name` may be qualified, as in "Matcher.__call__"."""
        if not callable(value):
            return _package(_home(value)) in self._trusted
        if inspect.isclass(value) and value.__module__ == "builtins":  # such as types.FunctionType, named "function"
            return True
        if name != "apply" and _is_applied_function(value):
            return self.is_stock(value, "apply") and _package(_home(value.__self__)) in self._libraries
        if name == "apply" and inspect.isfunction(value) and self._stands_in(value):  # as mmcv/stand_in.py sets it
            return True
        own_name = getattr(value, "__qualname__" if "." in name else "__name__", None)
        # What a factory makes, such as mmengine's to_2tuple, has the name of its template.
        if own_name != name and "<locals>" not in getattr(value, "__qualname__", ""):
            return False
        for layer in _layers(value):
            home = _home(layer)
            is_ours = _package(home) == "roi_ops" and self._stands_in(value)
            if home.startswith(_WRAPPERS_WITH_EFFECT) or not (is_ours or _package(home) in self._trusted):
                return False
        return True

    def in_code(self, function: Any, kind: type | None) -> Iterator[str]:
        """The patches among all that a function calls. `kind` is the class of its ``self``."""
        function = inspect.unwrap(function)
        module = _home(function)
        if not inspect.isfunction(function) or _package(module) == "roi_ops":
            return
        if _was_edited(function.__code__.co_filename, _package(module)):
            yield f"the source of {module} has been edited"
        for first, *others in _dotted_names(function.__code__):
            if self._ignored.intersection((first, *others)):
                continue
            if first == "self":
                # Other attributes are settings or parts, which only the caller can judge.
                if others and kind is not None and callable(getattr(kind, others[0], None)):
                    self.methods.add(others[0])
                    yield from self._along(kind, others[:1], kind)
            elif first == "import":
                yield from self._along(sys.modules.get(others[0]), others[1:], None)
            else:
                yield from self._along(sys.modules.get(module), [first, *others], None)

    def _along(self, holder: Any, path: list[str], kind: type | None) -> Iterator[str]:
        for name in path:
            is_new = (id(holder), name) not in self._seen
            value = self.look_up(holder, name)
            if is_new and not self.is_stock(value, name):
                yield f"{getattr(holder, '__name__', type(holder).__name__)}.{name} has been replaced"
            elif is_new:
                yield from self._inside(value.__self__ if _is_applied_function(value) else value, kind)
            if not (isinstance(value, (ModuleType, type)) or hasattr(value, "__dict__")):
                return
            holder = value

    def _inside(self, value: Any, kind: type | None) -> Iterator[str]:
        if not callable(value) or _package(_home(inspect.unwrap(value))) not in self._libraries:
            return
        if not inspect.isclass(value):
            yield from self.in_code(value, kind)
            return
        for name in ("__init__", "__call__", "forward", "backward"):
            if name in vars(value) and not _is_module_class(value):
                yield from self._along(value, [name], value)


def _is_applied_function(value: Any) -> bool:
    """mmcv and detectron2 name their functions as in ``roi_align = RoIAlignFunction.apply``."""
    return getattr(value, "__name__", None) == "apply" and inspect.isclass(getattr(value, "__self__", None))


def _is_module_class(kind: type) -> bool:
    """Originals name these only to test an instance."""
    return hasattr(kind, "named_modules")


def _layers(function: Any) -> Iterator[Any]:
    yield function
    if hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)


_clean: dict[tuple[int, str, frozenset[str]], tuple[object, _Search]] = {}


def _search(root: Any, name: str, library: str, ignored: frozenset[str]) -> _Search | str:
    """`root` is the function that should have this name, or for a qualified name a class with such a method."""
    known = _clean.get((id(root), name, ignored))
    if known is not None and known[1].is_current():
        return known[1]
    search, (owner, _, method) = _Search(library, ignored), name.rpartition(".")
    function = search.look_up(root, method) if owner else root
    if owner and _package(_home(function)) == "roi_ops":  # it stands in for the method of the library's own class
        stock = next((base for base in root.__mro__ if _package(base.__module__) == library), root)
        function = search.look_up(stock, method)
    if not (callable(function) and search.is_stock(function, name)):
        return f"{name} has been replaced"
    if patch := next(search.in_code(function, root if owner else None), None):
        return patch
    search.methods.add(method)
    _clean[id(root), name, ignored] = root, search  # holding the root keeps its id from being used again
    return search


def find(root: Any, name: str, library: str, ignored: frozenset[str] = frozenset()) -> str | None:
    """Describes a patch, if there is one, in what a library's function or method would run.

    `name` is such as "box_iou" for the function `root`, or such as "Matcher.__call__" where `root` is a class or an
    instance. An instance is also searched for methods of its own. The search does not follow the names in `ignored`.
    """
    is_instance = "." in name and not isinstance(root, type)
    search = _search(type(root) if is_instance else root, name, library, ignored)
    if isinstance(search, str):
        return search
    own = search.methods.intersection(getattr(root, "__dict__", ())) if is_instance else None
    return f"its {min(own)} has been replaced" if own else None


def has_other_forward(kind: type) -> bool:
    """Whether a library's class has been given a ``forward`` that is not its own."""
    search = _Search(_package(kind.__module__))
    return "forward" in vars(kind) and not search.is_stock(vars(kind)["forward"], f"{kind.__qualname__}.forward")
