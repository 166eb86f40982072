"""L-BFGS: an inverse Hessian H, learned from the last few moves."""

from collections.abc import Callable
from math import sqrt

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.state import Parameter, State, Stateful

_LEAST_CURVATURE = 1e-4  # ⟨s, y⟩ over |⟨g, s⟩|. Its inverse is how far a pair can stretch s


class InverseHessian(Stateful):
    """What BFGS makes of H₀ = θ₁W + θ₂I with the last `pairs` pairs. Here θ₂ = 0.

    A pair is a move s, and the change y of the gradient along it.
    """

    pairs = Parameter(20, low=1, high=1000)
    keeps_wy = False

    # Pair k and its Wy are in row k mod `pairs`, scaled so that ⟨s, y⟩ = 1.
    s = y = State(vectors=lambda self: self.pairs)
    wy = State(vectors=0)  # or None
    products = State(vectors=0)  # ⟨s_i, y_j⟩
    norms = State(vectors=0)  # ⟨y_i, Wy_i⟩ and ⟨y_i, y_i⟩
    learned = State(vectors=0)  # pairs so far
    theta = State(vectors=0)
    # R⁻¹, where R is the upper triangle of the products, oldest pair first. It follows from them,
    # and a slot keeps it out of checkpoints.
    __slots__ = ("_inverse",)

    def start(self, dimension: int, theta_1: float) -> None:
        self.s, self.y = np.zeros((2, self.pairs, dimension))
        self.wy = None
        self.products, self.norms = np.zeros((self.pairs, self.pairs)), np.zeros((self.pairs, 2))
        self.learned, self.theta = 0, np.array([theta_1, 0])
        self._inverse = np.zeros(self.products.shape)

    def learn(self, s: Floats, y: Floats, wy: Floats, slope: float) -> bool:
        """Keep the pair, unless f is flat or concave along s. `slope` is f's where s began."""
        s_y, y_wy = s.dot(y), y.dot(wy)
        if not (s_y > _LEAST_CURVATURE * abs(slope) and y_wy > 0):
            return False
        inverse, scale = self._r_inverse(), 1 / sqrt(s_y)
        row, self.learned = self.learned % self.pairs, self.learned + 1
        np.multiply(s, scale, self.s[row])
        y_scaled = np.multiply(y, scale, self.y[row])
        if self.wy is not None:
            np.multiply(wy, scale, self.wy[row])
        self.products[: self.learned, row] = self.s[: self.learned].dot(y_scaled)
        _replace_pair(inverse, row, self.products[:, row])
        self.norms[row] = in_w, plain = y_wy / s_y, y.dot(y) / s_y
        on_w, on_i = self._mix()
        size = on_w * in_w + on_i * plain
        self.theta = np.array((on_w / size, on_i / size))  # so that ⟨y, H₀y⟩ = ⟨s, y⟩
        return True

    def _mix(self) -> tuple[float, float]:
        """θ, up to a factor."""
        return 1.0, 0.0

    def _r_inverse(self) -> Floats:
        """In the order of the rows. A resumed run makes it again, with the same bits."""
        if not hasattr(self, "_inverse"):
            self._inverse = np.zeros(self.products.shape)
            for k in range(max(0, self.learned - self.pairs), self.learned):
                _replace_pair(self._inverse, k % self.pairs, self.products[:, k % self.pairs])
        return self._inverse

    def times(self, g: Floats, wg: Floats, w: Callable[[Floats], Floats] | None = None) -> Floats:
        """Hg, by the two-loop recursion with each loop as one triangular system.

        α = R⁻¹Sg, r = H₀(g − Yᵀα) and Hg = r + SᵀR⁻ᵀ(α − Yr). Where no Wy are kept and W is not I,
        `w` must apply it.
        """
        s, y, inverse = self._kept()
        (theta_1, theta_2), alpha = self.theta.tolist(), inverse.dot(s.dot(g))
        if self.wy is not None and self.keeps_wy:
            wy_alpha = alpha.dot(self.wy[: self.learned])
        else:
            wy_alpha = w(alpha.dot(y)) if w else alpha.dot(y)
        r = theta_1 * (wg - wy_alpha)
        if theta_2:
            r += theta_2 * (g - alpha.dot(y))
        return r + (alpha - y.dot(r)).dot(inverse).dot(s)

    def newest(self) -> tuple[Floats, Floats]:
        """Its s and y, with ⟨s, y⟩ = 1."""
        row = (self.learned - 1) % self.pairs
        return self.s[row], self.y[row]

    def unexplained(self, g: Floats) -> Floats:
        """For any other H₀, Hg = corrected(H₀·unexplained(g), g)."""
        s, y, inverse = self._kept()
        return g - inverse.dot(s.dot(g)).dot(y)

    def corrected(self, r: Floats, g: Floats) -> Floats:
        s, y, inverse = self._kept()
        return r + (inverse.dot(s.dot(g)) - y.dot(r)).dot(inverse).dot(s)

    def _kept(self) -> tuple[Floats, Floats, Floats]:
        if (count := self.learned) >= len(self.s):
            return self.s, self.y, self._r_inverse()
        return self.s[:count], self.y[:count], self._r_inverse()[:count, :count]


class ShapedInverseHessian(InverseHessian):
    """It keeps each Wy, and mixes W with I."""

    keeps_wy = True
    wy = State(vectors=lambda self: self.pairs)

    def start(self, dimension: int, theta_1: float) -> None:
        super().start(dimension, theta_1)
        self.wy = np.zeros(self.y.shape)

    def drop_w(self) -> None:
        """For a caller whose W is I, so that no y is kept twice."""
        self.wy = None

    def _mix(self) -> tuple[float, float]:
        """The θ ≥ 0 that best gives ⟨y, H₀y⟩ = ⟨s, y⟩ for all pairs, by least squares.

        So I takes over where W misleads. Any two pairs would fit exactly, and prove nothing.
        """
        norms = self.norms[: self.learned]
        sums = np.add.reduce(norms)
        shares = norms / sums
        u, v = shares[:, 0], shares[:, 1]
        apart = v - u
        on_w, on_i = max(v.dot(apart), 0.0), max(-u.dot(apart), 0.0)
        is_proven = len(norms) > 2 and on_w + on_i > 0
        return (on_w / sums[0], on_i / sums[1]) if is_proven else (1.0, 0.0)


def _replace_pair(inverse: Floats, row: int, products: Floats) -> None:
    """Update R⁻¹ as the oldest pair, in that row, gives way to one with these ⟨s_i, y⟩.

    Nothing else depends on the oldest pair, and the newest adds a column alone.
    """
    inverse[row] = 0.0
    inverse[:, row] = -inverse.dot(products)
    inverse[row, row] = 1.0
