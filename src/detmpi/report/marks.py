"""Reasons to read an entry's figures with care."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from detmpi.report.track import Track


@dataclass(frozen=True)
class Mark:
    applies: Callable[[Track], object]
    meaning: str


def is_proven(track: Track) -> bool:
    return bool(track.facts.get("step_over_proven", 1) <= 1 + 1e-9)


MARKS = {
    "diverged": Mark(lambda track: track.status == "diverged", "the loss blew up"),
    "interrupted": Mark(
        lambda track: track.status == "interrupted", "stopped early; --resume continues it"
    ),
    "worse loss": Mark(
        lambda track: track.has_worse_loss,
        "met the target at a loss clearly above the least that was reached; "
        "--target-gap ranks by loss",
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
ABOUT_TIMES = "oversubscribed", "resumed"  # these leave rounds and bytes as they are


def of(tracks: Sequence[Track]) -> list[str]:
    """A mark that only some repeats have says how many, as in `diverged 1/3`."""
    total = len(tracks)
    counts = {name: sum(bool(mark.applies(t)) for t in tracks) for name, mark in MARKS.items()}
    counts["reached"] %= total  # that all did is no mark
    return [name if n == total else f"{name} {n}/{total}" for name, n in counts.items() if n]


def among(marks: Sequence[str], *names: str) -> list[str]:
    return [mark for mark in marks if mark.startswith(names)]


def explained(marks: Sequence[str]) -> list[str]:
    """A sentence for each kind of mark among these."""
    return [
        f"{name.capitalize()}: {mark.meaning}."
        for name, mark in MARKS.items()
        if among(marks, name)
    ]
