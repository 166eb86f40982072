"""Scaling curves as a sentence, a table and charts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmpi.core.arrays import Array
from detmpi.core.formatting import counted, duration
from detmpi.core.phases import PHASES
from detmpi.report.analysis import remarks
from detmpi.report.analysis.report import Report
from detmpi.report.analysis.scaling import OTHER_ENVIRONMENT, ScalingCurve, ScalingPoint
from detmpi.report.render import colours
from detmpi.report.render.chart import Axis, BarChart, BarLayer, ChartLine, LineChart, View
from detmpi.report.render.table import Note, TableColumn, TextTable


class _PointRow(NamedTuple):
    curve: ScalingCurve
    point: ScalingPoint


# fmt: off
_COLUMNS: list[TableColumn[ScalingPoint]] = [
    TableColumn("ranks", lambda point: point.ranks, "{:,}".format),
    TableColumn("nodes", lambda point: point.nodes, "{:,}".format),
    TableColumn(
        "round", lambda point: point.seconds, duration,
        "the median repeat's total time over its rounds"),
    TableColumn("repeats", lambda point: point.repeats, "{:,}".format),
    TableColumn(
        "spread", lambda point: _spread(point), "{:.0%}".format,
        "the slowest repeat less the fastest, over the median one"),
    TableColumn("speed-up", lambda point: point.speed_up, "{:.2f}".format, "in rows a second"),
    TableColumn(
        "efficiency", lambda point: point.efficiency, "{:.0%}".format,
        "speed-up over the ideal one"),
    TableColumn(
        "with set-up", lambda point: point.efficiency_with_setup, "{:.0%}".format,
        "the efficiency of set-up and rounds together"),
    TableColumn(
        "limited by", lambda point: _limit(point) or "-",
        meaning="the server's phase that most exceeds its ideal, and its share of the time lost"),
    TableColumn("marks", lambda point: ", ".join(point.marks)),
]
# fmt: on
FIGURES = (
    "ranks",
    "nodes",
    "repeats",
    "seconds",
    "fastest_seconds",
    "slowest_seconds",
    "median_seconds",
    "ideal",
    "speed_up",
    "efficiency",
    "setup_seconds",
    "efficiency_with_setup",
    "limiting_phase",
    "limiting_share",
    "oversubscribed",
)  # fmt: skip
NOTE = (
    "A round is the median repeat's total time over its rounds. Speed-up and efficiency are "
    "against a curve's first row. Under weak scaling the ideal round stays as long, and the "
    "speed-up counts the added rows. Without --sync, uplink and downlink include waiting for the "
    "slowest rank."
)
_MEANINGS = remarks.MEANINGS | {
    OTHER_ENVIRONMENT: "the curve's own did not run on so few ranks, so this baseline is another's"
}
_NOTABLE_SETUP = 0.05  # the set-up is shown if it changes an efficiency by this much


def explained_marks(curves: Iterable[ScalingCurve]) -> list[str]:
    shown = [mark for curve in curves for point in curve.points for mark in point.marks]
    return [
        f"{name.capitalize()}: {meaning}."
        for name, meaning in _MEANINGS.items()
        if remarks.among(shown, name)
    ]


def table(curve: ScalingCurve) -> TextTable:
    """Without the columns that would say nothing, or that its title can hold."""
    points, repeats = curve.points, set(curve.column("repeats").tolist())
    needed = {
        "nodes": curve.column("nodes").max() > 1,
        "repeats": len(repeats) > 1,
        "with set-up": any(map(_has_notable_setup, points)),
    }
    columns = [
        column
        for column in _COLUMNS
        if needed.get(column.heading, any(column.cell(point) not in ("", "-") for point in points))
    ]
    title = f"{curve.kind.capitalize()} scaling of {curve.label}"
    if len(repeats) == 1:
        title += f", {counted(points[0].repeats, 'repeat')}"
    found = TextTable.of(title, columns, points, about=lambda point: point.labels)
    return replace(found, text_columns=0)


def views(report: Report) -> Iterator[View]:
    if report.scaling:
        yield from map(table, report.scaling)
        yield Note("\n".join([NOTE, *explained_marks(report.scaling)]))
    colour = colours.of(report.comparisons)
    for kind in "strong", "weak":
        if curves := [curve for curve in report.scaling if curve.kind == kind]:
            lines = [_line(curve, colour[curve.variant], n) for n, curve in enumerate(curves)]
            yield _chart(kind, lines)
            yield _phases(kind, curves)


def rows(report: Report) -> list[dict[str, Any]]:
    """For CSV: one for each point of each curve. Users' scripts rely on these columns."""
    return [
        {
            "kind": curve.kind,
            "label": curve.label,
            **{name: getattr(point, name) for name in FIGURES},
            "marks": ", ".join(point.marks),
            **{f"{p}_seconds": s for p, s in zip(PHASES, point.phase_seconds, strict=True)},
        }
        for curve in report.scaling
        for point in curve.points
    ]


