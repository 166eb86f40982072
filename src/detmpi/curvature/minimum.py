"""The minimum of a smooth function, by L-BFGS with the settings of SciPy's L-BFGS-B.

Every rank needs it for its clients, and importing scipy.optimize would add half to a rank's start.
"""

from collections.abc import Callable
from math import sqrt
from typing import NamedTuple

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.optim.lbfgs import InverseHessian

MOST_ITERATIONS = 2000
_PAIRS, _MOST_TRIALS = 10, 20
_LEAST_FALL, _LEAST_GRADIENT = 1e-14, 1e-9  # below either, the search has converged
_DECREASE, _FLATTENING = 1e-3, 0.9  # Wolfe's constants
Evaluate = Callable[[Floats], tuple[float, Floats]]


class _LinePoint(NamedTuple):
    step: float
    value: float
    slope: float
    gradient: Floats


def minimise(evaluate: Evaluate, x: Floats) -> tuple[float, int]:
    """The lowest value found from x, and the iterations: over the limit if L-BFGS never stopped."""
    x, hessian = x.astype(float), InverseHessian(pairs=_PAIRS)
    hessian.start(len(x), 1)
    value, g = evaluate(x)
    value, g = float(value), g.astype(float)
    for iteration in range(MOST_ITERATIONS):
        if not abs(g).max() > _LEAST_GRADIENT:
            return value, iteration
        direction = -hessian.times(g, g) if hessian.learned else -g / sqrt(g @ g)
        here = _LinePoint(0, value, float(g @ direction), g)
        there = _line_search(evaluate, x, direction, here)
        if there is here and hessian.learned:  # the pairs may mislead, so try without them
            hessian.start(len(x), 1)
            continue
        if value - there.value <= _LEAST_FALL * max(abs(value), abs(there.value), 1):
            return there.value, iteration + 1
        s, y = there.step * direction, there.gradient - g
        hessian.learn(s, y, y, there.step * here.slope)
        x, value, g = x + s, there.value, there.gradient
    return value, MOST_ITERATIONS + 1


def _line_search(evaluate: Evaluate, x: Floats, direction: Floats, start: _LinePoint) -> _LinePoint:
    """A point that meets the strong Wolfe conditions, or else the best one found."""
    best, beyond, step = start, None, 1.0  # a minimum lies between `best` and `beyond`
    for _ in range(_MOST_TRIALS):
        value, g = evaluate(x + step * direction)
        tried = _LinePoint(step, float(value), float(g @ direction), g.astype(float))
        if not tried.value <= min(best.value, start.value + _DECREASE * step * start.slope):
            beyond = tried
        elif abs(tried.slope) <= -_FLATTENING * start.slope:
            return tried
        else:
            if tried.slope * (tried.step - best.step) > 0:
                beyond = best
            best = tried
        step = _between(best, beyond) if beyond else 5 * step
        if step == best.step:
            break
    return best


def _between(a: _LinePoint, b: _LinePoint) -> float:
    """The step at the minimum of the cubic through both points, away from them; else halfway."""
    width = b.step - a.step
    z = a.slope + b.slope - 3 * (b.value - a.value) / width if width else 0
    root = np.sign(width) * np.sqrt(max(z * z - a.slope * b.slope, 0))
    with np.errstate(all="ignore"):
        share = 1 - (b.slope + root - z) / (b.slope - a.slope + 2 * root)
    return a.step + width * (float(np.clip(share, 0.1, 0.9)) if 0 < share < 1 else 0.5)
