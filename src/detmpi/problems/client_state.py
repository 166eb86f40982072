"""The attributes that a client declares as `State("client")`: keep them, store them, put them back.

Arrays, tensors and containers are refilled in place, since other code may hold them too, as a
PyTorch module holds its buffers.
"""

from __future__ import annotations

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from detmpi.core.errors import InputError
from detmpi.core.state import State, declared

CONTAINERS = list, tuple, set, deque, dict


class ClientState:
    def __init__(self, holder: object) -> None:
        self._holder, declarations = holder, declared(type(holder), State)
        for name, state in declarations.items():
            if state.owner != "client":
                raise InputError(f'an objective has client state only: {name} = State("client")')
            if name not in vars(holder):
                raise InputError(f"the objective declares the state {name!r}, but does not set it")
        self.names = tuple(declarations)
        self.as_made = SavedState(holder, self.names)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Whatever is done to the state within this is undone at its end."""
        saved = SavedState(self._holder, self.names)
        try:
            yield
        finally:
            saved.put_back()

    def export(self) -> dict[str, Any]:
        """A copy for a checkpoint, made of numbers, NumPy arrays and containers alone.

        Each array, tensor or container becomes a triple: its contents; a tensor's device; and its
        place in `as_made`, if it is still the very object that the factory made.
        """
        places = {id(own): place for place, own in enumerate(self.as_made.objects)}

        def exported(value: Any) -> Any:
            if _is_scalar(value):
                return value
            if _is_tensor(value):
                return value.numpy(force=True).copy(), str(value.device), places.get(id(value))
            contents = value.copy() if isinstance(value, np.ndarray) else _mapped(exported, value)
            return contents, None, places.get(id(value))

        values = SavedState(self._holder, self.names).values  # refuses what cannot be stored
        return {name: exported(value) for name, value in values.items()}

    def restore(self, exported: dict[str, Any]) -> None:
        def restored(item: Any) -> Any:
            if _is_scalar(item):
                return item
            contents, device, place = item
            value = _mapped(restored, contents) if type(contents) in CONTAINERS else contents.copy()
            if device:
                value = sys.modules["torch"].tensor(value, device=device)
            if place is None:
                return value
            _refill(self.as_made.objects[place], value)
            return self.as_made.objects[place]

        for name in self.names:
            setattr(self._holder, name, restored(exported[name]))


class SavedState:
    """Some attributes as they are now, and what each array, tensor and container in them holds."""

    def __init__(self, holder: object, names: tuple[str, ...]) -> None:
        self._holder, self.values = holder, {name: getattr(holder, name) for name in names}
        self.objects = [own for name in names for own in _mutables(self.values[name], name)]
        self._contents = [
            own.detach().clone() if _is_tensor(own) else copy.copy(own) for own in self.objects
        ]

    def put_back(self) -> None:
        for own, contents in zip(self.objects, self._contents, strict=True):
            _refill(own, contents)
        for name, value in self.values.items():
            setattr(self._holder, name, value)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | str | np.number | np.bool_ | None)


def _is_tensor(value: Any) -> bool:
    """One that NumPy can hold too."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return False
    return value.layout == torch.strided and value.dtype != torch.bfloat16


def _mutables(value: Any, name: str) -> Iterator[Any]:
    """All that can be changed in place within the attribute `name`."""
    if type(value) in CONTAINERS:
        if type(value) is not tuple:
            yield value
        for item in value.items() if type(value) is dict else value:
            yield from _mutables(item, name)
    elif _is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc"):
        yield value
    elif not _is_scalar(value):
        raise InputError(
            f"no checkpoint can hold the {type(value).__name__} in the state {name!r}. State is "
            "made of numbers, text, dense arrays and tensors, lists, tuples, sets, deques and dicts"
        )


def _mapped(function: Callable[[Any], Any], container: Any) -> Any:
    if type(container) is dict:
        return {key: function(item) for key, item in container.items()}
    if type(container) is deque:
        return deque(map(function, container), container.maxlen)
    return type(container)(map(function, container))


def _refill(own: Any, contents: Any) -> None:
    if _is_tensor(own):
        own.data.copy_(contents)
    elif isinstance(own, np.ndarray):
        if own.flags.writeable:
            own[...] = contents
    else:
        own.clear()
        (own.update if isinstance(own, dict | set) else own.extend)(contents)
