"""Methods that learn their matrix step while they train. Neither has a proven rate here.

`lbfgs` is Nocedal's L-BFGS with backtracking. `det-qn` runs the same search on gradients that
arrive through EF21 and moves that leave through a dithered quantiser.
"""

from abc import abstractmethod
from functools import cache
from math import inf, isfinite, isnan, sqrt
from struct import Struct

import numpy as np
from numpy.linalg import norm

from detmpi.compress import packing
from detmpi.core.arrays import Floats
from detmpi.core.state import Part, State
from detmpi.methods.base import Method
from detmpi.methods.network import Network
from detmpi.optim.acceptance import TriedMove
from detmpi.optim.lbfgs import InverseHessian, ShapedInverseHessian

_TINY = np.finfo(float).tiny
_STRETCH = 4  # of H₀, after a move along which f is flat or concave
_POOR_FALL = 0.25  # of what the slope promised
_EASING = 1 / 8  # bits given back after a good move
_MOST_BITS, _MOST_EXTRA_BITS = 16, 12
_HEADER = Struct("<2eB")  # two weights in float16, and flags
_LARGEST_WEIGHT = 6e4
_EXTRA_BITS, _ACCEPTED, _DOUBTED = 0x0F, 0x10, 0x20  # the parts of the flags

_PATIENCE = 64  # rounds. A check of W costs the bytes of about one and a half
_FAR_TOO_LONG = 8  # a first move that must be cut by this factor disproves W at once
_MISJUDGED = 256  # the spread of diag W⁻¹ over diag L that is worth a new start


class Search(Method, smoothness=False, tosses_coin=False, tries_points=True, keeps_anchor=True):
    """The server's side of both methods. A round tries one point.

    The *anchor* (x_a, f_a, g_a) is the last accepted point. The next direction is −Hg_a.
    """

    h = Part(InverseHessian(), "server")
    x_a = g_a = wg_a = State("server")
    f_a = State("server", vectors=0)
    rejections = State("server", vectors=0)  # in a row
    # The next point is x_a + kept·(x − x_a) + planned. A step back has nothing planned.
    kept: float = 1.0  # clients pass this one to net.broadcast, and are told the server's
    planned = State("server")
    origin = State("shared")  # the anchor, as far as the clients have been told

    @abstractmethod
    def first_theta(self, f: float, g_wg: float) -> float:
        """θ₁ until there is a pair, from f(x⁰) and ⟨g, Wg⟩ > 0."""

    def w_times(self, net: Network, g: Floats) -> Floats:
        return g if net.shape.is_identity else net.shape.apply(g)

    def gives_up(self, net: Network, slope: float) -> bool:
        """Whether to leave a direction that failed twice: it may go uphill, if g_a is inexact."""
        return True

    def begin_search(self, net: Network, f: float, g: Floats) -> None:
        wg = self.w_times(net, g)
        self.x_a, self.f_a, self.g_a, self.wg_a = self.x, f, g, wg
        self.h.start(len(g), net.gamma * self.first_theta(f, float(g @ wg) or 1.0))
        self.rejections, self.kept, self.planned = 0, 1.0, -self.h.theta[0] * wg

    def judge(self, net: Network, f: float, g: Floats) -> float:
        """Learn from x, accept it or not, and plan the next move.

        Gives the share of the promised fall that the move delivered, or −∞ if x is rejected.
        """
        s, wg = self.x - self.x_a, self.w_times(net, g)
        move, g_wg = TriedMove(self.f_a, f, self.g_a.dot(s)), g.dot(wg)
        finite = isfinite(f + g_wg)
        curved = (
            finite and move.is_near() and self.h.learn(s, g - self.g_a, wg - self.wg_a, move.slope)
        )
        if finite and (move.is_acceptable() or not s.any()):
            if not curved and g_wg > 0:
                self.h.theta *= _STRETCH
            self.x_a, self.f_a, self.g_a, self.wg_a, self.rejections = self.x, f, g, wg, 0
            self.kept, self.planned = 1.0, -self.h.times(g, wg)
            return move.delivered()
        self.rejections += 1
        if curved and self.rejections % 2 == 0 and self.gives_up(net, move.slope):
            self.kept, self.planned = 0.0, -self.h.times(self.g_a, self.wg_a)
        else:
            self.kept, self.planned = move.share_to_keep(), np.zeros(len(s))
        return -inf


