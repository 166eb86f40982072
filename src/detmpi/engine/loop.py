"""The round loop."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from detmpi.comm.group import Group
from detmpi.engine.checkpoint import state_of
from detmpi.engine.meter import Meter
from detmpi.engine.observer import Block, Observer
from detmpi.engine.signals import StopRequest
from detmpi.errors import PluginError
from detmpi.exchange.network import TimedNetwork
from detmpi.methods.base import Method

BLOCK_SECONDS = 0.25  # how stale progress and stopping may be


@dataclass
class Loop:
    method: Method
    network: TimedNetwork
    meter: Meter
    observer: Observer
    group: Group
    stop: StopRequest
    trusted: bool  # not to change its gradients in place, so that observation may reuse them
    rounds: int
    index: int  # of the next iterate
    seconds: float = 0.0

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
                affordable = int(count * BLOCK_SECONDS / (perf_counter() - block_started))
                # Blocks grow with the run, so a short one is not much overrun.
                count = min(affordable, self.observer.capacity, 8 * count, self.index // 2 + 8)
                count = max(1, min(count, self.rounds + 1 - self.index))
                block = self.observer.reduce(self.meter.take(), self.stop.made)
                count = self.group.share(count if block and goes_on(block) else 0)
        self.seconds += perf_counter() - loop_started

    def _block(self, count: int) -> None:
        method, network = self.method, self.network
        end_round, record = self.meter.end_round, self.observer.record
        try:
            for k in range(self.index, self.index + count):
                network.begin_round(k)
                if k:
                    method.round(network)
                else:
                    method.start(network)
                end_round()
                if k < 2:  # refuse now what would fail at the first checkpoint
                    state_of(method, self.observer.clients_here)
                known = self.trusted and method.x is network.last_point
                record(method.x, network.last_gradients if known else None, network.tallies())
        except PluginError as error:
            raise PluginError(f"round {k}: {error}") from None
        self.index += count
