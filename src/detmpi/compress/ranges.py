"""constriction's range coder, writing whole bytes and no more of them than a message needs.

It is imported on first use, so that other runs do without it.
"""

from functools import cache
from importlib import import_module
from math import log2
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats

_WORD = np.dtype(">u4")  # so that a message reads as one long fraction
_UNITS = 2**24  # a model's chances are whole numbers of these
# Bits a symbol. The coder's interval is at least 2³² wide, and is cut to a multiple of the units.
_LOST = -log2(1 - _UNITS / 2**32)


@cache
def _library() -> Any:
    return import_module("constriction").stream


def weighted_model(weights: Floats) -> Any:
    """Of symbols below len(weights), which is 2 or more. It is worth keeping for short messages."""
    return _library().model.Categorical(weights, perfect=False)


def weighted_bits(weights: Floats) -> Floats:
    """The most that each symbol may take, for each row of weights.

    The model sets one unit aside for every symbol, and shares out the rest. A message whose
    symbols take at most 8k bits has at most k bytes, as its interval holds a multiple of 2⁻⁸ᵏ.
    """
    shared = 1 - weights.shape[-1] / _UNITS
    return _LOST - np.log2(shared * weights / weights.sum(axis=-1, keepdims=True))


def uniform_bits(size: int) -> float:
    """Likewise, for a symbol below that size."""
    return _LOST + log2(_UNITS / (_UNITS // size))


class RangeWriter:
    def __init__(self) -> None:
        self._coder = _library().queue.RangeEncoder()

    def weighted(self, symbols: Any, weights: Floats) -> None:
        """Symbols below len(weights), whose chances are in proportion to those."""
        if len(weights) > 1:
            self.modelled(symbols, weighted_model(weights))

    def modelled(self, symbols: Any, model: Any) -> None:
        self._coder.encode(np.asarray(symbols, np.int32), model)

    def uniform(self, symbols: Any, sizes: int | Array) -> None:
        """Symbols below one size, or each below its own of 2 or more."""
        symbols, uniform = np.asarray(symbols, np.int32), _library().model.Uniform
        if isinstance(sizes, np.ndarray):
            self._coder.encode(symbols, uniform(), sizes.astype(np.int32))
        elif sizes > 1:
            self._coder.encode(symbols, uniform(sizes))

    def finish(self) -> bytes:
        """The shortest fraction in the coder's last interval. A reader pads it with zeros."""
        written, (lower, width) = self._coder.pos()
        # These words are the interval's lower end, rounded up to the upper half of the state.
        words = self._coder.get_compressed()[: written + 1].astype(_WORD)
        start = (int.from_bytes(words.tobytes()) << 32) - (-lower % 2**32)
        for spare in range(64, -1, -8):
            if (point := -(-start >> spare) << spare) - start < width:
                break
        return point.to_bytes(4 * written + 8).rstrip(b"\0")


class RangeReader:
    """Each call mirrors the writer's."""

    def __init__(self, data: bytes) -> None:
        words = np.frombuffer(bytes(data) + bytes(8 + -len(data) % 4), _WORD)
        self._coder = _library().queue.RangeDecoder(words.astype(np.uint32))

    def weighted(self, count: int, weights: Floats) -> Array:
        if len(weights) > 1:
            return self.modelled(count, weighted_model(weights))
        return np.zeros(count, np.int32)

    def modelled(self, count: int, model: Any) -> Array:
        return self._coder.decode(model, count)

    def uniform(self, count: int, sizes: int | Array) -> Array:
        uniform = _library().model.Uniform
        if isinstance(sizes, np.ndarray):
            return self._coder.decode(uniform(), sizes.astype(np.int32))
        return self._coder.decode(uniform(sizes), count) if sizes > 1 else np.zeros(count, np.int32)
