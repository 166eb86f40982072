"""Numerical minima, for the heterogeneity gap."""

from collections.abc import Callable

from detmpi.arrays import Floats
from detmpi.problems.base import Problem


def minimise(evaluate: Callable[[Floats], tuple[float, Floats]], x: Floats) -> tuple[float, bool]:
    """The lowest value found from x, and whether the search came to rest there."""
    from scipy.optimize import minimize  # a third of a second that most jobs do not need

    options = {"maxiter": 2000, "ftol": 1e-14, "gtol": 1e-9}
    found = minimize(evaluate, x, jac=True, method="L-BFGS-B", options=options)
    out_of_iterations = found.status == 1
    return float(found.fun), not out_of_iterations


def local_minimum(client: Problem) -> float:
    def evaluate(x: Floats) -> tuple[float, Floats]:
        gradient = client.gradients(x)[0]
        return client.last_loss(), gradient

    if (known := client.local_minimum()) is not None:
        return known
    value, attained = minimise(evaluate, client.start())
    return value if attained else client.lower_bound
