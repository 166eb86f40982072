"""Rand-τ: τ of d coordinates, uniformly without replacement, times d/τ."""

import numpy as np

from detmpi import native
from detmpi.compress.base import Draw, Sketch
from detmpi.compress.compiled import Compiled
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Diagonal, Operator


class Rand(Sketch):
    """A message is τ values. Both ends derive the indices from the draw."""

    def __init__(self, dimension: int, tau: int) -> None:
        super().__init__(dimension, tau)
        self.gain = dimension / tau
        self.omega = self.gain - 1

    def indices(self, clients: int, draw: Draw) -> Array:
        """Floyd's algorithm, for all clients at once."""
        lasts = np.arange(self.dimension - self.tau, self.dimension)
        indices = (draw.uniforms(clients, self.tau) * (lasts + 1)).astype(np.intp)
        taken = np.zeros((clients, self.dimension), dtype=bool)
        everyone = np.arange(clients)
        for column, last in zip(indices.T, lasts, strict=True):
            column[taken[everyone, column]] = last
            taken[everyone, column] = True
        return indices

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        return np.take_along_axis(vectors, self.indices(len(vectors), draw), axis=1)

    def decode(self, messages: Array, draw: Draw) -> Floats:
        vectors = np.zeros((len(messages), self.dimension))
        values = self.gain * np.asarray(messages, dtype=float)
        np.put_along_axis(vectors, self.indices(len(messages), draw), values, axis=1)
        return vectors

    def variance(self, norm: Operator) -> Operator:
        """V(A) = E[SAS] − A = ω/(d − 1) · (d·diag(A) − A)."""
        if self.omega == 0:
            return Diagonal(0.0, self.dimension)
        weight = self.omega / (self.dimension - 1)
        return norm.blend(-weight, weight * self.dimension)

    def diagonal_variance(self, norm: Operator) -> Operator:
        if isinstance(norm, Diagonal) or self.omega == 0:
            return self.variance(norm)
        weight = self.omega * self.dimension / (self.dimension - 1)
        return Diagonal(weight * norm.diagonal(), self.dimension)


class CompiledRand(Compiled, Rand):
    """The same draws, at a cost of O(τ) a client."""

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        values = np.empty((len(vectors), self.tau))
        vectors = np.ascontiguousarray(vectors, float)
        native.kernels.pick(draw.key, draw.first_client, self.tau, self.dimension, vectors, values)
        return values

    def _add(self, messages: Array, draw: Draw, out: Floats, weight: float) -> None:
        values, scale = np.ascontiguousarray(messages, float), weight * self.gain
        native.kernels.spread(
            draw.key, draw.first_client, self.tau, self.dimension, values, out, scale
        )

    def mean(self, messages: Array, draw: Draw) -> Floats:
        """Each term is divided, which spares a pass over all d coordinates."""
        total = np.zeros(self.dimension)
        self._add(messages, draw, total, 1 / max(len(messages), 1))
        return total
