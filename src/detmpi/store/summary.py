"""A run's costs [rounds, ranks, costs], reduced over ranks and over rounds, a piece at a time.

A job of many ranks stores only these. For any other, the reader makes them from the full series.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.phases import PHASES
from detmpi.store.schema import BUSY, COSTS, SECONDS

_STATISTICS = ("min", "total", "max", "rank0")
COLUMNS = (
    "summary/round_seconds",
    "summary/busiest_seconds",
    "summary/busiest_rank",
    *(f"summary/{statistic}/{cost}" for statistic in _STATISTICS for cost in COSTS),
)
MOST_BINS = 100  # of rounds, in a profile
# A time's bucket in a histogram is its float64's leading bits: the exponent, and five bits of the
# fraction. So 32 buckets span a doubling, and 44 doublings reach from 1 ns to 4 hours.
_BUCKET_SHIFT, _BUCKETS = 47, 44 * 32
_FIRST_BUCKET = int(np.array(2.0**-30).view(np.int64)) >> _BUCKET_SHIFT


def warm_up(length: int) -> int:
    """How many of an allocation's first rounds are left out of statistics."""
    return min(length // 10 + 1, 100, length - 1)


@dataclass(frozen=True)
class OverRanks:
    """Each attribute has a row for each round; `least` to `server` have a column for each cost."""

    seconds: Floats  # on the run's clock, so they add up to the run
    busiest_seconds: Floats  # gradients and compression, on the rank that needed most for them
    busiest_rank: Array
    least: Floats
    total: Floats
    most: Floats
    server: Floats
    ranks: Array

    @classmethod
    def of(cls, rows: Floats, ranks: Array) -> OverRanks:
        """`rows` has the COLUMNS."""
        seconds, busiest_seconds, busiest_rank = rows[:, :3].T
        least, total, most, server = np.split(rows[:, 3:], len(_STATISTICS), axis=1)
        return cls(
            seconds, busiest_seconds, busiest_rank.astype(int), least, total, most, server, ranks
        )

    @property
    def mean(self) -> Floats:
        return self.total / self.ranks[:, None]


class Clock:
    """The clock of one allocation. It reads the largest timed total of any rank.

    A stall lands in round k on the rank that stalls, and in k + 1 on those that wait for it.
    This clock counts it once, where the largest time of each round would count it twice.
    """

    def __init__(self) -> None:
        self._behind: Floats | float = 0.0  # each rank's total, less the clock's

    def summarise(self, costs: Floats) -> Floats:
        """The COLUMNS of the next rounds."""
        by_cost = np.ascontiguousarray(costs.T)  # NumPy is slow to reduce over a short last axis
        elapsed = self._behind + np.cumsum(by_cost[SECONDS].sum(axis=0), axis=1)
        readings = elapsed.max(axis=0)
        self._behind = elapsed[:, -1:] - readings[-1]
        busy = by_cost[BUSY].sum(axis=0)
        return np.vstack(
            [
                np.diff(readings, prepend=0.0),
                busy.max(axis=0),
                busy.argmax(axis=0),
                by_cost.min(axis=1),
                by_cost.sum(axis=1),
                by_cost.max(axis=1),
                by_cost[:, 0],
            ]
        ).T


@dataclass
class Profile:
    """The rounds `first` to `stop` of one allocation, added up for each rank."""

    first: int
    stop: int
    bin_rounds: int  # how many rounds share a bin
    seconds: Floats  # [ranks, phases]
    busy_seconds: Floats  # [ranks, bins]: gradients and compression
    histogram: Array  # [phases, buckets]: how many ranks and rounds took that long

    @classmethod
    def empty(cls, first: int, ranks: int) -> Profile:
        seconds, busy = np.zeros((ranks, len(PHASES))), np.zeros((ranks, MOST_BINS), order="F")
        return cls(first, first, 1, seconds, busy, np.zeros((len(PHASES), _BUCKETS), np.int64))

    @classmethod
    def stored(cls, arrays: Any) -> Profile:
        sums = (arrays[f"profile/{name}"] for name in ("seconds", "busy_seconds", "histogram"))
        first, stop, bin_rounds = map(int, arrays["profile/rounds"])
        return cls(first, stop, bin_rounds, *sums)

    def arrays(self) -> dict[str, Array]:
        return {
            "profile/rounds": np.array([self.first, self.stop, self.bin_rounds]),
            "profile/seconds": self.seconds,
            "profile/busy_seconds": self.busy_seconds[:, : len(self.bin_starts)].astype(np.float32),
            "profile/histogram": self.histogram,
        }

    def __len__(self) -> int:
        return self.stop - self.first

    def add(self, costs: Floats) -> None:
        """Add the next rounds. Whenever the bins run out, neighbours are joined."""
        seconds = np.ascontiguousarray(costs.T[SECONDS])
        rounds = len(self) + np.arange(len(costs))
        self.stop += len(costs)
        while len(self) > MOST_BINS * self.bin_rounds:
            pairs = self.busy_seconds[:, ::2] + self.busy_seconds[:, 1::2]
            self.busy_seconds[:] = np.hstack([pairs, np.zeros_like(pairs)])
            self.bin_rounds *= 2
        bins, cuts = np.unique(rounds // self.bin_rounds, return_index=True)
        for index, busy in zip(bins, np.split(seconds[BUSY].sum(axis=0).T, cuts[1:]), strict=True):
            self.busy_seconds[:, index] += busy.sum(axis=0)
        self.seconds += seconds.sum(axis=2).T
        for counts, times in zip(self.histogram, seconds, strict=True):
            buckets = (times.view(np.int64).ravel() >> _BUCKET_SHIFT) - _FIRST_BUCKET
            counts += np.bincount(buckets.clip(0, _BUCKETS - 1), minlength=_BUCKETS)

    @property
    def bin_starts(self) -> Array:
        return np.arange(self.first, self.stop, self.bin_rounds)

    def busy(self) -> Floats:
        """[ranks, bins]: seconds a round."""
        starts = self.bin_starts
        return self.busy_seconds[:, : len(starts)] / np.diff(starts, append=self.stop)

    def percentile(self, percent: float) -> Floats:
        """Of each phase over ranks and rounds, within 1.6%."""
        counts = self.histogram.cumsum(axis=1)
        buckets = (counts < counts[:, -1:] * percent / 100).sum(axis=1, dtype=np.int64)
        middles = (2 * (buckets + _FIRST_BUCKET) + 1) << (_BUCKET_SHIFT - 1)
        return np.where(buckets > 0, middles.view(float), 0.0)
