"""Matrices that are held as arrays: diagonal, dense, and diagonal plus low rank."""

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

    @property
    def is_identity(self) -> bool:
        return len(self.entries) == 1 and self.entries[0] == 1

    def apply(self, vectors: Floats) -> Floats:
        # A Python float leaves float32 vectors in float32.
        return vectors * (self.entries.item() if len(self.entries) == 1 else self.entries)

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
        """A^½, from the SVD of F, which is much better conditioned than A itself."""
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


class LowRank(Explicit):
    """diag(s)·(Uᵀ(Λ − θ)U + θI)·diag(s), in O(dr) memory and time.

    s is `scales`, U the r orthonormal rows of `basis`, Λ their `values`, and θ the `rest`: the
    eigenvalue of all other directions.
    """

    def __init__(self, scales: Floats, basis: Floats, values: Floats, rest: float) -> None:
        self.scales, self.basis, self.values, self.rest = scales, basis, values, rest
        self.dimension = len(scales)

    @classmethod
    def unpack(cls, packed: Floats, dimension: int) -> LowRank:
        rank = (len(packed) - dimension - 1) // (dimension + 1)
        scales, basis, values = np.split(packed[:-1], [dimension, dimension * (rank + 1)])
        return cls(scales, basis.reshape(rank, dimension), values, packed[-1])

    def pack(self) -> Floats:
        return np.concatenate([self.scales, self.basis.ravel(), self.values, [self.rest]])

    def _core(self, vectors: Floats, power: float) -> Floats:
        """Multiply by a power of Uᵀ(Λ − θ)U + θI."""
        rest = self.rest**power
        result = (vectors @ self.basis.T * (self.values**power - rest)) @ self.basis
        result += rest * vectors
        return result

    def apply(self, vectors: Floats) -> Floats:
        return self.scales * self._core(self.scales * vectors, 1)

    def halves(self) -> tuple[Map, Map]:
        return (
            lambda vectors: self._core(self.scales * vectors, 0.5),
            lambda vectors: self.scales * self._core(vectors, 0.5),
        )

    def diagonal(self) -> Floats:
        low = np.einsum("r,rd,rd->d", self.values - self.rest, self.basis, self.basis)
        return self.scales**2 * (self.rest + low)

    def scaled(self, factor: float) -> LowRank:
        return LowRank(self.scales, self.basis, factor * self.values, factor * self.rest)

    def shifted(self, diagonal: Floats) -> LowRank:
        """Needs Λ ≥ θ."""
        scales = np.sqrt(self.rest * self.scales**2 + diagonal)
        low = np.sqrt(self.values - self.rest)[:, None] * self.basis * (self.scales / scales)
        _, singular, basis = np.linalg.svd(low, full_matrices=False)
        return LowRank(scales, basis, 1 + singular**2, 1.0)

    def inverse(self) -> LowRank:
        return LowRank(1 / self.scales, self.basis, 1 / self.values, 1 / self.rest)

    def log_det(self) -> float:
        others = (self.dimension - len(self.values)) * np.log(self.rest)
        return float(2 * np.log(self.scales).sum() + np.log(self.values).sum() + others)


def identity(dimension: int) -> Diagonal:
    return Diagonal(1.0, dimension)
