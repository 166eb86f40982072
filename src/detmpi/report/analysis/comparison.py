"""Sort runs into contests, which may be ranked, and entries, which pool their repeats."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from detmpi import config
from detmpi.core.errors import InputError
from detmpi.core.options import Affects
from detmpi.report.analysis import remarks as marks
from detmpi.report.analysis import variants as labels
from detmpi.report.analysis.curves import COSTS, DEFAULT_TARGET, Goal, Track
from detmpi.report.analysis.objectives import Objective, objectives, option_of, titles
from detmpi.report.render import colours
from detmpi.store.frames import parameters_of
from detmpi.store.reader import Result, Run
from detmpi.store.schema import layer_multipliers, multipliers

AXES = {
    "client_bytes": "a client's bytes",
    "round": "rounds",
    "uplink_bytes": "uplink bytes, all clients",
    "rows_read": "rows read, all clients",
    "seconds": "time in rounds",
}
MEASURES = {
    "grad_norm2": "squared gradient norm",
    "gradient_left": "share left of the gradient",
    "loss_gap": "loss gap",
    "g": "G",
    "loss": "training loss",
    "test_accuracy": "test accuracy",
}
DEFAULT_VIEW = "grad_norm2", "client_bytes"
MOST_LINES = 12  # that a chart shows unasked
TUNED = "tuned"  # in place of a value that each seed searches for anew

# An entry's options are the declared ones, but some have other names here, and repeats are pooled.
_RENAMED = {"step_multiplier": "multiplier", "rounds": "max_rounds"}
_DECLARED = {
    _RENAMED.get(name, name): name
    for name, option in config.OPTIONS.items()
    if option.affects in (Affects.STEP, Affects.RUN)
    if name not in ("method", "layer_multipliers", "tune", "repeats")
}
OPTIONS = (*_DECLARED, "ranks")
# These costs change with the ranks. The others are the same on any number.
_BY_RANKS = "seconds", "bytes_both_ways"


def _options(track: Track, run: Run) -> dict[str, Any]:
    """The method, OPTIONS and the method's parameters; None where one does not apply."""
    facts = track.facts
    options = {
        "method": facts["method"],
        **{key: option_of(track.result, run, name) for key, name in _DECLARED.items()},
        "multiplier": TUNED if facts.get("tuning") else multipliers(facts),
        "max_rounds": facts.get("max_rounds"),
        "ranks": None,
        "code": None,
    }
    searched = dict.fromkeys(facts.get("tuned", "").split(), TUNED)
    parameters = json.loads(facts.get("parameters", "{}")) | searched
    return options | parameters_of({"parameters": json.dumps(parameters)}, options)


@dataclass(eq=False)
class Entry:
    options: dict[str, Any]
    tracks: list[Track] = field(default_factory=list)
    label: str = ""
    colour: str = ""
    variant: int = 0  # among the contest's entries of this method
    varying: list[str] = field(default_factory=list)  # the options that differ among those

    def by_ranks(self) -> dict[int, list[Track]]:
        """Its repeats on each number of ranks, the commonest first. Times pool only in these."""
        groups = defaultdict(list)
        for track in self.tracks:
            groups[track.ranks].append(track)
        return dict(sorted(groups.items(), key=lambda item: (-len(item[1]), -item[0])))

    @property
    def timed(self) -> list[Track]:
        return next(iter(self.by_ranks().values()))

    def to_target(self) -> dict[str, float]:
        """Medians over the repeats, infinite if half of them did not reach it."""
        of_all, of_timed = (
            np.median([list(track.to_target.values()) for track in tracks], axis=0).tolist()
            for tracks in (self.tracks, self.timed)
        )
        return {
            cost: timed if cost.startswith(_BY_RANKS) and whole < np.inf else whole
            for cost, whole, timed in zip(COSTS, of_all, of_timed, strict=True)
        }

    def mostly(self, holds: Callable[[Track], bool]) -> bool:
        """Whether that holds for at least half of the repeats."""
        return 2 * sum(map(holds, self.tracks)) >= len(self.tracks)

    def marks(self) -> list[str]:
        return marks.of(self.tracks)

    def marked_label(self) -> str:
        kinds = "diverged", "loss rose", "interrupted", "worse loss", "badly scaled", "outdated"
        ends = marks.among(self.marks(), *kinds)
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

    @property
    def is_badly_scaled(self) -> bool:
        """Whether the gradient in scaled columns, and not the plain one, may decide."""
        tracks = (track for entry in self.entries for track in entry.tracks)
        return self.goal.measure == "grad_norm2" and any(t.is_badly_scaled for t in tracks)

    def ranked(self) -> list[Entry]:
        """By a client's bytes to the target, then by the last loss. Failed runs come last."""

        def order(entry: Entry) -> tuple[float, bool, float]:
            ends = [np.inf if t.status == "diverged" else t.last("loss") for t in entry.tracks]
            return (
                entry.to_target()["client_bytes"],
                entry.mostly(lambda track: track.has_failed),
                np.median([end if np.isfinite(end) else np.inf for end in ends]),
            )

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
    alike: dict[tuple[Any, ...], list[Track]] = defaultdict(list)
    for result, run in runs:
        facts = run.attributes
        track = Track(result, run, goal, objective.least_losses[facts["seed"]], objective.minimum)
        exact = facts.get("step_multiplier"), layer_multipliers(facts)
        options = tuple(_options(track, run).items())
        alike[options, None if facts.get("tuning") else exact, facts.get("outdated")].append(track)
    entries = [
        entry for (options, *_), tracks in alike.items() for entry in _pooled(dict(options), tracks)
    ]
    by_method = defaultdict(list)
    for entry in entries:
        by_method[entry.options["method"]].append(entry)
    for method, colour in colours.of(by_method).items():
        labels.name(by_method[method])
        for entry in by_method[method]:
            entry.colour = colour
    return entries


def _pooled(options: dict[str, Any], tracks: list[Track]) -> Iterator[Entry]:
    """The entries of runs that have the same options: one, unless they are not all repeats."""
    codes = [track.facts.get("code_sha256", "") for track in tracks]
    usual = next(filter(None, codes), "")  # stands in where a file did not record one
    draws = [
        (code or usual, track.facts["seed"], track.facts["repeat"])
        for code, track in zip(codes, tracks, strict=True)
    ]
    # A draw that was run again on other ranks is there to measure scaling.
    on_ranks = {(draw, track.ranks) for draw, track in zip(draws, tracks, strict=True)}
    is_scaled = len(on_ranks) > len(set(draws))
    by_file: dict[tuple[Any, ...], dict[Any, Track]] = defaultdict(dict)
    copies: Counter[tuple[Any, ...]] = Counter()  # two entries of --method may mean the same
    for draw, track in zip(draws, tracks, strict=True):
        kind = draw[0], track.ranks if is_scaled else None
        by_file[kind, track.result, copies[kind, track.result, draw]][draw] = track
        copies[kind, track.result, draw] += 1
    # A file that repeats another's draw holds no further repeats, but an entry of its own.
    pools: list[tuple[Any, dict[Any, Track]]] = []
    for (kind, *_), own in by_file.items():
        fitting = (pool for its, pool in pools if its == kind and pool.keys().isdisjoint(own))
        if pool := next(fitting, None):
            pool |= own
        else:
            pools.append((kind, own))
    for (code, _), pool in pools:
        entry = Entry(options | {"code": code[:8] or None})
        entry.tracks += pool.values()
        entry.options["ranks"] = entry.timed[0].ranks
        yield entry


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
