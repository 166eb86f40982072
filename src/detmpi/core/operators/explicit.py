"""Diagonal and dense matrices."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.operators.base import Explicit, Map


class Diagonal(Explicit):
    """A diagonal matrix. A single entry stands for that multiple of the identity."""

    def __init__(self, entries: Array | float, dimension: int) -> None:
        self.entries = np.atleast_1d(np.asarray(entries, dtype=float))
        self.dimension = dimension

    def apply(self, vectors: Floats) -> Floats:
        return vectors * self.entries

    def diagonal(self) -> Floats:
        return np.broadcast_to(self.entries, self.dimension)

    def dense(self) -> Floats:
        return np.diag(self.diagonal())

    def scaled(self, factor: float) -> Diagonal:
        return Diagonal(factor * self.entries, self.dimension)

    def shifted(self, diagonal: Floats) -> Diagonal:
        return Diagonal(self.entries + diagonal, self.dimension)

    def halves(self) -> tuple[Map, Map]:
        root = Diagonal(np.sqrt(self.entries), self.dimension)
        return root.apply, root.apply

    def inverse(self) -> Diagonal:
        return Diagonal(1 / self.entries, self.dimension)

    def top(self) -> float:
        return float(self.entries.max())

    def log_det(self) -> float:
        return float(np.log(self.entries).mean() * self.dimension)

    def blend(self, own: float, diagonal: float) -> Diagonal:
        return self.scaled(own + diagonal)

    def pack(self) -> Floats:
        return self.entries


class Dense(Explicit):
    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self.dimension = len(matrix)

    @classmethod
    def from_triangle(cls, triangle: Floats, dimension: int) -> Dense:
        matrix = np.empty((dimension, dimension))
        lower = np.tri(dimension, dtype=bool)
        matrix[lower] = triangle
        matrix.T[lower] = triangle
        return cls(matrix)

    def apply(self, vectors: Floats) -> Floats:
        return vectors.dot(self.matrix)

    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def dense(self) -> Floats:
        return self.matrix

    def scaled(self, factor: float) -> Dense:
        return Dense(factor * self.matrix)

    @cached_property
    def _equilibrated(self) -> tuple[Floats, Floats, Floats]:
        """(s, w, Q) with A = diag(s) Q diag(w) Qᵀ diag(s).

        Scaling to a unit diagonal first keeps small eigenvalues accurate on unscaled data.
        """
        scales = np.sqrt(self.diagonal())
        scales[scales == 0] = 1
        values, vectors = np.linalg.eigh(self.matrix / scales / scales[:, None])
        return scales, np.maximum(values, 0), vectors

    def rank(self, floor: float = 0.0) -> int:
        """How many eigenvalues, at a unit diagonal, lie above rounding and above `floor`."""
        _, values, _ = self._equilibrated
        rounding = values[-1] * self.dimension * 16 * np.finfo(float).eps
        return int(np.sum(values > max(rounding, floor)))

    @cached_property
    def factor(self) -> Floats:
        """F with A = FFᵀ."""
        scales, values, vectors = self._equilibrated
        return scales[:, None] * vectors * np.sqrt(values)

    def shifted(self, diagonal: Floats) -> Dense:
        return Dense(self.matrix + np.diag(diagonal))

    def halves(self) -> tuple[Map, Map]:
        return self._root.apply, self._root.apply

    @cached_property
    def _root(self) -> Dense:
        """The symmetric root, from the factor, whose condition number is the root of A's."""
        vectors, values, _ = np.linalg.svd(self.factor)
        return Dense(vectors * values @ vectors.T)

    def inverse(self) -> Dense:
        scales, values, vectors = self._equilibrated
        half = vectors / np.sqrt(values) / scales[:, None]
        return Dense(half @ half.T)

    def top(self) -> float:
        return float(np.linalg.eigvalsh(self.matrix)[-1])

    def log_det(self) -> float:
        scales, values, _ = self._equilibrated
        return float(2 * np.log(scales).sum() + np.log(values).sum())

    def blend(self, own: float, diagonal: float) -> Dense:
        return Dense(own * self.matrix + np.diag(diagonal * self.diagonal()))

    def pack(self) -> Floats:
        return self.matrix[np.tri(self.dimension, dtype=bool)]


def identity(dimension: int) -> Diagonal:
    return Diagonal(1.0, dimension)
