"""Sums and products of operators."""

from functools import cached_property

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.operators import lanczos
from detmpi.core.operators.base import Blend, Explicit, Operator, Sum
from detmpi.core.operators.explicit import Dense, Diagonal, LowRank
from detmpi.core.operators.repeated import Repeated, block_of, copies_in, repeat

LARGEST_DENSE = 2000  # rows of a dense matrix that is built for want of a cheaper form


def plus(first: Operator, second: Operator) -> Operator:
    """first + second, in the plainest form that holds it."""
    if isinstance(first, Diagonal) and isinstance(second, Diagonal):
        return Diagonal(first.entries + second.entries, first.dimension)
    if isinstance(first, Dense) and isinstance(second, Dense | Diagonal):
        return Dense(first.matrix + second.dense())
    if isinstance(first, Repeated) and isinstance(second, Repeated):
        return Repeated(plus(first.block, second.block), first.copies)
    if isinstance(second, Blend) and second.inner is first:
        return first.blend(1 + second.weights[0], second.weights[1])
    return Sum(first, second)


class Sandwich(Operator):
    """outer · inner · outer, for a diagonal or low-rank `outer`."""

    def __init__(self, outer: Explicit, inner: Operator) -> None:
        self.outer, self.inner, self.dimension = outer, inner, outer.dimension

    def apply(self, vectors: Floats) -> Floats:
        return self.outer.apply(self.inner.apply(self.outer.apply(vectors)))

    def diagonal(self) -> Floats:
        return self._diagonal

    @cached_property
    def _diagonal(self) -> Floats:
        outer = self.outer
        if not isinstance(outer, LowRank):
            return outer.diagonal() ** 2 * self.inner.diagonal()
        # outer = diag(e) + BᵀC, so r products with the inner operator are enough.
        e, b = outer.rest * outer.scales**2, outer.basis * outer.scales
        c, applied = (outer.values - outer.rest)[:, None] * b, self.inner.apply(b)
        low = np.einsum("rd,rd->d", c, 2 * e * applied + applied @ b.T @ c)
        return e**2 * self.inner.diagonal() + low


def sandwich(outer: Explicit, inner: Operator) -> Operator:
    """outer · inner · outer."""
    if isinstance(inner, Diagonal) and not inner.entries.any():
        return inner
    if isinstance(outer, Diagonal) and isinstance(inner, Diagonal):
        return Diagonal(outer.entries**2 * inner.entries, outer.dimension)
    if (copies := copies_in(outer, inner)) > 1:
        return repeat(sandwich(block_of(outer, copies), block_of(inner, copies)), copies)
    if not isinstance(outer, Dense) and not isinstance(inner, Dense):
        if isinstance(outer, Diagonal | LowRank):
            return Sandwich(outer, inner)
        if outer.dimension > LARGEST_DENSE:
            raise InputError(
                f"with this shape its rule needs a square array, which is limited to "
                f"{LARGEST_DENSE:,} features. Use --shape inverse or diag"
            )
    product = outer.apply(outer.apply(inner.dense()).T)
    return Dense((product + product.T) / 2)


def top_of_product(left: Operator, right: Operator, tolerance: float = 0.0) -> float:
    """top(left · right) = top(right^½ left right^½).

    With a tolerance it is found by Lanczos, without any d×d array; otherwise exactly.
    """
    if isinstance(left, Diagonal) and isinstance(right, Diagonal):
        return float(np.max(left.entries * right.entries))
    if (copies := copies_in(left, right)) > 1:
        return top_of_product(block_of(left, copies), block_of(right, copies), tolerance)
    if tolerance:
        return lanczos.top(right.apply, left.apply, left.diagonal(), tolerance)
    if isinstance(left, Diagonal):
        roots = np.sqrt(left.diagonal())
        return Dense(right.dense() * roots * roots[:, None]).top()
    factor = (left if isinstance(left, Dense) else Dense(left.dense())).factor
    return Dense(factor.T @ right.dense() @ factor).top()
