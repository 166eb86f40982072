"""The line search and the L-BFGS direction that `lbfgs` and `det-qn` share."""

from math import inf, isfinite

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.state import Part, State
from detmpi.methods.base import Method
from detmpi.methods.network import Network
from detmpi.optim.acceptance import TriedMove
from detmpi.optim.lbfgs import InverseHessian

_STRETCH = 4  # of H₀, after a move along which f is flat or concave


class Search(Method, smoothness=False, tosses_coin=False, tries_points=True, keeps_anchor=True):
    """The server's side of both methods. A round tries one point.

    The *anchor* (x_a, f_a, g_a) is the last accepted point. The next direction is −Hg_a.
    """

    h = Part(InverseHessian(), "server")
    x_a = g_a = wg_a = State("server")
    f_a = State("server", vectors=0)
    rejections = State("server", vectors=0)  # in a row
    # A step back goes to x_a + kept·(x − x_a). At 0 or 1, the next point is x_a + `direction`.
    kept: float = 1.0  # clients pass this one to net.broadcast, and are told the server's
    origin = State("shared")  # the anchor, as far as the clients have been told

    def first_theta(self, net: Network, f: float, g_wg: float) -> float:
        """θ₁ until there is a pair, from f(x⁰) and ⟨g, Wg⟩ > 0.

        1, unless that promises to lose more than all of f: then W knows nothing of the scale.
        """
        return min(1.0, 2 * max(abs(f), 1) / g_wg)

    def w_times(self, net: Network, g: Floats) -> Floats:
        return g if net.shape.is_identity else net.shape.apply(g)

    @property
    def steps_back(self) -> bool:
        return 0 < self.kept < 1

    def direction(self, net: Network) -> Floats:
        """−Hg_a, on the server. All ranks call it."""
        if not (net.is_server and self.g_a.any()):
            return np.zeros(len(self.x))
        return -self.h.times(
            self.g_a, self.wg_a, None if net.shape.is_identity else net.shape.apply
        )

    def gives_up(self, net: Network, slope: float) -> bool:
        """Whether to leave a direction that failed twice: it may go uphill, if g_a is inexact."""
        return True

    def begin_search(self, net: Network, f: float, g: Floats) -> None:
        self.accept(net, f, g)
        self.h.start(len(g), net.gamma * self.first_theta(net, f, float(g @ self.wg_a) or 1.0))

    def accept(self, net: Network, f: float, g: Floats, wg: Floats | None = None) -> None:
        self.x_a, self.f_a, self.g_a, self.rejections, self.kept = self.x, f, g, 0, 1.0
        self.wg_a = self.w_times(net, g) if wg is None else wg

    def judge(self, net: Network, f: float, g: Floats) -> float:
        """Learn from x, and accept it or decide how far to go back.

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
            self.accept(net, f, g, wg)
            return move.delivered()
        self.rejections += 1
        turns = curved and self.rejections % 2 == 0 and self.gives_up(net, move.slope)
        self.kept = 0.0 if turns else move.share_to_keep()
        return -inf
