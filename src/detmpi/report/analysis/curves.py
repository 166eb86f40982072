"""One run, reduced to its curves and to what it spent until the target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.metric import TRAINING_LOSS, Metric
from detmpi.core.quality import DEFAULT_TARGET, gradient_left, has_risen, is_clearly_worse
from detmpi.report.analysis.environments import Environment
from detmpi.report.analysis.minimum import FStar
from detmpi.report.analysis.timing import Timing
from detmpi.store.reader import Result, Run
from detmpi.store.schema import SAMPLED, SECONDS, stored_parameters

# A curve is a measure of progress against an axis of cost. Both are given with their titles.
MEASURES = {
    "grad_norm2": "squared gradient norm",
    "gradient_left": "share left of the gradient",
    "loss_gap": "loss gap",
    "g": "G",
    "loss": "training loss",
    "test_loss": "test loss",
    "test_accuracy": "test accuracy",
    "validation_loss": "validation loss",
    "validation_accuracy": "validation accuracy",
}
AXES = {
    "client_bytes": "a client's bytes",
    "round": "rounds",
    "uplink_bytes": "uplink bytes, all clients",
    "rows_read": "rows read, all clients",
    "seconds": "time in rounds",
}
DEFAULT_VIEW = "grad_norm2", "client_bytes"
SCORE = "test_accuracy"
SCORES = "test_loss", SCORE, "validation_loss", "validation_accuracy"  # on held-out rows
KEPT_POINTS = 4000


def check_view(measure: str, axis: str) -> None:
    if measure not in MEASURES or axis not in AXES:
        raise InputError(
            f"a plot shows one of {', '.join(MEASURES)} by one of {', '.join(AXES)}; "
            f"not {measure!r} by {axis!r}"
        )


def is_trial(run: Run) -> bool:
    """Whether it only served to tune a step. Such runs are neither ranked nor compared."""
    return bool(run.attributes.get("tuning") == "trial")


def is_sampled(run: Run) -> bool:
    """Whether it took no true gradients, and its training loss on a few rows."""
    return bool(run.attributes.get("observation") == SAMPLED)


@dataclass(frozen=True)
class Target:
    """A run meets it once `measure` is `share` of its first value, at a loss near the least."""

    share: float = DEFAULT_TARGET
    measure: str = "grad_norm2"  # or "loss_gap", or the name of a loss or score
    metric: Metric | None = None  # if so, `share` is its value

    @classmethod
    def of_metric(cls, metric: Metric) -> "Target":
        return cls(metric.value, metric.name, metric)

    @classmethod
    def at_the_end(cls, measure: str) -> "Target":
        """None: runs are ranked by this measure's last value, and cost what they spent in all."""
        return cls(np.inf, measure)

    @property
    def is_open(self) -> bool:
        return self.share == np.inf

    @property
    def is_a_share(self) -> bool:
        return not (self.metric or self.is_open)

    @property
    def title(self) -> str:
        return MEASURES.get(self.measure, self.measure.replace("_", " "))

    @property
    def extent(self) -> str:
        """How far a cost runs, in words that follow its name."""
        return "of the whole run" if self.is_open else "to the target"


