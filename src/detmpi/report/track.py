"""One run, reduced to what a report shows, in memory that does not grow with ranks × rounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi.arrays import Array
from detmpi.quality import is_clearly_worse
from detmpi.report.timing import Timing
from detmpi.store.reader import Result, Run

KEPT_POINTS = 4000
DEFAULT_TARGET = 1e-6
COSTS = (
    "rounds",
    "uplink_bytes",
    "uplink_bytes_with_setup",
    "bytes_both_ways",
    "bytes_both_ways_with_setup",
    "seconds",
    "seconds_with_setup",
    "client_bytes",
    "rows_read",
)


@dataclass(frozen=True)
class Goal:
    """A run meets it once its `measure` is `share` of its first value."""

    share: float = DEFAULT_TARGET
    measure: str = "grad_norm2"  # or loss_gap


def thinned(length: int, points: int) -> Array:
    """Indices that draw well on a linear and on a logarithmic axis, both ends included."""
    if length <= points:
        return np.arange(length)
    spaced = np.linspace(1, length, points * 3 // 4), np.geomspace(1, length, points // 4)
    return np.unique(np.rint(np.concatenate(spaced)).astype(int)) - 1


class Track:
    def __init__(
        self,
        result: Result,
        run: Run,
        goal: Goal,
        least_seen: float = np.nan,
        minimum: float | None = None,
    ) -> None:
        """`least_seen` is the least loss of any run of this seed, and `minimum` is f* if known."""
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
        loss = table["loss"]
        self.minimum = least_seen if minimum is None else minimum
        with np.errstate(all="ignore"):  # a diverged run's losses overflow
            table["loss_gap"] = (loss - self.minimum) / (loss[0] - self.minimum)
        left = table["loss_gap"] if goal.measure == "loss_gap" else run.gradient_left()
        hits = np.flatnonzero(left <= goal.share)
        self.reached = int(hits[0]) if len(hits) and run.status != "diverged" else None
        self.to_target = self._costs(table)
        self.loss_at_target = np.nan if self.reached is None else float(loss[self.reached])
        self.met_between_looks = bool(self.reached and np.isnan(loss[self.reached - 1]))
        self.has_worse_loss = is_clearly_worse(self.loss_at_target, least_seen, loss[0], goal.share)

        if "test_accuracy" in run:
            table["test_accuracy"] = np.interp(
                table["round"], run["test_round"], run["test_accuracy"]
            )
        observed = np.append(np.flatnonzero(~np.isnan(loss[:-1])), run.rounds)
        self.is_always_observed = len(observed) == len(loss)
        kept = observed[thinned(len(observed), KEPT_POINTS)]
        self.curves = {name: column[kept] for name, column in table.items()}
        self.timing = Timing(result, run)
        self.ranks = self.timing.ranks

    def _costs(self, table: dict[str, Array]) -> dict[str, float]:
        if self.reached is None:
            return dict.fromkeys(COSTS, np.inf)
        spent = {name: float(column[self.reached]) for name, column in table.items()}
        up, down = spent["uplink_bytes"], spent["downlink_bytes"]
        setup_up, setup_down = self.setup["uplink"].sum(), self.setup["downlink"].sum()
        spent |= {
            "rounds": self.reached,
            "uplink_bytes_with_setup": up + setup_up,
            "bytes_both_ways": up + down,
            "bytes_both_ways_with_setup": up + down + setup_up + setup_down,
            "seconds_with_setup": spent["seconds"] + self.setup["seconds"].max(),
        }
        return {cost: float(spent[cost]) for cost in COSTS}
