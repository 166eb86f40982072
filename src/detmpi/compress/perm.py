"""Perm-k: the clients share out one random permutation of the coordinates."""

import numpy as np

from detmpi import native
from detmpi.compress.base import Draw, Sketch
from detmpi.compress.compiled import Compiled
from detmpi.core import randomness
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Diagonal, Operator


class Perm(Sketch):
    """In a random order, each client takes the next ⌈d/n⌉ coordinates, wrapping round.

    A coordinate that c clients hold is scaled by n/c, so the mean of equal vectors is exact.
    The rules assume independent draws, whose mean has 1/n of one client's noise. So `omega` and
    `variance` state n times the noise of the mean, which is n/(n − 1) times a single client's.
    """

    independent = False

    def __init__(self, dimension: int, clients: int) -> None:
        super().__init__(dimension, -(-dimension // clients), clients)
        d, n = dimension, clients
        self._places = np.arange(n * self.tau).reshape(n, -1) % d
        self._gains = n / np.bincount(self._places.ravel())[self._places]
        # The second moments of a client's gains: on one coordinate, and on two different ones.
        same = np.sum(self._gains**2) / (n * d)
        pairs = (np.sum(self._gains.sum(axis=1) ** 2) / n - d * same) / max(d * (d - 1), 1)
        correlated = n / (n - 1) if n > 1 else 0
        self.omega = float(correlated * (same - 1))
        self._cross = float(correlated * (pairs - 1)) if d > 1 else 0.0
        self._drawn: tuple[int, Array, Floats] | None = None

    def _order(self, key: int, first: int, count: int) -> Array:
        """A random permutation: the order of `count` random words."""
        return randomness.words(key, count, first).argsort()

    def _shares(self, count: int, draw: Draw) -> tuple[Array, Floats]:
        """The coordinates of a batch of clients, and their gains."""
        if self._drawn is None or self._drawn[0] != draw.key:
            coordinates = self._order(draw.key, 0, self.dimension)
            seats = self._order(draw.key, self.dimension, self.clients)
            self._drawn = draw.key, coordinates.take(self._places[seats]), self._gains[seats]
        own = slice(draw.first_client, draw.first_client + count)
        return self._drawn[1][own], self._drawn[2][own]

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        return np.take_along_axis(vectors, self._shares(len(vectors), draw)[0], axis=1)

    def decode(self, messages: Array, draw: Draw) -> Floats:
        indices, gains = self._shares(len(messages), draw)
        vectors = np.zeros((len(messages), self.dimension))
        np.put_along_axis(vectors, indices, gains * messages, axis=1)
        return vectors

    def mean(self, messages: Array, draw: Draw) -> Floats:
        indices, gains = self._shares(len(messages), draw)
        total = np.bincount(indices.ravel(), (gains * messages).ravel(), self.dimension)
        return total / max(len(messages), 1)

    def variance(self, norm: Operator) -> Operator:
        if self.omega == 0:
            return Diagonal(0.0, self.dimension)
        return norm.blend(self._cross, self.omega - self._cross)

    def diagonal_variance(self, norm: Operator) -> Operator:
        if isinstance(norm, Diagonal) or self.omega == 0:
            return self.variance(norm)
        # 0 ⪯ A ⪯ d·diag(A).
        weight = self.omega - self._cross + max(self._cross, 0) * self.dimension
        return Diagonal(weight * norm.diagonal(), self.dimension)


class CompiledPerm(Compiled, Perm):
    def _order(self, key: int, first: int, count: int) -> Array:
        order = np.empty(count, np.int64)
        native.kernels.order(key, first, order)
        return order

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        values, indices = np.empty((len(vectors), self.tau)), self._shares(len(vectors), draw)[0]
        native.kernels.gather(self.dimension, indices, np.ascontiguousarray(vectors, float), values)
        return values

    def _add(self, messages: Array, draw: Draw, out: Floats, weight: float) -> None:
        indices, gains = self._shares(len(messages), draw)
        native.kernels.scatter(self.dimension, indices, out, gains * messages, weight)
