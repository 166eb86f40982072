"""One run on one rank, from its start or its checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf, nan
from typing import Any

import numpy as np

from detmpi.comm.channel import Channel
from detmpi.comm.group import Group
from detmpi.comm.rounds import Collectives
from detmpi.core.arrays import Array
from detmpi.exchange import EXCHANGES
from detmpi.exchange.network import TimedNetwork, Transforms
from detmpi.methods.catalogue import is_unset
from detmpi.problems.base import Problem
from detmpi.run.resume.checkpoint import MethodState
from detmpi.run.rounds.audit import Audit
from detmpi.run.rounds.loop import Loop
from detmpi.run.rounds.meter import Meter
from detmpi.run.rounds.observer import BestPointObserver, Block, Observer
from detmpi.run.signals import StopRequest
from detmpi.run.spec import RunSpec

_UNSENT = "_downlink_unsent"  # kept among the method's attributes, to be checkpointed with them


@dataclass(frozen=True)
class Ranks:
    """What all the runs of a job share."""

    group: Group
    collectives: Collectives  # the method's own messages
    observation: Channel  # with one client for each rank
    stop: StopRequest


def renew(problem: Problem, group: Group) -> None:
    """Undo what earlier calls did to the state of a user's objective. Call it on all ranks."""
    if problem.may_hold_state:
        with group.agreeing():
            problem.renew()


class Runner:
    def __init__(
        self,
        spec: RunSpec,
        problem: Problem,
        rows_per_client: Array,
        transforms: Transforms,
        constants: Mapping[str, float],
        ranks: Ranks,
    ) -> None:
        """`constants` are those that the step's rule gives the method."""
        group, recipe = ranks.group, spec.recipe
        renew(problem, group)
        self._ranks, self._observed_before = ranks, ranks.observation.uplink
        meter = self._meter = Meter(ranks.collectives, group, spec.sync, spec.rounds)
        network = TimedNetwork(
            spec, problem, rows_per_client, transforms, ranks.collectives, meter.enter
        )
        method = recipe.create(spec.parameters)
        self.state = MethodState(method, recipe.owners | {_UNSENT: "server"}, spec.clients, group)
        if spec.downlink != "none":
            vars(method)[_UNSENT] = network.downlink.unsent
        method.x = problem.start()
        if spec.p or is_unset(getattr(method, "p", None)):
            vars(method)["p"] = spec.p or nan
        if is_unset(getattr(method, "omega", None)):
            method.omega = network.omega
        # NumPy multiplies by an array of no dimensions twice as fast as by a float.
        vars(method).update({name: np.array(value) for name, value in constants.items()})
        observing = BestPointObserver if recipe.declares.tries_points else Observer
        observer = observing(problem, ranks.observation, group, spec.clients)
        # Where every rank steps, hosts that round differently can lead even our methods apart.
        audited = not recipe.built_in or EXCHANGES[spec.exchange].every_rank_serves
        audit = Audit(method, recipe, network, ranks.collectives, group) if audited else None
        self._loop = Loop(
            method,
            self.state,
            network,
            meter,
            observer,
            audit,
            group,
            ranks.stop,
            spec.rounds,
            spec.observe_every,
        )

    def resume(self, index: int, arrays: Mapping[str, Any]) -> None:
        """Go on at that iterate, from the checkpoint among the server's `arrays`."""
        self._loop.index = index
        self.state.restore(arrays)
        self._loop.observer.resume(arrays.get("x"))
        self._loop.network.downlink.unsent = vars(self._loop.method).get(_UNSENT, {})

    def advance(self, goes_on: Callable[[Block], bool]) -> None:
        self._loop.run(goes_on)

    def spent(self) -> tuple[float, int]:
        """This rank's wall time in the loop, and the bytes that it sent to be observed."""
        return self._loop.seconds, self._ranks.observation.uplink - self._observed_before

    def timeline(self, length: int | None) -> dict[str, Array]:
        """Call it on all ranks. The server gives the series' length, and gets the datasets."""
        return self._meter.timeline.collect(length)

    def checkpoint(self, most_bytes: float = inf) -> dict[str, Array]:
        """Call it on all ranks. The server gets the datasets, unless they would be larger."""
        if most_bytes < inf and self._ranks.group.share(self.state.size() > most_bytes):
            return {}
        return self.state.collect()
