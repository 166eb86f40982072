"""One run on one rank: its method, its network, and the loop over its rounds."""

from collections.abc import Callable, Mapping
from time import perf_counter

import numpy as np

from detmpi.comm.group import Group
from detmpi.comm.transport import Transport
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import PluginError
from detmpi.methods.network import Network, Transforms
from detmpi.problems.base import Problem
from detmpi.run.rounds.audit import Audit
from detmpi.run.rounds.checkpoint import MethodState
from detmpi.run.rounds.meter import Meter
from detmpi.run.rounds.observer import BestPointObserver, Block, Observer, Score, is_scored
from detmpi.run.signals import StopRequest
from detmpi.run.spec import RunSpec
from detmpi.store.checkpoint import OwnedState

BLOCK_SECONDS = 0.25  # how stale progress and stopping may be
# State that is not the method's is kept among its attributes, to be checkpointed with them.
_UNSENT, _OF_PROBLEM = "_downlink_unsent", "_problem_state"
_OTHER_OWNERS = {_UNSENT: "server", _OF_PROBLEM: "client"}


def renew(problem: Problem, group: Group) -> None:
    """Undo what earlier calls did to the state of a user's objective. Call it on all ranks."""
    if problem.may_hold_state:
        with group.agreeing():
            problem.renew()


class Loop:
    """Every rank makes one, and calls its methods together with the others."""

    def __init__(
        self,
        spec: RunSpec,
        problem: Problem,
        rows_per_client: Array,
        transforms: Transforms,
        constants: Mapping[str, float],
        score: Score,
        group: Group,
        stop: StopRequest,
    ) -> None:
        """`constants` are those that the step's rule gives the method. The server calls `score`."""
        algorithm, self._spec, self._group, self._stop = spec.algorithm, spec, group, stop
        renew(problem, group)
        self._transport = transport = Transport(group, "rounds", spec.clients)
        self._meter = Meter(transport, group, spec.sync, spec.rounds)
        self._network = Network(
            spec, algorithm.traits, problem, rows_per_client, transforms, transport
        )
        self._method = method = algorithm.for_run(spec, self._network.omega, constants)
        self._problem, self._has_client_state = problem, problem.client_state() is not None
        self.state = MethodState(method, {**algorithm.owners, **_OTHER_OWNERS}, spec.clients, group)
        method.x = problem.start().astype(spec.x_precision, copy=False)
        observer = BestPointObserver if algorithm.traits.tries_points else Observer
        self._observer = observer(problem, score, group, spec.clients)
        self._audit = Audit(method, algorithm, self._network, transport, group)

        self._index = 0  # of the next iterate
        self._seconds = 0.0
        self._has_scores = True  # until the server finds none
        # Gradients that are taken only to observe cost some ranks more than others, and the next
        # round would be charged with the wait. So if any rank took such in the last block, all
        # wait for each other after each observation.
        self._evaluated_anew = self._waits_after_observing = False

    def resume(self, index: int, state: OwnedState, x: Floats | None) -> None:
        """Go on at that iterate. Only the server has the checkpoint's `state`, and the run's x."""
        self._index = index
        self.state.restore(state)
        self._network.downlink.unsent = vars(self._method).get(_UNSENT, {})
        if self._has_client_state:
            self._problem.restore_client_state(vars(self._method)[_OF_PROBLEM])
        self._observer.resume(x)

    def _add_other_state(self) -> None:
        if self._spec.downlink != "none":
            vars(self._method)[_UNSENT] = self._network.downlink.unsent
        if self._has_client_state:
            vars(self._method)[_OF_PROBLEM] = self._problem.client_state()

    def run(self, goes_on: Callable[[Block], bool]) -> None:
        """Run blocks of rounds until the server's `goes_on` says no, so all ranks stop together."""
        self._group.barrier()
        count, started = 1, perf_counter()
        with np.errstate(all="ignore"):  # a diverging run is a result, and no cause for warnings
            while count:
                block_started = perf_counter()
                self._run_block(count)
                costs, self._waits_after_observing = self._meter.take(
                    self._index, self._evaluated_anew
                )
                count = self._next_count(count, perf_counter() - block_started)
                block = self._observer.reduce(costs, self._stop.made)
                count = self._group.share(count if block and goes_on(block) else 0)
                self._audit.after_block(self._index, is_last=not count)
        self._seconds += perf_counter() - started
        self._add_other_state()

    def _next_count(self, count: int, seconds: float) -> int:
        """Blocks grow with the run, so that an early target is not much overrun."""
        affordable, left = int(count * BLOCK_SECONDS / seconds), self._spec.rounds + 1 - self._index
        grown = min(8 * count, self._index // 2 + 8)
        if self._has_client_state:  # it must not pass the observed round at which the run may end
            left = min(left, -self._index % self._spec.observe_every + 1)
        return max(1, min(affordable, grown, self._observer.capacity, left))

    def _run_block(self, count: int) -> None:
        method, network, meter, observer = self._method, self._network, self._meter, self._observer
        transport, every, last = self._transport, self._spec.observe_every, self._spec.rounds
        # Clients with state may compute something else when they train than when they are observed.
        watch = None if self._has_client_state else observer.watch
        meter.begin_block(self._index)
        try:
            for k in range(self._index, self._index + count):
                is_due = k % every == 0 or k == last
                is_observed = is_due or observer.sees_every_round
                network.watcher = watch if is_observed else None

                network.begin_round(k)
                if k:
                    method.round(network)
                else:
                    method.start(network)
                meter.end_round()

                if k < 2:  # fail early if the state cannot be checkpointed
                    self._add_other_state()
                    self.state.here()
                tallies = (
                    transport.billed,
                    network.rows_read,
                    transport.messages_up,
                    transport.messages_down,
                    transport.summed_bytes,
                )
                observer.record(method.x, tallies, is_due)
                if is_observed:
                    self._evaluated_anew = observer.observe(method.x)
                if self._has_scores and is_scored(k):
                    # Only the server scores. The others wait, and learn whether there are metrics.
                    [self._has_scores] = map(bool, meter.meet(k, observer.score(k)))
                elif is_observed and self._waits_after_observing:
                    meter.meet(k)
        except PluginError as error:
            raise PluginError(f"round {k}: {error}") from None
        self._index += count

    def spent(self) -> tuple[float, int]:
        """This rank's wall time in the loop, and the bytes that it sent to be observed."""
        return self._seconds - self._meter.paused_seconds, self._observer.bytes_sent

    def timeline(self, length: int | None) -> dict[str, Array]:
        """The server gives the series' length, and gets the datasets."""
        return self._meter.timeline.collect(length)
