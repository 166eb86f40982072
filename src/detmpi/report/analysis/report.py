"""Everything that a report says, as plain data. `--json` prints it, and the rest draw it."""

from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass
from math import isfinite
from typing import Any

import numpy as np

from detmpi.core.formatting import counted
from detmpi.report.analysis.comparison import MEASURES, Contest, Entry
from detmpi.report.analysis.curves import Track
from detmpi.report.part import Facts, Part
from detmpi.report.parts import PARTS
from detmpi.store.frames import parameters_of
from detmpi.store.reader import Result
from detmpi.store.schema import multipliers

Findings = dict[str, Any]


def findings(
    results: Sequence[Result], contests: list[Contest], parts: Sequence[Part] = ()
) -> Findings:
    """`parts` have their default options unless they are given."""
    parts = parts or [part() for part in PARTS]
    return {
        "contests": [_contest(contest, parts) for contest in contests],
        **_joined(part.of_report(contests) for part in parts),
        "tuning": [row for result in results for row in _tuning(result)],
        "files": [_file(result) for result in results],
    }


def _joined(facts: Iterable[Facts]) -> Facts:
    return {name: value for some in facts for name, value in some.items()}


def _contest(contest: Contest, parts: Sequence[Part]) -> Facts:
    return {
        "title": contest.title,
        "target": contest.target,
        "measure": contest.goal.measure,
        "is_badly_scaled": contest.is_badly_scaled,
        "least_loss": min(contest.objective.least_losses.values()),
        "caveats": _caveats(contest),
        "entries": [_entry(entry, parts) for entry in contest.ranked()],
        **_joined(part.of_contest(contest) for part in parts),
    }


def _caveats(contest: Contest) -> list[str]:
    """Reasons why the ranking may mislead."""
    files = dict.fromkeys(result for result, _ in contest.objective.runs)
    caveats = [
        f"{result.path} was stopped after {counted(len(result.runs), 'run')}, "
        "and any that had not started are missing. Repeat its command with --resume."
        for result in files
        if result.status == "interrupted"
    ]
    if len(caveats) > 3:
        caveats[2:] = [f"{len(caveats) - 2:,} more files were stopped too."]
    caveats += dict.fromkeys(
        f"{entry.label} is outdated: {why.rstrip('.')}."
        for entry in contest.entries
        if (why := entry.tracks[0].facts.get("outdated"))
    )
    if contest.goal.measure == "loss_gap" and contest.objective.minimum is None:
        least = min(contest.objective.least_losses.values())
        caveats.append(
            f"The minimum is taken to be the least loss seen ({least:.6g}), which favours the run "
            "that saw it."
        )
    return caveats


def _entry(entry: Entry, parts: Sequence[Part]) -> dict[str, Any]:
    def median(values: Any) -> Any:
        return np.median(list(values), axis=0)

    tracks = entry.tracks
    last = [name for name in MEASURES if all(name in track.points(name) for track in tracks)]
    met = [t.loss_at_target for t in tracks if t.reached is not None]
    met = met or [t.loss_at_target for t in tracks if t.has_worse_loss]
    return {
        "label": entry.label,
        "colour": entry.colour,
        "options": entry.options,
        "marks": entry.marks(),
        "is_sound": not entry.mostly(lambda track: track.has_failed or track.has_worse_loss),
        "to_target": entry.to_target(),
        "last": {name: median(t.last(name) for t in tracks) for name in last},
        "loss_at_target": np.median(met) if met else np.nan,
        "step_geomean": median(t.facts["step_geomean"] for t in tracks),
        "step_over_proven": median(t.facts.get("step_over_proven", np.nan) for t in tracks),
        **_joined(part.of_entry(entry) for part in parts),
        "runs": [_run(track, parts) for track in tracks],
    }


def _run(track: Track, parts: Sequence[Part]) -> dict[str, Any]:
    return {
        "file": str(track.result.path),
        "name": track.name,
        "seed": track.facts["seed"],
        "repeat": track.facts["repeat"],
        "status": track.status,
        "rounds": track.rounds,
        "ranks": track.ranks,
        "parameters": parameters_of(track.facts, ()),
        "to_target": track.to_target,
        "loss_at_target": track.loss_at_target,
        **_joined(part.of_run(track) for part in parts),
    }


def _tuning(result: Result) -> list[dict[str, Any]]:
    trials: dict[str, list[dict[str, Any]]] = {}
    for run in result.runs.values():
        if "tuned_run" in run.attributes:
            trials.setdefault(run.attributes["tuned_run"], []).append(run.attributes)
    rows = []
    for name, tried in trials.items():
        winner = next((trial for trial in tried if trial["tuning"] == "winner"), None)
        rows.append(
            {
                "file": str(result.path),
                "run": name,
                "trials": len(tried),
                "diverged": sum(trial["status"] == "diverged" for trial in tried),
                "multipliers": multipliers(winner) if winner else None,
                "parameters": _searched(winner) if winner else {},
                "at_edge": bool(winner and winner["tuning_at_edge"]),
            }
        )
    return rows


def _searched(run: dict[str, Any]) -> dict[str, Any]:
    return {name: parameters_of(run, ())[name] for name in run.get("tuned", "").split()}


def _file(result: Result) -> dict[str, Any]:
    by_rank = ("host", "affinity", "threads", "peak_memory")
    system = result.system
    return {
        "path": str(result.path),
        "status": result.status,
        "detmpi_version": result.version,
        "allocations": len(result.allocations()),
        "hosts": list(dict.fromkeys(system["host"])),
        "peak_memory": max(system.get("peak_memory", [0])),
        "system": {name: value for name, value in system.items() if name not in by_rank},
        "data": {n: value for n, value in result.data.items() if not isinstance(value, np.ndarray)},
        "config": result.config,
    }


def plain(value: Any, digits: int = 17) -> Any:
    """For JSON, which has no infinity: what was not reached, or does not apply, is null."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {plain(name): plain(item, digits) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item, digits) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{digits}g}") if isfinite(value) else None
    return value
