"""Nested state as JSON and named arrays. A pickle would run code from a result file."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmpi.store.spool import OnDisk

_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


def flatten(value: Any, path: str, arrays: dict[str, Any]) -> Any:
    """Its form, for JSON. Its arrays go into `arrays`, under names that start with `path`."""

    def each(items: Any) -> list[Any]:
        return [flatten(item, f"{path}.{i}", arrays) for i, item in enumerate(items)]

    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        arrays[path] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "number": path}
    if isinstance(value, OnDisk):
        arrays[path] = value
        return {"array": path}
    if isinstance(value, bool | int | float | str | None):
        return value
    if type(value) is dict:
        return {"dict": each(value.items())}
    if type(value) is deque:
        return {"deque": each(value), "maxlen": value.maxlen}
    if type(value) in _SEQUENCES.values():
        return {type(value).__name__: each(value)}
    raise TypeError(f"{type(value).__name__} cannot be stored")


def rebuild(form: Any, arrays: Mapping[str, Any]) -> Any:
    if not isinstance(form, dict):
        return form
    kind, content = next(iter(form.items()))
    if kind == "array":
        return arrays[content]
    if kind == "number":
        return np.asarray(arrays[content])[()]
    items = [rebuild(item, arrays) for item in content]
    if kind == "deque":
        return deque(items, form["maxlen"])
    return dict(items) if kind == "dict" else _SEQUENCES[kind](items)
