"""How far to damp one client's Hessian, so that it stands for all clients'."""

from math import sqrt

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter, State, Stateful

FIRST_RATIO = 2.0
_LEAST_RATIO, _MOST_RATIO = 2.0**-7, 2.0**10
_LEAST_TRUST = 1e-3  # in the Hessian, which a fit may give no weight at all
_RIDGE = 1e-9  # for a Hessian that is a multiple of the damping along the moves


class DampingFit(Stateful):
    """Least squares for y ≈ a·Bs + c·Ms over the pairs. B is the Hessian, and M its damping.

    That c is too small where curvatures differ, and the weight of M in the last step's matrix too
    large, as the two Barzilai–Borwein steps are. So it takes their geometric mean.
    """

    fading = Parameter(0.5, low=0, high=1)  # of a pair's weight, with each newer pair
    ratio = State(vectors=0)  # of the weights of M and B
    last_weight = State(vectors=0)
    sums = State(vectors=0)  # of the normal equations, with their right-hand side as a column

    def start(self) -> None:
        self.ratio, self.last_weight, self.sums = FIRST_RATIO, FIRST_RATIO, np.zeros((2, 3))

    def scaled(self, size: float) -> None:
        """A step's matrix was size·(B + ratio·M)."""
        self.last_weight = size * self.ratio

    def learn(self, b_s: Floats, m_s: Floats, y: Floats, diagonal: Floats) -> None:
        """Each coordinate weighs by the inverse of that `diagonal`, and each pair alike."""
        with np.errstate(all="ignore"):  # what is not finite is left out
            vectors = np.array([b_s, m_s, y])
            products = (vectors / diagonal) @ vectors.T
            sums = self.fading * self.sums + products[:2] / products[2, 2]
            (bb, bm, by), (_, mm, my) = sums * (1 + _RIDGE * np.eye(2, 3))
            a, c = np.array([by * mm - my * bm, my * bb - by * bm]) / (bb * mm - bm * bm)
        if np.isfinite(a + c):
            self.sums, a = sums, max(a, _LEAST_TRUST)
            ratio = sqrt(max(c / a, _LEAST_RATIO) * self.last_weight / a)
            self.ratio = min(max(ratio, _LEAST_RATIO), _MOST_RATIO)
