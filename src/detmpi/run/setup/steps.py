"""Set-up: find every run's step D = γW across the ranks, before any training."""

import copy
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, isclose, nan
from time import perf_counter
from typing import Any, NamedTuple, TypeGuard, cast

import numpy as np

from detmpi.comm.exchanges import EXCHANGES
from detmpi.comm.group import Group
from detmpi.comm.imports import import_together
from detmpi.comm.transport import Transport
from detmpi.compress import catalogue
from detmpi.compress.base import Sketch
from detmpi.compress.conformance import refuse_false_claims, refuse_false_variances
from detmpi.compress.user import UserSketch
from detmpi.core import plugins
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError, PluginError
from detmpi.core.operators import Diagonal, Explicit, identity
from detmpi.core.operators.explicit import Dense
from detmpi.core.options import Values
from detmpi.curvature import serialise
from detmpi.curvature.base import Curvature
from detmpi.curvature.errors import refusing_overflow
from detmpi.curvature.models import LowRankCurvature
from detmpi.curvature.shapes import Shape
from detmpi.curvature.smoothness import curvature_for
from detmpi.methods.network import Transforms
from detmpi.methods.rules import Case, Guarantee, Rate, extensions
from detmpi.problems.base import Problem
from detmpi.run.setup import fits, limits
from detmpi.run.setup.dense_step import compile_dense_step, dense_step
from detmpi.run.spec import RunSpec


@dataclass(frozen=True)
class Step:
    """A rule's γ, before any multiplier. The defaults are those of a run without set-up."""

    gamma: float = 1.0
    constants: dict[str, float] = field(default_factory=dict)  # the rule's, for the method
    over_proven: float = nan  # γ over the γ that `_proven` gives; NaN if there is none
    bounded: bool = False  # whether that theorem is the bound on G
    uncovered: frozenset[str] = frozenset()  # the options that cost the rule its guarantee
    caveat: str = ""  # what is uncertain in γ, if anything
    shape_id: int | None = None  # under which W was sent to every rank, if it was
    fit_id: int | None = None  # likewise what its compressors have learnt
    unstated: tuple[str, ...] = ()  # the compressors that state no ω
    quantities: frozenset[int] = frozenset()  # in the cost cache, for which the run is charged
    client_bytes: float = 0.0
    round_trips: int = 0


class _Key(NamedTuple):
    """Runs with the same key share a step."""

    options: Values  # those that decide the step
    on_every_rank: bool  # whether all ranks apply W, and not the server alone


class _Solution(NamedTuple):
    case: Case
    sketches: tuple[Sketch, Sketch]  # up and down
    rate: Rate
    fit_id: int | None = None
    shape_id: int | None = None


def _key(spec: RunSpec) -> _Key:
    on_clients = spec.whiten or spec.algorithm.traits.clients_apply_step
    return _Key(spec.step_options, on_clients or EXCHANGES[spec.exchange].every_rank_serves)


def needs_setup(spec: RunSpec) -> bool:
    """Whether γ, W or a compressor depends on L. If none does, γ = 1 and W = I."""
    has_step = spec.algorithm.traits.smoothness or spec.shape != "identity"
    return has_step or bool(spec.fitted_sketches)


