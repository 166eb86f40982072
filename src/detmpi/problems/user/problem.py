"""An objective that a user supplies, one client at a time, with its answers checked."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from detmpi.core import plugins
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.operators import Operator
from detmpi.core.tensors import Layout
from detmpi.data.shards import Shards
from detmpi.problems import generators
from detmpi.problems.base import DISAGREEMENT, Evaluation, Problem, Task
from detmpi.problems.user.objective import Objective
from detmpi.problems.user.state import Snapshot

RUNAWAY = 1e3  # times its first size: a loss beyond that is the step's fault, not the code's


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


class UserProblem(Problem):
    may_have_layers = True
    may_hold_state = True

    def __init__(self, own: range, make: Callable[[], list[Any]], shards: Shards) -> None:
        """`make` calls the user's factory for each of the clients in `own`."""
        self._make, self._shards, self._draws = make, shards, generators.states()
        made = make()
        self._as_made = Snapshot(made)
        objectives = [Objective(index, given) for index, given in zip(own, made, strict=True)]
        self._objectives, first = objectives, objectives[0]
        self.clients, self.layout = len(objectives), Layout.of_vectors(*first.layers)
        self.has_smoothness, self.lower_bound = first.smoothness is not None, first.lower_bound
        for other in objectives:
            if not other.agrees_with(first):
                raise InputError(f"client {other.index}: {DISAGREEMENT}")
        _refuse_shared_state(objectives)
        for objective in objectives:
            objective.refuse_if_random()
        self.start()

    @classmethod
    def build(cls, task: Task) -> UserProblem:
        given, factory = task.options, plugins.load(task.options.problem)
        clients: list[WatchedClient] = []

        def make() -> list[Any]:
            clients[:] = [
                WatchedClient(
                    i, given.clients, own.matrix.copy(), own.labels.copy(), given.reg, given.seed
                )
                for i, own in zip(task.own, map(task.shards.of, range(len(task.own))), strict=True)
            ]
            return [factory(client) for client in clients]

        problem = cls(task.own, make, task.shards)
        objectives = problem._objectives
        if given.test_data and not objectives[0].scores_rows:
            raise InputError(
                f"--test-data needs a method test_metrics(x, rows, labels) in {given.problem}"
            )
        problem.reads_data = any(client.was_read for client in clients)
        if all(objective.row_count for objective in objectives):
            problem.row_counts = np.array([objective.row_count for objective in objectives])
        problem.takes_batches = all(objective.takes_batches for objective in objectives)
        if problem.takes_batches and not problem.reads_data and problem.row_counts is None:
            raise InputError(
                f"{given.problem} has a batch_gradient and data of its own, so it needs a "
                "`row_count` from which batches are drawn"
            )
        return problem

    def renew(self) -> None:
        """Make the objectives anew if they have changed their state, so all runs start alike."""
        for objective in self._objectives:
            objective.state.as_made.put_back()
        used = [objective.given for objective in self._objectives]
        if self._as_made.matches(used):
            return
        self._as_made.restore_buffers()
        now = generators.states()
        generators.restore(self._draws)  # a factory may draw its data
        fresh = self._make()
        generators.restore(now)
        # A factory with a generator of its own makes other objectives, so the used ones may stay.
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
        return any(own.remembers(self._shards.of(i)) for i, own in enumerate(self._objectives))

    def client_state(self) -> list[dict[str, Any]] | None:
        states = [objective.state for objective in self._objectives]
        return [state.export() for state in states] if states[0].names else None

    def restore_client_state(self, items: list[dict[str, Any]]) -> None:
        for objective, item in zip(self._objectives, items, strict=True):
            objective.state.restore(item)

    def start(self) -> Floats:
        self._ceiling, self._has_diverged = np.inf, False
        return self._objectives[0].start.copy()

    def _forgiving(self, x: Floats) -> AbstractContextManager[Any]:
        """A run that has diverged goes on to its block's end; what it meets there is no error."""
        is_sound = not self._has_diverged and np.abs(x).max(initial=0) < 1e100
        return nullcontext() if is_sound else suppress(Exception)

    def evaluate(
        self,
        x: Floats,
        clients: Array | None = None,
        rows: Array | None = None,
        *,
        training: bool = False,
    ) -> Evaluation:
        asked = self._objectives if clients is None else [self._objectives[i] for i in clients]
        values = np.full(len(asked), np.nan)
        gradients = np.full((len(asked), self.dimension), np.nan)
        x = np.array(x, float)  # an objective may keep its x, and a method may change its own
        with self._forgiving(x):
            for k, objective in enumerate(asked if np.isfinite(x).all() else []):
                point = x if x.ndim == 1 else x[k]
                may_change = training or not objective.state.names
                with nullcontext() if may_change else objective.state.preserved():
                    if rows is None:
                        values[k], gradients[k] = objective.value_and_gradient(point)
                    else:
                        gradients[k] = objective.batch_gradient(point, rows[k])
        if clients is None and rows is None:
            loss = abs(values.sum())
            if np.isinf(self._ceiling):
                self._ceiling = RUNAWAY * max(loss, self.clients)
            self._has_diverged = not loss <= self._ceiling
        return values if rows is None else None, gradients

    def smoothness(self, client: int) -> Operator:
        return self._objectives[client].smoothness or super().smoothness(client)

    def of(self, client: int) -> UserProblem:
        alone = copy.copy(self)
        alone.clients, alone._objectives = 1, [self._objectives[client]]
        alone.lower_bound = self._objectives[client].lower_bound
        return alone

    def test_metrics(self, test: Shards | None, x: Floats) -> dict[str, float]:
        """The server's first client speaks for all."""
        objective = self._objectives[0]
        with self._forgiving(x), objective.state.preserved():
            if np.isfinite(x).all():
                return objective.test_metrics(x, test)
        return dict.fromkeys(objective.metric_names or (), np.nan)


def _refuse_shared_state(objectives: list[Objective]) -> None:
    """A run would depend on which clients lie on one rank."""
    owners: dict[int, int] = {}
    for objective in objectives:
        for own in objective.state.as_made.objects:
            if (owner := owners.setdefault(id(own), objective.index)) != objective.index:
                raise InputError(
                    f"clients {owner} and {objective.index} have the same {type(own).__name__} in "
                    "their state. Make one for each, inside the factory"
                )
