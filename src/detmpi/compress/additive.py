"""What the built-in compressors share: a kernel that adds messages where they belong."""

from abc import abstractmethod

import numpy as np

from detmpi.compress.base import Draw, Sketch
from detmpi.core.arrays import Array, Floats

_FLOAT64 = np.dtype(float)  # comparing a dtype with `float` itself is slower


class Additive(Sketch):
    """Never decodes a message into a whole vector only to add it."""

    @abstractmethod
    def _add(self, messages: Array, draw: Draw, weight: float, out: Floats, divisor: int) -> None:
        """out = (out + weight·decoded)/divisor.

        `out` has a row for each message, or one row that takes them all in order.
        """

    def decode(self, messages: Array, draw: Draw) -> Floats:
        vectors = np.zeros((len(messages), self.dimension))
        self._add(messages, draw, 1.0, vectors, 1)
        return vectors

    def add(self, messages: Array, draw: Draw, rows: Floats, weight: float = 1.0) -> None:
        if rows.dtype is _FLOAT64 and rows.ndim == 2 and rows.flags.carray:
            self._add(messages, draw, weight, rows, 1)
        else:
            super().add(messages, draw, rows, weight)

    def mean(self, messages: Array, draw: Draw) -> Floats:
        total = np.zeros((1, self.dimension))
        self._add(messages, draw, 1.0, total, len(messages) or 1)
        return total[0]

    def add_to_mean(self, messages: Array, draw: Draw, total: Floats, senders: int) -> None:
        is_last = draw.first_client + len(messages) == senders
        self._add(messages, draw, 1.0, total[None], senders if is_last else 1)


# For the kernels behind `_add`.


def can_take(out: Floats, clients: int, dimension: int) -> bool:
    return (len(out) == clients or len(out) == 1) and out.shape[1] == dimension


def divide(out: Floats, divisor: int) -> None:
    if divisor != 1:
        for row in range(len(out)):
            for t in range(out.shape[1]):
                out[row, t] /= divisor
