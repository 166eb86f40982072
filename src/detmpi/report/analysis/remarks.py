"""Reasons to read a run's figures with care. Tables show them in the column `marks`."""

from collections.abc import Callable, Sequence

from detmpi.report.analysis.curves import SCORE, Curves

# A rank must lose both this share of a run and these seconds: an idle machine takes a few ms too.
BUSY_SHARE, BUSY_SECONDS = 0.1, 0.025


def _had_busy_cores(run: Curves) -> bool:
    """Oversubscribed ranks take the cores from each other, and have a remark of their own."""
    seconds, share = run.stored.lost_cpu()
    return not run.oversubscribed and seconds >= BUSY_SECONDS and share >= BUSY_SHARE


def _only_guesses(run: Curves) -> bool:
    # The margin covers rounding, and is far below what one more correct row would add.
    return bool(run.last(SCORE) <= run.result.data.get("test_commonest_share", -1) + 1e-12)


# For each remark: whether it applies to a run, and what it means.
_OF_A_RUN: dict[str, tuple[Callable[[Curves], object], str]] = {
    "diverged": (lambda run: run.status == "diverged", "the loss blew up"),
    "loss rose": (
        lambda run: run.has_failed and run.status != "diverged",
        "it ended above its first loss",
    ),
    "interrupted": (
        lambda run: run.status == "interrupted",
        "stopped early; --resume continues it",
    ),
    "out of passes": (
        lambda run: run.status == "exhausted" and run.reached is None,
        "it had read the rows that --passes allows",
    ),
    "worse loss": (
        lambda run: run.has_worse_loss,
        "its gradient became small only at a loss clearly above the least that is known, "
        "which does not count as reaching the target",
    ),
    "plateau": (
        lambda run: run.left_a_plateau,
        "its gradient was small earlier, at a clearly worse loss; costs run until both were good",
    ),
    "badly scaled": (
        lambda run: run.is_small_only_unscaled,
        "its gradient is small, but not in scaled columns, where it must meet the target too; "
        "try --scale columns",
    ),
    "no better than guessing": (
        _only_guesses,
        "always answering the commonest class is as accurate on the test set; "
        "a linear model may need --intercept",
    ),
    "outdated": (
        lambda run: run.attributes.get("outdated"),
        "its method has been corrected since it ran",
    ),
    "oversubscribed": (
        lambda run: run.oversubscribed,
        "more ranks than cores, so times show the scheduler",
    ),
    "busy cores": (
        _had_busy_cores,
        "a rank lost a tenth or more of its time to other processes, so times show the scheduler",
    ),
    "resumed": (lambda run: len(run.spans) > 1, "ran in several allocations"),
    "no guarantee": (
        lambda run: not run.is_proven,
        "detmpi has no proof for this step; the method's authors may have one",
    ),
    "uncertain step": (
        lambda run: run.attributes.get("step_caveat"),
        "the search behind its step did not settle, so another machine may find another",
    ),
    "rounded up": (
        lambda run: run.is_rounded_up,
        "costs run to the first observed round that met the target",
    ),
}
MEANINGS = {name: meaning for name, (_, meaning) in _OF_A_RUN.items()} | {
    "reached": "so many of the repeats met the target",
    "mixed ranks": (
        "its repeats ran on different numbers of ranks, and its times are those of the commonest"
    ),
    "mixed environments": (
        "its repeats ran on different machines or MPI settings, and its times are those of the "
        "commonest"
    ),
}
# These leave rounds and bytes as they are.
ABOUT_TIMES = "oversubscribed", "busy cores", "resumed", "mixed ranks", "mixed environments"


def of(repeats: Sequence[Curves]) -> list[str]:
    """A remark that applies to only some repeats says how many, as in `diverged 1/3`."""
    total, found = len(repeats), []
    for name, (applies, _) in _OF_A_RUN.items():
        if count := sum(bool(applies(run)) for run in repeats):
            found.append(name if count == total else f"{name} {count}/{total}")
    reached = sum(run.reached is not None for run in repeats)
    if 0 < reached < total and repeats[0].has_target:
        found.append(f"reached {reached}/{total}")
    if len({run.ranks for run in repeats}) > 1:
        found.append("mixed ranks")
    return found


def among(remarks: Sequence[str], *names: str) -> list[str]:
    """Those of these kinds, with or without a count."""
    return [remark for remark in remarks if remark.startswith(names)]
