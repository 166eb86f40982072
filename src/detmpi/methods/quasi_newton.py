"""Methods that learn their matrix step while they train. Neither has a proven rate here.

`lbfgs` is Nocedal's L-BFGS with backtracking. `det-qn` runs the same search on gradients that
arrive through EF21 and moves that leave through a dithered quantiser.
"""

from abc import abstractmethod
from math import inf, isfinite, isnan, nan, sqrt

import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.methods.base import Method, Parameter, State
from detmpi.methods.network import Network
from detmpi.sketches import packing

_ARMIJO = 1e-4  # the share of the promised fall that a move must deliver
_ROUNDING = 1e-14  # of a loss
_LEAST_CURVATURE = 1e-4  # ⟨s, y⟩ over |⟨g_a, s⟩|. Its inverse is how far a pair can stretch s
_WILD_RISE = 100  # times the promised fall. So far out, f's curvature says nothing of the anchor
_STRETCH = 4

_POOR_FALL = 0.25  # of what the slope promised
_EASING = 1 / 8  # bits given back after a good move
_MOST_BITS, _MOST_EXTRA_BITS = 16, 12
_HEADER = np.dtype([("weights", "<f2", 2), ("extra_bits", "u1"), ("accepted", "?")])


class Search(Method, smoothness=False, tosses_coin=False, tries_points=True):
    """The server's side of both methods. A round tries one point.

    The *anchor* (x_a, f_a, g_a) is the last accepted point. A *pair* is s = x − x_a with
    y = g − g_a. H is what BFGS makes of H₀ = θ₁W + θ₂I with the last `pairs` pairs.
    """

    pairs = Parameter(20, low=1, high=1000)
    x_a, f_a, g_a, wg_a = State("server"), State("server"), State("server"), State("server")
    # Pair k and its Wy are in row k mod `pairs`, scaled so that ⟨s, y⟩ = 1.
    s, y, wy = State("server"), State("server"), State("server")
    products, norms = State("server"), State("server")  # ⟨s_i, y_j⟩; ⟨y_i, Wy_i⟩ and ⟨y_i, y_i⟩
    learned = State("server")  # pairs so far
    rejections = State("server")  # in a row
    theta = State("server")
    planned = State("server")  # the next move

    @abstractmethod
    def first_theta(self, f: float, g_wg: float) -> float:
        """θ₁ until there is a pair, from f(x⁰) and ⟨g, Wg⟩ > 0."""

    def begin_search(self, net: Network, f: float, g: Floats) -> None:
        wg = net.shape.apply(g)
        self.x_a, self.f_a, self.g_a, self.wg_a = self.x, f, g, wg
        self.s, self.y = np.zeros((2, self.pairs, len(g)))
        self.wy = np.zeros(self.y.shape) if self.matrix_step else self.y
        self.products, self.norms = np.zeros((self.pairs, self.pairs)), np.zeros((self.pairs, 2))
        self.learned = self.rejections = 0
        self.theta = np.array([net.gamma * self.first_theta(f, g @ wg or 1.0), 0])
        self.planned = -self.theta[0] * wg

    def judge(self, net: Network, f: float, g: Floats) -> float:
        """Learn from x, accept it or not, and plan the next move.

        Gives the fall of the loss over what the slope promised: ½ for an exact Newton step, −∞ if
        x is rejected, and NaN if rounding hides it.
        """
        s, wg = self.x - self.x_a, net.shape.apply(g)
        slope, rise, rounding = self.g_a @ s, f - self.f_a, _ROUNDING * abs(self.f_a)
        finite = isfinite(f + (g_wg := g @ wg))
        near = finite and rise <= _WILD_RISE * abs(slope) + rounding
        curved = near and self._learn(s, g - self.g_a, wg - self.wg_a, slope)
        if finite and (rise <= _ARMIJO * min(slope, 0) + rounding or not s.any()):
            if not curved and g_wg > 0:  # f is flat or concave along s: go further
                self.theta *= _STRETCH
            self.x_a, self.f_a, self.g_a, self.wg_a, self.rejections = self.x, f, g, wg, 0
            self.planned = -self._h_times_g()
            return rise / slope if slope < -rounding else nan
        self.rejections += 1
        if curved and self.rejections % 2 == 0:  # s may point uphill, if g_a was inexact
            self.planned = -s - self._h_times_g()
        else:
            bottom = -slope / (2 * (rise - slope))  # of the parabola through f_a, the slope and f
            self.planned = ((min(bottom, 0.5) if bottom > 0.1 else 0.1) - 1) * s
        return -inf

    def _learn(self, s: Floats, y: Floats, wy: Floats, slope: float) -> bool:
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

    def _h_times_g(self) -> Floats:
        """The two-loop recursion at the anchor, with each loop as one triangular system.

        With R the upper triangle of the products, oldest pair first: α = R⁻¹Sg, r = H₀(g − Yᵀα)
        and Hg = r + SᵀR⁻ᵀ(α − Yr).
        """
        rows = np.arange(max(0, self.learned - self.pairs), self.learned) % self.pairs
        s, y, wy = self.s[: len(rows)], self.y[: len(rows)], self.wy[: len(rows)]
        by_age, inverse = np.ix_(rows, rows), np.empty((len(rows), len(rows)))
        inverse[by_age] = np.linalg.inv(np.triu(self.products[by_age]))
        alpha = inverse @ (s @ self.g_a)
        r = self.theta[0] * (self.wg_a - alpha @ wy)
        if self.theta[1]:
            r += self.theta[1] * (self.g_a - alpha @ y)
        return r + (alpha - y @ r) @ inverse @ s


