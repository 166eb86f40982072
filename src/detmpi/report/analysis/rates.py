"""The figures of a run that a proposal for computing time asks for. docs/timings.md has each."""

from dataclasses import dataclass
from math import inf, nan

import numpy as np

from detmpi.report.analysis.curves import Curves


@dataclass(frozen=True)
class Rates:
    """Over all rounds, on the run's clock. NaN where a file or a run does not tell."""

    rounds_per_second: float
    rows_per_second: float  # read by all clients
    bytes_per_second: float  # of all ranks, both ways, over the mean rank's time in messages
    core_hours: float  # of the step's set-up and all rounds
    core_hours_to_target: float  # of the step's set-up and the rounds until the target
    load_balance: float
    communication: float
    parallel: float


def of(run: Curves) -> Rates:
    timing, seconds = run.timing, run.timing.span_seconds
    cores = np.array([_cores(run, allocation, ranks) for allocation, ranks, _, _ in run.spans])

    def core_hours(until: float) -> float:
        of_spans = (until - (seconds.cumsum() - seconds)).clip(0, seconds)
        return float(cores[0] * run.setup_seconds + cores @ of_spans) / 3600

    with np.errstate(all="ignore"):
        return Rates(
            rounds_per_second=float(run.rounds / seconds.sum()),
            rows_per_second=float(run.totals["rows_read"] / seconds.sum()),
            bytes_per_second=timing.bytes_per_second,
            core_hours=core_hours(inf),
            core_hours_to_target=(
                nan if run.reached is None else core_hours(run.to_target["seconds"])
            ),
            **timing.efficiency,
        )


def _cores(run: Curves, allocation: int, ranks: int) -> int:
    """A rank counts for its threads: those of BLAS or of --threads, whichever are more."""
    of_blas = run.result.machine(allocation).get("threads", np.ones(ranks))
    return int(np.maximum(of_blas, run.result.config.get("threads") or 1).sum())
