"""One run, reduced to what a report shows, in memory that does not grow with ranks × rounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from detmpi.arrays import Array
from detmpi.report.timing import Timing
from detmpi.store.reader import Result, Run

KEPT_POINTS = 4000
COSTS = (
    "rounds",
    "uplink_bytes",
    "uplink_bytes_with_setup",
    "bytes_both_ways",
    "bytes_both_ways_with_setup",
    "seconds",
    "seconds_with_setup",
)


def thinned(length: int, points: int) -> Array:
    """Indices that draw well on a linear and on a logarithmic axis, both ends included."""
    if length <= points:
        return np.arange(length)
    spaced = np.linspace(1, length, points * 3 // 4), np.geomspace(1, length, points // 4)
    return np.unique(np.rint(np.concatenate(spaced)).astype(int)) - 1


class Track:
    def __init__(self, result: Result, run: Run, target: float) -> None:
        self.result, self.name, self.status = result, run.name, run.status
        self.facts: dict[str, Any] = run.attributes
        self.clients: int = self.facts["clients"]
        self.rounds, self.spans = run.rounds, run.spans()
        self.dimension = len(run["x"])
        self.setup = {way: run[f"setup/{way}"] for way in ("seconds", "uplink", "downlink")}
        self.oversubscribed = any(
            result.machine(span[0]).get("oversubscribed") for span in self.spans
        )

        table = run.table()
        hits = np.flatnonzero(table["grad_norm2"] <= target * table["grad_norm2"][0])
        self.reached = int(hits[0]) if len(hits) and run.status != "diverged" else None
        self.to_target = self._costs(table)
        self.lowest_loss = float(np.fmin.reduce(table["loss"]))
        if "test_accuracy" in run:
            table["test_accuracy"] = np.interp(
                table["round"], run["test_round"], run["test_accuracy"]
            )
        kept = thinned(run.rounds + 1, KEPT_POINTS)
        self.curves = {name: column[kept] for name, column in table.items()}
        self.timing = Timing(result, run, self.reached)
        self.ranks = self.timing.ranks

    def _costs(self, table: dict[str, Array]) -> dict[str, float]:
        if self.reached is None:
            return dict.fromkeys(COSTS, np.inf)
        up, down, seconds = (
            table[n][self.reached] for n in ("uplink_bytes", "downlink_bytes", "seconds")
        )
        setup_up, setup_down = self.setup["uplink"].sum(), self.setup["downlink"].sum()
        values = (
            *(self.reached, up, up + setup_up, up + down, up + down + setup_up + setup_down),
            *(seconds, seconds + self.setup["seconds"].max()),
        )
        return dict(zip(COSTS, map(float, values), strict=True))
