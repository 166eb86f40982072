"""What scaling adds to a report."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from detmpi.core.formatting import duration
from detmpi.report.analysis import scaling
from detmpi.report.analysis.comparison import Contest
from detmpi.report.part import Facts, Part, View
from detmpi.report.render.chart import Axis, Bars, Layer, Line, Lines
from detmpi.report.render.table import Column, Table
from detmpi.report.render.timings import PHASE_LOOKS

_COLUMNS = (
    Column("kind", itemgetter("kind")),
    Column("method", itemgetter("label")),
    Column("marks", lambda point: "oversubscribed" * point["oversubscribed"]),
    Column(
        "limited by",
        lambda point: _limit(point) or "-",
        meaning="the server's phase that most exceeds its ideal, and its share of the time lost",
    ),
    Column("ranks", itemgetter("ranks"), "{:,}".format),
    Column("nodes", itemgetter("nodes"), "{:,}".format),
    Column("round", itemgetter("seconds"), duration, "the median round of the median repeat"),
    Column("repeats", itemgetter("repeats"), "{:,}".format),
    Column(
        "spread",
        lambda point: _spread(point),
        "{:.0%}".format,
        "the slowest repeat less the fastest, over the median one",
    ),
    Column("speed-up", itemgetter("speed_up"), "{:.2f}".format, "in rows a second"),
    Column("efficiency", itemgetter("efficiency"), "{:.0%}".format, "speed-up over the ideal one"),
)
_NOTE = (
    "Speed-up and efficiency are against a curve's first row. Under weak scaling the ideal round "
    "stays as long, and the speed-up counts the added rows. Without --sync, uplink and downlink "
    "include waiting for the slowest rank."
)


class Scaling(Part):
    def of_report(self, contests: list[Contest]) -> Facts:
        return {"scaling": scaling.scaling(contests)}

    @staticmethod
    def headline(found: Facts) -> str | None:
        return _sentence(found["scaling"][0]) if found["scaling"] else None

    @staticmethod
    def report_views(found: Facts) -> Iterator[View]:
        points = [point for curve in found["scaling"] for point in _points(curve)]
        yield Table.of("Scaling", _COLUMNS, points, _NOTE)
        for kind in "strong", "weak":
            if curves := [curve for curve in found["scaling"] if curve["kind"] == kind]:
                yield _chart(kind, curves)
                yield _phases(kind, curves)


def _points(curve: Facts) -> list[Facts]:
    """A row for each number of ranks."""
    lists = {name: v for name, v in curve.items() if isinstance(v, list | np.ndarray)}
    lists["entries"] = lists.pop("entries_by_ranks")
    return [
        curve | {name: values[size] for name, values in lists.items()}
        for size in range(len(curve["ranks"]))
    ]


def _limit(point: Facts) -> str | None:
    phase = point["limiting_phase"]
    return phase and f"{phase} ({point['limiting_share']:.0%})"


def _spread(point: Facts) -> float | None:
    width = point["slowest_seconds"] - point["fastest_seconds"]
    return width / point["seconds"] if point["repeats"] > 1 else None


def _sentence(curve: Facts) -> str:
    """A summary of the curve, up to the most ranks that had a core each."""
    first, *others = _points(curve)
    last = max(others, key=lambda point: (not point["oversubscribed"], point["ranks"]))
    text = (
        f"{curve['kind'].capitalize()} scaling of {curve['label']}: from {first['ranks']:,} to "
        f"{last['ranks']:,} ranks a round goes from {duration(first['seconds'])} to "
        f"{duration(last['seconds'])}, a speed-up of {last['speed_up']:.2f} and an efficiency of "
        f"{last['efficiency']:.0%}."
    )
    if last["oversubscribed"]:
        return f"{text} There were more ranks than cores, so this shows the scheduler."
    return f"{text} The phase that loses most is {_limit(last)}." if _limit(last) else text


def _chart(kind: str, curves: list[Facts]) -> Lines:
    ticks = {float(count): str(count) for curve in curves for count in curve["ranks"]}
    return Lines(
        f"{kind}-scaling",
        f"{kind.capitalize()} scaling",
        {"ranks": Axis("ranks", log=True, ticks=ticks)},
        {
            "seconds": Axis("time of a round", log=True, unit="s", guide="ideal"),
            "speed_up": Axis("speed-up", log=True, guide="ideal"),
            "efficiency": Axis("efficiency, %", guide="ideal"),
        },
        [_line(curve, variant) for variant, curve in enumerate(curves)],
        "Bands span the repeats. A hollow marker had more ranks than cores.",
    )


def _line(curve: Facts, variant: int) -> Line:
    def measures(seconds: str) -> Facts:
        share = curve["ideal"] / curve[seconds]
        growth = curve["ranks"] / curve["ranks"][0]
        return {"seconds": curve[seconds], "speed_up": share * growth, "efficiency": 100 * share}

    ends = measures("fastest_seconds"), measures("slowest_seconds")
    return Line(
        curve["label"],
        curve["colour"],
        {"ranks": curve["ranks"], **measures("seconds")},
        bands={name: tuple(np.sort([end[name] for end in ends], axis=0)) for name in ends[0]},
        guides=measures("ideal"),
        variant=variant,
        hollow=curve["oversubscribed"],
        entries=curve["entries"],
        entries_by_point=curve["entries_by_ranks"],
    )


def _phases(kind: str, curves: list[Facts]) -> Bars:
    rows = [
        f"{curve['label']}: " * (len(curves) > 1) + f"{count:,} {'ranks' if count > 1 else 'rank'}"
        for curve in curves
        for count in curve["ranks"]
    ]
    layers = [
        Layer(phase, colour, np.concatenate([curve["phase_seconds"][phase] for curve in curves]))
        for phase, (colour, _) in PHASE_LOOKS.items()
    ]
    return Bars(
        f"{kind}-scaling-phases",
        f"{kind.capitalize()} scaling: the server's mean round, by phase",
        Axis("time of a round", unit="s"),
        rows,
        [layer for layer in layers if np.any(layer.values)],
        [labels for curve in curves for labels in curve["entries_by_ranks"]],
    )
