"""Set-up: find every run's step size across the ranks, before any training."""

import importlib
from dataclasses import dataclass, replace
from math import inf, isclose, nan
from time import perf_counter
from typing import Any

import numpy as np

from detmpi.comm.group import Group
from detmpi.comm.imports import import_together
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError, PluginError
from detmpi.core.operators import Diagonal, Explicit
from detmpi.core.options import Values
from detmpi.curvature import wire
from detmpi.curvature.base import Curvature, Shape
from detmpi.curvature.models import LowRankCurvature
from detmpi.curvature.optimal import optimal_shape
from detmpi.curvature.overflow import refusing_overflow
from detmpi.exchange import EXCHANGES
from detmpi.exchange.network import Transforms
from detmpi.methods.rule import Case, Guarantee, Rate, extensions
from detmpi.run.setup import limits
from detmpi.run.spec import RunSpec

_Key = tuple[Values, bool]  # the options that decide the step, and whether every rank needs W


@dataclass(frozen=True)
class Step:
    """The rule's D = γW, before any multiplier, and what finding it cost."""

    gamma: float
    constants: dict[str, float]
    over_proven: float  # γ over the largest γ that a theorem allows; NaN if none does
    bounded: bool  # whether that theorem is the bound on G
    uncovered: frozenset[str]  # the options that cost the rule its guarantee
    caveat: str  # what is uncertain in γ, if anything
    held_as: int | None  # where every rank keeps W, if the run needs it there
    accounts: frozenset[int]  # in the ledger of curvature/
    client_bytes: float
    round_trips: int


def _key(spec: RunSpec) -> _Key:
    on_clients = spec.whiten or spec.recipe.declares.clients_apply_step
    return spec.step_options, on_clients or EXCHANGES[spec.exchange].every_rank_serves


def _proven(spec: RunSpec, case: Case, gamma: float) -> tuple[float, Guarantee]:
    """The largest γ that a theorem allows the run, and what it then promises."""
    guarantee = spec.step_rule.guarantee
    if guarantee is Guarantee.UP_TO_THEOREM:
        theorem = spec.recipe.rules["theorem"]
        return theorem.find(case).gamma, theorem.guarantee
    return nan if guarantee is Guarantee.NONE else gamma, guarantee


