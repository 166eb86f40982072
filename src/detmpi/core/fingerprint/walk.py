"""Follow a plug-in to all that it relies on: functions, classes, variables and settings.

The user's own code is followed. Libraries count by name, so that an upgrade changes nothing.
"""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.util
import inspect
import numbers
import os
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial, partialmethod
from pathlib import Path
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from detmpi.core.fingerprint import arrays
from detmpi.core.fingerprint.definition import Use, captured_by, definition

Parts = dict[str, str]  # what was found, by the way to it, such as {"mine.SCALE": "0.5"}
Members = Iterable[tuple[Any, Any]]
MOST_ITEMS = 1000  # of a longer list of objects, evenly spaced ones are followed
_LIBRARY_FOLDERS = Path(os.__file__).parent, Path(__file__).parents[2]
_CONTAINERS = list, tuple, deque, set, frozenset, dict
# For the objects that only wrap others, the attributes that hold those.
_WRAPPERS = {
    (partial, partialmethod): ("func", "args", "keywords"),
    (MethodType,): ("__func__", "__self__"),
    (staticmethod, classmethod): ("__func__",),
    (property,): ("fget", "fset"),
    (cached_property,): ("func",),
    (Enum,): ("name", "value"),
    (slice, range): ("start", "stop", "step"),
}


def sha256_of(texts: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(list(texts)).encode()).hexdigest()


@cache
def is_library(file: str) -> bool:
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def describe(value: Any) -> str | None:
    """A plain value as text that is the same on any machine. None for anything else."""
    if isinstance(value, Enum):
        return None
    if isinstance(value, str | os.PathLike):
        text = os.fsdecode(value)
        if text.startswith("/"):  # files may move, and folders be renamed
            text = f"/{Path(text).name}" if Path(text).suffix else "/"
        return ascii(str(text))
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return f"{float(value):.12e}"
    is_plain = isinstance(value, numbers.Number | bytes | None) or type(value).__name__ == "bool"
    return str(value) if is_plain else None


