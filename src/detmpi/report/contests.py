"""Sort runs into contests, which may be ranked, and entries, which pool their repeats."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detmpi.arrays import Floats
from detmpi.data.options import identity as data_identity
from detmpi.problems import catalogue as problems
from detmpi.report.track import COSTS, Track, thinned
from detmpi.store.layout import multipliers
from detmpi.store.reader import Result, Run

DEFAULT_TARGET = 1e-6
AXES = {"round": "rounds", "uplink_bytes": "uplink bytes, all clients", "seconds": "seconds"}
MEASURES = {
    "grad_norm2": "squared gradient norm",
    "g": "G",
    "loss": "training loss",
    "test_accuracy": "test accuracy",
}
OPTIONS = (
    *("shape", "rule", "whiten", "sketch", "tau", "p", "eps2", "multiplier", "smoothness"),
    *("exchange", "wire", "max_rounds", "target", "ranks"),
)
# A det- method is the darker shade of its scalar twin.
_COLOURS = {
    **{"gd": "#9a9a9a", "det-gd": "#222222", "dcgd": "#e6a33c", "det-cgd": "#b35900"},
    **{"marina": "#6db3e8", "det-marina": "#0b5aa6", "dasha": "#f08a9b", "det-dasha": "#c2182f"},
    **{"det-cgd2": "#7a5c2e", "det-cgd2-vr": "#6a3d9a", "diana": "#1b9e77", "ef21": "#9aad1f"},
}
_SPARE_COLOURS = "#00a5b5", "#d33fc6", "#3d6b35", "#8c7ae6", "#ff6f3c"
_BOUNDED = ("gd", "det-gd", "marina", "det-marina", "det-cgd2-vr", "dasha", "det-dasha", "ef21")


def options_of(track: Track) -> dict[str, Any]:
    """What tells entries apart; None where an option does not apply."""
    facts = track.facts | {
        "multiplier": "tuned" if track.facts.get("tuning") else multipliers(track.facts),
        "smoothness": track.result.config.get("smoothness"),
        "ranks": track.ranks,
    }
    values = {name: facts.get(name) for name in ("method", *OPTIONS)}
    return {name: None if value != value else value for name, value in values.items()}


@dataclass
class Entry:
    options: dict[str, Any]
    tracks: list[Track] = field(default_factory=list)
    label: str = ""
    variant: int = 0  # among the contest's entries of this method

    @property
    def colour(self) -> str:
        method = self.options["method"]
        return _COLOURS.get(
            method, _SPARE_COLOURS[zlib.crc32(method.encode()) % len(_SPARE_COLOURS)]
        )

    def to_target(self) -> dict[str, float]:
        """Medians over the repeats, infinite if half of them did not reach it."""
        return {cost: float(np.median([t.to_target[cost] for t in self.tracks])) for cost in COSTS}

    def marks(self) -> list[str]:
        tracks, count = self.tracks, len(self.tracks)
        reached = sum(track.reached is not None for track in tracks)
        counted = {
            **{s: sum(t.status == s for t in tracks) for s in ("diverged", "interrupted")},
            "oversubscribed": sum(track.oversubscribed for track in tracks),
            "resumed": sum(len(track.spans) > 1 for track in tracks),
            "no guarantee": count * (not self.is_proven),
            "reached": reached * (reached < count),
        }
        return [mark if n == count else f"{mark} {n}/{count}" for mark, n in counted.items() if n]

    def marked_label(self) -> str:
        ends = [mark for mark in self.marks() if mark.startswith(("diverged", "interrupted"))]
        return self.label + "".join(f" ({mark})" for mark in ends)

    @property
    def is_proven(self) -> bool:
        return all(track.facts.get("step_over_proven", 1) <= 1 + 1e-9 for track in self.tracks)

    def curves(self, points: int, lowest_loss: float) -> dict[str, Any]:
        """Each axis as its median, and each measure as (median, lowest, highest), over repeats.

        They end with the median repeat, so that a lone straggler does not stand for all.
        """
        tracks = sorted(self.tracks, key=lambda track: track.rounds)
        grid = tracks[len(tracks) // 2].curves["round"]
        rounds = grid[thinned(len(grid), points)]

        def stacked(name: str) -> Floats:
            return np.array([np.interp(rounds, t.curves["round"], t.curves[name]) for t in tracks])

        curves: dict[str, Any] = {axis: np.median(stacked(axis), axis=0) for axis in AXES}
        curves["round"] = rounds
        for measure in MEASURES:
            if all(measure in track.curves for track in tracks):
                values = stacked(measure)
                spread = [values.min(axis=0), values.max(axis=0)] if len(tracks) > 1 else []
                curves[measure] = [np.median(values, axis=0), *spread]
        if self.is_proven and self.options["method"] in _BOUNDED:
            height = max(
                (t.curves["loss"][0] - lowest_loss) / t.facts["step_geomean"] for t in tracks
            )
            curves["bound"] = 2 * height / np.where(rounds, rounds, np.nan)
        return curves


@dataclass
class Contest:
    """Runs on one objective: the same data, labels, scaling, clients and λ."""

    title: str
    target: float
    entries: list[Entry] = field(default_factory=list)

    def ranked(self) -> list[Entry]:
        def order(entry: Entry) -> tuple[float, float]:
            last = np.median([track.curves["grad_norm2"][-1] for track in entry.tracks])
            return entry.to_target()["uplink_bytes"], np.nan_to_num(last, nan=np.inf)

        return sorted(self.entries, key=order)

    def lowest_loss(self) -> float:
        return min(track.lowest_loss for entry in self.entries for track in entry.tracks)

    def admit(self, track: Track) -> None:
        options, draw = options_of(track), (track.facts["seed"], track.facts["repeat"])
        for entry in self.entries:
            if entry.options == options and all(
                (other.facts["seed"], other.facts["repeat"]) != draw for other in entry.tracks
            ):
                entry.tracks.append(track)
                return
        self.entries.append(Entry(options, [track]))

    def name_entries(self) -> None:
        for entry in self.entries:
            kin = [e for e in self.entries if e.options["method"] == entry.options["method"]]
            entry.variant = [id(other) for other in kin].index(id(entry))
            shown = [
                f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
                for name, value in entry.options.items()
                if name != "whiten" and value is not None and _tells_apart(name, entry, kin)
            ]
            whitened = ["whitened"] * bool(entry.options["whiten"])
            twins = sum(other.options == entry.options for other in kin) > 1
            origin = [str(entry.tracks[0].result.path)] * twins
            entry.label = " ".join([entry.options["method"], *whitened, *shown, *origin])


def _tells_apart(name: str, entry: Entry, kin: list[Entry]) -> bool:
    """Not if it merely follows from another option, as the default p does from τ."""
    causes = {"tau": ["sketch"], "p": ["sketch", "tau"], "rule": ["whiten"]}.get(name, [])
    alike = [e for e in kin if all(e.options[cause] == entry.options[cause] for cause in causes)]
    return len({other.options[name] for other in alike} - {None}) > 1


def objective_of(result: Result, run: Run) -> dict[str, Any]:
    return {
        **data_identity(result.data, result.config),
        **problems.identity(result.config),
        **{name: run.attributes.get(name) for name in ("reg", "clients", "partition")},
    }


def _title(result: Result, objective: dict[str, Any]) -> str:
    parts = [result.data.get("name", result.data["source"]), f"{objective['clients']:,} clients"]
    if problems.declaration(objective["problem"]).targets:
        own = list(problems.identity(result.config).values())
        words = ("-".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in own)
        parts += [" ".join(words), f"λ = {objective['reg'] or 0:g}"]
    if objective["partition"] not in ("shuffle", "none", None):
        parts.append(objective["partition"])
    if objective["scale"] != "none":
        parts.append(f"{objective['scale']} scaled")
    return ", ".join(parts)


def contests(results: Sequence[Result], target: float | None) -> list[Contest]:
    """Without a target, each contest takes the loosest that one of its runs stopped at."""
    sorted_runs: dict[tuple[Any, ...], list[tuple[Result, Run]]] = defaultdict(list)
    for result in results:
        for run in result.runs.values():
            if run.attributes.get("tuning") != "trial":
                sorted_runs[tuple(objective_of(result, run).values())].append((result, run))
    found: list[Contest] = []
    for runs in sorted_runs.values():
        targets = [own for _, run in runs if (own := run.attributes.get("target", 0)) > 0]
        title = _title(runs[0][0], objective_of(*runs[0]))
        if any(other.title == title for other in found):
            title += f" (other rows, columns or labels: {runs[0][0].path})"
        contest = Contest(title, target or max(targets, default=DEFAULT_TARGET))
        for result, run in runs:
            contest.admit(Track(result, run, contest.target))
        contest.name_entries()
        found.append(contest)
    return found