class Steps:
    """The steps of all runs on one objective, with one model of L."""

    def __init__(self, curvature: Curvature, group: Group) -> None:
        self._curvature, self._survey, self._group = curvature, curvature.survey, group
        self._steps: dict[_Key, Step] = {}
        self._shapes: dict[_Key, Shape] = {}  # on the server
        self._kept: dict[_Key, Any] = {}  # shapes that a checkpoint brought
        self._memory_in_use = limits.memory_in_use()  # now, since a run leaves freed memory behind

    def of(self, spec: RunSpec) -> Step:
        return self._steps[_key(spec)]

    def find(self, specs: list[RunSpec]) -> None:
        group = self._group
        if not (specs := [spec for spec in specs if _key(spec) not in self._steps]):
            return
        alike = {(spec.step_options, spec.exchange): spec for spec in specs}
        limits.check_runs(alike.values(), self._survey.problem, self._memory_in_use, group)
        found = {}
        # An import is no cost of the step size.
        if any(spec.step_rule.needs_horizon for spec in specs):
            import_together(group, "scipy.optimize")
        if group.is_server and any(spec.shape == "optimal" for spec in specs):
            importlib.import_module("scipy.optimize")
        iterative = isinstance(self._curvature, LowRankCurvature)
        if group.is_server and iterative and any(s.recipe.declares.smoothness for s in specs):
            importlib.import_module("scipy.sparse.linalg")
        group.barrier()
        with group.agreeing():
            if not group.is_server:
                self._survey.serve()
            else:
                try:
                    distinct = {_key(spec): spec for spec in specs}
                    found = {key: self._step(spec) for key, spec in distinct.items()}
                except PluginError:
                    raise  # in the middle of a question
                except InputError:
                    self._survey.dismiss()
                    raise
                self._survey.dismiss()
        self._steps |= group.share(found)

    def _step(self, spec: RunSpec) -> Step:
        curvature, ledger, rule = self._curvature, self._survey.ledger, spec.step_rule
        options, everywhere = key = _key(spec)
        down = spec.build_sketch(spec.downlink, curvature.dimension)
        case = Case(
            curvature,
            curvature.shape("identity"),
            spec.build_sketch(spec.sketch, curvature.dimension),
            options,
            spec.recipe.create(spec.parameters),
            down if down.unbiased and down.omega else None,
        )

        def solve() -> tuple[Shape, Rate]:
            if spec.shape == "optimal":
                shape = optimal_shape(curvature, lambda w: rule.find(replace(case, shape=w)).gamma)
            else:
                shape = curvature.shape(spec.shape)
            return shape, rule.find(replace(case, shape=shape))

        def hand_out() -> tuple[Shape, Rate, int | None]:
            shape, rate = ledger.once(options, solve)
            return shape, rate, curvature.hold(shape) if everywhere else None

        provable = {"downlink": down.unbiased, "batch": self._survey.problem.bounds_rows}
        uncovered = extensions(spec) - {name for name in rule.covers if provable.get(name, True)}
        assumed = curvature.estimated or not (case.sketch.proven and down.proven)
        try:
            with refusing_overflow():
                shape, rate, held_as = ledger.once(key, hand_out)
                if not 0 < rate.gamma < inf:
                    raise FloatingPointError
                proven, guarantee = _proven(spec, replace(case, shape=shape), rate.gamma)
        except InputError as error:
            raise type(error)(f"{spec.method}: {error}") from None
        if uncovered or assumed:
            proven, guarantee = nan, Guarantee.NONE
        # A biased downlink delivers a step late, so the step shrinks to the share that arrives.
        delay = 1 if down.unbiased or not spec.recipe.declares.smoothness else 1 - down.omega
        self._shapes[key], accounts = shape, ledger.needs(key)
        return Step(
            gamma=rate.gamma * delay,
            constants=rate.constants,
            over_proven=rate.gamma / proven,
            bounded=guarantee is Guarantee.BOUND,
            uncovered=frozenset(uncovered),
            caveat=curvature.caveat(accounts),
            held_as=held_as,
            accounts=accounts,
            client_bytes=ledger.client_bytes(accounts),
            round_trips=ledger.round_trips(accounts),
        )

    def keep(self, spec: RunSpec, geomean: float, packed: Floats | None) -> None:
        """Go back to the step that a resumed run began with: its gm(D), and any stored W.

        A search may end elsewhere on another machine, since it amplifies rounding.
        """
        if packed is not None:
            self._kept[_key(spec)] = wire.unpack(
                int(packed[0]), packed[1:], self._curvature.dimension
            )
        step, is_server = self.of(spec), self._group.is_server
        gamma = self._group.share(
            geomean / spec.step_multiplier / self.shape(spec).geomean() if is_server else None
        )
        if not isclose(gamma, step.gamma, rel_tol=1e-13):
            self._steps[_key(spec)] = replace(step, gamma=gamma)

    def searched_shape(self, spec: RunSpec) -> Floats | None:
        """On the server: what `keep` needs of W, if a search found it."""
        if spec.shape == "optimal" and wire.is_compact(w := self._unscaled(spec)):
            return np.append(*wire.pack(w))
        return None

    def _unscaled(self, spec: RunSpec) -> Explicit:
        key, held_as = _key(spec), self.of(spec).held_as
        if key in self._kept:
            return self._kept[key]
        return self._shapes[key].w if held_as is None else self._survey.held[held_as]

    def shape(self, spec: RunSpec) -> Explicit:
        """W with the layers' multipliers: on the server, and on all ranks that hold it."""
        w = self._unscaled(spec)
        if spec.layer_multipliers:
            stretch = np.repeat(spec.layer_multipliers, self._curvature.layers)
            return Diagonal(w.diagonal() * stretch, w.dimension)
        return w

    def install(self, spec: RunSpec) -> tuple[Transforms, Floats]:
        """Put D where the run applies it. Also gives this rank's whole cost of the step size."""
        step, started = self.of(spec), perf_counter()
        gamma = step.gamma * spec.step_multiplier
        if not (self._group.is_server or step.held_as is not None):
            transforms = Transforms(gamma)
        elif spec.whiten:
            whiten, unwhiten = (w := self.shape(spec)).halves()
            if spec.downlink == "none":
                transforms = Transforms(gamma, w, whiten, lambda g: unwhiten(gamma * g))
            else:  # the step is compressed in the whitened coordinates
                transforms = Transforms(gamma, w, whiten, lambda g: gamma * g, unwhiten)
        elif spec.recipe.declares.clients_apply_step:
            transforms = Transforms(gamma, w := self.shape(spec), w.scaled(gamma).apply)
        else:
            transforms = Transforms(gamma, w := self.shape(spec), None, w.scaled(gamma).apply)
        own = np.array([perf_counter() - started, 0, 0])
        return transforms, self._survey.ledger.cost(step.accounts) + own
