"""Top-τ: the τ largest coordinates. Biased."""

import numpy as np

from detmpi import native
from detmpi.compress import packing
from detmpi.compress.base import Draw, Sketch
from detmpi.compress.compiled import Compiled
from detmpi.core.arrays import Array, Floats


class Top(Sketch):
    """A message is τ values, and τ indices of ⌈log₂ d⌉ bits."""

    unbiased = False

    def __init__(self, dimension: int, tau: int, wire: str = "float64") -> None:
        super().__init__(dimension, tau)
        self.omega = 1 - tau / dimension
        self._wire, self._bits = np.dtype(wire), max(1, (dimension - 1).bit_length())

    def _largest(self, vectors: Floats) -> Array:
        """The indices of each row's τ largest magnitudes, ascending."""
        return np.sort(np.argpartition(np.abs(vectors), -self.tau, axis=1)[:, -self.tau :], axis=1)

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        indices = self._largest(vectors)
        values = np.take_along_axis(vectors, indices, axis=1).astype(self._wire)
        return packing.join(values, packing.pack(indices, self._bits))

    def decode(self, messages: Array, draw: Draw) -> Floats:
        values, packed = packing.split(messages, self._wire, self.tau)
        vectors = np.zeros((len(messages), self.dimension))
        np.put_along_axis(vectors, packing.unpack(packed, self._bits, self.tau), values, axis=1)
        return vectors


class CompiledTop(Compiled, Top):
    def encode(self, vectors: Floats, draw: Draw) -> Array:
        vectors, shape = np.ascontiguousarray(vectors, float), (len(vectors), self.tau)
        indices, values = np.empty(shape, np.int64), np.empty(shape)
        # Where magnitudes tie for the last place, let NumPy choose, so as to match the twin.
        if tied := native.kernels.largest(self.dimension, indices, vectors):
            indices[tied] = self._largest(vectors[tied])
        native.kernels.gather(self.dimension, indices, vectors, values)
        packed = np.empty((len(vectors), -(-self._bits * self.tau // 8)), np.uint8)
        native.kernels.pack(self._bits, indices, packed)
        return packing.join(values.astype(self._wire, copy=False), packed)

    def _add(self, messages: Array, draw: Draw, out: Floats, weight: float) -> None:
        values, packed = packing.split(messages, self._wire, self.tau)
        indices = np.empty(values.shape, np.int64)
        native.kernels.unpack(self._bits, indices, np.ascontiguousarray(packed))
        native.kernels.scatter(self.dimension, indices, out, values, weight)