class Steps:
    """The steps of all runs on one objective, with one model of L. On all ranks."""

    def __init__(self, model: str, problem: Problem, transport: Transport, group: Group) -> None:
        """`model` is a value of --smoothness."""
        self._model, self._problem, self._transport, self._group = model, problem, transport, group
        self._steps: dict[_Key, Step] = {}
        self._shapes: dict[_Key, Explicit] = {}  # W, on the ranks that apply it
        self._fits: dict[_Key, fits.Learnt] = {}
        self._memory_in_use = limits.memory_in_use()  # now, since a run leaves freed memory behind

    @cached_property
    def curvature(self) -> Curvature:
        """Made only once a run needs set-up."""
        curvature = curvature_for(self._model, self._problem, self._transport)
        curvature.questions.before_each = self._group.yield_to_server
        return curvature

    def of(self, spec: RunSpec) -> Step:
        return self._steps[_key(spec)]

    def find(self, specs: list[RunSpec]) -> None:
        """Find the steps that are not known yet, unless a run would not fit in memory."""
        new = [spec for spec in specs if _key(spec) not in self._steps]
        if not new:
            return
        distinct = {(spec.step_options, spec.exchange): spec for spec in new}
        limits.check_runs(distinct.values(), self._problem, self._memory_in_use, self._group)
        to_set_up = {}
        for spec in new:
            key = _key(spec)
            if needs_setup(spec):
                to_set_up[key] = spec
            else:
                self._steps[key] = Step(over_proven=0.0 if self._is_safeguarded(spec) else nan)
                if self._group.is_server or key.on_every_rank:
                    self._shapes[key] = identity(self._problem.dimension)
        if to_set_up:
            self._set_up(to_set_up)

    def _set_up(self, specs: dict[_Key, RunSpec]) -> None:
        """The server applies the rules, while the other ranks answer its questions."""
        group, questions = self._group, self.curvature.questions
        self._import_solvers(list(specs.values()))
        found = {}
        with group.agreeing():
            if group.is_server:
                try:
                    found = {key: self._apply_rule(key, spec) for key, spec in specs.items()}
                except PluginError:
                    raise  # the other ranks are in the middle of a question, so the job aborts
                except InputError:
                    questions.finish()
                    raise
                questions.finish()
            else:
                questions.serve()
        for key, step in group.share(found).items():
            self._steps[key] = step
            if step.shape_id is not None:
                self._shapes[key] = self.curvature.answers.shapes[step.shape_id]
            if step.fit_id is not None:
                self._keep_fit(specs[key], self.curvature.answers.fits[step.fit_id])

    def _keep_fit(self, spec: RunSpec, fit: Array) -> None:
        self._fits[_key(spec)] = dict(zip(spec.fitted_sketches, fits.unpack(fit), strict=True))

    def _import_solvers(self, specs: list[RunSpec]) -> None:
        """Beforehand, so that no run is charged for the time of an import."""
        if any(spec.step_rule.needs_horizon for spec in specs):  # each client minimises its f_i
            import_together(self._group, "scipy.optimize")
        if self._group.is_server:
            if any(spec.shape == "optimal" for spec in specs):
                importlib.import_module("scipy.optimize")
            if isinstance(self.curvature, LowRankCurvature) and any(
                spec.algorithm.traits.matrix_step and spec.algorithm.traits.smoothness
                for spec in specs
            ):
                importlib.import_module("scipy.sparse.linalg")
        self._group.barrier()

    def _apply_rule(self, key: _Key, spec: RunSpec) -> Step:
        """On the server."""
        curvature, rule = self.curvature, spec.step_rule
        try:
            with refusing_overflow():
                case, (up, down), rate, fit_id, shape_id = self._solve(key, spec)
                proven, guarantee = _proven(spec, case, rate.gamma)
                _measure(spec, up, down)  # outside the cost cache: it is no part of the method
        except InputError as error:
            raise type(error)(f"{spec.method}: {error}") from None
        for name in rate.constants.keys() & spec.algorithm.parameters.keys():
            raise InputError(
                f"{spec.method}: its rule sets {name}, which is also a Parameter. Rename the "
                "Parameter, or give the method a rule of its own"
            )
        self._shapes[key] = case.w

        provable = {"downlink": down.unbiased, "batch": self._problem.bounds_rows}
        covered = {name for name in rule.covers if provable.get(name, True)}
        uncovered = extensions(key.options) - covered
        if uncovered or curvature.estimated or not (up.proven and down.proven):
            proven, guarantee = nan, Guarantee.NONE
        # A biased downlink delivers a step late, so the step shrinks to the share that arrives.
        arriving = 1 if down.unbiased or not spec.algorithm.traits.smoothness else 1 - down.omega
        ways = (spec.sketch, up), (spec.downlink, down)
        quantities = curvature.cache.needs(key)
        cost = curvature.cache.total(quantities)
        return Step(
            gamma=rate.gamma * arriving,
            constants=rate.constants,
            over_proven=0.0 if self._is_safeguarded(spec, (up, down)) else rate.gamma / proven,
            bounded=guarantee is Guarantee.BOUND,
            uncovered=frozenset(uncovered),
            caveat=curvature.caveat(quantities),
            shape_id=shape_id,
            fit_id=fit_id,
            unstated=tuple(
                name for name, sketch in ways if catalogue.is_users(name) and not sketch.proven
            ),
            quantities=quantities,
            client_bytes=float(cost.client_bytes),
            round_trips=cost.round_trips,
        )

    def _is_safeguarded(self, spec: RunSpec, fitted: tuple[Sketch, Sketch] | None = None) -> bool:
        """Whether every step is proven. That needs a smooth f, and compressors that keep 0 at 0."""
        rule = spec.step_rule
        if (
            rule.guarantee is not Guarantee.SAFEGUARD
            or not getattr(spec.algorithm.create(spec.parameters), "safeguard", False)
            or self._model == "estimate"
            or extensions(spec.step_options) - {*rule.covers}
        ):
            return False
        sketches = fitted or fits.sketches(spec, self._problem.dimension, {})
        return all(sketch.proven for sketch in sketches if isinstance(sketch, UserSketch))

    def _solve(self, key: _Key, spec: RunSpec) -> _Solution:
        """The cost cache books all the work under `key`."""
        curvature, method = self.curvature, spec.algorithm.create(spec.parameters)

        def built(learnt: fits.Learnt) -> tuple[Sketch, Sketch]:
            pair = fits.sketches(spec, curvature.dimension, learnt)
            for sketch in pair:
                if isinstance(sketch, UserSketch):
                    sketch.copies = curvature.copies
            return pair

        def solved(shape: Shape) -> tuple[_Solution, fits.Learnt]:
            up, down = pair = built(learnt := fits.learn(spec, curvature, shape))
            noisy = down if down.unbiased and down.omega else None
            case = Case(curvature, shape, up, key.options, method, noisy)
            return _Solution(case, pair, spec.step_rule.find(case)), learnt

        def find() -> _Solution:
            if spec.shape == "optimal":
                shape = curvature.optimal_shape(lambda trial: solved(trial)[0].rate.gamma)
            else:
                shape = curvature.shape(spec.shape)
            solution, learnt = solved(shape)
            if not learnt:
                return solution
            words, fit_id = fits.pack([*learnt.values()]).view(float), curvature.cache.current
            curvature.questions.ask("keep_fit", words, number=fit_id)
            return solution._replace(fit_id=fit_id)

        def find_and_send() -> _Solution:
            # Runs that differ only in who applies W share the search for it.
            found = curvature.cache.get(key.options, find)
            if not 0 < found.rate.gamma < inf:
                raise FloatingPointError
            shape_id = curvature.send_shape(found.case.shape) if key.on_every_rank else None
            return found._replace(shape_id=shape_id)

        built({})  # beforehand, so that no run is charged for a compiler's time
        return curvature.cache.get(key, find_and_send)

    def shape(self, spec: RunSpec) -> Explicit:
        """W with the layers' multipliers: on the server, and on all ranks that apply it."""
        w = self._shapes[_key(spec)]
        if spec.layer_multipliers:
            stretch = np.repeat(spec.layer_multipliers, self._problem.layers)
            return Diagonal(w.diagonal() * stretch, w.dimension)
        return w

    def install(self, spec: RunSpec) -> tuple[Transforms, Floats]:
        """D as this rank applies it, and the rank's set-up: seconds, uplink and downlink bytes."""
        step, w = self.of(spec), self._shapes.get(_key(spec))
        if _takes_dense_steps(w, spec):
            compile_dense_step()
        learnt = self._fits.get(_key(spec), {})
        fitted = {name: spec.build_sketch(name, self._problem.dimension) for name in learnt}
        gamma, started = step.gamma * spec.step_multiplier, perf_counter()
        transforms = Transforms(gamma) if w is None else _transforms(spec, gamma, self.shape(spec))
        for name, sketch in fitted.items():
            sketch.adopt(copy.deepcopy(learnt[name]))  # so that no run meets another's changes
        spent = np.array([perf_counter() - started, 0, 0])
        if step.quantities:
            cost = self.curvature.cache.total(step.quantities)
            spent += cost.seconds, cost.uplink, cost.downlink
        return replace(transforms, fitted=fitted), spent

    def searched_shape(self, spec: RunSpec) -> Floats | None:
        """On the server: W for a checkpoint, if a search found it. `restore` takes it back."""
        w = self._shapes[_key(spec)]
        may_be_searched = spec.shape == "optimal" or plugins.reference_in(spec.shape)
        if may_be_searched and serialise.is_compact(w):
            return np.append(*serialise.pack(w))
        return None

    def fit(self, spec: RunSpec) -> Array | None:
        """For a checkpoint: what the compressors learnt. `restore` takes it back."""
        learnt = self._fits.get(_key(spec))
        return fits.pack([*learnt.values()]) if learnt else None

    def restore(
        self,
        spec: RunSpec,
        stored: Mapping[str, Any],
        searched_shape: Floats | None,
        fit: Array | None,
    ) -> None:
        """Go back to the step that a resumed run began with. `stored` has its attributes.

        A search or a fit may end elsewhere this time, since it amplifies rounding or is random.
        """
        key, step = _key(spec), self.of(spec)
        if searched_shape is not None and key in self._shapes:
            kind, floats = int(searched_shape[0]), searched_shape[1:]
            w = serialise.unpack(kind, floats, self._problem.dimension)
            self._shapes[key] = cast(Explicit, w)
        if fit is not None:
            self._keep_fit(spec, fit)
        if searched_shape is not None or fit is not None:
            # These follow from W and the fit, and later runs that share the step need them too.
            constants = {name: stored.get(name, new) for name, new in step.constants.items()}
            over_proven = stored.get("step_over_proven", nan) / spec.largest_multiplier
            if not abs(over_proven - step.over_proven) > 1e-13 * step.over_proven:  # or NaN
                over_proven = step.over_proven
            self._steps[key] = step = replace(step, constants=constants, over_proven=over_proven)
        gamma = self._group.on_server(
            lambda: stored["step_geomean"] / spec.step_multiplier / self.shape(spec).geomean()
        )
        if not isclose(gamma, step.gamma, rel_tol=1e-13):
            self._steps[key] = replace(step, gamma=gamma)


