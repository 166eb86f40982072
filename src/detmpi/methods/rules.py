"""The rules of docs/methods.md: for each method, the γ of its step D = γW."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import nan, sqrt
from numbers import Real
from typing import NamedTuple

import numpy as np

from detmpi.curvature.base import Curvature, Shape, root
from detmpi.errors import InputError
from detmpi.methods.base import Method
from detmpi.methods.catalogue import recipe
from detmpi.operators import Explicit, Operator, sandwich
from detmpi.sketches.base import Sketch


class Rate(NamedTuple):
    gamma: float
    momentum: float = nan


@dataclass(frozen=True)
class Case:
    """Everything that a rule depends on."""

    curvature: Curvature
    shape: Shape
    sketch: Sketch
    p: float
    rounds: int
    eps2: float

    @property
    def n(self) -> int:
        return self.curvature.clients

    @property
    def w(self) -> Explicit:
        return self.shape.w

    @property
    def reach(self) -> float:
        return self.curvature.reach(self.shape)

    @property
    def printed_reach(self) -> float:
        return 1.0 if self.shape.name == "diag" else self.reach

    @property
    def alpha(self) -> float:
        return (1 - self.p) / (self.n * self.p)

    def scale_mix(self, factor: float, norm: Operator) -> float:
        """scale(factor · mix(A))."""
        if factor == 0:
            return self.reach
        return self.curvature.scale(self.shape, factor * self.curvature.tops(norm))

    def ell_hat(self) -> float:
        return float(np.sqrt(np.mean(self.curvature.ells() ** 2)))


def descent(c: Case) -> Rate:
    return Rate(c.reach)


def _without_variance_reduction(c: Case, phi: float) -> Rate:
    if phi == 0:
        return Rate(c.reach)
    gamma = min(c.reach, sqrt(c.n / (c.rounds * phi)))
    if (gap := c.curvature.gap()) > 0:
        gamma = min(gamma, c.n * c.eps2 * c.w.geomean() / (4 * phi * gap))
    return Rate(gamma)


def dcgd(c: Case) -> Rate:
    return _without_variance_reduction(c, c.sketch.omega / c.reach * c.curvature.ells().max())


def det_cgd(c: Case) -> Rate:
    noise = c.sketch.variance(sandwich(c.w, c.curvature.mean()))
    return _without_variance_reduction(c, c.curvature.tops(noise).max())


def det_cgd2(c: Case) -> Rate:
    noise = sandwich(c.w, c.sketch.variance(c.curvature.mean()))
    return _without_variance_reduction(c, c.curvature.tops(noise).max())


def _marina(c: Case, ell_hat: float) -> Rate:
    return Rate(1 / (1 / c.reach + ell_hat * sqrt(c.alpha * c.sketch.omega)))


def marina(c: Case) -> Rate:
    return _marina(c, c.ell_hat())


def marina_printed(c: Case) -> Rate:
    return _marina(c, 1 / c.reach)


def _dasha(c: Case, ell_hat: float) -> Rate:
    omega = c.sketch.omega
    gamma = 1 / (1 / c.reach + ell_hat * sqrt(16 * omega * (2 * omega + 1) / c.n))
    return Rate(gamma, momentum=1 / (2 * omega + 1))


def dasha(c: Case) -> Rate:
    return _dasha(c, c.ell_hat())


def dasha_printed(c: Case) -> Rate:
    return _dasha(c, 1 / c.reach)


def _matrix_marina(c: Case, noise: Operator, reach: float) -> Rate:
    spread = c.alpha * noise.top()
    return Rate(root(spread * c.curvature.beta(), reach) if spread else reach)


def det_marina(c: Case) -> Rate:
    return _matrix_marina(c, c.sketch.variance(c.w), c.reach)


def det_marina_printed(c: Case) -> Rate:
    return _matrix_marina(c, c.sketch.variance(c.w), c.printed_reach)


def det_marina_sharp(c: Case) -> Rate:
    return Rate(c.scale_mix(c.alpha, c.sketch.variance(c.w)))


def _swapped_noise(c: Case) -> Operator:
    """U = W·V(W⁻¹)·W."""
    return sandwich(c.w, c.sketch.variance(c.w.inverse()))


def det_cgd2_vr(c: Case) -> Rate:
    return _matrix_marina(c, _swapped_noise(c), c.reach)


def det_cgd2_vr_sharp(c: Case) -> Rate:
    return Rate(c.scale_mix(c.alpha, _swapped_noise(c)))


def _dasha_constants(c: Case) -> tuple[float, float]:
    """C and the momentum a."""
    omega_w = c.w.inverse().top() * c.sketch.variance(c.w).top()
    return c.w.top() * omega_w * (4 * omega_w + 1) / c.n, 1 / (2 * omega_w + 1)


def det_dasha(c: Case) -> Rate:
    constant, momentum = _dasha_constants(c)
    return Rate(c.scale_mix(4 * constant, c.curvature.identity), momentum)


def det_dasha_printed(c: Case) -> Rate:
    constant, momentum = _dasha_constants(c)
    return Rate(root(constant and 4 * constant * c.curvature.bottom(), c.printed_reach), momentum)


def det_dasha_sharp(c: Case) -> Rate:
    weight = 2 * c.sketch.omega + 1
    return Rate(c.scale_mix(2 * weight / c.n, c.sketch.diagonal_variance(c.w)), 1 / weight)


def _whitened(c: Case, factor: float) -> float:
    """The sharp rule with W = I on the R⁻¹L_iR⁻ᵀ, whose top eigenvalues are those of WL_i."""
    weight = factor * c.sketch.omega
    return (
        c.curvature.scale(c.shape, weight * c.curvature.shape_tops(c.shape)) if weight else c.reach
    )


def whitened_marina(c: Case) -> Rate:
    return Rate(_whitened(c, c.alpha))


def whitened_dasha(c: Case) -> Rate:
    weight = 2 * c.sketch.omega + 1
    return Rate(_whitened(c, 2 * weight / c.n), 1 / weight)


def diana(c: Case) -> Rate:
    omega = c.sketch.omega
    slowdown = 10 * sqrt(1 + omega / c.n) * (omega + 2)
    return Rate(1 / (slowdown * c.curvature.ells().max()), 1 / (1 + omega))


def diana_sharp(c: Case) -> Rate:
    omega = c.sketch.omega
    theta = 1 - sqrt(omega / (1 + omega))
    noise = omega * c.ell_hat() ** 2 / (c.n * theta**2)
    return Rate(root(noise * c.reach, c.reach), 1 / (1 + omega))


def ef21(c: Case) -> Rate:
    shrink = 1 / (1 + c.sketch.omega) if c.sketch.unbiased else 1.0
    left = sqrt(shrink * c.sketch.omega)  # √(1 − α), so √(β/θ) = left/(1 − left)
    return Rate(1 / (1 / c.reach + c.ell_hat() * left / (1 - left)), shrink)


Rule = Callable[[Case], Rate]


def _three(theorem: Rule, sharp: Rule, printed: Rule) -> dict[str, Rule]:
    return {"theorem": theorem, "sharp": sharp, "printed": printed}


RULES: dict[str, dict[str, Rule]] = {
    "gd": {"theorem": descent},
    "det-gd": {"theorem": descent},
    "dcgd": {"theorem": dcgd},
    "det-cgd": {"theorem": det_cgd},
    "det-cgd2": {"theorem": det_cgd2},
    "marina": _three(marina, det_marina_sharp, marina_printed),
    "det-marina": _three(det_marina, det_marina_sharp, det_marina_printed),
    "det-cgd2-vr": _three(det_cgd2_vr, det_cgd2_vr_sharp, det_cgd2_vr),
    "dasha": _three(dasha, det_dasha_sharp, dasha_printed),
    "det-dasha": _three(det_dasha, det_dasha_sharp, det_dasha_printed),
    "diana": {"theorem": diana, "sharp": diana_sharp},
    "ef21": {"theorem": ef21},
}
WHITENED: dict[str, Rule] = {"det-marina": whitened_marina, "det-dasha": whitened_dasha}


def rule_for(method: str, rule: str, whiten: bool) -> Rule:
    if method in RULES:
        return WHITENED[method] if whiten else RULES[method][rule]
    return _users_rule(recipe(method).recursion)


@cache
def _users_rule(method: type[Method]) -> Rule:
    def rule(c: Case) -> Rate:
        if method.step_size is None:
            return Rate(c.reach / (1 + c.sketch.omega))
        ell_hat = float(np.sqrt(np.mean(c.curvature.shape_tops(c.shape) ** 2)))
        gamma = method.step_size(1 / c.reach, ell_hat, c.sketch.omega, c.n, c.p)
        if not (isinstance(gamma, Real) and 0 < float(gamma) < np.inf):
            raise InputError(f"step_size returned {gamma!r}, not a number above 0")
        return Rate(float(gamma))

    return rule
