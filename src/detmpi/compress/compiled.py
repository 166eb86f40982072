"""What the compiled compressors share.

Each compressor has a class in NumPy, its twin, and a subclass that calls the C kernels. That
subclass lists one of these bases before its twin.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from detmpi import native
from detmpi.compress.base import Draw, Sketch
from detmpi.core.arrays import Array, Floats

_FLOAT64 = np.dtype(float)  # comparing a dtype with `float` itself is slower


class Compiled(Sketch):
    """Adds messages where they belong, without first decoding them into whole vectors."""

    @abstractmethod
    def _add(self, messages: Array, draw: Draw, out: Floats, weight: float) -> None:
        """`out` has a row for each message, or is one vector that takes them all in order."""

    def decode(self, messages: Array, draw: Draw) -> Floats:
        vectors = np.zeros((len(messages), self.dimension))
        self._add(messages, draw, vectors, 1.0)
        return vectors

    def add(self, messages: Array, draw: Draw, rows: Floats, weight: float = 1.0) -> None:
        if rows.flags.c_contiguous and rows.dtype == _FLOAT64:
            self._add(messages, draw, rows, weight)
        else:
            super().add(messages, draw, rows, weight)

    def mean(self, messages: Array, draw: Draw) -> Floats:
        total = np.zeros(self.dimension)
        self._add(messages, draw, total, 1.0)
        total /= max(len(messages), 1)
        return total


class Quantiser(Sketch):
    """A message is `header` bytes of scales, then a code of `bits` bits for each coordinate."""

    def __init__(self, dimension: int, levels: int, bits: int, header: int) -> None:
        super().__init__(dimension, dimension)
        self.levels, self.bits, self.header = levels, bits, header


class CompiledQuantiser(Compiled, Quantiser):
    """Its loops are in native/quantise.c."""

    kind: str
    instructions: str | None = None  # the vector instructions; by default this processor's best

    @cached_property
    def _kernel(self) -> Any:
        instructions = self.instructions or native.kernels.instruction_sets()[-1]
        return native.kernels.Quantiser(
            self.kind, self.dimension, self.levels, self.bits, self.header, instructions
        )

    def _factors(self, messages: Array) -> Floats | None:
        """The scale of each message, if the C loop cannot read it from the message itself."""
        return None

    def encode(self, vectors: Floats, draw: Draw, factors: Floats | None = None) -> Array:
        width = self.header + -(-self.bits * self.dimension // 8)
        messages = np.empty((len(vectors), width), np.uint8)
        vectors = np.ascontiguousarray(vectors, float)
        self._kernel.encode(draw.key, draw.first_client, vectors, messages, factors)
        return messages

    def _add(self, messages: Array, draw: Draw, out: Floats, weight: float) -> None:
        messages = np.ascontiguousarray(messages)
        factors = self._factors(messages)
        self._kernel.add(draw.key, draw.first_client, out, messages, factors, weight)