def _best_mix(norms: Floats) -> Floats:
    """θ ≥ 0, up to a factor, that best gives ⟨y, H₀y⟩ = ⟨s, y⟩ for all pairs, by least squares.

    So I takes over where W misleads. Any two pairs would fit exactly, and prove nothing.
    """
    sums = norms.sum(axis=0)
    u, v = (norms / sums).T
    mix = np.maximum([v @ (v - u), u @ (u - v)], 0)
    return mix / sums if len(norms) > 2 and mix.sum() > 0 else np.array([1.0, 0.0])


class Lbfgs(Search, name="lbfgs", compressed=False):
    """Up: f_i(x) and ∇f_i(x). Down: the move. W = I, and the first move has length 1."""

    def first_theta(self, f: float, g_wg: float) -> float:
        return 1 / sqrt(g_wg)

    def start(self, net: Network) -> None:
        f, g = self._evaluate(net)
        if net.is_server:
            self.begin_search(net, f, g)

    def round(self, net: Network) -> None:
        self.x = net.move(self.x, self.planned if net.is_server else self.x)
        f, g = self._evaluate(net)
        if net.is_server:
            self.judge(net, f, g)

    def _evaluate(self, net: Network) -> tuple[float, Floats]:
        m_i = net.whole(net.gradients(self.x))
        return net.average(net.whole(net.values(), exact=True), m_i)


