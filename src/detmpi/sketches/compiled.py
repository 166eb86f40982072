"""What the quantisers' compiled forms share. The loops are in native/quantise.c."""

from functools import cached_property
from typing import Any

import numpy as np

from detmpi import native
from detmpi.arrays import Array, Floats
from detmpi.sketches.base import Draw, Sketch


class Quantiser(Sketch):
    """A message is `header` bytes of scales, then a code of `bits` bits for each coordinate."""

    def __init__(self, dimension: int, levels: int, bits: int, header: int) -> None:
        super().__init__(dimension, dimension)
        self.levels, self.bits, self.header = levels, bits, header


class CompiledQuantiser(Quantiser):
    """Goes before a quantiser among the bases, and gives the same bits in one pass."""

    kind: str
    instructions: str | None = None  # the best that this processor has

    @cached_property
    def _kernel(self) -> Any:
        instructions = self.instructions or native.kernels.instruction_sets()[-1]
        return native.kernels.Quantiser(
            self.kind, self.dimension, self.levels, self.bits, self.header, instructions
        )

    def _factors(self, messages: Array) -> Floats | None:
        """A number for each message that the loop needs, and cannot read for itself."""
        return None

    def encode(self, vectors: Floats, draw: Draw, factors: Floats | None = None) -> Array:
        width = self.header + -(-self.bits * self.dimension // 8)
        messages = np.empty((len(vectors), width), np.uint8)
        vectors = np.ascontiguousarray(vectors, float)
        self._kernel.encode(draw.key, draw.first_client, vectors, messages, factors)
        return messages

    def decode(self, messages: Array, draw: Draw) -> Floats:
        vectors = np.zeros((len(messages), self.dimension))
        self.add(messages, draw, vectors)
        return vectors

    def add(self, messages: Array, draw: Draw, rows: Floats, weight: float = 1.0) -> None:
        if not (rows.flags.c_contiguous and rows.dtype == float):
            super().add(messages, draw, rows, weight)
            return
        messages = np.ascontiguousarray(messages)
        factors = self._factors(messages)
        self._kernel.add(draw.key, draw.first_client, rows, messages, factors, weight)

    def mean(self, messages: Array, draw: Draw) -> Floats:
        total = np.zeros(self.dimension)
        self.add(messages, draw, total)
        total /= max(len(messages), 1)
        return total
