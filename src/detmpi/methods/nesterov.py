"""Gradient descent with Nesterov's momentum, restarted whenever a move points uphill."""

import numpy as np

from detmpi.core.state import State
from detmpi.methods.base import Method
from detmpi.methods.network import Network
from detmpi.methods.rules import Case, Guarantee, Rate, rule


@rule(Guarantee.NONE)
def step(c: Case) -> Rate:
    """Gradient descent's γ = reach. Nesterov's theorem needs a convex f, so none is claimed."""
    return Rate(c.reach)


class Nesterov(Method, rules={"theorem": step}, compressed=False, tosses_coin=False):
    """y⁺ = x − D∇f(x); x⁺ = y⁺ + β(y⁺ − y), where β = t/(t + 3), t rounds after a restart."""

    ahead = State("server")  # x − y
    t = State("server", vectors=0)
    h_i = State("client")

    def start(self, net: Network) -> None:
        self.ahead, self.t = np.zeros_like(self.x), 0
        self.h_i = net.gradients(self.x)

    def round(self, net: Network) -> None:
        g = net.average(net.whole(self.h_i))
        descent = -net.direction(g)
        velocity = self.ahead + descent  # y⁺ − y
        self.t = 0 if g @ velocity > 0 else self.t + 1
        self.ahead = self.t / (self.t + 3) * velocity
        self.x = net.move(self.x, descent + self.ahead)
        self.h_i = net.gradients(self.x)


class DetNesterov(Nesterov, matrix_step=True):
    """With a matrix step."""
