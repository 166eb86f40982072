"""A method's state, on its way to the result file and back."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from detmpi.arrays import Array
from detmpi.comm.channel import clients_per_rank
from detmpi.comm.group import Group
from detmpi.errors import PluginError
from detmpi.methods.base import Method

_PREFIX = "checkpoint/state/"


def state_of(method: Method, clients: int) -> dict[str, Array]:
    state = {name: value for name, value in vars(method).items() if value is not None}
    for name, value in state.items():
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if not (is_array or isinstance(value, numbers.Real | np.bool_)) or (
            np.ndim(value) > 1 and len(value) != clients
        ):
            raise PluginError(
                f"{type(method).__name__}.{name} cannot be checkpointed: keep a method's state in "
                "numbers, vectors, and matrices with a row for each client"
            )
    return {name: np.asarray(value) for name, value in state.items()}


def collect_state(method: Method, clients: int, group: Group) -> dict[str, Array]:
    """On the server: its own numbers and vectors, and every client's rows."""
    state = state_of(method, clients)
    ranks = group.collect({name: value for name, value in state.items() if value.ndim > 1})
    return {
        _PREFIX + name: np.concatenate([rank[name] for rank in ranks]) if value.ndim > 1 else value
        for name, value in (state.items() if group.is_server else ())
    }


def restore_state(method: Method, arrays: dict[str, Any], clients: int, group: Group) -> None:
    """Deal the server's `arrays` to however many ranks there are now."""
    bounds = np.cumsum([0, *clients_per_rank(clients, group.size)])

    def parcel(rank: int) -> dict[str, Any]:
        own = slice(bounds[rank], bounds[rank + 1])
        return {
            path.removeprefix(_PREFIX): value[own] if value.ndim > 1 else value
            for path, value in arrays.items()
            if path.startswith(_PREFIX)
        }

    for name, value in group.deal(parcel).items():
        setattr(method, name, value.copy() if value.ndim else value.item())
