import numpy as np
import pytest
from scipy.optimize import minimize, rosen, rosen_der

from detmpi.curvature.minimum import MOST_ITERATIONS, minimise


def saturating(x):
    """A step that overshoots lands on a plateau, as under the nonconvex penalty."""
    z = np.arange(1, len(x) + 1) * (x - 0.01)
    return (z**2 / (1 + z**2)).sum(), np.arange(1, len(x) + 1) * 2 * z / (1 + z**2) ** 2


@pytest.mark.parametrize("evaluate", [lambda x: (rosen(x), rosen_der(x)), saturating])
def test_it_finds_scipys_minimum_in_about_as_many_evaluations(evaluate):
    points, start = [], np.zeros(30)
    options = {"ftol": 1e-14, "gtol": 1e-9}
    expected = minimize(evaluate, start, jac=True, method="L-BFGS-B", options=options)
    value, iterations = minimise(lambda x: points.append(x) or evaluate(x), start)
    assert value == pytest.approx(expected.fun, abs=1e-10)
    assert iterations < len(points) < 1.3 * expected.nfev


def test_a_search_that_never_ends_says_so():
    curvatures = np.geomspace(1e-8, 1, 500)
    found = minimise(lambda x: (1e9 * curvatures @ x**2, 2e9 * curvatures * x), np.ones(500))
    assert found[1] > MOST_ITERATIONS


def test_it_steps_back_from_where_the_function_is_undefined():
    def evaluate(x):
        return ((x[0] - 0.1) ** 2 if x[0] < 0.3 else np.nan), 2 * (x - 0.1)

    assert minimise(evaluate, np.zeros(1))[0] == pytest.approx(0, abs=1e-15)
