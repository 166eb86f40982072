"""One run, from its start or its checkpoint, and its record in the result file."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from math import nan
from typing import Any

import numpy as np

from detmpi.arrays import Array
from detmpi.comm.channel import Channel
from detmpi.comm.group import Group
from detmpi.comm.rounds import Collectives
from detmpi.data.shards import Shards
from detmpi.engine import checkpoint
from detmpi.engine.history import History
from detmpi.engine.loop import Loop
from detmpi.engine.meter import Meter
from detmpi.engine.observer import Block, Observer
from detmpi.engine.signals import StopRequest
from detmpi.exchange.network import TimedNetwork
from detmpi.job.objectives import Objective
from detmpi.job.plan import RunSpec
from detmpi.job.steps import Steps
from detmpi.methods.catalogue import METHODS
from detmpi.store.layout import PHASES, Node
from detmpi.store.spool import Series


class Runner:
    def __init__(
        self,
        spec: RunSpec,
        objective: Objective,
        steps: Steps,
        channels: tuple[Collectives, Channel],
        group: Group,
        stop: StopRequest,
    ) -> None:
        """The channels are those of the rounds and of observation."""
        self._spec, self._objective, self._steps, self._group = spec, objective, steps, group
        channel, self._observation = channels
        self._observed_before = self._observation.uplink
        transforms, self._setup = steps.install(spec)
        meter, problem = Meter(channel), objective.problem
        network = TimedNetwork(
            spec, problem, objective.rows_per_client, transforms, channel, meter.enter
        )
        observer = Observer(problem, self._observation, group.size, spec.clients)
        method = self._method = spec.recipe.recursion()
        method.x, method.p = problem.start(), spec.p or nan
        # NumPy multiplies by an array of no dimensions twice as fast as by a float.
        method.omega, method.momentum = network.omega, np.array(steps.of(spec).momentum)
        self._loop = Loop(
            method, network, meter, observer, group, stop, spec.method in METHODS, spec.rounds, 0
        )

    def open_history(
        self, series: Series, earlier: Node | None, test: Shards | None, is_trial: bool
    ) -> None:
        """On the server. `earlier` is the record of an interrupted run, which owns the series."""
        self._earlier = earlier
        self._first, self._costs_before = len(series), series.cost_totals.copy()
        score = partial(self._objective.problem.accuracy, test) if test else None
        self.history = History(self._spec, self._steps.shape(self._spec), series, score, is_trial)
        if earlier:
            self.history.restore(earlier.arrays)

    def take_up_checkpoint(self) -> None:
        server = self._group.is_server
        self._loop.index = self._group.share(self._first if server else None)
        if self._loop.index:
            arrays = self._earlier.arrays if server and self._earlier else {}
            checkpoint.restore_state(self._method, arrays, self._spec.clients, self._group)

    def advance(self, pauses: Callable[[Block], bool]) -> bool:
        """Run until the end, or until the server's `pauses` says so. Tells whether it has ended."""

        def goes_on(block: Block) -> bool:
            self.history.add(block)
            return not pauses(block) and not self.history.ended

        self._loop.run(goes_on)
        self._ended: bool = self._group.share(self._group.is_server and self.history.ended)
        return self._ended

    def record(self, allocation: int) -> Node | None:
        """On the server, the run as it stands, with a checkpoint unless it has ended."""
        group, clients = self._group, self._objective.problem.clients
        observed = self._observation.uplink - self._observed_before
        totals = group.collect([*self._setup, self._loop.seconds, observed])
        state = {} if self._ended else checkpoint.collect_state(self._method, clients, group)
        if not group.is_server:
            return None
        arrays = self._totals(np.array(totals)) | self.history.arrays() | state
        spans = self._earlier.arrays["allocations"].tolist() if self._earlier else []
        arrays["allocations"] = np.array([*spans, [allocation, group.size, self._first]])
        arrays["rows_per_client"] = self._objective.rows_per_client
        return Node(self._attributes(), arrays, self.history.series)

    def _totals(self, totals: Array) -> dict[str, Array]:
        """One number for each rank. Set-up counts as it first was; the rest adds up."""
        series, before = self.history.series, self._earlier.arrays if self._earlier else {}

        def padded(values: Any) -> Array:
            return np.pad(values, (0, series.ranks - len(values)))

        seconds, uplink, downlink, wall, observed = map(padded, totals.T)
        wall += padded(before.get("loop_seconds", []))
        observed += padded(before.get("observation/uplink", []))
        return {
            "setup/seconds": padded(before.get("setup/seconds", seconds)),
            "setup/uplink": padded(before.get("setup/uplink", uplink)).astype(np.int64),
            "setup/downlink": padded(before.get("setup/downlink", downlink)).astype(np.int64),
            "loop_seconds": wall,
            "observation/seconds": wall - series.cost_totals[:, : len(PHASES)].sum(axis=1),
            "observation/uplink": observed.astype(np.int64),
        }

    def _attributes(self) -> dict[str, Any]:
        spec, step, series = self._spec, self._steps.of(self._spec), self.history.series
        spent = (series.cost_totals - self._costs_before)[:, : len(PHASES)].sum(axis=1).max()
        largest = spec.step_multiplier * max(spec.layer_multipliers or [1])
        return {
            **{name: nan if value is None else value for name, value in asdict(spec).items()},
            "max_rounds": spec.rounds,
            "rounds": len(series) - 1,
            "status": self.history.status,
            "seconds": spent + (self._earlier.attributes["seconds"] if self._earlier else 0),
            "momentum": step.momentum,
            "step_geomean": step.gamma * spec.step_multiplier * self.history.shape_geomean,
            "step_over_proven": step.over_proven * largest,
        }
