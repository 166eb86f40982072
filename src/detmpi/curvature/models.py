"""The server's model of L: a dense matrix, diagonal plus low rank, or a number for each layer."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from detmpi import operators
from detmpi.arrays import Floats
from detmpi.curvature.base import Curvature, Shape, nonzero, once, singular
from detmpi.operators import Dense, Diagonal, LowRank, Operator, lanczos
from detmpi.operators.base import Map


class DenseCurvature(Curvature):
    @once
    def mean(self) -> Dense:
        return Dense.from_triangle(self.ask("mean_matrix"), self.dimension)

    def model(self) -> Dense:
        if (rank := self.mean().rank()) < self.dimension:
            raise singular(f"rank {rank} of {self.dimension}")
        return self.mean()


class LowRankCurvature(Curvature):
    """No d×d array anywhere. The model only shapes W: every rule is computed on L itself."""

    tolerance = lanczos.LOOSE
    model_is_exact = False
    rank: int

    def mean(self) -> Operator:
        return self.weighted(None)

    @once
    def model(self) -> LowRank:
        """The top r eigenpairs of L scaled to a unit diagonal, and the next eigenvalue."""
        from scipy.sparse.linalg import eigsh

        d, scales, mean = self.dimension, np.sqrt(nonzero(self.diagonal())), self.mean()
        if d == 1:
            return LowRank(scales, np.empty((0, 1)), np.empty(0), 1.0)
        scaled = self._for_scipy(lambda v: mean.apply(v / scales) / scales)
        count = min(self.rank + 1, d - 1)
        # Any model keeps the guarantee, so rough eigenpairs will do.
        values, vectors = eigsh(scaled, count, which="LA", v0=lanczos.start(d), tol=1e-2, rng=0)
        if count == self.rank + 1:
            rest, values, vectors = values[0], values[1:], vectors[:, 1:]
        else:
            rest = min(d - values.sum(), values[0])  # the trace is d
        if rest <= 1e-12 * d:
            raise singular(f"its rank is at most {self.rank}")
        return LowRank(scales, np.ascontiguousarray(vectors.T), values, float(rest))

    def _for_scipy(self, product: Map) -> Any:
        from scipy.sparse.linalg import LinearOperator

        return LinearOperator((self.dimension,) * 2, lambda v: product(v.ravel()), dtype=float)

    def _own_product(self, client: int, vector: Floats) -> Floats:
        return self.ask("own_product", vector, number=client)

    def _each_client(self) -> list[Map]:
        return [partial(self._own_product, client) for client in range(self.clients)]

    def tops(self, norm: Operator) -> Floats:
        if operators.kind_of(norm):
            return super().tops(norm)
        diagonal = norm.diagonal()
        return np.array(
            [lanczos.top(own, norm.apply, diagonal, self.tolerance) for own in self._each_client()]
        )

    @once
    def beta(self) -> float:
        tops = [sum(self._relative_top(own)) for own in self._each_client()]
        # L ⪰ L_i/n.
        return float(np.mean(self.ells() * np.minimum(tops, self.clients)))

    @once
    def bottom(self) -> float:
        unit = 1 / self.shape("inverse").w.top()
        return unit / self._relative_top(lambda v: unit * v)[0]

    def _relative_top(self, product: Map) -> tuple[float, float]:
        """top(L⁻¹A) from below, and its residual. Whitening by the model is the preconditioner."""
        from scipy.sparse.linalg import cg, lobpcg

        back, forth = self.shape("inverse").w.halves()
        mean = self.mean()
        a = self._for_scipy(lambda v: back(product(forth(v))))
        b = self._for_scipy(lambda v: back(mean.apply(forth(v))))
        with warnings.catch_warnings(action="ignore"):  # the residual below speaks for itself
            start = lanczos.start(self.dimension)[:, None]
            [value], vectors = lobpcg(a, start, b, tol=self.tolerance / 4, maxiter=200)
        residual = a @ vectors[:, 0] - value * (b @ vectors[:, 0])
        solved = cg(b, residual, rtol=0.1, maxiter=100)[0]
        return float(value), float(2 * np.sqrt(abs(residual @ solved)))


class LayerCurvature(Curvature):
    """Each L_i is a number for each layer, so the server holds them all."""

    @once
    def _bounds(self) -> Floats:
        return self.ask("layer_bounds")

    def weighted(self, weights: Floats | None) -> Diagonal:
        bounds = self._bounds() * (1 if weights is None else weights[:, None])
        return Diagonal(np.repeat(bounds.mean(axis=0), self.layers), self.dimension)

    def model(self) -> Diagonal:
        return Diagonal(nonzero(self.diagonal()), self.dimension)

    def diagonal(self) -> Floats:
        return self.weighted(None).entries

    def tops(self, norm: Operator) -> Floats:
        largest = np.maximum.reduceat(norm.diagonal(), np.cumsum([0, *self.layers[:-1]]))
        return np.max(self._bounds() * largest, axis=1)

    def ells(self) -> Floats:
        return self.tops(self.identity)

    def shape_tops(self, shape: Shape) -> Floats:
        return self.tops(shape.w)

    def gap(self) -> float:
        """Left out: minimising each client's network would cost more than the training."""
        return 0.0
