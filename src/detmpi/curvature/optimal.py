"""The shape with the largest det D that a rule allows, among W⁻¹ = L + t·diag L + u·I."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import lanczos, top_of_product
from detmpi.curvature.base import Curvature, Shape

TRIALS = 24  # each costs a rule's set-up
_SIMPLEX = np.log([[0.2, 0.05], [1.0, 0.05], [0.2, 0.005]])


def optimal_shape(curvature: Curvature, gamma: Callable[[Shape], float]) -> Shape:
    """The named shapes are the family's limits. They compete too, so none of them is better."""
    from scipy.optimize import minimize

    model = curvature.model()
    diagonal = model.diagonal()
    typical = np.exp(np.log(diagonal).mean())
    tolerance = 0.0 if curvature.model_is_exact else lanczos.LOOSE

    def shifted(point: Floats) -> Shape:
        t, u = np.exp(np.clip(point, -30, 30))
        w = model.shifted(t * diagonal + u * typical).inverse()
        return Shape("optimal", w, 1 / top_of_product(w, model, tolerance), is_trial=True)

    def badness(shape: Shape) -> float:
        return -np.log(gamma(shape)) - shape.w.log_det() / curvature.dimension

    found = minimize(
        lambda point: badness(shifted(point)),
        _SIMPLEX[0],
        method="Nelder-Mead",
        options={"initial_simplex": _SIMPLEX, "maxfev": TRIALS, "xatol": 10, "fatol": 2e-3},
    )
    named = ["inverse", "diag", "identity", *(["layerwise"] if len(curvature.layers) > 1 else [])]
    return min(
        [*map(curvature.shape, named), replace(shifted(found.x), is_trial=False)], key=badness
    )
