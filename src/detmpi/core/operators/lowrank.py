"""Diagonal plus low rank, in O(dr) memory and time."""

from __future__ import annotations

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators.base import Explicit, Map


class LowRank(Explicit):
    """diag(s)·(Uᵀ(Λ − θ)U + θI)·diag(s), where the r rows of U are orthonormal."""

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
