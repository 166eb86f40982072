"""Scaling curves as a sentence, a table and charts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detmpi.core.arrays import Array
from detmpi.core.formatting import counted, duration
from detmpi.core.phases import PHASES
from detmpi.report.analysis.report import Report
from detmpi.report.analysis.scaling import ScalingCurve, ScalingPoint
from detmpi.report.render import colours
from detmpi.report.render.chart import Axis, BarChart, BarLayer, ChartLine, LineChart, View
from detmpi.report.render.table import TableColumn, TextTable


class _PointRow(NamedTuple):
    curve: ScalingCurve
    point: ScalingPoint


# fmt: off
_COLUMNS: list[TableColumn[_PointRow]] = [
    TableColumn("kind", lambda row: row.curve.kind),
    TableColumn("method", lambda row: row.curve.label),
    TableColumn("marks", lambda row: "oversubscribed" if row.point.oversubscribed else ""),
    TableColumn(
        "limited by", lambda row: _limit(row.point) or "-",
        meaning="the server's phase that most exceeds its ideal, and its share of the time lost"),
    TableColumn("ranks", lambda row: row.point.ranks, "{:,}".format),
    TableColumn("nodes", lambda row: row.point.nodes, "{:,}".format),
    TableColumn(
        "round", lambda row: row.point.seconds, duration, "the median round of the median repeat"),
    TableColumn("repeats", lambda row: row.point.repeats, "{:,}".format),
    TableColumn(
        "spread", lambda row: _spread(row.point), "{:.0%}".format,
        "the slowest repeat less the fastest, over the median one"),
    TableColumn("speed-up", lambda row: row.point.speed_up, "{:.2f}".format, "in rows a second"),
    TableColumn(
        "efficiency", lambda row: row.point.efficiency, "{:.0%}".format,
        "speed-up over the ideal one"),
]
# fmt: on
_NOTE = (
    "Speed-up and efficiency are against a curve's first row. Under weak scaling the ideal round "
    "stays as long, and the speed-up counts the added rows. Without --sync, uplink and downlink "
    "include waiting for the slowest rank."
)


def views(report: Report) -> Iterator[View]:
    if rows := [_PointRow(curve, point) for curve in report.scaling for point in curve.points]:
        yield TextTable.of("Scaling", _COLUMNS, rows, _NOTE, about=lambda row: row.point.labels)
    colour = colours.of(report.comparisons)
    for kind in "strong", "weak":
        if curves := [curve for curve in report.scaling if curve.kind == kind]:
            lines = [_line(curve, colour[curve.variant], n) for n, curve in enumerate(curves)]
            yield _chart(kind, lines)
            yield _phases(kind, curves)


def _limit(point: ScalingPoint) -> str | None:
    return point.limiting_phase and f"{point.limiting_phase} ({point.limiting_share:.0%})"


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
        f"{last.efficiency:.0%}."
    )
    if last.oversubscribed:
        return f"{text} There were more ranks than cores, so this shows the scheduler."
    return f"{text} The phase that loses most is {_limit(last)}." if _limit(last) else text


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
        "Bands span the repeats. A hollow marker had more ranks than cores.",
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
        hollow=[point.oversubscribed for point in curve.points],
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
