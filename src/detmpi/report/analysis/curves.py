"""One run, reduced to what a report shows, in memory that does not grow with ranks × rounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi.core.arrays import Array
from detmpi.core.quality import gradient_left, has_risen, is_clearly_worse
from detmpi.report.analysis.timing import Timing
from detmpi.store.reader import Result, Run

KEPT_POINTS = 4000
DEFAULT_TARGET = 1e-6
SCORE = "test_accuracy"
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
    """A run meets it once its `measure` is `share` of its first value, at a loss that is sound."""

    share: float = DEFAULT_TARGET
    measure: str = "grad_norm2"  # or loss_gap

    def is_met(self, left: Array) -> bool:
        return bool(np.any(left <= self.share))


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
        left = table["gradient_left"] = run.gradient_left()
        norms = table["grad_norm2"][:, None]
        unscaled = gradient_left(norms, norms[0])
        self.is_badly_scaled = bool(np.any(left > unscaled))
        self.is_small_only_unscaled = False
        if goal.measure == "loss_gap":
            left = table["loss_gap"]
        else:
            self.is_small_only_unscaled = goal.is_met(unscaled) and not goal.is_met(left)

        observed = np.flatnonzero(~np.isnan(loss))
        if run.status != "interrupted":  # its last round was observed, even if that gave NaN
            observed = np.union1d(observed, run.rounds)
        self.is_always_observed = len(observed) == len(loss)
        self.has_failed = run.status == "diverged" or has_risen(loss[observed[-1]], loss[0])

        hits = np.flatnonzero((left <= goal.share) & (not self.has_failed))
        bounds = least_seen, loss[0], goal.share
        self.reached = next((int(k) for k in hits if not is_clearly_worse(loss[k], *bounds)), None)
        self.has_worse_loss = len(hits) > 0 and self.reached is None
        self.left_a_plateau = self.reached is not None and self.reached > hits[0]
        self.loss_at_target = float(loss[self.reached or hits[0]]) if len(hits) else np.nan
        self.met_between_looks = bool(self.reached and np.isnan(loss[self.reached - 1]))
        self.to_target = self._costs(table)

        kept = observed[thinned(len(observed), KEPT_POINTS)]
        self.curves = {name: column[kept] for name, column in table.items()}
        # The test set is scored in rounds of its own, whether or not they are observed.
        self.scores: dict[str, Array] = {}
        if SCORE in run:
            scored = run["test_round"]
            self.scores = {name: column[scored] for name, column in table.items()}
            self.scores[SCORE] = run[SCORE]
        self.timing = Timing(result, run)
        self.ranks = self.timing.ranks

    def points(self, measure: str) -> dict[str, Array]:
        """The columns of the rounds in which this measure was taken."""
        return self.scores if measure == SCORE else self.curves

    def last(self, measure: str) -> float:
        """NaN if the run does not have it."""
        return float(self.points(measure).get(measure, [np.nan])[-1])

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
