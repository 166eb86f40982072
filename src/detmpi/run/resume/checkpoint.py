"""A method's state, on its way to the result file and back."""

from __future__ import annotations

import json
import numbers
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmpi.comm.group import Group
from detmpi.comm.transport import clients_per_rank
from detmpi.core.arrays import Array
from detmpi.core.errors import InputError, PluginError
from detmpi.core.state import assign, attributes_of
from detmpi.methods.base import Method
from detmpi.run.flatten import flatten, rebuild

_PREFIX, _LAYOUT = "checkpoint/state/", "checkpoint/layout"
_EACH_RANK = "rank"  # the owner of undeclared state that is neither a vector nor clients' rows


class MethodState:
    """Undeclared numbers and vectors are the server's, and matrices with a row for each client are
    the clients'. Of anything else every rank's copy is kept, so it resumes on as many ranks only.
    """

    def __init__(
        self, method: Method, owners: Mapping[str, str], clients: int, group: Group
    ) -> None:
        self._method, self._owners, self._group = method, owners, group
        self._counts = clients_per_rank(clients, group.size)
        # Objects that the method was made with are settings for as long as they do not change.
        self._settings = {
            name: _fingerprint(value)
            for name, value in attributes_of(method).items()
            if not _flat(value)
        }

    def here(self) -> dict[str, Any]:
        """This rank's state. Refuses what could not be stored."""
        state, count = {}, self._counts[self._group.rank]
        for name, value in attributes_of(self._method).items():
            where = f"{type(self._method).__name__}.{name}"
            if name in self._settings and self._settings[name] == _fingerprint(value):
                continue
            if not _flat(value):
                raise PluginError(
                    f"{where} cannot be checkpointed: keep a method's state in numbers, text, "
                    "arrays, and lists, tuples, deques and dictionaries of those"
                )
            if self._owners.get(name) == "client" and not _has_items(value, count):
                raise PluginError(
                    f"{where} is declared the clients', so it needs a row or an item for each of "
                    f"this rank's {count}"
                )
            state[name] = value
        return state

    def size(self) -> int:
        """The bytes of a checkpoint's arrays. On the server; call it on all ranks."""
        arrays: dict[str, Array] = {}
        for name, value in self.here().items():
            if self._group.is_server or not self._is_servers(name, value):
                flatten(value, name, arrays)
        return sum(self._group.collect(sum(array.nbytes for array in arrays.values())))

    def collect(self) -> dict[str, Array]:
        """On the server: the datasets of a checkpoint."""
        own = self.here()
        ranks = self._group.collect({n: v for n, v in own.items() if not self._is_servers(n, v)})
        layout: dict[str, Any] = {}
        arrays: dict[str, Array] = {}
        for name in (
            dict.fromkeys(name for state in (own, *ranks) for name in state) if ranks else ()
        ):
            parts = [rank.get(name) for rank in ranks]
            if name in own and self._is_servers(name, own[name]):
                owner, value = "server", own[name]
            elif name in self._owners or self._are_clients_rows(parts):
                owner, value = "client", _joined(parts)
            else:
                owner, value = _EACH_RANK, parts
            layout[name] = owner, flatten(value, _PREFIX + name, arrays)
        return arrays | {_LAYOUT: np.frombuffer(json.dumps(layout).encode(), np.uint8)}

    def _is_servers(self, name: str, value: Any) -> bool:
        if name in self._owners:
            return self._owners[name] != "client"
        is_vector = isinstance(value, np.ndarray) and value.ndim < 2
        return is_vector or isinstance(value, numbers.Number | np.bool_ | str | None)

    def _are_clients_rows(self, parts: list[Any]) -> bool:
        return all(
            isinstance(part, np.ndarray) and len(part) == count
            for part, count in zip(parts, self._counts, strict=True)
        )

    def restore(self, arrays: Mapping[str, Any]) -> None:
        """Deal the server's `arrays` to however many ranks there are now."""
        bounds, state = np.cumsum([0, *self._counts]), _stored(arrays)
        with self._group.agreeing():
            for name, (owner, value) in state.items():
                if owner == _EACH_RANK and len(value) != self._group.size:
                    raise InputError(
                        f"cannot tell whose {type(self._method).__name__}.{name} is, so this run "
                        f"resumes on {len(value)} ranks only. Declare it with detmpi.State in new "
                        "runs"
                    )

        def parcel(rank: int) -> dict[str, Any]:
            own = {"client": slice(bounds[rank], bounds[rank + 1]), _EACH_RANK: rank}
            return {
                name: value[own[owner]] if owner in own and value is not None else value
                for name, (owner, value) in state.items()
            }

        # A copy, since the server's parcel is made of the stored arrays themselves.
        assign(self._method, pickle.loads(pickle.dumps(self._group.deal(parcel))))


def _stored(arrays: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    """{name: (owner, value)}. Without a layout, each dataset is one attribute."""
    if _LAYOUT in arrays:
        layout = json.loads(arrays[_LAYOUT].tobytes())
        return {name: (owner, rebuild(form, arrays)) for name, (owner, form) in layout.items()}
    return {
        path.removeprefix(_PREFIX): (
            "client" if value.ndim > 1 else "server",
            value if value.ndim else value.item(),
        )
        for path, value in arrays.items()
        if path.startswith(_PREFIX)
    }


def _flat(value: Any) -> bool:
    try:
        flatten(value, "", {})
    except (TypeError, RecursionError):
        return False
    return True


def _fingerprint(value: Any) -> bytes | int:
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):  # a lambda, a module, a file
        return id(value)


def _has_items(value: Any, count: int) -> bool:
    is_listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return value is None or (is_listed and len(value) == count)


def _joined(parts: list[Any]) -> Any:
    if parts[0] is None:
        return None
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return np.concatenate(parts)
