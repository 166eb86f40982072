"""Numerical minima, for the heterogeneity gap."""

from collections.abc import Callable
from typing import NamedTuple

from detmpi.core.arrays import Floats
from detmpi.problems.base import Problem

MOST_ITERATIONS = 2000
# Longer searches amplify rounding until it decides where they stop, and whether they do.
REPEATABLE_ITERATIONS = 500


class Minimum(NamedTuple):
    value: float
    lowest: float  # what the same search may give under other rounding
    highest: float


def minimise(evaluate: Callable[[Floats], tuple[float, Floats]], x: Floats) -> tuple[float, int]:
    """The lowest value found from x, and the iterations until the search came to rest there."""
    from scipy.optimize import minimize  # a third of a second that most jobs do not need

    options = {"maxiter": MOST_ITERATIONS, "ftol": 1e-14, "gtol": 1e-9}
    found = minimize(evaluate, x, jac=True, method="L-BFGS-B", options=options)
    never_rested = found.status == 1
    return float(found.fun), MOST_ITERATIONS + 1 if never_rested else int(found.nit)


def local_minimum(client: Problem) -> Minimum:
    """The problem's lower bound stands in for a minimum that is not attained."""

    def evaluate(x: Floats) -> tuple[float, Floats]:
        gradient = client.gradients(x)[0]
        return client.last_loss(), gradient

    if (known := client.local_minimum()) is not None:
        return Minimum(known, known, known)
    found, iterations = minimise(evaluate, client.start())
    if iterations <= REPEATABLE_ITERATIONS:
        return Minimum(found, found, found)
    bound = client.lower_bound
    return Minimum(found if iterations <= MOST_ITERATIONS else bound, bound, found)
