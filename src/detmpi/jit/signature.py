"""All that a kernel's machine code depends on: its source, and the types of its arguments."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import cache
from inspect import get_annotations
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from detmpi.jit.language import ArrayType


class Record(NamedTuple):
    """The type of a named tuple."""

    kind: type
    fields: tuple[Any, ...]


class Signature(NamedTuple):
    kernel: Callable[..., Any]
    bound: tuple[Any, ...]  # the types of its first arguments, which are given once
    free: tuple[Any, ...]  # and of the rest, which each call gives

    @classmethod
    def of(cls, kernel: Callable[..., Any], bound: tuple[Any, ...]) -> Signature:
        names = kernel.__code__.co_varnames[len(bound) : kernel.__code__.co_argcount]
        hints = map(get_annotations(kernel, eval_str=True).__getitem__, names)
        free = tuple(getattr(hint, "__metadata__", [hint])[0] for hint in hints)
        return cls(kernel, tuple(map(_type_of, bound)), free)

    def functions(self) -> list[FunctionType]:
        """The kernel, and all that it calls."""
        found = [self.kernel, *(kind for kind in self.bound if isinstance(kind, FunctionType))]
        for function in found:  # the list grows meanwhile
            found += [
                value
                for value in dict.fromkeys(filter(_is_ours, _globals_read(function)))
                if value not in found
            ]
        return found  # type: ignore[return-value]

    def digest(self, *context: str) -> str:
        """Any edit of a function, or of a constant that it reads, changes it."""
        parts = [_compiler(), context, _text(self.bound), _text(self.free)]
        for function in self.functions():
            read = function.__code__, function.__defaults__, _globals_read(function)
            parts += [_text(read), vars(function)]
            if sys.flags.optimize:  # this process has dropped the asserts, which the compiler keeps
                parts += [Path(function.__code__.co_filename).read_bytes()]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _type_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ArrayType(value.dtype.str[1:], value.ndim, value.flags.writeable)
    if isinstance(value, tuple):
        return Record(type(value), tuple(map(_type_of, value)))
    return value if _is_compiled_in(value) else type(value)


def _is_compiled_in(value: Any) -> bool:
    return value is None or isinstance(value, FunctionType)


def leaves(values: tuple[Any, ...]) -> Iterator[Any]:
    """The arrays and numbers among bound arguments, as the machine code reads them."""
    for value in values:
        if isinstance(value, tuple):
            yield from leaves(value)
        elif not _is_compiled_in(value):
            yield value


def _is_ours(value: Any) -> bool:
    """Not one of the functions that Numba knows by itself."""
    return isinstance(value, FunctionType) and not value.__module__.startswith("numpy")


def _globals_read(function: Any) -> tuple[Any, ...]:
    """Directly, or as `module.name`."""
    names, scope = function.__code__.co_names, function.__globals__
    values = [scope[name] for name in names if name in scope]
    modules = [v for v in values if isinstance(v, ModuleType) and v.__name__.startswith("detmpi.")]
    return *values, *(vars(m)[name] for m in modules for name in names if name in vars(m))


def _text(value: Any) -> Any:
    """The same in every process."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_varnames, _text(value.co_consts)
    if isinstance(value, tuple):
        return tuple(map(_text, value))
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    return getattr(value, "__name__", None) or repr(value), getattr(value, "_fields", None)


@cache
def _compiler() -> bytes:
    files = "build.py", "entry.py", "machine.py"
    return b"".join(Path(__file__).with_name(name).read_bytes() for name in files)
