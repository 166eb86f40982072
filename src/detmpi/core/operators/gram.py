"""The smoothness of a loss of ⟨a, x⟩, kept as the rows themselves."""

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Floats
from detmpi.core.operators.base import Operator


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
