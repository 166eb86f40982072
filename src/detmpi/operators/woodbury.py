"""A function of AᵀA for a wide sparse A, through the small matrix AAᵀ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from detmpi.arrays import Floats
from detmpi.operators.base import Explicit, Map


@dataclass(frozen=True, eq=False)
class _Spectrum:
    """AAᵀ = V·diag(λ)·Vᵀ, without the eigenvalues that are zero."""

    rows: csr_array
    columns: csr_array  # Aᵀ
    values: Floats
    vectors: Floats


@dataclass(eq=False)
class Woodbury(Explicit):
    """factor·(AᵀA + shift·I)^power, where A has m rows: O(nnz + m²) a product."""

    spectrum: _Spectrum
    shift: float
    factor: float = 1.0
    power: float = 1.0

    def __post_init__(self) -> None:
        self.dimension = self.spectrum.rows.shape[1]

    @classmethod
    def of(cls, rows: csr_array, shift: float, factor: float = 1.0, power: float = 1.0) -> Woodbury:
        values, vectors = np.linalg.eigh((rows @ rows.T).toarray())
        kept = values > values[-1] * len(values) * np.finfo(float).eps
        spectrum = _Spectrum(rows, csr_array(rows.T), values[kept], vectors[:, kept])
        return cls(spectrum, shift, factor, power)

    @classmethod
    def unpack(cls, packed: Floats, dimension: int) -> Woodbury:
        count, *numbers = packed[:4]
        starts, rest = np.split(packed[4:], [int(count) + 1])
        indices, data = np.split(rest, 2)
        parts = data, indices.astype(int), starts.astype(int)
        return cls.of(csr_array(parts, shape=(int(count), dimension)), *numbers)

    def pack(self) -> Floats:
        rows = self.spectrum.rows
        numbers = rows.shape[0], self.shift, self.factor, self.power
        return np.concatenate([numbers, rows.indptr, rows.indices, rows.data])

    @property
    def _rest(self) -> float:
        """The eigenvalue of all directions that no row has."""
        return float(self.factor * self.shift**self.power)

    @cached_property
    def _core(self) -> Floats:
        """K, with this operator = rest·I + AᵀKA."""
        values, vectors = self.spectrum.values, self.spectrum.vectors
        gains = self._rest * np.expm1(self.power * np.log1p(values / self.shift)) / values
        return vectors * gains @ vectors.T

    def apply(self, vectors: Floats) -> Floats:
        rows, columns = self.spectrum.rows, self.spectrum.columns
        return self._rest * vectors + (columns @ (self._core @ (rows @ vectors.T))).T

    def diagonal(self) -> Floats:
        return self._diagonal

    @cached_property
    def _diagonal(self) -> Floats:
        columns, step = self.spectrum.columns, max(1, 2**21 // len(self._core))
        pieces = (columns[start : start + step] for start in range(0, self.dimension, step))
        return self._rest + np.concatenate([(p * (p @ self._core)).sum(axis=1) for p in pieces])

    def _eigenvalues(self) -> Floats:
        values = np.pad(self.spectrum.values, (0, self.dimension - len(self.spectrum.values)))
        return self.factor * (values + self.shift) ** self.power

    def top(self) -> float:
        return float(self._eigenvalues().max())

    def log_det(self) -> float:
        return float(np.log(self._eigenvalues()).sum())

    def scaled(self, factor: float) -> Woodbury:
        return replace(self, factor=factor * self.factor)

    def inverse(self) -> Woodbury:
        return replace(self, factor=1 / self.factor, power=-self.power)

    def halves(self) -> tuple[Map, Map]:
        root = replace(self, factor=self.factor**0.5, power=self.power / 2)
        return root.apply, root.apply
