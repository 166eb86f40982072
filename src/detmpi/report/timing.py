"""One run's timings, reduced in memory that does not grow with ranks × rounds."""

from dataclasses import dataclass

import numpy as np

from detmpi.arrays import Floats
from detmpi.report import imbalance
from detmpi.store.layout import BYTES_DOWN, BYTES_UP, SECONDS, SERVER
from detmpi.store.reader import Result, Run
from detmpi.store.summary import OverRanks


@dataclass(frozen=True)
class Work:
    """What the rounds up to the target asked of the machine and the network."""

    client_seconds: float  # of each round's slowest rank
    server_seconds: float
    messages: dict[float, int]  # bytes of one client in a round: number of such rounds
    downlink_bytes: float  # to one rank
    rounds: int


class Timing:
    """Rounds are timed on the run's clock. Statistics leave out warm-up, and `imbalance` does not.

    They are those of one allocation: the one that ran most of the rounds.
    """

    def __init__(self, result: Result, run: Run, reached: int | None) -> None:
        """`reached` is the round that met the target."""
        costs, profile = run.over_ranks(), run.profile()
        allocation = next(span[0] for span in run.spans() if span[2] <= profile.first < span[3])
        self.ranks = len(profile.seconds)
        self.hosts: list[str] = result.machine(allocation)["host"]
        self.timed_seconds = float(costs.seconds.sum())
        self.wall_seconds = float(run["loop_seconds"][0]) if "loop_seconds" in run else np.nan

        timed = slice(profile.first, profile.stop)
        rounds = costs.seconds[timed]
        self.round_seconds: Floats = np.percentile(rounds, [10, 50, 90])
        self.mean_round = float(rounds.mean())
        self.round_extremes: Floats = np.percentile(rounds, [0, 99, 100])
        self.phases: Floats = profile.seconds / len(profile)  # [ranks, phases], a round
        least, most = costs.least[timed, SECONDS].min(0), costs.most[timed, SECONDS].max(0)
        # [min, p99 and max over ranks and rounds, phases]
        self.phase_extremes = np.array([least, profile.percentile(99).clip(least, most), most])

        self.bin_starts, self.busy = profile.bin_starts, profile.busy().astype(np.float32)
        self.slow_ranks = imbalance.slow_ranks(self.busy, self.hosts)
        self.imbalance = imbalance.imbalance(result, run, costs)
        self.dense_bytes = len(run["x"]) * (4 if run.attributes.get("wire") == "float32" else 8)
        self.work = None if reached is None else self._work(run, costs, reached)

    def _work(self, run: Run, costs: OverRanks, reached: int) -> Work:
        until, uplink = slice(reached + 1), costs.total[:, BYTES_UP]
        reduced = (run.attributes.get("exchange") == "reduce") & (
            uplink == costs.ranks * self.dense_bytes
        )
        message = np.where(reduced, self.dense_bytes, uplink / run.attributes["clients"])
        sizes = zip(*np.unique(message[until], return_counts=True), strict=True)
        return Work(
            costs.busiest_seconds[until].sum(),
            costs.server[until, SERVER].sum(),
            {float(size): int(count) for size, count in sizes if size},
            costs.server[until, BYTES_DOWN].sum(),
            reached,
        )
