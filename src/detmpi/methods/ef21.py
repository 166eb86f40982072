"""EF21: error feedback, which works with biased compressors too."""

from math import sqrt

from detmpi.methods.base import Method, State
from detmpi.methods.dasha import first_message
from detmpi.methods.network import Network
from detmpi.methods.rule import Case, Guarantee, Rate, rule


@rule(Guarantee.BOUND)
def theorem(c: Case) -> Rate:
    """γ = 1/(ℓ + ℓ̂·s/(1 − s)): Theorem 1 of arXiv 2106.05203.

    a·C leaves at most the share s² of a squared error, where a is 1, or the 1/(1 + ω) that turns
    an unbiased compressor into a contraction.
    """
    shrink = 1 / (1 + c.sketch.omega) if c.sketch.unbiased else 1.0
    left = sqrt(shrink * c.sketch.omega)
    return Rate(1 / (1 / c.reach + c.ell_hat() * left / (1 - left)), momentum=shrink)


class Ef21(Method, name="ef21", rules={"theorem": theorem}, tosses_coin=False):
    """x ← x − γg; m_i = C_i(∇f_i(x) − g_i); g_i ← g_i + a·m_i; g ← g + a·mean m_i."""

    needs_unbiased = False
    momentum: float
    g = State("server")
    g_i = State("client")

    def start(self, net: Network) -> None:
        self.g_i, self.g = first_message(net, net.gradients(self.x))

    def round(self, net: Network) -> None:
        self.x = net.step(self.x, self.g)
        m_i = net.compress(net.gradients(self.x) - self.g_i)
        m_i.add_to(self.g_i, self.momentum)
        self.g += self.momentum * net.average(m_i)
