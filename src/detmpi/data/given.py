"""Data that the user hands over in memory, as Config keeps it."""

from __future__ import annotations

import secrets
from typing import Any
from weakref import WeakValueDictionary

NAME = "arrays in memory"
_HELD: WeakValueDictionary[str, Given] = WeakValueDictionary()


class Given(str):
    """Stands where a path would, so it prints and stores as text.

    Only the server reads data. A copy that is sent to another process is the bare NAME.
    """

    contents: Any  # a pair (X, y), or a data frame that holds its labels
    _token: str

    @classmethod
    def of(cls, contents: Any) -> Given:
        given = cls(NAME)
        given.contents, given._token = contents, secrets.token_hex()
        _HELD[given._token] = given
        return given

    def __reduce__(self) -> tuple[Any, ...]:
        return _recall, (self._token,)

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Given) else other == NAME

    __hash__ = str.__hash__


def _recall(token: str) -> str:
    return _HELD.get(token, NAME)


def is_frame(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")
