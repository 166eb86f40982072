"""What tuning judges: whether a trial met its goal, at what cost, and else how far it came."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from detmpi.config import Config
from detmpi.core.metric import TRAINING_LOSS, Metric
from detmpi.core.quality import DEFAULT_TARGET, gradient_left, is_clearly_worse
from detmpi.run.spec import RunSpec
from detmpi.store.run_result import OF_VALIDATION, RunResult, dataset_of
from detmpi.store.schema import SAMPLED, SCALED_NORM, SECONDS
from detmpi.store.series import Series

_VALIDATION_LOSS = OF_VALIDATION + "loss"
_CONVERGED, _MISSED, _DIVERGED = range(3)  # from best to worst
# A trial that converged, yet lowered the loss by less than this share, has stalled. Too long a step
# does that to a network: its units die, and the gradient is then zero.
_STALLED_BELOW = 0.1


class Goal(NamedTuple):
    """The target by which runs are ranked, and the measure of the cost to reach it."""

    target: float | None  # None if only a metric counts, or the last loss
    measure: str  # a value of --tune-for
    metric: Metric | None = None  # never one of the test rows
    has_validation: bool = False

    @classmethod
    def of(cls, spec: RunSpec, config: Config) -> Goal:
        measure, has_validation = config.tune_for or "bytes", bool(config.validation)
        if spec.target_metric:
            metric = Metric.parse(spec.target_metric).for_tuning(has_validation)
            return cls(None, measure, metric, has_validation)
        is_by_loss = spec.observation == SAMPLED or (has_validation and not config.tune_for)
        usual = None if is_by_loss else DEFAULT_TARGET
        return cls(spec.target or usual, measure, None, has_validation)

    def __str__(self) -> str:
        if self.target or self.metric:
            return self.measure
        return "validation_loss" if self.has_validation else TRAINING_LOSS

    def asked_of(self, spec: RunSpec) -> RunSpec:
        return spec.replace(target=self.target, target_metric=self.metric and str(self.metric))

    def judge(self, run: RunResult) -> Trial:
        series, status, rounds = run.series, run.status, run.attributes["rounds"]
        losses, setup = series.column("loss"), run.setup
        cost = spent(series, self.measure)
        cost += setup_cost(self.measure, setup.client_bytes, setup.seconds.max())
        cost = float(f"{cost:.12g}")  # sums over other blocks differ in their last bits
        if status == "diverged":  # a loss may fall without end, and that is no minimum
            return Trial(status, cost, losses[0], losses[0], np.inf, np.nan)
        if self.metric or run.attributes.get("observation") == SAMPLED:
            return self._by_last_score(run, cost)
        last = losses[-1:] if status == "converged" else losses[-1 - rounds // 10 :]
        # A loss is NaN where its round was not observed.
        least, loss = float(np.nanmin(losses)), float(np.nanmean(last))
        least = min(least, run.attributes.get("reference_loss", np.inf))  # as the ranking has it
        if status != "converged" and _VALIDATION_LOSS in run.scores.get(0, ()):
            late = [
                at[_VALIDATION_LOSS] for k, at in run.scores.items() if k >= rounds - rounds // 10
            ]
            loss = float(np.nan_to_num(np.mean(late), nan=np.inf))
        names = [name for name in ("grad_norm2", SCALED_NORM) if not np.isnan(series.first[name])]
        first, final = np.array([[at[n] for n in names] for at in (series.first, series.last)])
        left = float(gradient_left(final[None], first)[0])
        target = self.target or np.nan
        return Trial(status, cost, losses[0], least, loss, target, left, _ending(run, left))

    def _by_last_score(self, run: RunResult, cost: float) -> Trial:
        """A schedule makes a network's last round its best, so earlier ones do not count."""
        series, rounds = run.series, run.attributes["rounds"]
        last = {dataset_of(name): value for name, value in run.scores.get(rounds, {}).items()}
        last[TRAINING_LOSS] = series.last["loss"]
        found = self.metric.shortfall(last[self.metric.name]) if self.metric else last[str(self)]
        left = float(np.nan_to_num(found, nan=np.inf))
        return Trial(run.status, cost, np.nan, left, left, None, left, _ending(run, left))


def _ending(run: RunResult, left: float) -> tuple[float, ...]:
    sent = round(run.series.total("client_bytes"), 3)
    return run.attributes["rounds"], run.series.last["loss"], left, sent


class Ceiling(NamedTuple):
    """A trial that has spent more than this can no longer win."""

    measure: str
    most: float


def spent(series: Series, measure: str) -> float:
    """In the rounds so far. Seconds are those of the server's clock."""
    if measure == "seconds":
        return float(series.cost_totals[0, SECONDS].sum())
    return series.total("client_bytes") if measure == "bytes" else len(series) - 1


def setup_cost(measure: str, client_bytes: float, seconds: float) -> float:
    return float({"bytes": client_bytes, "seconds": seconds}.get(measure, 0))


class Trial(NamedTuple):
    """What the search needs to know of a run."""

    status: str
    cost: float  # with set-up
    first_loss: float
    least_loss: float
    # Where it met the target. Or else the mean over its last tenth of the rounds, on the validation
    # rows if there are any.
    loss: float
    target: float | None  # None if a score judges it, which needs no second opinion
    gradient_left: float = 0.0  # at its end; or what that score falls short by
    ending: tuple[float, ...] | None = None  # alike only if two trials were the same run

    def has_won(self, least_loss: float) -> bool:
        """A small gradient counts only near the least loss of any trial."""
        return self.status == "converged" and not (
            self.target and is_clearly_worse(self.loss, least_loss, self.first_loss, self.target)
        )

    def rank(self, length: float, least_loss: float) -> tuple[float, ...]:
        """The smaller the better. Of trials that diverged, that of the least step `length` is."""
        if self.status == "diverged":
            return _DIVERGED, length
        if self.has_won(least_loss):
            return _CONVERGED, self.cost, self.gradient_left
        # Misses had the same budget. One that saved some, and came less far, is no nearer a win.
        return _MISSED, self.loss, self.cost

    @property
    def has_stalled(self) -> bool:
        is_flat = self.first_loss - self.loss < _STALLED_BELOW * abs(self.first_loss)
        return self.status == "converged" and is_flat

    @property
    def signs(self) -> tuple[int, ...]:
        """Where to look next from here, in order: 1 is a longer step, and -1 a shorter one."""
        if self.status == "diverged":
            return (-1,)
        return (-1, 1) if self.has_stalled else (1, -1)