def _measure(spec: RunSpec, up: Sketch, down: Sketch) -> None:
    """Refuse a user's compressor if what the rule took from it is measurably false."""
    for name, sketch in {spec.sketch: up, spec.downlink: down}.items():
        if isinstance(sketch, UserSketch):
            if sketch.reads_curvature:  # any other's ω was tested with the plan
                refuse_false_claims(name, sketch)
            claims, sketch.claims = sketch.claims, []
            refuse_false_variances(name, sketch, claims)


def _proven(spec: RunSpec, case: Case, gamma: float) -> tuple[float, Guarantee]:
    """The γ that the run's rule proves (`theorem` for `printed`), and what it then promises."""
    guarantee = spec.step_rule.guarantee
    if guarantee is Guarantee.UP_TO_THEOREM:
        theorem = spec.algorithm.rules["theorem"]
        return theorem.find(case).gamma, theorem.guarantee
    return nan if guarantee in (Guarantee.NONE, Guarantee.SAFEGUARD) else gamma, guarantee


def _transforms(spec: RunSpec, gamma: float, w: Explicit) -> Transforms:
    """Split D = γW between the clients, the server and the receivers of a compressed step."""
    if spec.whiten:
        whiten, unwhiten = w.halves()
        if spec.downlink == "none":
            return Transforms(gamma, w, whiten, on_server=lambda g: unwhiten(gamma * g))
        # The step is compressed in the whitened coordinates too.
        return Transforms(gamma, w, whiten, on_server=lambda g: gamma * g, on_arrival=unwhiten)
    if spec.algorithm.traits.clients_apply_step:
        return Transforms(gamma, w, on_gradients=w.scaled(gamma).apply)
    if _takes_dense_steps(w, spec):
        return Transforms(gamma, w, on_server=dense_step(gamma, w))
    return Transforms(gamma, w, on_server=w.scaled(gamma).apply)


def _takes_dense_steps(w: Explicit | None, spec: RunSpec) -> TypeGuard[Dense]:
    """Whether the server multiplies by a dense D in each round."""
    traits = spec.algorithm.traits
    is_split = spec.whiten or traits.clients_apply_step
    return isinstance(w, Dense) and not (is_split or traits.tries_points)
