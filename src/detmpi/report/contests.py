"""Sort runs into contests, which may be ranked, and entries, which pool their repeats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from detmpi import config
from detmpi.errors import InputError
from detmpi.options import Affects
from detmpi.report import colours, labels, marks
from detmpi.report.objectives import Objective, objectives, option_of, titles
from detmpi.report.track import COSTS, DEFAULT_TARGET, Goal, Track
from detmpi.store.frames import parameters_of
from detmpi.store.layout import layer_multipliers, multipliers
from detmpi.store.reader import Result, Run

AXES = {
    "client_bytes": "a client's bytes",
    "round": "rounds",
    "uplink_bytes": "uplink bytes, all clients",
    "rows_read": "rows read, all clients",
    "seconds": "time in rounds",
}
MEASURES = {
    "grad_norm2": "squared gradient norm",
    "loss_gap": "loss gap",
    "g": "G",
    "loss": "training loss",
    "test_accuracy": "test accuracy",
}
DEFAULT_VIEW = "grad_norm2", "client_bytes"
MOST_LINES = 12  # that a chart shows unasked

# An entry's options are the declared ones, but some have other names here, and repeats are pooled.
_RENAMED = {"step_multiplier": "multiplier", "rounds": "max_rounds"}
_DECLARED = {
    _RENAMED.get(name, name): name
    for name, option in config.OPTIONS.items()
    if option.affects in (Affects.STEP, Affects.RUN)
    if name not in ("method", "layer_multipliers", "tune", "repeats")
}
# Labels and spreadsheets keep this order, and newer options follow.
FIRST_OPTIONS = (
    *("shape", "rule", "whiten", "sketch", "tau", "p", "eps2", "multiplier", "smoothness"),
    *("exchange", "wire", "max_rounds", "target", "ranks"),
)
OPTIONS = tuple(dict.fromkeys([*FIRST_OPTIONS, *_DECLARED]))


def _options(track: Track, run: Run) -> dict[str, Any]:
    """The method, OPTIONS and the method's parameters; None where one does not apply."""
    values = {key: option_of(track.result, run, name) for key, name in _DECLARED.items()} | {
        "method": track.facts["method"],
        "multiplier": "tuned" if track.facts.get("tuning") else multipliers(track.facts),
        "max_rounds": track.facts.get("max_rounds"),
        "ranks": track.ranks,
    }
    options = {name: values[name] for name in ("method", *OPTIONS)}
    return options | parameters_of(track.facts, options)


@dataclass(eq=False)
class Entry:
    options: dict[str, Any]
    tracks: list[Track] = field(default_factory=list)
    label: str = ""
    colour: str = ""
    variant: int = 0  # among the contest's entries of this method
    varying: list[str] = field(default_factory=list)  # the options that differ among those

    def to_target(self) -> dict[str, float]:
        """Medians over the repeats, infinite if half of them did not reach it."""
        medians = np.median([list(track.to_target.values()) for track in self.tracks], axis=0)
        return dict(zip(COSTS, medians.tolist(), strict=True))

    def marks(self) -> list[str]:
        return marks.of(self.tracks)

    def marked_label(self) -> str:
        ends = marks.among(self.marks(), "diverged", "interrupted", "worse loss")
        return self.label + f" ({', '.join(ends)})" * bool(ends)


@dataclass
class Contest:
    """Runs on one objective."""

    title: str
    goal: Goal
    objective: Objective
    entries: list[Entry]
    has_own_target: bool  # the user or a run asked for one

    @property
    def target(self) -> float:
        return self.goal.share

    def ranked(self) -> list[Entry]:
        """By a client's bytes to the target, then by the last value of the goal's measure."""

        def order(entry: Entry) -> tuple[float, float]:
            last = np.median([track.curves[self.goal.measure][-1] for track in entry.tracks])
            return entry.to_target()["client_bytes"], last if np.isfinite(last) else np.inf

        return sorted(self.entries, key=order)

    def best_of_each_method(self) -> list[Entry]:
        best: dict[str, Entry] = {}
        for entry in self.ranked():
            best.setdefault(entry.options["method"], entry)
        return list(best.values())


