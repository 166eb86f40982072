"""The top eigenvalue of a product of two operators, from products with vectors.

SciPy's solvers need a root or an inverse of one factor, and make 20 products before they first
look at the residual. Here each product may cross the network, so this one stops when it can.
"""

from collections.abc import Callable

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.randomness import Purpose, stream, uniforms

TIGHT, LOOSE = 1e-8, 2e-3  # relative tolerances
FEWEST_STEPS = 8  # a lone eigenvalue above a cluster hardly shows in the first residuals
MOST_STEPS = 500


def start(dimension: int) -> Floats:
    """A random vector, the same in every job."""
    return uniforms(stream(0, Purpose.PROBE), dimension) - 0.5


def top(
    a: Callable[[Floats], Floats],
    b: Callable[[Floats], Floats],
    b_diagonal: Floats,
    tolerance: float,
) -> float:
    """top(AB), by Lanczos in B's inner product.

    The estimate rises from below, so its residual is added to keep steps on the safe side.
    """
    if not b_diagonal.any():
        return 0.0
    v = start(len(b_diagonal)) / np.sqrt(np.where(b_diagonal > 0, b_diagonal, np.inf))
    bv, previous = b(v), np.zeros(1)
    length = np.sqrt(v @ bv)
    alphas: list[float] = []
    betas: list[float] = []
    for step in range(1, MOST_STEPS + 1):
        v, bv = v / length, bv / length
        w = a(bv)
        alphas.append(float(w @ bv))
        previous, v = v, w - alphas[-1] * v - length * previous
        bv = b(v)
        length = np.sqrt(max(float(v @ bv), 0))
        if not np.isfinite(alphas[-1] + length):
            raise FloatingPointError("Lanczos overflowed")
        exhausted = length <= 1e-13 * max(alphas)
        # The test grows dearer with each step, so later on only every tenth has one.
        if exhausted or FEWEST_STEPS <= step < 60 or step % 10 == 0:
            values, vectors = np.linalg.eigh(np.diag(alphas) + np.diag(betas, -1))
            residual = length * abs(vectors[-1, -1])
            if exhausted or residual <= tolerance * values[-1]:
                break
        betas.append(length)
    return float(values[-1] + residual)
