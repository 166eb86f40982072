"""L-BFGS: an inverse Hessian H, learned from the last few moves."""

from functools import lru_cache
from math import sqrt

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.state import Parameter, State, Stateful

_LEAST_CURVATURE = 1e-4  # ⟨s, y⟩ over |⟨g, s⟩|. Its inverse is how far a pair can stretch s


class InverseHessian(Stateful):
    """What BFGS makes of H₀ = θ₁W + θ₂I with the last `pairs` pairs. Here W = I.

    A pair is a move s, and the change y of the gradient along it.
    """

    pairs = Parameter(20, low=1, high=1000)

    # Pair k and its Wy are in row k mod `pairs`, scaled so that ⟨s, y⟩ = 1.
    s = y = State(vectors=lambda self: self.pairs)
    wy = State(vectors=0)
    products = State(vectors=0)  # ⟨s_i, y_j⟩
    norms = State(vectors=0)  # ⟨y_i, Wy_i⟩ and ⟨y_i, y_i⟩
    learned = State(vectors=0)  # pairs so far
    theta = State(vectors=0)

    def start(self, dimension: int, theta_1: float) -> None:
        self.s, self.y = np.zeros((2, self.pairs, dimension))
        self.wy = self.y
        self.products, self.norms = np.zeros((self.pairs, self.pairs)), np.zeros((self.pairs, 2))
        self.learned, self.theta = 0, np.array([theta_1, 0])

    def learn(self, s: Floats, y: Floats, wy: Floats, slope: float) -> bool:
        """Keep the pair, unless f is flat or concave along s. `slope` is f's where s began."""
        s_y, y_wy = s @ y, y @ wy
        if not (s_y > _LEAST_CURVATURE * abs(slope) and y_wy > 0):
            return False
        row, self.learned = self.learned % self.pairs, self.learned + 1
        for memory, vector in (self.s, s), (self.y, y), (self.wy, wy):
            np.multiply(vector, 1 / sqrt(s_y), out=memory[row])
        self.products[: self.learned, row] = self.s[: self.learned] @ self.y[row]
        self.norms[row] = y_wy / s_y, y @ y / s_y
        mix = _best_mix(self.norms[: self.learned])
        self.theta = mix / (mix @ self.norms[row])  # so that ⟨y, H₀y⟩ = ⟨s, y⟩
        return True

    def times(self, g: Floats, wg: Floats) -> Floats:
        """Hg, by the two-loop recursion with each loop as one triangular system.

        With R the upper triangle of the products, oldest pair first: α = R⁻¹Sg, r = H₀(g − Yᵀα)
        and Hg = r + SᵀR⁻ᵀ(α − Yr).
        """
        rows = np.arange(max(0, self.learned - self.pairs), self.learned) % self.pairs
        s, y, wy = self.s[: len(rows)], self.y[: len(rows)], self.wy[: len(rows)]
        by_age, inverse = (rows[:, None], rows), np.empty((len(rows), len(rows)))
        inverse[by_age] = np.linalg.inv(np.where(_upper(len(rows)), self.products[by_age], 0))
        alpha = inverse @ (s @ g)
        r = self.theta[0] * (wg - alpha @ wy)
        if self.theta[1]:
            r += self.theta[1] * (g - alpha @ y)
        return r + (alpha - y @ r) @ inverse @ s


class ShapedInverseHessian(InverseHessian):
    """With any W, so each Wy needs room of its own."""

    wy = State(vectors=lambda self: self.pairs)

    def start(self, dimension: int, theta_1: float) -> None:
        super().start(dimension, theta_1)
        self.wy = np.zeros(self.y.shape)


@lru_cache(maxsize=1)
def _upper(size: int) -> Array:
    """The mask of an upper triangle. np.triu would take a tenth of a small round to make it."""
    return ~np.tri(size, k=-1, dtype=bool)


def _best_mix(norms: Floats) -> Floats:
    """θ ≥ 0, up to a factor, that best gives ⟨y, H₀y⟩ = ⟨s, y⟩ for all pairs, by least squares.

    So I takes over where W misleads. Any two pairs would fit exactly, and prove nothing.
    """
    sums = norms.sum(axis=0)
    u, v = (norms / sums).T
    mix = np.maximum([v @ (v - u), u @ (u - v)], 0)
    return mix / sums if len(norms) > 2 and mix.sum() > 0 else np.array([1.0, 0.0])