class Lbfgs(Search, compressed=False):
    """Up: f_i(x) and ∇f_i(x). Down: the move. W = I, and the first move has length 1."""

    def first_theta(self, f: float, g_wg: float) -> float:
        return 1 / sqrt(g_wg)

    def gives_up(self, net: Network, slope: float) -> bool:
        """A compressed move that goes downhill is only too long, as the next would be."""
        return slope >= 0 or net.options.downlink == "none"

    def start(self, net: Network) -> None:
        self.origin = self.x
        f, g = self._evaluate(net)
        if net.is_server:
            self.begin_search(net, f, g)

    def round(self, net: Network) -> None:
        self._down(net)
        f, g = self._evaluate(net)
        if net.is_server:
            self.judge(net, f, g)

    def _down(self, net: Network) -> None:
        """Where the link would alter a step back, that travels as the one number `kept`."""
        move = self.planned if net.is_server else self.x
        if net.options.downlink == "none" and net.options.wire == "float64":
            if net.is_server and self.rejections:
                move = (self.kept - 1) * (self.x - self.x_a) + move
            self.x = net.move(self.x, move)
            return
        header = np.array([self.kept], "<f2")
        move = net.broadcast(move, sketch=net.options.downlink, header=header)
        if (kept := header.item()) == 1:
            self.origin = self.x
        self.x = self.origin + kept * (self.x - self.origin) + move

    def _evaluate(self, net: Network) -> tuple[float, Floats]:
        m_i = net.whole(net.gradients(self.x))
        return net.average(net.whole(net.values(), exact=True), m_i)


