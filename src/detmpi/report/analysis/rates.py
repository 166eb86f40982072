"""The figures of a run that a proposal for computing time asks for. docs/timings.md has each."""

from dataclasses import dataclass
from math import nan

import numpy as np

from detmpi.core.phases import DOWNLINK, UPLINK
from detmpi.report.analysis.curves import Curves
from detmpi.store.schema import BYTES_UP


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
    costs = run.stored.over_ranks()
    seconds, in_messages = costs.seconds.sum(), costs.mean[:, [UPLINK, DOWNLINK]].sum()
    cores = np.repeat(
        [_cores(run, allocation, ranks) for allocation, ranks, _, _ in run.spans],
        [stop - first for _, _, first, stop in run.spans],
    )
    core_hours = (cores[0] * run.setup_seconds + np.cumsum(cores * costs.seconds)) / 3600
    with np.errstate(all="ignore"):
        return Rates(
            rounds_per_second=float(run.rounds / seconds),
            rows_per_second=float(run.totals["rows_read"] / seconds),
            bytes_per_second=float(costs.total[:, BYTES_UP:].sum() / in_messages),
            core_hours=float(core_hours[-1]),
            core_hours_to_target=nan if run.reached is None else float(core_hours[run.reached]),
            **run.stored.efficiency(),
        )


def _cores(run: Curves, allocation: int, ranks: int) -> int:
    """A rank counts for its threads: those of BLAS or of --threads, whichever are more."""
    of_blas = run.result.machine(allocation).get("threads", np.ones(ranks))
    return int(np.maximum(of_blas, run.result.config.get("threads") or 1).sum())
