"""Figures for a paper."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detmpi.report import convergence as race
from detmpi.report import drawing, parts
from detmpi.report.chart import Bars, Heat, Lines
from detmpi.report.contests import Contest
from detmpi.report.findings import Findings
from detmpi.report.part import View

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", name.replace("λ", "reg")).strip("-.")[:80]


def save(figure: Figure, kind: str, file: BinaryIO) -> None:
    with rc_context(_STYLE):
        figure.savefig(file, format=kind, dpi=150, bbox_inches="tight")


def _panels(rows: int, columns: int, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.2 * columns, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


@rc_context(_STYLE)
def convergence(
    contests: Sequence[Contest], views: Sequence[tuple[str, str]], log_x: bool = False
) -> Figure:
    """A panel for each contest and each (measure, axis), with one legend for all."""
    count = len(contests) * len(views)
    columns = min(count, 3 if len(views) in (1, 3) else 2)
    figure, panels = _panels(-(-count // columns), columns)
    for contest in contests:
        chart = race.chart(contest)
        if log_x:
            chart = replace(chart, x={n: replace(axis, log=True) for n, axis in chart.x.items()})
        for measure, axis in views:
            axes = panels.pop(0)
            if measure in chart.y:
                drawing.lines(axes, chart, measure, axis)
            axes.set_title(drawing.text(contest.title))
    for unused in panels:
        unused.remove()
    return _with_legend(figure)


def _with_legend(figure: Figure) -> Figure:
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    if legend:
        figure.legend(list(legend.values()), list(legend), loc="upper left", bbox_to_anchor=(1, 1))
    return figure


@rc_context(_STYLE)
def _single(chart: Lines | Bars | Heat, *pair: str) -> Figure:
    figure, [axes] = _panels(1, 1, 1 + 0.22 * len(chart.rows) if isinstance(chart, Bars) else 2.9)
    if isinstance(chart, Lines):
        drawing.lines(axes, chart, *pair)
    elif isinstance(chart, Bars):
        drawing.bars(axes, chart)
    else:
        drawing.heat(axes, chart)
    axes.set_title(drawing.text(chart.title))
    return _with_legend(figure)


def of_views(views: Iterable[View], stem: str = "") -> Iterator[tuple[str, Figure]]:
    """The first pair of a chart's axes has the chart's own name, if it has one."""
    done = set()
    for view in views:
        if isinstance(view, Lines):
            for y, x in ((y, x) for y in view.y for x in view.x if view.having(y, x)):
                first = view.name and view.name not in done
                done.add(view.name)
                name = view.name if first else f"{view.name}-{y}-by-{x}".lstrip("-")
                yield stem + name, _single(view, y, x)
        elif isinstance(view, Bars | Heat) and view.name not in done:
            done.add(view.name)
            yield stem + view.name, _single(view)


def scaling_figures(found: Findings) -> Iterator[tuple[str, Figure]]:
    """The charts that span contests."""
    return of_views(parts.report_views(found))


def every_figure(found: Findings, contests: list[Contest]) -> Iterator[tuple[str, Figure]]:
    for number, (contest, facts) in enumerate(zip(contests, found["contests"], strict=True), 1):
        stem = f"{number}-{slug(contest.title)}-" * (len(contests) > 1)
        own = replace(race.chart(contest), title=contest.title)
        yield from of_views([own, *parts.contest_views(contest, facts, found)], stem)
    yield from scaling_figures(found)
