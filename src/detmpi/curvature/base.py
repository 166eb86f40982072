"""What the rules need to know of L and the L_i. Runs on the server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from detmpi.core import operators
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.operators import Diagonal, Explicit, Operator, lanczos, top_of_product
from detmpi.curvature.local import local_shape, scaled_local_shape
from detmpi.curvature.minima import minimise
from detmpi.curvature.overflow import finite
from detmpi.curvature.remote import Remote
from detmpi.curvature.scale import Variance, largest_step, top_with_noise
from detmpi.curvature.scale import root as root
from detmpi.curvature.singular import nonzero
from detmpi.curvature.survey import Survey
from detmpi.problems.weighted import factors_of

Query = TypeVar("Query", bound=Callable[..., Any])


def once(query: Query) -> Query:
    """Answer from the ledger, which also charges the caller for the answer."""

    @wraps(query)
    def answer(self: Curvature, *arguments: Any) -> Any:
        key = query.__name__, *arguments
        return self.survey.ledger.once(key, lambda: query(self, *arguments))

    return cast(Query, answer)


@dataclass(frozen=True, eq=False)
class Shape:
    """The matrix W of a step γW."""

    name: str
    w: Explicit
    model_reach: float | None = None  # against the server's model of L, if W was made from it
    is_trial: bool = False  # a search's candidate: loose tolerance, and not kept in the ledger


class Curvature(ABC):
    """Subclasses differ in the model of L that the server holds."""

    tolerance = lanczos.TIGHT
    model_is_exact = True

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.estimated, self.copies = survey.answers.estimated, survey.answers.copies
        self.dimension, self.layers = survey.problem.dimension, survey.problem.layers
        self.clients = survey.channel.clients
        self.identity = operators.identity(self.dimension)

    @abstractmethod
    def model(self) -> Explicit:
        """L, or something near it, that can be inverted."""

    def mean(self) -> Operator:
        """L, the mean of the clients' L_i."""
        return self.model()

    def weighted(self, weights: Floats | None) -> Operator:
        """mean w_i L_i. Without weights, L."""
        return operators.repeat(Remote(self, weights), self.copies)

    def ask(
        self,
        question: str,
        argument: Any = None,
        weights: Floats | None = None,
        number: int | Sequence[int] = 0,
    ) -> Any:
        """A question about the L_i."""
        if self.estimated:
            self.survey.ledger.once("estimate", lambda: self.survey.ask("estimate"))
        return finite(self.survey.ask(question, argument, weights, number))

    @once
    def diagonal(self) -> Floats:
        return np.tile(self.ask("mean_diagonal"), self.copies)

    @once
    def shape(self, name: str) -> Shape:
        """The shape that --shape names. `identity` and the local ones cost no traffic."""
        return self._named(name)

    def _named(self, name: str) -> Shape:
        if name == "identity":
            return Shape(name, self.identity)
        if name == "local":
            return Shape(name, local_shape(self.survey.answers.smoothness(0)))
        if name == "local-scaled":
            own = self.identity if self.estimated else self.survey.answers.smoothness(0)
            return Shape(name, scaled_local_shape(own))
        if name == "inverse":
            return Shape(name, self.model().inverse(), model_reach=1.0)
        diagonal = self.diagonal() if name == "diag" else self._layer_tops()
        return Shape(name, Diagonal(1 / nonzero(diagonal), self.dimension))

    def _layer_tops(self) -> Floats:
        layer_of = np.repeat(np.arange(len(self.layers)), self.layers)
        masks = (Diagonal(layer_of == layer, self.dimension) for layer in range(len(self.layers)))
        tops = [top_of_product(mask, self.weighted(None), self.tolerance) for mask in masks]
        return np.repeat(tops, self.layers)

    def reach(self, shape: Shape) -> float:
        """1/top(W^½ L W^½)."""
        if shape.model_reach and self.model_is_exact:
            return shape.model_reach
        return 1 / self._top(shape, None) if shape.is_trial else self._reach(shape)

    @once
    def _reach(self, shape: Shape) -> float:
        return _reciprocal(self._top(shape, None))

    def _tolerance(self, shape: Shape) -> float:
        return lanczos.LOOSE if shape.is_trial else self.tolerance

    def _top(self, shape: Shape, weights: Floats | None) -> float:
        return top_of_product(shape.w, self.weighted(weights), self._tolerance(shape))

    @once
    def bottom(self) -> float:
        """λ_min(L)."""
        try:
            return 1 / self.shape("inverse").w.top()
        except InputError:
            return 0.0

    def tops(self, norm: Operator) -> Floats:
        """top(L_i^½ A L_i^½) for each client."""
        if isinstance(norm, Diagonal) and len(norm.entries) == 1:
            return norm.top() * self.ells() if norm.top() else np.zeros(self.clients)
        return self.ask("tops", norm)

    @once
    def ells(self) -> Floats:
        """ℓ_i = top(L_i) for each client."""
        return self.ask("tops", self.identity)

    @once
    def unweighted_ells(self) -> Floats:
        """ℓ_i of each client's own f_i, which --weights rows has not scaled."""
        if factors_of(self.survey.problem) is None:
            return self.ells()
        return self.ells() / self.survey.ask("factors")

    @once
    def hold(self, shape: Shape) -> int:
        """Give W to every rank, once for all its uses, and tell where they keep it."""
        account = self.survey.ledger.account
        self.survey.ask("hold", shape.w, number=account)
        return account

    def shape_tops(self, shape: Shape) -> Floats:
        return self.tops(shape.w) if shape.is_trial else self._shape_tops(shape)

    @once
    def _shape_tops(self, shape: Shape) -> Floats:
        return self.ask("held_tops", number=self.hold(shape))

    @once
    def beta(self) -> float:
        """mean ℓ_i · top(L⁻¹L_i)."""
        return float(np.mean(self.ells() * self.shape_tops(self.shape("inverse"))))

    def row_tops(self, norm: Operator) -> Floats:
        """ρ_i = c·max aᵀAa over each client's rows a, where c bounds the loss's curvature."""
        return self.ask("row_tops", norm)

    def scale(
        self,
        shape: Shape,
        weights: Floats,
        downlink: Variance | None = None,
        whitened: bool = False,
    ) -> float:
        """The largest γ with W⁻¹/γ ⪰ L + γM, where M = mean w_i L_i.

        If the step is compressed with the variance map V = `downlink`, each matrix A on the right
        becomes A + V(A), in whitened coordinates if `whitened`.
        """
        tolerance, even = self._tolerance(shape), np.ptp(weights) == 0
        if downlink is None:
            if even:
                return root(weights[0], self.reach(shape))
            if shape.name == "inverse" and self.model_is_exact:
                return root(self._top(shape, weights), 1.0)
            reach = shape.model_reach or self.reach(shape)
            return largest_step(
                lambda gamma: self._top(shape, 1 + gamma * weights),
                reach,
                weights.mean(),
                tolerance,
            )
        bound = self._bound(shape, weights, whitened)

        def top(gamma: float) -> float:
            return top_with_noise(shape.w, bound(gamma), downlink, whitened, tolerance)

        reach = _reciprocal(top(0.0))
        if even:
            return root(weights[0], reach)
        return largest_step(top, reach, weights.mean(), tolerance)

    def _bound(self, shape: Shape, weights: Floats, whitened: bool) -> Callable[[float], Operator]:
        """γ ↦ L + γM."""
        return lambda gamma: self.weighted(1 + gamma * weights if gamma else None)

    @once
    def minimum(self) -> float:
        """min f, by L-BFGS with one round trip for each evaluation."""

        def evaluate(x: Floats) -> tuple[float, Floats]:
            answer = self.survey.ask("value_and_gradient", x)
            return answer[0], answer[1:]

        return minimise(evaluate, self.survey.problem.start())[0]

    @once
    def gap(self) -> float:
        """Δ* = min f − mean min f_i, an estimate."""
        if self.clients == 1:
            return 0.0
        if not np.isfinite(local := float(self.survey.ask("local_minima").mean())):
            raise InputError(
                "its step needs each client's minimum, and one was not found; give the objective "
                "a `lower_bound`"
            )
        return self.minimum() - local

    def caveat(self, accounts: frozenset[int]) -> str:
        """What is uncertain in a step that drew on these accounts. No run is charged for this."""
        if not self.survey.ledger.drew_on(accounts, ("minimum",)):
            return ""
        least, most = self._gap_range()
        if most - least <= 1e-3 * abs(self.gap()):
            return ""
        return (
            f"its step rests on the heterogeneity gap {self.gap():.3g}, which is uncertain: on "
            "this objective the search for the clients' minima depends on rounding. Another "
            f"kernel or processor may find {max(least, 0):.3g} to {most:.3g}, and so another step"
        )

    @once
    def _gap_range(self) -> tuple[float, float]:
        lowest, highest = self.survey.ask("ranges_of_minima").mean(axis=0)
        return self.minimum() - highest, self.minimum() - lowest


def _reciprocal(top: float) -> float:
    if top <= 0:
        raise InputError("L is zero, so no step size is defined: the data has no features")
    return 1 / top