def _shows_scheduler(point: ScalingPoint) -> bool:
    """Whether all its repeats shared their cores, so that no phase is to blame."""
    return point.oversubscribed or "busy cores" in point.marks


def _limit(point: ScalingPoint) -> str | None:
    if _shows_scheduler(point) or not point.limiting_phase:
        return None
    return f"{point.limiting_phase} ({point.limiting_share:.0%})"


def _has_notable_setup(point: ScalingPoint) -> bool:
    return abs(point.efficiency_with_setup - point.efficiency) >= _NOTABLE_SETUP


def _spread(point: ScalingPoint) -> float | None:
    width = point.slowest_seconds - point.fastest_seconds
    return width / point.seconds if point.repeats > 1 else None


def sentence(curve: ScalingCurve) -> str:
    """A summary of the curve, up to the most ranks that had a core each."""
    first, *others = curve.points
    last = max(others, key=lambda point: (not point.oversubscribed, point.ranks))
    text = (
        f"{curve.kind.capitalize()} scaling of {curve.label}: from {first.ranks:,} to "
        f"{last.ranks:,} ranks a round goes from {duration(first.seconds)} to "
        f"{duration(last.seconds)}, a speed-up of {last.speed_up:.2f} and an efficiency of "
        f"{last.efficiency:.0%}"
    )
    text += (
        f", or {last.efficiency_with_setup:.0%} with set-up." if _has_notable_setup(last) else "."
    )
    if last.oversubscribed:
        return f"{text} There were more ranks than cores, so this shows the scheduler."
    if _limit(last):
        text += f" The phase that loses most is {_limit(last)}."
    doubts = [f"{counted(p.ranks, 'rank')}: {', '.join(p.marks)}" for p in (first, last) if p.marks]
    return f"{text} Mind the marks ({'; '.join(doubts)})." if doubts else text


def _chart(kind: str, lines: list[ChartLine]) -> LineChart:
    ticks = {float(count): str(count) for line in lines for count in line.values["ranks"]}
    return LineChart(
        f"{kind}-scaling",
        f"{kind.capitalize()} scaling",
        {"ranks": Axis("ranks", log=True, ticks=ticks)},
        {
            "seconds": Axis("time of a round", log=True, unit="s", guide="ideal"),
            "speed_up": Axis("speed-up", log=True, guide="ideal"),
            "efficiency": Axis("efficiency, %", guide="ideal"),
        },
        lines,
        "Bands span the repeats. A hollow marker had more ranks than cores, or busy ones.",
    )


def _line(curve: ScalingCurve, colour: str, style: int) -> ChartLine:
    ranks = curve.column("ranks")

    def heights(name: str) -> dict[str, Array]:
        """On each axis, of a round that takes the seconds in this column."""
        seconds = curve.column(name)
        share, growth = curve.column("ideal") / seconds, ranks / ranks[0]
        return {"seconds": seconds, "speed_up": share * growth, "efficiency": 100 * share}

    fastest, slowest = heights("fastest_seconds"), heights("slowest_seconds")
    return ChartLine(
        curve.label,
        colour,
        {"ranks": ranks, **heights("seconds")},
        bands={name: tuple(np.sort([fastest[name], slowest[name]], axis=0)) for name in fastest},
        guides=heights("ideal"),
        style=style,
        hollow=list(map(_shows_scheduler, curve.points)),
        variants=curve.labels,
        variants_by_point=[point.labels for point in curve.points],
    )


def _phases(kind: str, curves: list[ScalingCurve]) -> BarChart:
    rows = [_PointRow(curve, point) for curve in curves for point in curve.points]
    names = [
        (f"{curve.label}: " if len(curves) > 1 else "") + counted(point.ranks, "rank")
        for curve, point in rows
    ]
    seconds = np.transpose([point.phase_seconds for _, point in rows])
    return BarChart(
        f"{kind}-scaling-phases",
        f"{kind.capitalize()} scaling: the server's mean round, by phase",
        Axis("time of a round", unit="s"),
        names,
        [
            BarLayer(phase, colours.OF_PHASES[phase], values)
            for phase, values in zip(PHASES, seconds, strict=True)
            if values.any()
        ],
        [point.labels for _, point in rows],
    )
