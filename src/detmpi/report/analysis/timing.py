"""One run's timings, reduced in memory that does not grow with ranks × rounds."""

from collections.abc import Sequence

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.report import imbalance
from detmpi.store.reader import Result, Run
from detmpi.store.schema import SECONDS


class Timing:
    """Rounds are timed on the run's clock. Statistics leave out warm-up, and `imbalance` does not.

    They are those of one allocation: the one that ran most of the rounds.
    """

    def __init__(self, result: Result, run: Run) -> None:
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


def middle(repeats: Sequence[Timing]) -> list[Timing]:
    """The repeat with the median mean round, or the two around it.

    Its phases add up to that median, which the medians of the phases would not.
    """
    ordered = sorted(repeats, key=lambda timing: timing.mean_round)
    return ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
