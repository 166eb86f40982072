"""Reasons to read an entry's figures with care."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from detmpi.report.analysis.curves import SCORE, Track


@dataclass(frozen=True)
class Mark:
    applies: Callable[[Track], object]
    meaning: str


def is_proven(track: Track) -> bool:
    return bool(track.facts.get("step_over_proven", 1) <= 1 + 1e-9)


def _only_guesses(track: Track) -> bool:
    # One row more is far above this rounding.
    return bool(track.last(SCORE) <= track.result.data.get("test_commonest_share", -1) + 1e-12)


MARKS = {
    "diverged": Mark(lambda track: track.status == "diverged", "the loss blew up"),
    "loss rose": Mark(
        lambda track: track.has_failed and track.status != "diverged",
        "it ended above its first loss",
    ),
    "interrupted": Mark(
        lambda track: track.status == "interrupted", "stopped early; --resume continues it"
    ),
    "worse loss": Mark(
        lambda track: track.has_worse_loss,
        "its gradient became small only at a loss clearly above the least that was seen, "
        "which does not count as reaching the target",
    ),
    "plateau": Mark(
        lambda track: track.left_a_plateau,
        "its gradient was small earlier, at a clearly worse loss; costs run until both were good",
    ),
    "badly scaled": Mark(
        lambda track: track.is_small_only_unscaled,
        "its gradient is small, but not in scaled columns, where it must meet the target too; "
        "try --scale columns",
    ),
    "no better than guessing": Mark(
        _only_guesses,
        "always answering the commonest class is as accurate on the test set; "
        "a linear model may need --intercept",
    ),
    "outdated": Mark(
        lambda track: track.facts.get("outdated"), "its method has been corrected since it ran"
    ),
    "oversubscribed": Mark(
        lambda track: track.oversubscribed, "more ranks than cores, so times show the scheduler"
    ),
    "resumed": Mark(lambda track: len(track.spans) > 1, "ran in several allocations"),
    "no guarantee": Mark(lambda track: not is_proven(track), "no proof covers this step"),
    "uncertain step": Mark(
        lambda track: track.facts.get("step_caveat"),
        "the search behind its step did not settle, so another machine may find another",
    ),
    "rounded up": Mark(
        lambda track: track.met_between_looks,
        "costs run to the first observed round that met the target",
    ),
    "reached": Mark(
        lambda track: track.reached is not None, "so many of the repeats met the target"
    ),
}
MIXED = "mixed ranks"
_MEANINGS = {name: mark.meaning for name, mark in MARKS.items()} | {
    MIXED: "its repeats ran on different numbers of ranks, and its times are those of the commonest"
}
ABOUT_TIMES = "oversubscribed", "resumed", MIXED  # these leave rounds and bytes as they are


def of(tracks: Sequence[Track]) -> list[str]:
    """A mark that only some repeats have says how many, as in `diverged 1/3`."""
    total = len(tracks)
    counts = {name: sum(bool(mark.applies(t)) for t in tracks) for name, mark in MARKS.items()}
    counts["reached"] %= total  # that all did is no mark
    counts[MIXED] = total * (len({track.ranks for track in tracks}) > 1)
    return [name if n == total else f"{name} {n}/{total}" for name, n in counts.items() if n]


def among(marks: Sequence[str], *names: str) -> list[str]:
    return [mark for mark in marks if mark.startswith(names)]


def explained(marks: Sequence[str]) -> list[str]:
    """A sentence for each kind of mark among these."""
    return [
        f"{name.capitalize()}: {text}." for name, text in _MEANINGS.items() if among(marks, name)
    ]