class DetQn(
    Search,
    name="det-qn",
    defaults={"sketch": "dither:4", "downlink": "dither:4", "shape": "local-scaled"},
):
    """Up: f_i(x) and m_i = C(∇f_i(x) − g_i), so g = g_a + mean m_i. If x is accepted, g_i += m_i.

    Down: the weights c that best fit the planned move by the last two moves M, and
    C↓(planned − cM). Everyone moves by cM plus that, so s is known exactly. C acts on gradients
    over `scale`, and C↓ on moves times `scale`. `dither` gets more bits while moves fail.
    """

    matrix_step = True
    needs_unbiased = False
    g_i, g_i_at_x = State("client"), State("client")  # over `scale`
    scale, moves, extra_bits = State("shared"), State("shared"), State("shared")
    wanted_bits = State("server")  # the next `extra_bits`, with a fraction

    def first_theta(self, f: float, g_wg: float) -> float:
        """1, unless that promises to lose more than all of f: then W knows nothing of the scale."""
        return min(1.0, 2 * max(abs(f), 1) / g_wg)

    def start(self, net: Network) -> None:
        self.scale = _shared_scale(net, len(self.x))
        self.moves = np.zeros((2, len(self.x)))
        self.extra_bits = self.wanted_bits = 0
        gradient_i = net.gradients(self.x)
        self.g_i = np.zeros_like(gradient_i)
        f, m = self._up(net, gradient_i)
        if net.is_server:
            self.begin_search(net, f, m)

    def round(self, net: Network) -> None:
        self._down(net)
        f, m = self._up(net, net.gradients(self.x))
        if net.is_server and not isnan(fall := self.judge(net, f, self.g_a + m)):
            change = 2 if fall == -inf else 1 if fall < _POOR_FALL else -_EASING
            self.wanted_bits = min(max(self.wanted_bits + change, 0), _MOST_EXTRA_BITS)

    def _down(self, net: Network) -> None:
        header, rest = np.zeros(1, _HEADER), self.x
        if net.is_server:
            planned = self.planned * self.scale
            header[0] = _fit(self.moves, planned), self.wanted_bits, not self.rejections
            rest = planned - self._predicted(header)
        sketch = _finer(net.options.downlink, self.extra_bits)
        rest, header = net.send(rest, sketch=sketch, header=header)
        _, self.extra_bits, accepted = header.item()
        if accepted:
            self.g_i = self.g_i_at_x
        move = self._predicted(header) + rest
        self.moves[1], self.moves[0] = self.moves[0], move
        self.x = self.x + move / self.scale

    def _predicted(self, header: Array) -> Floats:
        """cM, and not by BLAS, whose rounding may differ between hosts."""
        last, before = header["weights"][0].tolist()
        return last * self.moves[0] + before * self.moves[1]

    def _up(self, net: Network, gradient_i: Floats) -> tuple[float, Floats]:
        # Averaging over four times the clients is worth one bit.
        sketch = _finer(net.options.sketch, self.extra_bits + (net.clients < 8) + (net.clients < 2))
        # EF21 needs a contraction. The ω of `dither` is a worst case, and it always is one.
        share = 1.0 if net.omega < 1 or sketch.startswith("dither:") else 1 / (1 + net.omega)
        m_i = net.compress(gradient_i / self.scale - self.g_i, sketch=sketch)
        self.g_i_at_x = self.g_i.copy()
        m_i.add_to(self.g_i_at_x, share)
        f, m = net.average(net.whole(net.values(), exact=True), m_i)
        return f, share * self.scale * m


def _shared_scale(net: Network, dimension: int) -> Floats:
    """√diag(W⁻¹) over its largest, in powers of two. They travel in as few bits as they need."""
    halvings = np.zeros((1, dimension), np.uint8)
    if net.is_server:
        powers = np.log2(net.shape.inverse().diagonal()) / 2
        halvings[:] = np.rint(powers.max() - powers).clip(0, 255)
    if bits := int(net.broadcast(np.array(int(halvings.max()).bit_length(), np.uint8))):
        halvings = packing.unpack(net.broadcast(packing.pack(halvings, bits)), bits, dimension)
    return np.ldexp(1.0, -halvings[0].astype(int))


def _fit(moves: Floats, planned: Floats) -> Floats:
    """Least squares, with a ridge that keeps the weights of two parallel moves from cancelling."""
    gram = np.array([[u @ v for v in moves] for u in moves])
    gram += np.diag(1e-4 * gram.diagonal() + np.finfo(float).tiny)
    return np.linalg.solve(gram, moves @ planned).clip(-6e4, 6e4)


def _finer(sketch: str, extra_bits: int) -> str:
    kind, _, bits = sketch.partition(":")
    return f"dither:{min(int(bits) + extra_bits, _MOST_BITS)}" if kind == "dither" else sketch
