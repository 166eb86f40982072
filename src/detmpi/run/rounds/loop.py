"""The round loop."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from detmpi.comm.group import Group
from detmpi.core.errors import PluginError
from detmpi.exchange.network import TimedNetwork
from detmpi.methods.base import Method
from detmpi.run.resume.checkpoint import MethodState
from detmpi.run.rounds.audit import Audit
from detmpi.run.rounds.meter import Meter
from detmpi.run.rounds.observer import Block, Observer
from detmpi.run.signals import StopRequest

BLOCK_SECONDS = 0.25  # how stale progress and stopping may be


@dataclass
class Loop:
    method: Method
    state: MethodState
    network: TimedNetwork
    meter: Meter
    observer: Observer
    audit: Audit | None
    group: Group
    stop: StopRequest
    rounds: int
    observe_every: int
    index: int = 0  # of the next iterate
    seconds: float = 0.0
    # Gradients taken only to observe cost some ranks more than others, and the next round would
    # be charged with the wait. So if any rank last took such, all meet after each observation.
    _evaluated_anew: bool = False
    _meets: bool = False

    def run(self, goes_on: Callable[[Block], bool]) -> None:
        """Run blocks of rounds until the server's `goes_on` says no, so all ranks stop together."""
        count = 1
        self.group.barrier()
        loop_started = perf_counter()
        # A diverging run is a result, so overflow is no cause for warnings.
        with np.errstate(all="ignore"):
            while count:
                block_started = perf_counter()
                self._block(count)
                costs, self._meets = self.meter.take(self.index, self._evaluated_anew)
                affordable = int(count * BLOCK_SECONDS / (perf_counter() - block_started))
                # Blocks grow with the run, so a short one is not much overrun.
                count = min(affordable, self.observer.capacity, 8 * count, self.index // 2 + 8)
                count = max(1, min(count, self.rounds + 1 - self.index))
                block = self.observer.reduce(costs, self.stop.made)
                if self.audit:
                    self.audit()
                count = self.group.share(count if block and goes_on(block) else 0)
        self.seconds += perf_counter() - loop_started

    def _block(self, count: int) -> None:
        method, network = self.method, self.network
        end_round = self.meter.end_round
        record, observe = self.observer.record, self.observer.observe
        # A user's method may have changed its gradients in place, so they are taken anew.
        reuses = network.options.recipe.built_in
        self.meter.begin_block()
        try:
            for k in range(self.index, self.index + count):
                network.begin_round(k)
                if k:
                    method.round(network)
                else:
                    method.start(network)
                end_round()
                if k < 2:  # refuse now what would fail at the first checkpoint
                    self.state.here()
                is_due = k % self.observe_every == 0 or k == self.rounds
                record(method.x, network.tallies(), is_due)
                if is_due or self.observer.sees_every_round:
                    known = reuses and method.x is network.last_point
                    observe(method.x, network.last_gradients if known else None)
                    self._evaluated_anew = not known
                    if self._meets:
                        self.meter.meet(k)
        except PluginError as error:
            raise PluginError(f"round {k}: {error}") from None
        self.index += count
