"""SciPy's eigensolvers, on operators that are known only by their products."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

import numpy as np

from detmpi.core.operators import Explicit, LowRank, Operator, lanczos
from detmpi.core.operators.base import Map
from detmpi.curvature.singular import nonzero, singular

DEFAULT_RANK = 8


def _for_scipy(product: Map, dimension: int) -> Any:
    from scipy.sparse.linalg import LinearOperator

    return LinearOperator((dimension, dimension), lambda v: product(v.ravel()), dtype=float)


def low_rank_model(operator: Operator, rank: int) -> LowRank:
    """The top eigenpairs of the operator scaled to a unit diagonal, and the next eigenvalue."""
    from scipy.sparse.linalg import eigsh

    d, scales = operator.dimension, np.sqrt(nonzero(operator.diagonal()))
    if d == 1:
        return LowRank(scales, np.empty((0, 1)), np.empty(0), 1.0)
    scaled = _for_scipy(lambda v: operator.apply(v / scales) / scales, d)
    count = min(rank + 1, d - 1)
    # From SciPy 1.17 on, ARPACK's restarts are random unless they are seeded.
    seed = {"rng": 0} if "rng" in inspect.signature(eigsh).parameters else {}
    # Any model keeps the guarantee, so rough eigenpairs will do.
    values, vectors = eigsh(scaled, count, which="LA", v0=lanczos.start(d), tol=1e-2, **seed)
    if count == rank + 1:
        rest, values, vectors = values[0], values[1:], vectors[:, 1:]
    else:
        rest = min(d - values.sum(), values[0])  # the trace is d
    if rest <= 1e-12 * d:
        raise singular(f"its rank is at most {rank}")
    return LowRank(scales, np.ascontiguousarray(vectors.T), values, float(rest))


def relative_top(product: Map, mean: Operator, w: Explicit) -> tuple[float, float]:
    """top(L⁻¹A) from below, and its residual. Whitening by W, near L⁻¹, is the preconditioner."""
    from scipy.sparse.linalg import cg, lobpcg

    (back, forth), d = w.halves(), w.dimension
    a = _for_scipy(lambda v: back(product(forth(v))), d)
    b = _for_scipy(lambda v: back(mean.apply(forth(v))), d)
    [value], vectors = lobpcg(a, lanczos.start(d)[:, None], b, tol=lanczos.LOOSE / 4, maxiter=200)
    residual = a @ vectors[:, 0] - value * (b @ vectors[:, 0])
    solved = cg(b, residual, rtol=0.1, maxiter=100)[0]
    return float(value), float(2 * np.sqrt(abs(residual @ solved)))


def quietly() -> warnings.catch_warnings[None]:
    """Hide LOBPCG's warning of an early stop. `relative_top` returns the residual instead."""
    return warnings.catch_warnings(action="ignore")
