"""A problem made of the objectives that a user's factory gives, one for each client."""

from __future__ import annotations

import copy
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from detmpi.core import plugins
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.operators import Operator
from detmpi.core.tensors import Layout
from detmpi.data.shards import Shards
from detmpi.problems import global_generators
from detmpi.problems.base import DISAGREEMENT, Evaluation, Problem, ProblemSpec, Subset
from detmpi.problems.user.objective import CheckedObjective
from detmpi.problems.user.snapshot import Snapshot

RUNAWAY = 1e3  # a run has diverged once its loss is this many times the first


@dataclass(frozen=True)
class Client:
    """What a factory is told: which client of how many it builds, and that client's shard."""

    index: int
    count: int
    rows: csr_array
    labels: Floats
    reg: float
    seed: int


class WatchedClient(Client):
    """Notes whether its shard is looked at. An objective may load data of its own instead."""

    was_read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("rows", "labels", "__dict__", "__reduce_ex__"):  # the last two copy it
            object.__setattr__(self, "was_read", True)
        return object.__getattribute__(self, name)


class Divergence:
    """A diverged run goes on to the end of its block of rounds, at ever larger x.

    An exception or a NaN from the user's code is then the step's fault, and ends no job.
    """

    def __init__(self) -> None:
        self._ceiling, self._has_diverged = np.inf, False

    def note(self, values: Floats) -> None:
        loss = abs(values.sum())
        if np.isinf(self._ceiling):
            self._ceiling = RUNAWAY * max(loss, len(values))
        self._has_diverged = not loss <= self._ceiling

    def forgiving(self, x: Floats) -> AbstractContextManager[Any]:
        is_sound = not self._has_diverged and np.abs(x).max(initial=0) < 1e100
        return nullcontext() if is_sound else suppress(Exception)


class UserProblem(Problem):
    may_hold_state = True

    def __init__(self, spec: ProblemSpec) -> None:
        self._spec, self._factory = spec, plugins.load(spec.options.problem)
        self._generators_at_first = global_generators.states()
        told = self._tell_clients()
        made = [self._factory(client) for client in told]
        self._as_made = Snapshot(made)
        objectives = self._objectives = list(map(CheckedObjective, spec.own, made))
        _check(objectives)
        first, name = objectives[0], spec.options.problem
        if spec.options.test_data and not first.scores_rows:
            raise InputError(f"--test-data needs a method test_metrics(x, rows, labels) in {name}")

        self.clients, self.layout = len(objectives), Layout.of_shapes(*first.layers)
        self.has_smoothness, self.lower_bound = first.smoothness is not None, first.lower_bound
        self.reads_data = any(client.was_read for client in told)
        if all(objective.row_count for objective in objectives):
            self.row_counts = np.array([objective.row_count for objective in objectives])
        self.takes_batches = all(objective.takes_batches for objective in objectives)
        if self.takes_batches and not self.reads_data and self.row_counts is None:
            raise InputError(
                f"{name} has a batch_gradient and data of its own, so it needs a `row_count` from "
                "which batches are drawn"
            )
        self._divergence = Divergence()

    def _tell_clients(self) -> list[WatchedClient]:
        """The factory's arguments. Each has a copy of its shard, which the factory may change."""
        given, told = self._spec.options, []
        for place, index in enumerate(self._spec.own):
            shard = self._spec.shards.of(place)
            rows, labels = shard.matrix.copy(), shard.labels.copy()
            told.append(WatchedClient(index, given.clients, rows, labels, given.reg, given.seed))
        return told

    def renew(self) -> None:
        """Declared state is put back. If any other has changed, the factory is called again."""
        self._divergence = Divergence()
        for objective in self._objectives:
            objective.state.as_made.put_back()
        used = [objective.given for objective in self._objectives]
        if self._as_made.matches(used):
            return
        self._as_made.restore_buffers()
        now = global_generators.states()
        global_generators.restore(self._generators_at_first)  # a factory may draw its data
        fresh = [self._factory(client) for client in self._tell_clients()]
        global_generators.restore(now)
        # A factory with a generator of its own makes different objectives each time. Then the used
        # ones are kept, if they still give their first answers.
        for candidates in fresh, used:
            for objective, given in zip(self._objectives, candidates, strict=True):
                objective.use(given)
            if self._as_made.matches(candidates):
                return
            if all(objective.starts_as_at_first() for objective in self._objectives):
                self._as_made.restore_buffers()
                return
        raise InputError(
            "the objective no longer gives its first answers at x⁰, even if it is made anew, so "
            "runs would not start alike. Make all that it changes inside the factory"
        )

    def remembers(self) -> bool:
        return any(own.remembers(self._spec.shards.of(i)) for i, own in enumerate(self._objectives))

    def client_state(self) -> list[dict[str, Any]] | None:
        states = [objective.state for objective in self._objectives]
        return [state.export() for state in states] if states[0].names else None

    def restore_client_state(self, items: list[dict[str, Any]]) -> None:
        for objective, item in zip(self._objectives, items, strict=True):
            objective.state.restore(item)

    def start(self) -> Floats:
        return self._objectives[0].start.copy()

    def evaluate(
        self, x: Floats, clients: Subset = None, rows: Subset = None, *, training: bool = False
    ) -> Evaluation:
        asked = self._objectives if clients is None else [self._objectives[i] for i in clients]
        values = np.full(len(asked), np.nan)
        gradients = np.full((len(asked), self.dimension), np.nan)
        x = np.array(x, float)  # an objective may keep its x, and a method may change its own
        with self._divergence.forgiving(x):
            for k, objective in enumerate(asked if np.isfinite(x).all() else []):
                point = x if x.ndim == 1 else x[k]
                may_change = training or not objective.state.names
                with nullcontext() if may_change else objective.state.preserved():
                    if rows is None:
                        values[k], gradients[k] = objective.value_and_gradient(point)
                    else:
                        gradients[k] = objective.batch_gradient(point, rows[k])
        if clients is None and rows is None:
            self._divergence.note(values)
        return values if rows is None else None, gradients

    def smoothness(self, client: int) -> Operator:
        return self._objectives[client].smoothness or super().smoothness(client)

    def of(self, client: int) -> UserProblem:
        alone = copy.copy(self)
        alone.clients, alone._objectives = 1, [self._objectives[client]]
        alone.lower_bound, alone._divergence = self._objectives[client].lower_bound, Divergence()
        return alone

    def test_metrics(self, test: Shards | None, x: Floats) -> dict[str, float]:
        """The server's first client speaks for all."""
        objective = self._objectives[0]
        with self._divergence.forgiving(x), objective.state.preserved():
            if np.isfinite(x).all():
                return objective.test_metrics(x, test)
        return dict.fromkeys(objective.metric_names or (), np.nan)


def _check(objectives: list[CheckedObjective]) -> None:
    for other in objectives:
        if not other.agrees_with(objectives[0]):
            raise InputError(f"client {other.index}: {DISAGREEMENT}")
    _refuse_shared_state(objectives)
    for objective in objectives:
        objective.refuse_if_random()


def _refuse_shared_state(objectives: list[CheckedObjective]) -> None:
    """With it, a run would depend on which clients lie on one rank."""
    owners: dict[int, int] = {}
    for objective in objectives:
        for own in objective.state.as_made.objects:
            if (owner := owners.setdefault(id(own), objective.index)) != objective.index:
                raise InputError(
                    f"clients {owner} and {objective.index} have the same {type(own).__name__} in "
                    "their state. Make one for each, inside the factory"
                )