def thinned(length: int, points: int) -> Array:
    """Indices that draw well on a linear and on a logarithmic axis, both ends included."""
    if length <= points:
        return np.arange(length)
    spaced = np.linspace(1, length, points * 3 // 4), np.geomspace(1, length, points // 4)
    return np.unique(np.rint(np.concatenate(spaced)).astype(int)) - 1


class Curves:
    """All that a report knows of one run. Its size does not grow with the rounds."""

    def __init__(
        self, result: Result, run: Run, target: Target, minimum: FStar | None = None
    ) -> None:
        """`minimum` stands for f* on this run's seed."""
        self.result, self.stored = result, run  # for analyses that read more of the file
        self.path, self.name, self.status = result.path, run.name, run.status
        self.attributes: dict[str, Any] = run.attributes
        self.parameters = stored_parameters(self.attributes, ())  # of its method
        self.clients: int = self.attributes["clients"]
        self.rounds, self.spans = run.rounds, run.spans()
        self.is_proven = bool(self.attributes.get("step_over_proven", 1) <= 1 + 1e-9)
        self.oversubscribed = any(
            result.machine(allocation).get("oversubscribed") for allocation, *_ in self.spans
        )
        self.setup_uplink, self.setup_downlink = (
            run[f"setup/{way}"].sum() for way in ("uplink", "downlink")
        )
        self.setup_seconds = run["setup/seconds"].max()

        table = run.table()
        loss = table["loss"]
        self.minimum = minimum or FStar()
        table["loss_gap"] = self.minimum.gaps(loss)
        at_minimum = self.minimum.gaps(np.array([loss[0], self.minimum.loss]))[1]
        self.least_gap = float(np.fmin(at_minimum, 1))  # that can be claimed
        table["gradient_left"] = run.gradient_left()

        is_observed = ~np.isnan(loss)
        is_observed[-1] |= run.status != "interrupted"  # even if that gave NaN
        observed = np.flatnonzero(is_observed)
        self.is_always_observed = len(observed) == len(loss)
        self.has_failed = run.status == "diverged" or has_risen(loss[observed[-1]], loss[0])
        self.has_target = not target.is_open
        self.reached: int | None = None  # the first round that met the target
        self.is_badly_scaled = self.is_small_only_unscaled = self.is_rounded_up = False
        self.has_worse_loss = self.left_a_plateau = False
        self.loss_at_target = np.nan
        if target.is_a_share:
            self._find_target(table, target, self.minimum.loss)
        else:
            self._find_score(loss, target)
        self.totals = self._costs(table, run.rounds)
        self.to_target = dict.fromkeys(self.totals, np.inf)
        if self.reached is not None:
            self.to_target = self._costs(table, self.reached)

        kept = observed[thinned(len(observed), KEPT_POINTS)]
        self.observed = {name: column[kept] for name, column in table.items()}
        # Held-out rows are scored in rounds of its own, whether or not they are observed.
        self.scored: dict[str, Array] = {}
        if scores := [name for name in SCORES if name in run]:
            rounds = run[f"{scores[0].partition('_')[0]}_round"]
            self.scored = {name: column[rounds] for name, column in table.items()}
            self.scored |= {name: run[name] for name in scores}
        self.timing = Timing(result, run)
        self.ranks = self.timing.ranks

        # That of a resumed run is of the allocation that ran most rounds, as `timing` is.
        longest, *_ = max(self.spans, key=lambda span: span[3] - span[2])
        self.environment = Environment.of(result, longest)
        is_alike = np.zeros(run.rounds + 1, bool)
        for allocation, _, first, stop in self.spans:
            is_alike[first:stop] = Environment.of(result, allocation) == self.environment
        costs, count = run.over_ranks(), int(is_alike[1:].sum()) or 1
        # Totals over all rounds in that environment, so with warm-up and every stall:
        self.seconds_a_round = float(is_alike @ costs.seconds / count)
        self.server_phases: Floats = is_alike @ costs.server[:, SECONDS] / count
        self.mean_phases: Floats = is_alike @ costs.mean[:, SECONDS] / count

    def _find_target(self, table: dict[str, Array], target: Target, least: float) -> None:
        """Set `reached`, the first round that met the target, and note what stood in its way."""
        loss, norms = table["loss"], table["grad_norm2"][:, None]
        by_gap = target.measure == "loss_gap"
        is_small = table["loss_gap" if by_gap else "gradient_left"] <= target.share

        # `gradient_left` also counts the gradient in scaled columns, and the plain share does not.
        plain_share = gradient_left(norms, norms[0])
        self.is_badly_scaled = bool(np.any(table["gradient_left"] > plain_share))
        self.is_small_only_unscaled = bool(
            not by_gap and np.any(plain_share <= target.share) and not is_small.any()
        )

        # A small gradient counts only at a loss near the least: a plateau has one too.
        has_overrun = self.status == "exhausted" and not self.rounds  # already in its start
        small = [] if self.has_failed or has_overrun else np.flatnonzero(is_small).tolist()
        good = (k for k in small if not is_clearly_worse(loss[k], least, loss[0], target.share))
        self.reached = next(good, None)
        self.has_worse_loss = bool(small) and self.reached is None
        self.left_a_plateau = self.reached is not None and self.reached > small[0]
        self.loss_at_target = float(loss[self.reached or small[0]]) if small else np.nan
        # If the round before was not observed, the target may have been met earlier.
        self.is_rounded_up = bool(self.reached and np.isnan(loss[self.reached - 1]))

    def _find_score(self, loss: Floats, target: Target) -> None:
        run, metric = self.stored, target.metric
        if not metric:
            self.reached = None if self.status in ("diverged", "interrupted") else self.rounds
        elif metric.name in run:
            rounds = np.arange(len(loss))
            if metric.name != TRAINING_LOSS:
                rounds = run[f"{metric.name.partition('_')[0]}_round"]
            values = run[metric.name]
            met, taken = rounds[metric.shortfall(values) <= 0], rounds[~np.isnan(values)]
            self.reached = int(met[0]) if len(met) else None
            self.is_rounded_up = bool(self.reached and self.reached - 1 not in taken)
        if self.reached is not None:
            self.loss_at_target = float(loss[self.reached])

    def _costs(self, table: dict[str, Array], rounds: int) -> dict[str, float]:
        """What the run had spent after so many rounds."""
        spent = {name: float(column[rounds]) for name, column in table.items()}
        up, down = spent["uplink_bytes"], spent["downlink_bytes"]
        return {
            "rounds": float(rounds),
            "uplink_bytes": up,
            "uplink_bytes_with_setup": float(up + self.setup_uplink),
            "bytes_both_ways": up + down,
            "bytes_both_ways_with_setup": float(
                up + down + self.setup_uplink + self.setup_downlink
            ),
            "seconds": spent["seconds"],
            "seconds_with_setup": float(spent["seconds"] + self.setup_seconds),
            "client_bytes": spent["client_bytes"],
            "rows_read": spent["rows_read"],
        }

    @cached_property
    def dimension(self) -> int:
        """On demand, since a network's x is large, and a job's closing table does not need it."""
        return len(self.stored["x"])

    def points(self, measure: str) -> dict[str, Array]:
        """Every column, at the rounds in which this measure was taken."""
        return self.scored if measure in SCORES else self.observed

    def last(self, measure: str) -> float:
        """NaN if the run does not have it."""
        return float(self.points(measure).get(measure, [np.nan])[-1])


def fill_in_kernels(runs: Sequence[Curves]) -> None:
    """So that a job that needed no kernel pools with one that loaded some for other runs."""
    known = dict.fromkeys(run.environment for run in runs)
    filled = {one: one.with_kernel_of(known) for one in known}
    for run in runs:
        run.environment = filled[run.environment]
