"""Users' problems, methods and compressors, named as `module:name`."""

import hashlib
import importlib
import numbers
import re
import sys
from collections.abc import Mapping
from functools import partial, reduce
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

from detmpi.errors import InputError

_LONGEST_DETAILS = 60
_given: dict[str, Any] = {}  # the objects passed from Python, by their names


def is_reference(text: str) -> bool:
    form = r"[^\W\d][\w.]*:(?:[^\W\d]|<)[\w.<>]*(?:\([^,]*\)(?:_\d+)?)?"
    return text in _given or bool(re.fullmatch(form, text))


def is_user_code(value: Any) -> bool:
    return callable(value) or (
        _is_object(value) and any(hasattr(value, member) for member in ("round", "encode"))
    )


def _is_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, str)


def reference_to(thing: Any) -> str:
    """A name under which `load` finds an object passed from Python, even one it cannot import.

    The name holds the object's settings, so that results of differently set ones stay apart.
    """
    if known := next((name for name, given in _given.items() if given is thing), None):
        return known
    name = _described(thing)
    reference, copies = name, 1
    while _given.setdefault(reference, thing) != thing:
        copies += 1
        reference = f"{name}_{copies}"
    return reference


def alias(reference: str, own: str) -> None:
    """Make the agreed name load this rank's object, whose settings, and so name, may differ."""
    if reference != own and own in _given:
        _given[reference] = _given[own]


def is_older_name(stored: str, reference: str) -> bool:
    """Whether `stored` is this object's name without its settings, as in format 1's first files."""
    return reference in _given and stored == _plain_name(_given[reference])


def _plain_name(thing: Any) -> str:
    return f"{thing.__module__}:{getattr(thing, '__qualname__', type(thing).__name__)}"


def _described(thing: Any, depth: int = 0) -> str:
    settings: dict[Any, Any] = {}
    named = thing
    if isinstance(thing, partial):
        named, settings = thing.func, dict(enumerate(thing.args)) | thing.keywords
    elif isinstance(thing, MethodType):
        settings = {0: thing.__self__}
    elif isinstance(thing, FunctionType):
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
        # A captured list or table is more often a log than a setting.
        captured = {name: _contents(cell) for name, cell in cells}
        settings = {n: v for n, v in captured.items() if not isinstance(v, list | dict | None)}
    elif hasattr(thing, "state_dict") and not isinstance(thing, type):  # a PyTorch module
        tensors = (own for own in thing.state_dict().values() if type(own).__name__ == "Tensor")
        weights = _digest(b"".join(own.cpu().double().numpy().tobytes() for own in tensors))
        settings = {0: repr(thing), 1: weights, 2: vars(thing).get("reduction")}
    elif not isinstance(thing, type):
        settings = {n: v for n, v in getattr(thing, "__dict__", {}).items() if n[0] != "_"}
    details = _listed(settings, depth)
    if len(details) > _LONGEST_DETAILS or not re.fullmatch(r"[\w.;=:<>()+-]*", details):
        details = _digest(details.encode(errors="replace"))
    return _plain_name(named) + (f"({details})" if details else "")


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is assigned later
        return None


def _listed(settings: Mapping[Any, Any], depth: int) -> str:
    return ";".join(
        f"{name}=" * isinstance(name, str) + _shown(value, depth + 1)
        for name, value in settings.items()
    )


def _shown(value: Any, depth: int) -> str:
    """A setting as text that is the same in every process, unlike `repr` with its addresses."""
    if isinstance(value, numbers.Number | str | Path | None):
        return str(value)
    if hasattr(value, "tobytes"):
        return _digest(value.tobytes())
    if hasattr(value, "tocoo"):
        entries = value.tocoo()
        return _digest(entries.data.tobytes() + entries.row.tobytes() + entries.col.tobytes())
    if depth < 3 and isinstance(value, list | tuple | dict):
        return f"({_listed(value if isinstance(value, dict) else dict(enumerate(value)), depth)})"
    return _described(value, depth) if depth < 3 and _is_object(value) else type(value).__name__


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]


def load(reference: str, base: type | None = None) -> Any:
    """The named callable. With `base`, it must be a subclass, a partial of one, or an instance."""
    thing = _given[reference] if reference in _given else _imported(reference)
    if base and isinstance(thing, base):
        return thing
    cls = thing.func if isinstance(thing, partial) else thing
    if not callable(thing) or (base and not (isinstance(cls, type) and issubclass(cls, base))):
        raise InputError(
            f"{reference} must be "
            + (f"a subclass of detmpi.{base.__name__}" if base else "a function or class")
        )
    if missing := getattr(cls, "__abstractmethods__", None):
        raise InputError(f"{reference} does not define {' and '.join(sorted(missing))}")
    return thing


def _imported(reference: str) -> Any:
    """Modules are looked for in the working folder too, as under `python -m`."""
    module, _, name = reference.partition(":")
    if "(" in name or "<" in name:
        raise InputError(f"{reference} was an object in a Python program; pass it to Config again")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"cannot load {reference}: {error}") from None
