"""What a step-size rule is given and what it returns.

L and L_i are the smoothness matrices of f and f_i. top(A) is the largest eigenvalue of A,
ℓ = top(L), and gm(A) = det(A)^(1/d). G_K is the mean over K rounds of ‖∇f‖² in the norm D/gm(D).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from detmpi.compress.base import Sketch
from detmpi.compress.rounding import HALVES
from detmpi.core.arrays import Floats
from detmpi.core.operators import Diagonal, Explicit, Operator, plus, top_of_product
from detmpi.core.options import Values
from detmpi.curvature.base import Curvature
from detmpi.curvature.shapes import Shape

# The options that void a rule's guarantee unless it covers them, each with the value at which it
# is off. They must be `Affects.STEP`.
EXTENSIONS = {"downlink": "none", "participation": 1, "batch": None}


class Rate:
    """γ, and the constants that become attributes of the method."""

    def __init__(self, gamma: float, **constants: float) -> None:
        self.gamma = float(gamma)
        self.constants = {name: float(value) for name, value in constants.items()}


class Guarantee(Enum):
    BOUND = auto()  # E[G_K] ≤ 2(f(x⁰) − f*)/(gm(D)·K)
    OTHER = auto()  # what its own theorem says
    UP_TO_THEOREM = auto()  # the `theorem` rule's, where its step is no larger
    SAFEGUARD = auto()  # for any step, if the parameter `safeguard` is on
    NONE = auto()


@dataclass(frozen=True)
class Rule:
    find: Callable[[Case], Rate]
    guarantee: Guarantee
    needs_horizon: bool  # it is made for K rounds and an accuracy ε²
    covers: tuple[str, ...]  # the `EXTENSIONS` under which its guarantee still holds


def rule(
    guarantee: Guarantee, needs_horizon: bool = False, covers: tuple[str, ...] = ()
) -> Callable[[Callable[[Case], Rate]], Rule]:
    return lambda find: Rule(find, guarantee, needs_horizon, covers)


@dataclass(frozen=True)
class Case:
    """One run as a rule sees it."""

    curvature: Curvature
    shape: Shape
    sketch: Sketch
    # Only those that affect the step. They are also its cache key, so a rule that reads any
    # other option fails rather than reuse a wrong step.
    options: Values
    method: Any = None
    downlink: Sketch | None = None  # if the step is compressed without bias

    @property
    def n(self) -> int:
        return self.curvature.clients

    @property
    def w(self) -> Explicit:
        return self.shape.w

    # A client that takes part with probability q, and scales its message by 1/q, is one more
    # unbiased compressor. So these describe the sketch and the absences combined.

    @property
    def omega(self) -> float:
        """ω, with E‖S(v) − v‖² ≤ ω‖v‖²."""
        q = self.options.participation
        return self.sketch.omega / q + (1 / q - 1)

    def variance(self, norm: Operator) -> Operator:
        """V(A), with E‖S(v) − v‖²_A ≤ ‖v‖²_V(A)."""
        q, own = self.options.participation, self.sketch.variance_map(norm)
        return own if q == 1 else plus(own.blend(1 / q, 0), norm.blend(1 / q - 1, 0))

    def diagonal_variance(self) -> Operator:
        """Q, a diagonal matrix above V(W) with V(Q) ⪯ ωQ."""
        q, own = self.options.participation, self.sketch.diagonal_variance(self.w)
        return (
            own if q == 1 else plus(own.blend(1 / q, 0), self._diagonal_above_w().scaled(1 / q - 1))
        )

    def _diagonal_above_w(self) -> Diagonal:
        """A multiple of diag W if its variance is within ω times itself, or else one of I."""
        diagonal = Diagonal(self.w.diagonal(), self.w.dimension)
        if not self.sketch.keeps_omega_in(diagonal):
            diagonal = self.curvature.identity
        return diagonal.scaled(top_of_product(diagonal.inverse(), self.w, self._tolerance))

    @property
    def _tolerance(self) -> float:
        return 0.0 if self.curvature.model_is_exact else self.curvature.tolerance

    def batch_noise(self, norm: Operator) -> Floats | float:
        """ρ_i/B: a batch's change of gradient strays by at most that times ‖δ‖²_L_i."""
        if self.options.batch is None or not self.curvature.problem.bounds_rows:
            return 0.0
        return self.curvature.row_tops(norm) / self.options.batch

    @cached_property
    def reach(self) -> float:
        """1/top(W^½ L W^½): the step of gradient descent. It is 1/ℓ for W = I."""
        return self.largest(np.zeros(self.n))

    @property
    def printed_reach(self) -> float:
        """The paper's experiments take it for 1 when W = diag(L)⁻¹."""
        return 1.0 if self.shape.name == "diag" else self.reach

    def ell_hat(self) -> float:
        """ℓ̂, the root mean square of the top(L_i)."""
        return float(np.sqrt(np.mean(self.curvature.ells() ** 2)))

    def largest_in_norm(self, factor: float, norm: Operator) -> float:
        """The largest γ with W⁻¹/γ ⪰ L + γ·factor·mean top(L_i^½ A L_i^½)·L_i."""
        if factor == 0:
            return self.reach
        return self.largest(factor * self.curvature.tops(norm))

    def whitened_tops(self, factor: float) -> Floats:
        """factor·top(WL_i): `tops` of I in the coordinates in which W is I."""
        return factor * self.curvature.shape_tops(self.shape) if factor else np.zeros(self.n)

    def whitened_constants(self) -> tuple[float, float]:
        """`reach` and ℓ̂ in the coordinates in which W is I."""
        reach = self.largest(np.zeros(self.n), whitened=True)
        return reach, float(np.sqrt(np.mean(self.whitened_tops(1) ** 2)))

    def largest(self, weights: Floats, whitened: bool = False) -> float:
        """The largest γ with W⁻¹/γ ⪰ L + γM, where M = mean w_i L_i.

        The proofs use a step δ only through its mean and E‖δ‖²_A. So for a compressed step, with
        the variance map V↓, they hold as they are once L and M become L + V↓(L) and M + V↓(M).
        """
        noise = self.downlink.variance_map if self.downlink else None
        return self.curvature.scale(self.shape, weights, noise, whitened)


def extensions(options: Values) -> set[str]:
    """Those that a run uses. A wire of 16 bits is one too: no proof allows for its rounding."""
    used = {name for name, off in EXTENSIONS.items() if options[name] != off}
    return used | {"wire"} if options.get("wire") in HALVES else used
