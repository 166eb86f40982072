"""Where a run's time went, in memory that does not grow with ranks × rounds.

Imbalance counts only gradients and compression, since a slow rank makes the others take long in
a collective. docs/timings.md defines every figure.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.phases import DOWNLINK, PHASES, SERVER, UPLINK
from detmpi.store.reader import Result, Run
from detmpi.store.schema import BUSY, BYTES_UP, SECONDS
from detmpi.store.summary import OverRanks

MOST_BLAMED = 5
NOTABLE_SHARE = 0.05  # an imbalance that costs less of the run gets no pattern
# A rank is slow if its round exceeds the median rank's both by this factor and by these seconds.
SLOW_RATIO, SLOW_SECONDS = 1.2, 1e-5
_PERCENTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass(frozen=True)
class SlowRank:
    rank: int
    host: str
    times_usual: float  # its computing over the median rank's


@dataclass(frozen=True)
class BlamedRank:
    rank: int
    host: str
    seconds: float


@dataclass(frozen=True)
class BlamedRound:
    round: int
    rank: int
    host: str
    seconds: float


@dataclass(frozen=True)
class Imbalance:
    """The time lost to ranks that computed longer than the rest, and who lost most of it."""

    seconds: float
    share: float  # of the run
    pattern: str  # "none", "stalls", "one rank" or "several ranks"
    ranks: list[BlamedRank]
    rounds: list[BlamedRound]


class Timing:
    """One run's times.

    Statistics of rounds and phases leave out warm-up. For a resumed run they are those of the
    allocation that ran most rounds. The totals and `imbalance` cover the whole run.
    """

    def __init__(self, result: Result, run: Run) -> None:
        costs, profile = run.over_ranks(), run.profile()
        allocation = next(n for n, _, first, stop in run.spans() if first <= profile.first < stop)
        self.ranks = len(profile.seconds)
        self.hosts: list[str] = result.machine(allocation)["host"]
        self.timed_seconds = float(costs.seconds.sum())
        # These three are taken now, while the run's series need not be read again.
        self.span_seconds = np.array([costs.seconds[a:b].sum() for *_, a, b in run.spans()])
        self.efficiency = run.efficiency()
        in_messages = costs.mean[:, [UPLINK, DOWNLINK]].sum()
        with np.errstate(all="ignore"):
            self.bytes_per_second = float(costs.total[:, BYTES_UP:].sum() / in_messages)
        self.wall_seconds = float(run["loop_seconds"][0]) if "loop_seconds" in run else np.nan

        timed = slice(profile.first, profile.stop)
        rounds = costs.seconds[timed]
        percentiles = np.percentile(rounds, list(_PERCENTILES.values()))
        self.round_seconds: dict[str, float] = dict(zip(_PERCENTILES, percentiles, strict=True))
        self.round_seconds["mean"] = float(rounds.mean())
        self.phases: Floats = profile.seconds / len(profile)  # [ranks, phases], in a mean round
        # Each of these has a number for each phase, taken over all ranks and rounds.
        self.phase_min: Floats = costs.least[timed, SECONDS].min(axis=0)
        self.phase_max: Floats = costs.most[timed, SECONDS].max(axis=0)
        self.phase_p99: Floats = profile.percentile(99).clip(self.phase_min, self.phase_max)

        # Seconds of computing, as [ranks, bins of rounds].
        self.bin_starts, self.busy = profile.bin_starts, profile.busy().astype(np.float32)
        self.slow_ranks = _slow_ranks(self.busy, self.hosts)
        self.imbalance = _imbalance(result, run, costs)


def _imbalance(result: Result, run: Run, costs: OverRanks) -> Imbalance:
    """A round loses what its busiest rank needs beyond the mean of the other ranks."""
    others = (costs.total[:, BUSY].sum(axis=1) - costs.busiest_seconds) / (costs.ranks - 1).clip(1)
    lost = np.where(costs.ranks > 1, costs.busiest_seconds - others, 0).clip(0)
    by_rank: Counter[tuple[int, str]] = Counter()
    rounds = []
    for allocation, _, first, stop in run.spans():
        hosts, busiest = result.machine(allocation)["host"], costs.busiest_rank
        blame = np.bincount(busiest[first:stop], lost[first:stop])
        by_rank.update({(int(rank), hosts[rank]): blame[rank] for rank in np.flatnonzero(blame)})
        worst = first + np.argsort(-lost[first:stop])[:MOST_BLAMED]
        rounds += [
            BlamedRound(int(k), int(busiest[k]), hosts[busiest[k]], lost[k])
            for k in worst
            if lost[k]
        ]
    share = lost.sum() / costs.seconds.sum() if lost.any() else 0.0
    return Imbalance(
        lost.sum(),
        share,
        _pattern(lost, max(by_rank.values())) if share >= NOTABLE_SHARE else "none",
        [BlamedRank(*who, seconds) for who, seconds in by_rank.most_common(MOST_BLAMED)],
        sorted(rounds, key=lambda blamed: -blamed.seconds)[:MOST_BLAMED],
    )


def _pattern(lost: Floats, to_worst_rank: float) -> str:
    """It is "stalls" if a few rounds lost over half of the time, and else says how many ranks."""
    few = min(MOST_BLAMED + len(lost) // 100, len(lost) // 10)
    if np.sort(lost)[len(lost) - few :].sum() > lost.sum() / 2:
        return "stalls"
    return "one rank" if to_worst_rank > 2 / 3 * lost.sum() else "several ranks"


def _slow_ranks(busy: Array, hosts: list[str]) -> list[SlowRank]:
    """The ranks that are slow throughout, slowest first."""
    ranks, bins = busy.shape
    # Without its worst twentieth, so that one stall does not make a rank slow.
    typical = np.sort(busy, axis=1)[:, : bins - bins // 20].mean(axis=1, dtype=float)
    usual = np.sort(typical)[(ranks - 1) // 2]
    slow = np.flatnonzero((typical > SLOW_RATIO * usual) & (typical > usual + SLOW_SECONDS))
    return [
        SlowRank(int(rank), hosts[rank], typical[rank] / usual)
        for rank in slow[np.argsort(-typical[slow])]
    ]


@dataclass(frozen=True)
class PooledTiming:
    """The times of repeats in one environment. The fields are keys of `report --json`."""

    ranks: int
    round_seconds: dict[str, float]  # by statistic
    phase_seconds: dict[str, float]  # by phase: its mean over ranks and rounds
    phase_spread: dict[str, dict[str, float]]  # by phase and statistic
    server_seconds_on_rank_0: float
    timed_seconds: float
    wall_seconds: float


def pooled(repeats: Sequence[Timing]) -> PooledTiming:
    """`min` and `max` are those of any repeat, and the rest are medians."""
    typical = median_repeats(repeats)

    def of_rounds(statistic: str) -> list[float]:
        return [timing.round_seconds[statistic] for timing in repeats]

    rounds = {name: float(np.median(of_rounds(name))) for name in ("p10", "median", "p90")} | {
        "min": min(of_rounds("min")),
        "mean": fmean(timing.round_seconds["mean"] for timing in typical),
        "p99": float(np.median(of_rounds("p99"))),
        "max": max(of_rounds("max")),
    }
    phases = {
        "min": np.min([timing.phase_min for timing in repeats], axis=0),
        "mean": np.mean([timing.phases.mean(axis=0) for timing in typical], axis=0),
        "p99": np.mean([timing.phase_p99 for timing in typical], axis=0),
        "max": np.max([timing.phase_max for timing in repeats], axis=0),
    }
    return PooledTiming(
        ranks=repeats[0].ranks,
        round_seconds=rounds,
        phase_seconds=dict(zip(PHASES, phases["mean"], strict=True)),
        phase_spread={
            phase: {statistic: values[index] for statistic, values in phases.items()}
            for index, phase in enumerate(PHASES)
        },
        server_seconds_on_rank_0=fmean(timing.phases[0, SERVER] for timing in typical),
        timed_seconds=float(np.median([timing.timed_seconds for timing in repeats])),
        wall_seconds=float(np.median([timing.wall_seconds for timing in repeats])),
    )


def median_repeats(repeats: Sequence[Timing]) -> list[Timing]:
    """The repeat with the median mean round, or the two around it.

    Its phases add up to that median, which the medians of the phases would not.
    """
    ordered = sorted(repeats, key=lambda timing: timing.round_seconds["mean"])
    return ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
