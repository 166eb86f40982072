"""One run's timings, reduced in memory that does not grow with ranks × rounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi.arrays import Floats
from detmpi.store.layout import BYTES_DOWN, BYTES_UP, COMPRESS, GRADIENT, PHASES, SERVER
from detmpi.store.reader import Result, Run

BINS = 100  # of rounds, in the heat map
_BUSY = slice(GRADIENT, COMPRESS + 1)  # a client's own work, with no waiting in it
SLOW_RATIO, SLOW_SECONDS = 1.5, 1e-5  # both, a round, beyond the typical other rank


@dataclass(frozen=True)
class Work:
    """What the rounds up to the target asked of the machine and the network."""

    client_seconds: float  # of each round's slowest rank
    server_seconds: float
    messages: dict[float, int]  # bytes of one client in a round: number of such rounds
    downlink_bytes: float  # to one rank
    rounds: int


class Timing:
    def __init__(self, result: Result, run: Run, reached: int | None) -> None:
        """`reached` is the round that met the target."""
        self.facts, self.clients, self.reached = run.attributes, run.attributes["clients"], reached
        self.dense_bytes = len(run["x"]) * (4 if self.facts.get("wire") == "float32" else 8)
        # Timings by rank are those of one allocation: the one that ran most of the rounds.
        allocation, self.ranks, first, stop = max(run.spans(), key=lambda span: span[3] - span[2])
        self.hosts: list[str] = result.machine(allocation)["host"]
        warm_up = min((stop - first) // 10 + 1, 100, stop - first - 1)
        self._time(run, first + warm_up, stop)

    def _time(self, run: Run, first: int, stop: int) -> None:
        self.bin_starts = np.unique(np.linspace(first, stop, BINS, endpoint=False).astype(int))
        binned = np.zeros((len(self.bin_starts), self.ranks, len(PHASES)))
        slowest, client, server, message, downlink = np.empty((5, run.rounds + 1))
        for rounds, _, costs in run.slabs():
            seconds, uplink = costs[:, :, : len(PHASES)], costs[:, :, BYTES_UP].sum(axis=1)
            slowest[rounds] = seconds.sum(axis=2).max(axis=1)
            client[rounds] = seconds[:, :, _BUSY].sum(axis=2).max(axis=1)
            server[rounds], downlink[rounds] = seconds[:, 0, SERVER], costs[:, 0, BYTES_DOWN]
            reduced = (self.facts.get("exchange") == "reduce") & (
                uplink == costs.shape[1] * self.dense_bytes
            )
            message[rounds] = np.where(reduced, self.dense_bytes, uplink / self.clients)
            timed = np.arange(max(first, rounds.start), min(stop, rounds.stop))
            if len(timed):
                bins, cuts = np.unique(
                    np.searchsorted(self.bin_starts, timed, "right") - 1, return_index=True
                )
                binned[bins] += np.add.reduceat(seconds[timed - rounds.start], cuts)
        self.phases: Floats = binned.sum(axis=0) / (stop - first)  # [ranks, phases], a round
        self.busy: Floats = binned[:, :, _BUSY].sum(axis=2).T / np.diff(
            self.bin_starts, append=stop
        )
        self.round_seconds: Floats = np.percentile(slowest[first:stop], [10, 50, 90])
        self.work = None
        if self.reached is not None:
            until = slice(self.reached + 1)
            sizes = zip(*np.unique(message[until], return_counts=True), strict=True)
            counted = {float(size): int(count) for size, count in sizes if size}
            self.work = Work(
                client[until].sum(),
                server[until].sum(),
                counted,
                downlink[until].sum(),
                self.reached,
            )

    def slow_ranks(self) -> list[dict[str, Any]]:
        """By the time in gradients and compression, since the others' waiting hides in the rest."""
        if self.ranks < 2:
            return []
        # Without its worst twentieth, so that one stall does not make a rank slow.
        bins = self.busy.shape[1]
        typical = np.sort(self.busy, axis=1)[:, : bins - bins // 20].mean(axis=1)
        usual = np.sort(typical)[(self.ranks - 1) // 2]
        slow = np.flatnonzero((typical > SLOW_RATIO * usual) & (typical > usual + SLOW_SECONDS))
        return [
            {"rank": int(rank), "host": self.hosts[rank], "times_usual": typical[rank] / usual}
            for rank in slow[np.argsort(-typical[slow])]
        ]
