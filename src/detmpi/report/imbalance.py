"""Time lost to ranks that compute longer than the rest, and whom to blame.

Only gradients and compression count: in a collective, it is the others who take long.
"""

from collections import Counter
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.store.reader import Result, Run
from detmpi.store.schema import BUSY
from detmpi.store.summary import OverRanks

MOST_BLAMED = 5
NOTABLE_SHARE = 0.05  # of the run
SLOW_RATIO, SLOW_SECONDS = 1.2, 1e-5  # both, a round, beyond the median rank


def imbalance(result: Result, run: Run, costs: OverRanks) -> dict[str, Any]:
    """A round loses what its busiest rank needs beyond the mean of the other ranks."""
    others = (costs.total[:, BUSY].sum(axis=1) - costs.busiest_seconds) / (costs.ranks - 1).clip(1)
    lost = np.where(costs.ranks > 1, costs.busiest_seconds - others, 0).clip(0)
    by_rank: Counter[tuple[int, str]] = Counter()
    rounds = []
    for allocation, _, first, stop in run.spans():
        hosts, busiest = result.machine(allocation)["host"], costs.busiest_rank
        blame = np.bincount(busiest[first:stop], lost[first:stop])
        by_rank.update({(int(rank), hosts[rank]): blame[rank] for rank in np.flatnonzero(blame)})
        rounds += [
            {
                "round": int(k),
                "rank": int(busiest[k]),
                "host": hosts[busiest[k]],
                "seconds": lost[k],
            }
            for k in first + np.argsort(-lost[first:stop])[:MOST_BLAMED]
            if lost[k]
        ]
    ranks = [
        {"rank": rank, "host": host, "seconds": seconds}
        for (rank, host), seconds in by_rank.most_common(MOST_BLAMED)
    ]
    share = lost.sum() / costs.seconds.sum() if lost.any() else 0.0
    return {
        "seconds": lost.sum(),
        "share": share,
        "pattern": _pattern(lost, max(by_rank.values())) if share >= NOTABLE_SHARE else "none",
        "ranks": ranks,
        "rounds": sorted(rounds, key=lambda worst: -worst["seconds"])[:MOST_BLAMED],
    }


def _pattern(lost: Floats, to_worst_rank: float) -> str:
    few = min(MOST_BLAMED + len(lost) // 100, len(lost) // 10)
    if np.sort(lost)[len(lost) - few :].sum() > lost.sum() / 2:
        return "stalls"
    return "one rank" if to_worst_rank > 2 / 3 * lost.sum() else "several ranks"


def slow_ranks(busy: Array, hosts: list[str]) -> list[dict[str, Any]]:
    """The ranks that are slow throughout, from `busy` [ranks, bins of rounds]."""
    ranks, bins = busy.shape
    # Without its worst twentieth, so that one stall does not make a rank slow.
    typical = np.sort(busy, axis=1)[:, : bins - bins // 20].mean(axis=1, dtype=float)
    usual = np.sort(typical)[(ranks - 1) // 2]
    slow = np.flatnonzero((typical > SLOW_RATIO * usual) & (typical > usual + SLOW_SECONDS))
    return [
        {"rank": int(rank), "host": hosts[rank], "times_usual": typical[rank] / usual}
        for rank in slow[np.argsort(-typical[slow])]
    ]
