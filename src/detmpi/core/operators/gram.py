"""A diagonal plus AᵀA, kept as the sparse rows A. The L_i of linear models have this form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Floats
from detmpi.core.operators.base import Explicit, Map, Operator


class Gram(Operator):
    """weight·AᵀA + shift·I."""

    def __init__(self, rows: csr_array, weight: float, shift: float) -> None:
        self.rows, self._columns, self.weight, self.shift = rows, rows.T, weight, shift
        self.dimension = rows.shape[1]

    def apply(self, vectors: Floats) -> Floats:
        return (self._columns @ (self.weight * (self.rows @ vectors.T))).T + self.shift * vectors

    def diagonal(self) -> Floats:
        squares = np.bincount(self.rows.indices, self.rows.data**2, self.dimension)
        return self.weight * squares + self.shift

    def blend(self, own: float, diagonal: float) -> Operator:
        if diagonal:
            return super().blend(own, diagonal)
        return Gram(self.rows, own * self.weight, own * self.shift)

    def dense(self) -> Floats:
        rows, d = self.rows, self.dimension
        if rows.nnz > rows.shape[0] * d / 20:  # BLAS beats a sparse product long before half full
            step = max(1, 2**20 // d)
            pieces = (
                rows[start : start + step].toarray() for start in range(0, rows.shape[0], step)
            )
            gram = sum(piece.T @ piece for piece in pieces)
        else:
            gram = (self._columns @ rows).toarray()
        return self.weight * gram + self.shift * np.eye(d)


class _GramPowers:
    """The powers of I + AᵀA, each of which is I + AᵀKA for some m×m core K."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix, self.columns = matrix, csr_array(matrix.T)
        self._transposed = matrix.T  # multiplies faster than the many short `columns`
        self._cores: dict[float, Floats] = {}

    def _small(self) -> Floats:
        """I + AAᵀ."""
        return (self.matrix @ self.columns).toarray() + np.eye(self.matrix.shape[0])

    @cached_property
    def _factor(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self._small()), float)

    def log_det(self) -> float:
        return float(2 * np.log(self._factor.diagonal()).sum())

    def core(self, power: float) -> Floats:
        if power not in self._cores:
            self._cores[power] = np.asfortranarray(self._core(power))
        return self._cores[power]

    def _core(self, power: float) -> Floats:
        from scipy.linalg.lapack import dpotri

        if power == 1:
            return np.eye(self.matrix.shape[0])
        if power == -1:
            lower = dpotri(self._factor, lower=True)[0]
            return -(lower + np.tril(lower, -1).T)
        values, vectors = np.linalg.eigh(self._small())
        excess = np.maximum(values - 1, 1e-30)
        return vectors * (np.expm1(power * np.log1p(excess)) / excess) @ vectors.T

    def apply(self, vectors: Floats, power: float) -> Floats:
        from scipy.linalg.blas import dsymv

        core, seen = self.core(power), self.matrix @ vectors.T
        # The core is symmetric, and dsymv reads only one triangle, which halves the time.
        mixed = dsymv(1.0, core, seen) if vectors.ndim == 1 else core @ seen
        return vectors + (self._transposed @ mixed).T


@dataclass(eq=False)
class Woodbury(Explicit):
    """diag(s)·(I + AᵀA)^±1·diag(s), for a wide A of m rows.

    Woodbury's identity inverts it through the m×m matrix AAᵀ, so a product costs O(nnz + m²).
    """

    scales: Floats
    rows: _GramPowers
    power: float

    def __post_init__(self) -> None:
        self.dimension = len(self.scales)

    @classmethod
    def of(cls, rows: csr_array, diagonal: Floats) -> Woodbury:
        """rowsᵀ·rows + diag(diagonal)."""
        scales = np.sqrt(diagonal)
        return cls(scales, _GramPowers(csr_array(rows * (1 / scales))), 1)

    def pack(self) -> Floats:
        rows = self.rows.matrix
        numbers = rows.shape[0], self.power
        return np.concatenate([numbers, self.scales, rows.indptr, rows.indices, rows.data])

    @classmethod
    def unpack(cls, packed: Floats, dimension: int) -> Woodbury:
        count, power = int(packed[0]), packed[1]
        scales, starts, rest = np.split(packed[2:], [dimension, dimension + count + 1])
        indices, data = np.split(rest, 2)
        parts = data, indices.astype(int), starts.astype(int)
        return cls(scales, _GramPowers(csr_array(parts, shape=(count, dimension))), power)

    def apply(self, vectors: Floats) -> Floats:
        return self.scales * self.rows.apply(self.scales * vectors, self.power)

    def halves(self) -> tuple[Map, Map]:
        return (
            lambda vectors: self.rows.apply(self.scales * vectors, self.power / 2),
            lambda vectors: self.scales * self.rows.apply(vectors, self.power / 2),
        )

    def diagonal(self) -> Floats:
        return self._diagonal

    @cached_property
    def _diagonal(self) -> Floats:
        columns = self.rows.columns
        if self.power == 1:
            return self.scales**2 * (1 + (columns * columns).sum(axis=1))
        core = self.rows.core(self.power).T
        step = max(1, 2**21 // len(core))
        pieces = (columns[start : start + step] for start in range(0, self.dimension, step))
        return self.scales**2 * (1 + np.concatenate([(p * (p @ core)).sum(axis=1) for p in pieces]))

    def log_det(self) -> float:
        return float(2 * np.log(self.scales).sum() + self.power * self.rows.log_det())

    def scaled(self, factor: float) -> Woodbury:
        return replace(self, scales=np.sqrt(factor) * self.scales)

    def inverse(self) -> Woodbury:
        return replace(self, scales=1 / self.scales, power=-self.power)
