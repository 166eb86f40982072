"""Notice when users' objectives have changed state that they have not declared."""

import pickle
import zlib
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from detmpi.core.fingerprint import Walk, sha256_of
from detmpi.core.fingerprint.arrays import is_array


class Snapshot:
    """Only digests are kept of the objectives' data, so this takes little memory."""

    def __init__(self, objectives: list[Any]) -> None:
        walk = _walk(objectives)
        self._digest = _digest(walk)
        modules = [own for own in walk.objects if hasattr(type(own), "register_buffer")]
        self._buffers = [
            (own, own.clone())
            for module in modules
            for own in module.buffers(recurse=False)
            if is_array(own)  # a lazy one has no values yet
        ]

    def matches(self, objectives: list[Any]) -> bool:
        return _digest(_walk(objectives)) == self._digest

    def restore_buffers(self) -> None:
        """Calling the factory again does not renew a PyTorch module that was made outside it."""
        for buffer, first in self._buffers:
            with suppress(RuntimeError):  # it has been resized, or cannot be written to
                buffer.data.copy_(first)


def _walk(objectives: list[Any]) -> Walk:
    by_index = {str(index): own for index, own in enumerate(objectives)}
    return Walk(SimpleNamespace(**by_index), local=True)  # it would only sample a long list


def _digest(walk: Walk) -> str:
    """Libraries' objects, such as random generators, count too, as far as they can be pickled."""
    pickles = []
    for thing in walk.unread:
        with suppress(Exception):
            pickles.append(zlib.crc32(pickle.dumps(thing)))
    return sha256_of([walk.parts, pickles])