class DetQn(
    Search,
    defaults={"sketch": "dither:4", "downlink": "dither:4", "shape": "local-scaled"},
    matrix_step=True,
    needs_unbiased=False,
):
    """Up: f_i(x) and m_i = C(∇f_i(x) − g_i), so g = g_a + mean m_i. If x is accepted, g_i += m_i.

    Down: weights c for the last two moves M, and C↓(planned − cM). Everyone goes from the anchor by
    cM plus that, so s is known exactly, and a step back is c alone. C acts on gradients over
    `scale`, and C↓ on moves times `scale`. `dither` gets more bits while moves fail.

    A local W knows client 0's columns alone. Once the server doubts it, the clients send diag L_i.
    If W is far from that, the search starts again from the anchor with a W that has that diagonal.
    """

    h = Part(ShapedInverseHessian(), "server")
    g_i, g_i_at_x = State("client"), State("client")  # over `scale`
    scale, moves = State("shared"), State("shared", vectors=2)
    extra_bits = State("shared", vectors=0)
    wanted_bits = State("server", vectors=0)  # the next `extra_bits`, with a fraction
    patience = State("server", vectors=0)  # rounds until it doubts W
    stretch = State("server")  # of W's rows and columns

    def first_theta(self, f: float, g_wg: float) -> float:
        """1, unless that promises to lose more than all of f: then W knows nothing of the scale."""
        return min(1.0, 2 * max(abs(f), 1) / g_wg)

    def w_times(self, net: Network, g: Floats) -> Floats:
        return self.stretch * net.shape.apply(self.stretch * g)

    def start(self, net: Network) -> None:
        self.stretch, self.patience = 1.0, inf
        self._begin(net)
        is_local = net.options.shape.startswith("local")
        if net.is_server and is_local and net.options.smoothness != "estimate":
            too_long = self.h.theta[0] < net.gamma / _FAR_TOO_LONG
            self.patience = 0 if too_long else _PATIENCE

    def _begin(self, net: Network) -> None:
        self.origin, self.scale = self.x, self._shared_scale(net)
        self.moves = np.zeros((2, len(self.x)))
        self.extra_bits = self.wanted_bits = 0
        gradient_i = net.gradients(self.x)
        self.g_i = np.zeros_like(gradient_i)
        f, m = self._up(net, gradient_i)
        if net.is_server:
            self.begin_search(net, f, m)

    def round(self, net: Network) -> None:
        doubted = self._down(net)
        if doubted and self._mend_shape(net):
            self.x = self.origin
            self._begin(net)
            return
        f, m = self._up(net, net.gradients(self.x))
        if net.is_server and not isnan(fall := self.judge(net, f, self.g_a + m)):
            change = 2 if fall == -inf else 1 if fall < _POOR_FALL else -_EASING
            self.wanted_bits = min(max(self.wanted_bits + change, 0), _MOST_EXTRA_BITS)
        if net.is_server and self.rejections > 2 and self.kept == 0:
            # Pairs from an inexact gradient can make each new direction longer than the last.
            tried, planned = norm(self.moves[0]), norm(self.planned * self.scale)
            self.planned *= tried / max(tried, planned)

    def _down(self, net: Network) -> bool:
        """Move x. Gives whether the server doubts W."""
        header, rest = bytearray(_HEADER.size), self.x
        if net.is_server:
            flags = _ACCEPTED * (not self.rejections) | _DOUBTED * (self.patience == 0)
            self.patience -= 1
            planned = self.planned * self.scale
            steps_back = 0 < self.kept < 1
            weights = (self.kept, 0) if steps_back else _fit(self.moves, planned)
            _HEADER.pack_into(header, 0, *weights, flags | int(self.wanted_bits))
            predicted = self._predicted(header)
            rest = planned if steps_back else planned - predicted
        sketch = _finer(net.options.downlink, self.extra_bits)
        rest = net.broadcast(rest, sketch=sketch, header=np.frombuffer(header, np.uint8))
        move, flags = (predicted if net.is_server else self._predicted(header)) + rest, header[-1]
        if flags & _ACCEPTED:
            self.origin, self.g_i, self.moves[1] = self.x, self.g_i_at_x, self.moves[0]
        self.moves[0], self.extra_bits = move, flags & _EXTRA_BITS
        self.x = self.origin + move / self.scale
        return bool(flags & _DOUBTED)

    def _predicted(self, header: bytearray) -> Floats:
        """cM, and not by BLAS, whose rounding may differ between hosts."""
        last, before, _ = _HEADER.unpack(header)
        return last * self.moves[0] + before * self.moves[1]

    def _up(self, net: Network, gradient_i: Floats) -> tuple[float, Floats]:
        # Averaging over four times the clients is worth one bit.
        sketch = _finer(net.options.sketch, self.extra_bits + (net.clients < 8) + (net.clients < 2))
        # EF21 needs a contraction. The ω of `dither` is a worst case, and it always is one.
        share = 1.0 if net.omega < 1 or sketch.startswith("dither:") else 1 / (1 + net.omega)
        # Where there are no more bits to give, further messages carry what the first left out.
        count = 1 if sketch.startswith("dither:") or net.omega < 0.5 else 1 + self.extra_bits
        self.g_i_at_x, messages = self.g_i.copy(), []
        for _ in range(count):
            messages.append(net.compress(gradient_i / self.scale - self.g_i_at_x, sketch=sketch))
            messages[-1].add_to(self.g_i_at_x, share)
        f, *m = net.average(net.whole(net.values(), exact=True), *messages)
        return f, share * self.scale * sum(m[1:], m[0])

    def _mend_shape(self, net: Network) -> bool:
        """Give W⁻¹ the diagonal of L, if it is far from it. Tells every rank whether it was."""
        # `natural` keeps each number within a factor of two, whatever the size of the others.
        true = net.average(net.compress(net.smoothness_diagonals(), sketch="natural"))
        is_far = False
        if net.is_server and (used := true > 0).any():
            excess = net.shape.inverse().diagonal()[used] / true[used]
            if is_far := excess.max() > _MISJUDGED * excess.min():
                self.stretch = np.ones(len(true))
                self.stretch[used] = np.sqrt(excess)
        return bool(net.broadcast(np.array(is_far)))

    def _shared_scale(self, net: Network) -> Floats:
        """√diag(W⁻¹) over its largest, in powers of two, which travel in as few bits as fit."""
        halvings = np.zeros((1, dimension := len(self.x)), np.uint8)
        if net.is_server:
            powers = np.log2(net.shape.inverse().diagonal() / self.stretch**2) / 2
            halvings[:] = np.rint(powers.max() - powers).clip(0, 255)
        if bits := int(net.broadcast(np.array(int(halvings.max()).bit_length(), np.uint8))):
            halvings = packing.unpack(net.broadcast(packing.pack(halvings, bits)), bits, dimension)
        return np.ldexp(1.0, -halvings[0].astype(int))


def _fit(moves: Floats, planned: Floats) -> list[float]:
    """Least squares, with a ridge that keeps the weights of two parallel moves from cancelling."""
    last, before = moves[0], moves[1]
    a, b, c = last.dot(last), last.dot(before), before.dot(before)
    a, c = a + (1e-4 * a + _TINY), c + (1e-4 * c + _TINY)
    p, q = last.dot(planned), before.dot(planned)
    second = (q - b / a * p) / (c - b / a * b)  # [[a, b], [b, c]] times the weights is (p, q)
    first = (p - b * second) / a
    return [min(max(weight, -_LARGEST_WEIGHT), _LARGEST_WEIGHT) for weight in (first, second)]


@cache
def _finer(sketch: str, extra_bits: int) -> str:
    kind, _, bits = sketch.partition(":")
    return f"dither:{min(int(bits) + extra_bits, _MOST_BITS)}" if kind == "dither" else sketch
