"""Upper bounds in one byte each."""

import numpy as np

from detmpi.compress.base import Draw, Sketch
from detmpi.core.arrays import Array, Floats

_LEVELS = np.array([0, *np.ldexp(1.0, np.arange(-126, 128)), np.inf])


class UpperBound(Sketch):
    """Of numbers from 0 up: the next power of two, which is infinite above 2¹²⁷."""

    unbiased = proven = False
    omega = 1.0

    def __init__(self, dimension: int) -> None:
        super().__init__(dimension, dimension)

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        return np.searchsorted(_LEVELS[:-1], vectors).astype(np.uint8)

    def decode(self, messages: Array, draw: Draw) -> Floats:
        return _LEVELS[messages]
