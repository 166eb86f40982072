"""The timelines that runs recorded: when each rank began each phase."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detmpi.core.arrays import Array
from detmpi.core.errors import InputError
from detmpi.report.analysis.curves import Curves

MOST_EVENTS = 400_000  # about 50 MB, which a browser still opens


@dataclass(frozen=True)
class RankEvents:
    """A phase lasts until the next event, and the last event only ends the timeline."""

    host: str
    nanoseconds: Array
    phases: Array
    rounds: Array


@dataclass(frozen=True)
class TracedRun:
    run: Curves
    rounds: tuple[int, int]  # the first and the last that were recorded
    clock_error_seconds: float  # between any rank's clock and the server's
    ranks: list[RankEvents]


@dataclass(frozen=True)
class Trace:
    path: str  # where the user wants it
    runs: list[TracedRun]
    left_out: dict[Curves, str]  # with the reason


def trace_of(runs: Sequence[Curves], path: str) -> Trace:
    traced: list[TracedRun] = []
    left_out, events = {}, 0
    for run in runs:
        if "trace/events" not in run.stored:
            left_out[run] = "its file was written without timelines"
            continue
        count = run.stored["trace/events"].sum()
        if traced and events + count > MOST_EVENTS:
            left_out[run] = "the trace is full, and --only chooses runs"
        else:
            traced.append(_traced(run))
            events += count
    if not traced:
        raise InputError("--trace: these results were written without timelines; run them again")
    return Trace(path, traced, left_out)


def _traced(run: Curves) -> TracedRun:
    stored, (last_allocation, *_) = run.stored, run.spans[-1]
    nanoseconds = np.rint(1e9 * stored["trace/seconds"]).astype(np.int64)
    rounds = stored["trace/round"]
    # The file holds the events of one rank after those of another.
    cuts = np.cumsum(stored["trace/events"])[:-1]
    by_rank = (np.split(column, cuts) for column in (nanoseconds, stored["trace/phase"], rounds))
    return TracedRun(
        run,
        (int(rounds.min()), int(rounds.max())),
        float(stored["trace/clock_error_seconds"].max()),
        list(map(RankEvents, run.result.machine(last_allocation)["host"], *by_rank)),
    )
