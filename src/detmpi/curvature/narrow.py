"""`--smoothness narrow`: each client sends one rounded matrix, and the server does the rest.

The rounded B_i is ⪰ L_i, so it bounds f_i's Hessian too. Every theorem holds with B_i for L_i.
"""

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import (
    Dense,
    Diagonal,
    Explicit,
    Operator,
    block_of,
    repeat,
    top_of_product,
)
from detmpi.curvature import rounded
from detmpi.curvature.base import Curvature, Shape, once
from detmpi.curvature.overflow import finite
from detmpi.curvature.singular import singular

EXCESS = 0.1  # of B_i over L_i: the share by which steps may shrink, to save bits
SHAPE_EXCESS = 0.05  # W's rounding errs both ways, and is sent in some runs only


class NarrowCurvature(Curvature):
    model_is_exact = False  # W is rounded, so that it can be sent as cheaply

    @once
    def _triangles(self) -> Floats:
        """A row for each B_i."""
        bits, side = rounded.bits_for(self.ask("coarseness").mean(), EXCESS), self.survey.side
        messages = self.ask("rounded", number=bits)
        triangles = np.empty((self.clients, side * (side + 1) // 2))
        for triangle, message in zip(triangles, messages, strict=True):
            triangle[:] = rounded.Rounded(message, side, bits).pack()
        return finite(triangles)

    def _mean_block(self, weights: Floats | None) -> Dense:
        weights = np.ones(self.clients) if weights is None else weights
        return Dense.from_triangle(weights @ self._triangles() / self.clients, self.survey.side)

    def weighted(self, weights: Floats | None) -> Operator:
        return repeat(self._mean_block(weights), self.copies)

    def mean(self) -> Operator:
        return self.weighted(None)

    def diagonal(self) -> Floats:
        return self.mean().diagonal()

    @once
    def model(self) -> Explicit:
        block = self._mean_block(None)
        if (rank := block.rank(4 * rounded.FLOOR)) < block.dimension:
            raise singular(f"rank {rank} of {block.dimension}")
        return repeat(block, self.copies)

    @once
    def shape(self, name: str) -> Shape:
        if name != "inverse":
            return self._named(name)
        exact = block_of(self.model().inverse(), self.copies)
        return Shape(name, repeat(rounded.Rounded.of(exact.dense(), SHAPE_EXCESS), self.copies))

    def _tolerance(self, shape: Shape) -> float:
        return 0.0

    def tops(self, norm: Operator) -> Floats:
        block = block_of(norm, self.copies)
        block = block if isinstance(block, Diagonal | Dense) else Dense(block.dense())
        bounds = (Dense.from_triangle(row, block.dimension) for row in self._triangles())
        return np.array([top_of_product(block, bound) for bound in bounds])

    @once
    def ells(self) -> Floats:
        return self.tops(self.identity)

    @once
    def _shape_tops(self, shape: Shape) -> Floats:
        return self.tops(shape.w)

    @once
    def beta(self) -> float:
        return float(np.mean(self.ells() * self.tops(self.model().inverse())))

    @once
    def bottom(self) -> float:
        return max(float(np.linalg.eigvalsh(self._mean_block(None).matrix)[0]), 0.0)
