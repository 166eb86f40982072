"""Users' problems, methods and compressors, named as `module:name`."""

import importlib
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from detmpi.errors import InputError

_given: dict[str, Any] = {}


def is_reference(text: str) -> bool:
    return text in _given or bool(re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", text))


def is_user_code(value: Any) -> bool:
    return callable(value)


def reference_to(thing: Any) -> str:
    """A name under which `load` finds an object passed from Python, even one it cannot import."""
    name = f"{thing.__module__}:{getattr(thing, '__qualname__', type(thing).__name__)}"
    reference, copies = name, 1
    while _given.setdefault(reference, thing) != thing:
        copies += 1
        reference = f"{name}_{copies}"
    return reference


def load(reference: str, base: type | None = None) -> Any:
    thing = _given[reference] if reference in _given else _imported(reference)
    if not callable(thing) or (base and not (isinstance(thing, type) and issubclass(thing, base))):
        raise InputError(
            f"{reference} must be "
            + (f"a subclass of detmpi.{base.__name__}" if base else "a function or class")
        )
    if missing := getattr(thing, "__abstractmethods__", None):
        raise InputError(f"{reference} does not define {' and '.join(sorted(missing))}")
    return thing


def _imported(reference: str) -> Any:
    """Modules are looked for in the working folder too, as under `python -m`."""
    module, _, name = reference.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"cannot load {reference}: {error}") from None