class Walk:
    """Visits all that `root` refers to, breadth first.

    `parts` describes what was found, and `objects` holds it. `unread` are the objects of libraries,
    into which it does not look.
    """

    def __init__(self, root: Any, package: str = "", local: bool = False) -> None:
        """`package` is followed even if it is installed. `local` hashes arrays to the last bit."""
        self.parts: Parts = {}
        self.objects: list[Any] = []
        self.unread: list[Any] = []
        self._package, self._local = package, local
        self._paths: dict[int, str] = {}  # by an object's id: where it was first met
        self._globals: set[tuple[int, str]] = set()  # those queued, by their module's id and name
        self._waiting = deque([(getattr(root, "__name__", type(root).__name__), root)])
        while self._waiting:
            path, value = self._waiting.popleft()
            while path in self.parts:
                path += "'"
            self.parts[path] = describe(value) or self._visit(path, value)

    def _follow(self, path: str, members: Members) -> None:
        self._waiting += [(f"{path}.{name}", value) for name, value in members]

    def _is_own(self, namespace: Mapping[str, Any]) -> bool:
        """Whether the module with these variables is the user's. Typed-in code has no file."""
        top = str(namespace.get("__name__")).partition(".")[0]
        if file := namespace.get("__file__"):
            return top in ("__main__", self._package) or not is_library(file)
        folders = namespace.get("__path__", ())
        return top not in sys.stdlib_module_names and not any(map(is_library, folders))

    def _is_own_class(self, cls: type) -> bool:
        if module := sys.modules.get(cls.__module__):
            return self._is_own(vars(module))
        functions = (own for own in vars(cls).values() if isinstance(own, FunctionType))
        return any(self._is_own(function.__globals__) for function in functions)

    def _visit(self, path: str, value: Any) -> str:
        """Its description. What it refers to is queued, and an object met again gives its path."""
        if arrays.is_array(value):
            with suppress(TypeError, ValueError, AttributeError, RuntimeError):  # as on a GPU
                return arrays.digest(value, self._local)
        if not isinstance(value, tuple | frozenset):  # Python merges equal ones as it likes
            if id(value) in self._paths:
                return self._paths[id(value)]
            self._paths[id(value)] = path
            self.objects.append(value)
        if isinstance(value, ModuleType):
            if self._is_own(vars(value)):
                self._follow(path, _without_dunders(vars(value)))
                return "module"
            return value.__name__
        if isinstance(value, FunctionType) and self._is_own(value.__globals__):
            return self._function(path, value)
        if isinstance(value, type):
            return self._class(path, value) if self._is_own_class(value) else value.__name__
        return self._instance(path, value)

    def _function(self, path: str, function: FunctionType) -> str:
        code, outer = function.__code__, function.__globals__
        text, uses, imports = definition(code, code.co_filename)
        inner = captured_by(function) | dict(self._imported(imports, outer.get("__package__")))
        home = Path(outer.get("__file__") or "__main__").stem
        for use in uses:
            if use[0] in inner:
                self._follow(path, [self._variable(inner, use)])
            elif use[0] in outer and use[0] not in code.co_freevars and not _is_dunder(use[0]):
                name, value = self._variable(outer, use)
                if (id(outer), name) not in self._globals:
                    self._globals.add((id(outer), name))
                    self._follow(home, [(name, value)])
        defaults = [*enumerate(function.__defaults__ or ()), *_sorted(function.__kwdefaults__)]
        self._follow(path, [*defaults, *_without_dunders(vars(function))])
        return sha256_of([text])

    def _imported(self, imports: Mapping[str, tuple[str, str]], package: str | None) -> Members:
        """The user's own modules among those that a function imports when it is called."""
        for variable, (name, member) in imports.items():
            with suppress(Exception):  # it may never come to that import
                name = importlib.util.resolve_name(name, package)
                top = name.partition(".")[0]
                spec: Any = importlib.util.find_spec(top)
                folders = spec.submodule_search_locations or ()
                file = spec.origin if spec.has_location else None
                if self._is_own({"__name__": top, "__file__": file, "__path__": folders}):
                    # As the statement does it: `import a.b` gives a.
                    module = __import__(name, fromlist=[member] if member else [])
                    named = module if member or variable == top else sys.modules[name]
                    yield variable, getattr(named, member) if member else named

    def _variable(self, scope: Mapping[str, Any], use: Use) -> tuple[str, Any]:
        """The name and value of just what is used: `args.reg` does not rely on `args.rounds`."""
        value, depth = scope[use[0]], 1
        for key in use[1:]:
            members = value if type(value) is dict else self._attributes(value)
            if key not in members:
                break
            value, depth = members[key], depth + 1
        return ".".join(use[:depth]), value

    def _class(self, path: str, cls: type) -> str:
        members = [
            (name, member)
            for name, member in _sorted(vars(cls))
            if name != "_abc_impl" and not isinstance(member, MemberDescriptorType)
            if not _is_dunder(name) or _is_written(member)
        ]
        made = [
            (field.name, field.default_factory)
            for field in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ())
            if field.default_factory is not dataclasses.MISSING
        ]
        self._follow(path, [*members, *made, *((base.__name__, base) for base in cls.__bases__)])
        return "class"

    def _instance(self, path: str, value: Any) -> str:
        cls = type(value)
        if self._is_own_class(cls):
            self._follow(path, [("__class__", cls)])
        for kinds, names in _WRAPPERS.items():
            if isinstance(value, kinds):
                self._follow(path, [(name, getattr(value, name)) for name in names])
                return cls.__name__
        self._follow(path, _sorted(attributes := self._attributes(value)))
        if isinstance(value, _CONTAINERS):
            return self._items(path, value)
        if wrapped := _own_dict(value).get("__wrapped__"):  # as by functools.cache or Numba
            self._follow(path, [("__wrapped__", wrapped)])
        if self._is_own_class(cls) or attributes:
            return cls.__name__
        if not (isinstance(value, FunctionType) and str(value.__module__).startswith("detmpi.")):
            self.unread.append(value)
        return str(getattr(value, "__name__", "")) if callable(value) else cls.__name__

    def _attributes(self, value: Any) -> dict[str, Any]:
        """The settings of an object. Those of a library's, such as a logger's, do not count."""
        cls, found = type(value), _own_dict(value)
        if isinstance(value, ModuleType):
            return found if self._is_own(found) else {}
        if isinstance(value, type | FunctionType):
            return {}
        if "_buffers" in found and "_modules" in found:  # a PyTorch module
            public = {name: item for name, item in found.items() if name[0] != "_"}
            tables = found["_parameters"], found["_buffers"], found["_modules"]
            return public | {name: item for table in tables for name, item in table.items()}
        if self._is_own_class(cls):
            return dict(_without_dunders(found)) | dict(_slots(value))
        is_ours = cls.__module__.startswith("detmpi.")
        if is_ours and dataclasses.is_dataclass(cls):
            # Without defaults, so that a field which a later release adds changes nothing.
            pairs = ((field, found[field.name]) for field in dataclasses.fields(cls))
            return {field.name: item for field, item in pairs if not _is_default(field, item)}
        return found if is_ours or isinstance(value, Namespace | SimpleNamespace) else {}

    def _items(self, path: str, container: Any) -> str:
        is_table = isinstance(container, dict)
        items = list(container.items() if is_table else container)
        if isinstance(container, dict | set | frozenset):  # their order may differ by process
            items.sort(key=lambda item: _label(item[0] if is_table else item))
        labels = [_label(key) for key, _ in items] if is_table else []
        values = [item for _, item in items] if is_table else items
        plain = [describe(value) for value in values]
        rest = [value for value, text in zip(values, plain, strict=True) if text is None]
        self._follow(path, enumerate(rest[:: 1 + len(rest) // MOST_ITEMS]))
        return sha256_of([labels, plain])


def _label(key: Any) -> str:
    if isinstance(key, tuple):
        return ",".join(map(_label, key))
    return describe(key) or str(getattr(key, "name", None) or getattr(key, "__name__", ""))


def _own_dict(value: Any) -> dict[str, Any]:
    """Without asking the object, which may watch or invent its attributes."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def _slots(value: Any) -> Iterator[tuple[str, Any]]:
    for cls in type(value).__mro__:
        for name, member in vars(cls).items():
            if isinstance(member, MemberDescriptorType) and not _is_dunder(name):
                with suppress(AttributeError):
                    yield name, member.__get__(value)


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    is_plain = describe(value) is not None or isinstance(value, tuple | dict)
    return is_plain and value in (field.default, {})


def _is_written(member: Any) -> bool:
    """Whether the user wrote this method. Those that Python generates differ between versions."""
    function = inspect.unwrap(member)
    if not isinstance(function, FunctionType) or "__annotate" in function.__name__:
        return False
    code = function.__code__
    is_made = code.co_qualname.startswith("__create_fn__") or code.co_name == "<lambda>"
    return not (is_library(code.co_filename) or (is_made and code.co_filename == "<string>"))


def _is_dunder(name: str) -> bool:
    return len(name) > 2 and name[0] == name[-1] == "_"


def _sorted(members: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    return sorted((members or {}).items(), key=lambda pair: pair[0])


def _without_dunders(members: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in _sorted(members) if not _is_dunder(name)]
