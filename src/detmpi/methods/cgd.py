"""Gradient descent, plain and compressed. Theorem numbers are those of arXiv 2310.04614."""

from math import sqrt

from detmpi.core.operators import sandwich
from detmpi.core.state import State
from detmpi.methods.base import Method
from detmpi.methods.network import Network
from detmpi.methods.rules import Case, Guarantee, Rate, rule


class Cgd(Method, samples=True, tosses_coin=False):
    """x ← x − D · mean S_i ∇f_i(x)."""

    h_i = State("client")

    def start(self, net: Network) -> None:
        self.h_i = None if net.samples else net.gradients(self.x)

    def round(self, net: Network) -> None:
        if net.samples:
            some = net.sample()
            m_i = net.compress(net.gradients(self.x, some), some)
            self.x = net.step(self.x, some.weight * net.average(m_i))
        else:
            self.x = net.step(self.x, net.average(net.compress(self.h_i)))
            self.h_i = net.gradients(self.x)


@rule(Guarantee.BOUND, covers=("downlink",))
def descent(c: Case) -> Rate:
    """The largest γ with D⁻¹ ⪰ L, for which the descent lemma lowers f by ½‖∇f‖²_D a round."""
    return Rate(c.reach)


def _without_variance_reduction(c: Case, phi: float) -> Rate:
    """γ = min(reach, √(n/(Kφ)), nε²·gm(W)/(4φΔ*)), where φ measures the noise (Theorem I.1)."""
    if phi == 0:
        return Rate(c.reach)
    gamma = min(c.reach, sqrt(c.n / (c.options.rounds * phi)))
    if (gap := c.curvature.gap()) > 0:
        gamma = min(gamma, c.n * c.options.eps2 * c.w.geomean() / (4 * phi * gap))
    return Rate(gamma)


@rule(Guarantee.OTHER, needs_horizon=True)
def dcgd(c: Case) -> Rate:
    """φ = ω·ℓ·max ℓ_i: the scalar step of section K.4."""
    return _without_variance_reduction(c, c.omega / c.reach * c.curvature.ells().max())


@rule(Guarantee.OTHER, needs_horizon=True)
def det_cgd(c: Case) -> Rate:
    """φ = max top(L_i^½ B L_i^½) with B = V(WLW) (Theorem I.1)."""
    noise = c.variance(sandwich(c.w, c.curvature.mean()))
    return _without_variance_reduction(c, c.curvature.tops(noise).max())


@rule(Guarantee.OTHER, needs_horizon=True)
def det_cgd2(c: Case) -> Rate:
    """As `det_cgd`, with B = W·V(L)·W, since the sketch comes after D."""
    noise = sandwich(c.w, c.variance(c.curvature.mean()))
    return _without_variance_reduction(c, c.curvature.tops(noise).max())


class Gd(Cgd, rules={"theorem": descent}, compressed=False):
    """Gradient descent."""


class DetGd(Gd, rules={"theorem": descent}, matrix_step=True):
    """With a matrix step."""


class Dcgd(Cgd, rules={"theorem": dcgd}):
    """Distributed compressed gradient descent. Its noise does not vanish at a minimum."""


class DetCgd(Cgd, rules={"theorem": det_cgd}, matrix_step=True):
    """With a matrix step."""


class DetCgd2(DetCgd, rules={"theorem": det_cgd2}, clients_apply_step=True):
    """x ← x − mean S_i D∇f_i(x)."""