def contests(
    results: Sequence[Result],
    target: float | None = None,
    gap: float | None = None,
    only: Sequence[str] = (),
) -> list[Contest]:
    """A contest for each objective. Its default target is the loosest that one of its runs had.

    `only` hides runs, and changes no figure or label of the others.
    """
    for flag, share in {"--target": target, "--target-gap": gap}.items():
        if share is not None and not 0 < share < np.inf:
            raise InputError(f"{flag} must be above 0")
    found = []
    sorted_runs = objectives(results)
    for objective, title in zip(sorted_runs, titles(sorted_runs), strict=True):
        runs = [pair for pair in objective.runs if pair[1].attributes.get("tuning") != "trial"]
        own = [asked for _, run in runs if (asked := run.attributes.get("target", 0)) > 0]
        share = target or max(own, default=DEFAULT_TARGET)
        goal = Goal(gap, "loss_gap") if gap else Goal(share)
        entries = _entries(runs, objective, goal)
        found.append(Contest(title, goal, objective, entries, bool(target or gap or own)))
    if only:
        _keep(found, only)
    return [contest for contest in found if contest.entries]


def _entries(runs: list[tuple[Result, Run]], objective: Objective, goal: Goal) -> list[Entry]:
    entries: dict[tuple[Any, ...], Entry] = {}
    copies: dict[tuple[Any, ...], int] = defaultdict(int)
    for result, run in runs:
        facts = run.attributes
        track = Track(result, run, goal, objective.least_losses[facts["seed"]], objective.minimum)
        options = _options(track, run)
        exact = facts.get("step_multiplier"), layer_multipliers(facts)
        key = *options.items(), None if facts.get("tuning") else exact
        # The same draw in another file is no further repeat, but an entry of its own.
        draw = key, facts["seed"], facts["repeat"]
        entries.setdefault((key, copies[draw]), Entry(options)).tracks.append(track)
        copies[draw] += 1
    by_method = defaultdict(list)
    for entry in entries.values():
        by_method[entry.options["method"]].append(entry)
    for method, colour in colours.of(by_method).items():
        labels.name(by_method[method])
        for entry in by_method[method]:
            entry.colour = colour
    return list(entries.values())


def matching(found: Sequence[Contest], pattern: str) -> set[Track]:
    """The tracks whose run name or label fits; if none does, those whose method does."""

    def fits(*names: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in names)

    pairs = [(e, track) for contest in found for e in contest.entries for track in e.tracks]
    tracks = {track for entry, track in pairs if fits(track.name, entry.label)}
    if tracks := tracks or {track for entry, track in pairs if fits(entry.options["method"])}:
        return tracks
    names = list(dict.fromkeys(track.name for _, track in pairs))
    listed = "  ".join(names[:8]) + f" and {len(names) - 8:,} more" * (len(names) > 8)
    raise InputError(
        f"no run matches {pattern!r}, where * stands for any text. There are: {listed}"
    )


def renamed(found: Sequence[Contest], names: Mapping[str, str]) -> dict[str, str]:
    """{label: its new text}, from texts by pattern."""
    texts = {track: text for pattern, text in names.items() for track in matching(found, pattern)}
    entries = [entry for contest in found for entry in contest.entries]
    return {e.label: texts[track] for e in entries for track in e.tracks if track in texts}


def check_view(measure: str, axis: str) -> None:
    if measure not in MEASURES or axis not in AXES:
        raise InputError(
            f"a plot shows one of {', '.join(MEASURES)} by one of {', '.join(AXES)}; "
            f"not {measure!r} by {axis!r}"
        )


def _keep(found: list[Contest], patterns: Sequence[str]) -> None:
    kept = {track for pattern in patterns for track in matching(found, pattern)}
    for contest in found:
        for entry in contest.entries:
            entry.tracks = [track for track in entry.tracks if track in kept]
        contest.entries = [entry for entry in contest.entries if entry.tracks]
