"""A regression check of one result file against another."""

from dataclasses import dataclass, field
from math import isclose, nan

from detmpi.core.errors import InputError
from detmpi.report.analysis.curves import Curves, Target, is_trial
from detmpi.report.analysis.objectives import CODE, ObjectiveGroup
from detmpi.store.reader import Result

_BEST_TO_WORST = ["converged", "finished", "interrupted", "diverged"]


@dataclass(frozen=True)
class RunFigures:
    """What is compared of a run."""

    status: str
    loss: float
    client_bytes: float
    bytes: float  # all of the uplink, and one rank's downlink, so that the ranks may differ
    round_seconds: float

    @classmethod
    def of(cls, run: Curves) -> "RunFigures":
        sent = run.last("uplink_bytes") + run.last("downlink_bytes") / run.ranks
        median = run.timing.round_seconds["median"]
        return cls(run.status, run.last("loss"), run.last("client_bytes"), sent, median)


@dataclass(frozen=True)
class RunChange:
    name: str
    faults: list[str]  # the ways in which it got worse
    figures: tuple[RunFigures, ...] = ()  # old and new, unless it is missing
    caveats: list[str] = field(default_factory=list)


def changes(old: Result, new: Result, slower: float, tolerance: float) -> list[RunChange]:
    """One for each run of `old`, but for tuning trials."""
    return [
        _change(old, new, name, slower, tolerance)
        for name, run in old.runs.items()
        if not is_trial(run)
    ]


def _change(old: Result, new: Result, name: str, slower: float, tolerance: float) -> RunChange:
    if name not in new.runs:
        return RunChange(name, ["missing"])
    ours, theirs = (ObjectiveGroup.of(result, result.runs[name]) for result in (old, new))
    differing, caveats = ours.differences(theirs), []
    if CODE in differing:  # checking an edit of the code is what this is for
        differing.remove(CODE)
        caveats.append("The objective's code differs.")
    if differing:
        raise InputError(
            f"{name} solves another problem in {new.path}: it differs in {', '.join(differing)}"
        )
    runs = [Curves(result, result.runs[name], Target()) for result in (old, new)]
    doubts = {run.attributes.get(kind, "") for run in runs for kind in ("step_caveat", "outdated")}
    caveats += [f"{name}: {doubt}" for doubt in sorted(doubts) if doubt]
    before, after = map(RunFigures.of, runs)
    return RunChange(name, _faults(before, after, slower, tolerance), (before, after), caveats)


def _faults(old: RunFigures, new: RunFigures, slower: float, tolerance: float) -> list[str]:
    is_as_low = new.loss <= old.loss or isclose(
        old.loss, new.loss, rel_tol=tolerance, abs_tol=1e-15
    )
    allowed = 1 + tolerance
    slowdown = new.round_seconds / (old.round_seconds or nan)
    faults = {
        f"now {new.status}": _BEST_TO_WORST.index(new.status) > _BEST_TO_WORST.index(old.status),
        "higher loss": old.status != "diverged" and not is_as_low,
        "more bytes": (
            new.bytes > old.bytes * allowed or new.client_bytes > old.client_bytes * allowed
        ),
        f"{slowdown:.2f} times slower": new.round_seconds > slower * old.round_seconds,
    }
    return [fault for fault, is_found in faults.items() if is_found]
