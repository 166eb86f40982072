"""Set-up: find every run's step size across the ranks, before any training."""

import importlib
from dataclasses import dataclass, replace
from math import nan
from time import perf_counter

import numpy as np

from detmpi.arrays import Floats
from detmpi.comm.group import Group
from detmpi.curvature.base import Curvature, Shape
from detmpi.curvature.optimal import optimal_shape
from detmpi.errors import InputError, PluginError
from detmpi.exchange import EXCHANGES
from detmpi.exchange.network import Transforms
from detmpi.job.plan import RunSpec
from detmpi.methods.catalogue import METHODS
from detmpi.methods.rules import Case, Rate, rule_for
from detmpi.operators import Diagonal, Explicit


@dataclass(frozen=True)
class Step:
    """The rule's D = γW, before any multiplier."""

    gamma: float
    momentum: float
    over_proven: float  # γ over the largest γ that a theorem allows; NaN if none does
    held_as: int | None  # where every rank keeps W, if the run needs it there
    accounts: frozenset[int]


def _unscaled(spec: RunSpec) -> RunSpec:
    return replace(spec, step_multiplier=1.0, layer_multipliers=None, repeat=0)


class Steps:
    """The steps of all runs on one problem."""

    def __init__(self, curvature: Curvature, group: Group) -> None:
        self._curvature, self._survey, self._group = curvature, curvature.survey, group
        self._steps: dict[RunSpec, Step] = {}
        self._shapes: dict[RunSpec, Shape] = {}

    def of(self, spec: RunSpec) -> Step:
        return self._steps[_unscaled(spec)]

    def find(self, specs: list[RunSpec]) -> None:
        group = self._group
        # An import is no cost of the step size.
        if any(s.recipe.needs_gap or (s.shape == "optimal" and group.is_server) for s in specs):
            importlib.import_module("scipy.optimize")
        if group.is_server and not self._curvature.model_is_exact:
            importlib.import_module("scipy.sparse.linalg")
        group.barrier()
        with group.agreeing():
            if not group.is_server:
                self._survey.serve()
            else:
                try:
                    self._steps = {
                        spec: self._step(spec) for spec in dict.fromkeys(map(_unscaled, specs))
                    }
                except PluginError:
                    raise  # in the middle of a question
                except InputError:
                    self._survey.dismiss()
                    raise
                self._survey.dismiss()
        self._steps = group.share(self._steps)

    def _step(self, spec: RunSpec) -> Step:
        curvature, ledger = self._curvature, self._survey.ledger
        case = Case(
            curvature,
            curvature.shape("identity"),
            spec.build_sketch(curvature.dimension),
            spec.p or nan,
            spec.rounds,
            spec.eps2 or nan,
        )
        rule = rule_for(spec.method, spec.rule, spec.whiten)

        def solve() -> tuple[Shape, Rate]:
            if spec.shape == "optimal":
                shape = optimal_shape(curvature, lambda w: rule(replace(case, shape=w)).gamma)
            else:
                shape = curvature.shape(spec.shape)
            return shape, rule(replace(case, shape=shape))

        def hand_out() -> tuple[Shape, Rate, int | None]:
            rounds = spec.rounds if spec.recipe.needs_gap else None
            key = rule, spec.shape, spec.sketch, spec.tau, spec.p, spec.eps2, rounds
            shape, rate = ledger.once(key, solve)
            everywhere = (
                spec.whiten
                or spec.recipe.clients_apply_step
                or EXCHANGES[spec.exchange].every_rank_serves
            )
            return shape, rate, curvature.hold(shape) if everywhere else None

        try:
            shape, (gamma, momentum), held_as = ledger.once(spec, hand_out)
            proven = gamma
            if spec.rule == "printed":
                proven = rule_for(spec.method, "theorem", False)(replace(case, shape=shape)).gamma
        except InputError as error:
            raise type(error)(f"{spec.method}: {error}") from None
        if curvature.estimated or not case.sketch.proven or spec.method not in METHODS:
            proven = nan
        self._shapes[spec] = shape
        return Step(float(gamma), float(momentum), gamma / proven, held_as, ledger.needs(spec))

    def shape(self, spec: RunSpec) -> Explicit:
        """W with the layers' multipliers: on the server, and on all ranks that hold it."""
        held_as = self.of(spec).held_as
        w = self._shapes[_unscaled(spec)].w if held_as is None else self._survey.held[held_as]
        if spec.layer_multipliers:
            stretch = np.repeat(spec.layer_multipliers, self._curvature.layers)
            return Diagonal(w.diagonal() * stretch, w.dimension)
        return w

    def install(self, spec: RunSpec) -> tuple[Transforms, Floats]:
        """Put D where the run applies it. Also gives this rank's whole cost of the step size."""
        step, started = self.of(spec), perf_counter()
        gamma = step.gamma * spec.step_multiplier
        if spec.whiten:
            whiten, unwhiten = self.shape(spec).halves()
            transforms = Transforms(gamma, whiten, lambda g: unwhiten(gamma * g))
        elif spec.recipe.clients_apply_step:
            transforms = Transforms(gamma, self.shape(spec).scaled(gamma).apply)
        elif self._group.is_server or EXCHANGES[spec.exchange].every_rank_serves:
            transforms = Transforms(gamma, None, self.shape(spec).scaled(gamma).apply)
        else:
            transforms = Transforms(gamma)
        own = np.array([perf_counter() - started, 0, 0])
        return transforms, self._survey.ledger.cost(step.accounts) + own
