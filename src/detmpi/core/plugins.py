"""Users' problems, methods and compressors, each known by a reference such as `module:name`.

A `Config` holds only references. An object passed from Python is kept here, under one of its own.
"""

import copy
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from detmpi.core.errors import InputError, did_you_mean
from detmpi.core.fingerprint import Parts, Walk, is_library
from detmpi.core.fingerprint.arrays import is_array
from detmpi.core.fingerprint.names import is_object, name_of


@dataclass
class _Given:
    thing: Any
    settings: str  # its `name_of` when it was passed, or as the last job left it
    has_run: bool = False


_given: dict[str, _Given] = {}  # the objects passed from Python, by their names


def is_reference(text: str) -> bool:
    """Whether it is `module:name`, perhaps with settings in brackets and the number of a copy."""
    form = r"[^\W\d][\w.]*:(?:[^\W\d]|<)[\w.<>]*(?:\([^,]*\)(?:_\d+)?)?"
    return text in _given or bool(re.fullmatch(form, text))


def reference_in(text: str) -> str | None:
    """That of `module:name`, which `,key=value` may follow."""
    reference = text.partition(",")[0]
    return reference if is_reference(reference) else None


def settings_in(text: str, parsers: Mapping[str, Callable[[str | None], Any]]) -> dict[str, Any]:
    """Those of `module:name,key=value`. A key's parser gets None if it has no value."""
    values = {}
    for pair in text.split(",")[1:]:
        key, has_value, value = (part.strip() for part in pair.partition("="))
        try:
            if (name := key.replace("-", "_")) not in parsers:
                raise InputError(
                    f"is none of its parameters ({', '.join(parsers) or 'it declares none'})"
                    + did_you_mean(key, parsers)
                )
            if name in values:
                raise InputError("is given twice; to sweep it, list the name once for each value")
            values[name] = parsers[name](value if has_value else None)
        except InputError as error:
            raise InputError(f"{text}: {key} {error}") from None
    return values


def refuse_uncallable(
    name: str, function: Any, arguments: Collection[str], keywords: Collection[str] = ()
) -> None:
    """Python's own error for such a call would point into detmpi."""
    try:
        inspect.signature(function).bind(*arguments, **dict.fromkeys(keywords))
    except ValueError:  # one that is written in C
        pass
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{key}=…" for key in keywords)])
        raise InputError(f"{name} cannot be called with ({call}): {error}") from None


def is_user_code(value: Any) -> bool:
    return callable(value) or (
        is_object(value) and any(hasattr(value, member) for member in ("round", "encode"))
    )


def reference_to(thing: Any) -> str:
    """A name under which `load` finds an object passed from Python, even one it cannot import.

    The name holds the object's settings, so that results of differently set ones stay apart.
    """
    name = name_of(thing)
    for known, given in _given.items():
        if given.thing is thing and given.settings == name:
            return known
    reference, copies = name, 1
    while reference in _given and not _may_replace(_given[reference], thing):
        copies += 1
        reference = f"{name}_{copies}"
    _given[reference] = _Given(thing, name)
    return reference


def _may_replace(given: _Given, thing: Any) -> bool:
    """An object takes the name of its equal that has run, as when a notebook's cell runs again."""
    if is_array(thing) or given.thing == thing:  # an array's name is a hash of its contents
        return True
    if not given.has_run:
        return False
    one, other = Walk(given.thing), Walk(thing)
    return one.parts == other.parts and [*map(id, one.unread)] == [*map(id, other.unread)]


def refuse_if_changed(reference: str) -> None:
    """A result must not name an object by settings that it no longer has."""
    given = _given.get(reference)
    if given and (now := name_of(given.thing)) != given.settings:
        raise InputError(
            f"{reference} has become {now} since its Config was made. Make the Config after the "
            "change, or give each Config an object of its own"
        )


def keep_name(reference: str) -> None:
    """What a job has done to an object, such as counting calls, is no new setting."""
    if given := _given.get(reference):
        given.settings, given.has_run = name_of(given.thing), True


def parts_of(reference: str) -> Parts:
    """All that the plug-in is made of, unless it states a `code_version` that stands for that."""
    thing = _found(reference)
    for owner in thing, getattr(thing, "func", None), getattr(thing, "__self__", None):
        if (version := getattr(owner, "code_version", None)) is not None:
            return {"code_version": str(version)}
    package = re.split(r"[.:]", reference)[0]
    is_known_library = re.match("torch|detmpi", package)  # an upgrade of these is no edit
    return Walk(thing, "" if is_known_library else package).parts


def alias(reference: str, own: str) -> None:
    """Make the agreed name load this rank's object, whose settings, and so name, may differ."""
    if reference != own and own in _given:
        _given[reference] = _given[own]


def _copy_of(reference: str, thing: Any) -> Any:
    """So that no run meets another's state. Modules that it holds are shared."""
    try:
        return copy.deepcopy(thing, {id(module): module for module in list(sys.modules.values())})
    except TypeError as error:
        raise InputError(f"cannot copy {reference} ({error}); pass its class instead") from None


def load(reference: str, base: type | None = None, or_array: bool = False) -> Any:
    """The named callable. With `base`, it must be a subclass, a partial of one, or an instance."""
    thing = _found(reference)
    if or_array and is_array(thing):
        return thing
    if base and isinstance(thing, base):
        return _copy_of(reference, thing)
    cls = thing.func if isinstance(thing, partial) else thing
    if not callable(thing) or (base and not (isinstance(cls, type) and issubclass(cls, base))):
        kind = "an array" if or_array else "class"
        raise InputError(
            f"{reference} must be "
            + (f"a subclass of detmpi.{base.__name__}" if base else f"a function or {kind}")
        )
    if missing := getattr(cls, "__abstractmethods__", None):
        raise InputError(f"{reference} does not define {' and '.join(sorted(missing))}")
    return thing


def _found(reference: str) -> Any:
    if reference in _given:
        return _given[reference].thing
    module, _, name = reference.partition(":")
    if "(" in name or "<" in name:
        raise InputError(f"{reference} was an object in a Python program; pass it to Config again")
    try:
        return reduce(getattr, name.split("."), _imported(module))
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"cannot load {reference}: {located(error)}") from None


def located(error: Exception) -> str:
    """Its message, after the last line of the user's own that led to it."""
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        places, message = [*places, (error.filename, error.lineno)], error.msg
    ours = Path(__file__).parents[1]
    places = [p for p in places if p[0][:1] != "<" and not Path(p[0]).is_relative_to(ours)]
    places = [p for p in places if p[0] != importlib.__file__]
    if not places:
        return message
    file, line = ([place for place in places if not is_library(place[0])] or places)[-1]
    return f"{file}, line {line}: {type(error).__name__}: {message}"


def _imported(module: str) -> ModuleType:
    """The working folder comes first, as under `python -m`."""
    folder, (top, dot, rest) = str(Path.cwd()), module.partition(".")
    if folder not in sys.path:
        sys.path.append(folder)  # for what the plug-in imports later
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(_unshadowed(top, folder) + dot + rest)
    finally:
        sys.path.remove(folder)


def _unshadowed(name: str, folder: str) -> str:
    """A file such as signal.py is loaded under another name, since libraries need the real one."""
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if name not in sys.stdlib_module_names and not (loaded and is_library(loaded)):
        return name
    local = PathFinder.find_spec(name, [folder])
    if name == "__main__" or not (local and local.origin) or local.origin == loaded:
        return name
    if (other := f"{name}_in_working_folder") not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(other, local.origin)
        sys.modules[other] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[other])
        except BaseException:
            del sys.modules[other]
            raise
    return other
