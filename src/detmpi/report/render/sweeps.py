"""The cost to the target against a swept option."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from detmpi.report.analysis.comparison import Contest, Entry
from detmpi.report.analysis.objectives import OBJECTIVE_OPTIONS, conflicts
from detmpi.report.analysis.variants import written
from detmpi.report.render import ranking
from detmpi.report.render.chart import Axis, Line, Lines

_COSTS = {"client_bytes": "B", "rounds": "", "uplink_bytes": "B", "rows_read": "", "seconds": "s"}
Point = tuple[Entry, dict[str, Any]]  # with the options in which it differs from its kin


def within(contest: Contest) -> list[Lines]:
    points = [
        (entry, {name: entry.options[name] for name in entry.varying if name != "ranks"})
        for entry in contest.entries
    ]
    names = [[entry.options["method"], *_ranks(entry)] for entry, _ in points]
    return _chart("sweep", "Cost to the target across the sweep", points, names)


def _ranks(entry: Entry) -> list[str]:
    """Ranks go into a line's label and not on an axis, since scaling has charts of its own."""
    return [f"ranks={entry.options['ranks']}"] * ("ranks" in entry.varying)


def across(contests: Sequence[Contest]) -> list[Lines]:
    """For options that change the objective, such as the clients, if nothing else does."""
    others = {
        (
            contest.goal,
            *(v for n, v in contest.objective.facts.items() if n not in OBJECTIVE_OPTIONS),
        )
        for contest in contests
    }
    swept = [n for n in OBJECTIVE_OPTIONS if len({c.objective.facts[n] for c in contests}) > 1]
    versions = [contest.objective.versions for contest in contests]
    known = {name: value for some in versions for name, value in some.items()}
    if len(others) != 1 or any(conflicts(some, known) for some in versions):
        return []
    points = [
        (entry, {name: contest.objective.facts[name] for name in swept})
        for contest in contests
        for entry in contest.entries
    ]
    title = "Cost to the target across objectives"
    return _chart("objectives", title, points, [[entry.label] for entry, _ in points])


def _chart(name: str, title: str, points: list[Point], names: list[list[str]]) -> list[Lines]:
    """A line joins the points that differ in one option alone. No chart if no line has two."""
    x, lines = {}, []
    for option in dict.fromkeys(option for _, own in points for option in own):
        groups = defaultdict(list)
        for (entry, own), words in zip(points, names, strict=True):
            if option in own:
                rest = [f"{n}={written(value)}" for n, value in own.items() if n != option]
                groups[" ".join([*words, *rest])].append((own[option], entry))
        joined = {
            label: group
            for label, group in groups.items()
            if len({value for value, _ in group}) == len(group) > 1
            if any(np.isfinite(entry.to_target()["rounds"]) for _, entry in group)
        }
        if not joined:
            continue
        x[f"swept-{option}"], places = _axis(option, [v for g in joined.values() for v, _ in g])
        variants: Counter[str] = Counter()
        for label, group in joined.items():
            at = sorted(
                ((places[value], entry) for value, entry in group), key=lambda pair: pair[0]
            )
            lines.append(_line(label, f"swept-{option}", at, variants[at[0][1].colour]))
            variants[at[0][1].colour] += 1
    y = {
        cost: Axis(f"{ranking.COSTS[cost].heading} to the target", log=True, unit=unit)
        for cost, unit in _COSTS.items()
    }
    note = "A run has no point if it missed the target, or is unticked or filtered out."
    return [Lines(name, title, x, y, lines, note)] if lines else []


def _axis(option: str, given: list[Any]) -> tuple[Axis, dict[Any, float]]:
    """An option's axis, and the place of each value on it. Words are spaced evenly."""
    values = list(dict.fromkeys(given))
    try:
        places = {value: float(value) for value in values if not isinstance(value, bool)}
    except (TypeError, ValueError):
        places = {}
    if len(places) < len(values):
        ticks = {float(place): written(value) for place, value in enumerate(values)}
        return Axis(option, ticks=ticks), dict(zip(values, ticks, strict=True))
    low, high = min(places.values()), max(places.values())
    ticks = {place: f"{place:g}" for place in places.values()} if len(values) <= 8 else {}
    return Axis(option, log=0 < 8 * low <= high, ticks=ticks), places


def _line(label: str, x: str, points: list[tuple[float, Entry]], variant: int) -> Line:
    entries = [entry for _, entry in points]
    spent = [entry.to_target() for entry in entries]
    values = {
        cost: np.nan_to_num([s[cost] for s in spent], nan=np.nan, posinf=np.nan) for cost in _COSTS
    }
    return Line(
        label,
        entries[0].colour,
        {x: [place for place, _ in points], **values},
        variant=variant,
        hollow=[False] * len(entries),
        entries=[entry.label for entry in entries],
        entries_by_point=[[entry.label] for entry in entries],
    )
