"""The largest step that a matrix inequality allows."""

from collections.abc import Callable

import numpy as np

from detmpi.core import operators
from detmpi.core.operators import Dense, Diagonal, Explicit, Operator, lanczos, top_of_product

Variance = Callable[[Operator], Operator]  # a compressor's V, with E‖C(v) − v‖²_A ≤ ‖v‖²_V(A)
_MOST_SECANT_STEPS = 30


def root(c: float, reach: float) -> float:
    """The positive γ with γ + cγ² = reach."""
    return float(2 * reach / (1 + np.sqrt(1 + 4 * c * reach)))


def largest_step(
    top: Callable[[float], float], reach: float, slope: float, tolerance: float
) -> float:
    """The largest γ with γ·φ(γ) ≤ 1, where φ = `top` rises with γ.

    φ is nearly the line (1 + slope·γ)/reach, so the secant method needs only a few steps.
    """
    previous_gamma, previous_value = 0.0, 1 / reach
    gamma = root(slope, reach)
    for _ in range(_MOST_SECANT_STEPS):
        value = top(gamma)
        # φ rises, so whichever of the two is smaller meets the condition.
        safe = min(gamma, 1 / value)
        if abs(gamma * value - 1) <= 3 * max(tolerance, lanczos.TIGHT):
            break
        slope = np.clip((value - previous_value) / (gamma - previous_gamma), 0, value / gamma)
        intercept = value - slope * gamma
        previous_gamma, previous_value = gamma, value
        # The next γ solves γ·(intercept + slope·γ) = 1.
        gamma = 2 / (intercept + np.sqrt(intercept**2 + 4 * slope))
    return float(safe)


def top_with_noise(
    w: Explicit, bound: Operator, variance: Variance, whitened: bool, tolerance: float
) -> float:
    """top(W·Ã), where Ã = A + V(A) is what A = `bound` becomes when the step is compressed.

    A whitened step is compressed in the coordinates where W = FFᵀ is I and A is FᵀAF.
    """
    if not whitened:
        return top_of_product(w, operators.plus(bound, variance(bound)), tolerance)
    copies = operators.copies_in(w, bound)
    shape, block = operators.block_of(w, copies), operators.block_of(bound, copies)
    in_whitened: Operator
    if isinstance(block, Dense):
        f_transposed, _ = shape.halves()
        in_whitened = Dense(f_transposed(f_transposed(block.matrix).T))
    elif isinstance(block, Diagonal) and isinstance(shape, Diagonal):
        in_whitened = Diagonal(block.entries * shape.entries, block.dimension)
    else:  # the diagonal of FᵀAF would take d products; top(WA)·I lies above it
        in_whitened = Diagonal(top_of_product(shape, block, tolerance), block.dimension)
    in_whitened = operators.repeat(in_whitened, copies)
    return operators.block_of(operators.plus(in_whitened, variance(in_whitened)), copies).top()
