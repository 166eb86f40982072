"""Figures for a paper: as wide as one of two columns, with the legend below."""

from __future__ import annotations

import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detmpi.core.errors import InputError
from detmpi.report import parts
from detmpi.report.analysis.comparison import MOST_LINES, Contest
from detmpi.report.analysis.report import Findings
from detmpi.report.part import View
from detmpi.report.render import convergence as race
from detmpi.report.render import drawing, sweeps
from detmpi.report.render.chart import Bars, Chart, Heat, Lines

COLUMN_INCHES = 3.25
_STYLE: Any = {
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.6,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_LETTERS_AN_INCH = 16


@dataclass(frozen=True)
class Wishes:
    width: float = COLUMN_INCHES
    views: Sequence[tuple[str, str]] = ()  # (measure, axis), in place of every figure
    names: Mapping[str, str] = field(default_factory=dict)  # in place of labels
    all_runs: bool = False  # even of a large sweep


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", name.replace("λ", "reg")).strip("-.")[:80]


def save(figure: Figure, kind: str, file: BinaryIO) -> None:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure.savefig(file, format=kind, dpi=250)


def _panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, max(int(_LETTERS_AN_INCH * inches), 10))


def _with_legend(figure: Figure) -> Figure:
    """Add a legend in as many columns as fit. The figure grows, so the panels keep their size."""
    width = figure.get_figwidth()
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            legend.setdefault(_wrapped(label, width - 0.4), handle)
    for columns in range(min(len(legend), int(width * 1.3)), 0, -1):
        box = figure.legend(legend.values(), legend, loc="outside lower center", ncols=columns)
        with warnings.catch_warnings(action="ignore"):
            needed = box.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
        if needed.width <= width - 0.05 or columns == 1:
            figure.set_figheight(figure.get_figheight() + needed.height)
            break
        box.remove()
    return figure


@rc_context(_STYLE)
def convergence(
    contests: Sequence[Contest], views: Sequence[tuple[str, str]], log_x: bool
) -> Figure:
    """A panel for each contest and each (measure, axis), with one legend for all."""
    count = len(contests) * len(views)
    columns = min(count, 3 if len(views) in (1, 3) else 2)
    figure, panels = _panels(-(-count // columns), columns, COLUMN_INCHES, 2.4)
    for contest in contests:
        chart = race.chart(contest, entries=contest.entries)
        if log_x:
            chart = replace(chart, x={n: replace(axis, log=True) for n, axis in chart.x.items()})
        for measure, axis in views:
            axes = panels.pop(0)
            if chart.having(measure, axis):
                drawing.lines(axes, chart, measure, axis)
            axes.set_title(drawing.text(_wrapped(contest.title, COLUMN_INCHES - 0.5)))
    for unused in panels:
        unused.remove()
    return _with_legend(figure)


@rc_context(_STYLE)
def _single(chart: Chart, wishes: Wishes, *pair: str) -> Figure:
    title, height = _wrapped(chart.title, wishes.width), 0.68 * wishes.width
    if isinstance(chart, Bars):
        rows = [_wrapped(wishes.names.get(row, row), wishes.width / 2) for row in chart.rows]
        height = 0.7 + 0.15 * len(rows) * max(row.count("\n") + 1 for row in rows)
        chart = replace(chart, rows=rows)
    figure, [axes] = _panels(1, 1, wishes.width, height + 0.12 * title.count("\n"))
    if isinstance(chart, Lines):
        y, x = pair
        drawing.lines(axes, chart, y, x, {n: drawing.text(t) for n, t in wishes.names.items()})
    elif isinstance(chart, Bars):
        drawing.bars(axes, chart)
    else:
        drawing.heat(axes, chart)
    figure.suptitle(drawing.text(title), fontsize="medium")
    return _with_legend(figure)


def _of_views(views: Iterable[View], wishes: Wishes) -> Iterator[tuple[str, Figure]]:
    """The first pair of a chart's axes has the chart's own name, if it has one."""
    done = set()
    for view in views:
        if isinstance(view, Lines):
            for y, x in ((y, x) for y in view.y for x in view.x if view.having(y, x)):
                first = view.name and view.name not in done
                done.add(view.name)
                name = view.name if first else f"{view.name}-{y}-by-{x}".lstrip("-")
                yield name, _single(view, wishes, y, x)
        elif isinstance(view, Bars | Heat) and view.name not in done:
            done.add(view.name)
            yield view.name, _single(view, wishes)


def scaling_figures(
    found: Findings, contests: Sequence[Contest] = (), wishes: Wishes | None = None
) -> Iterator[tuple[str, Figure]]:
    """The charts that span contests."""
    first, last = parts.report_views(found, list(contests))
    return _of_views(
        [*first, *last, *map(_headline_cost, sweeps.across(contests))], wishes or Wishes()
    )


def _headline_cost(sweep: Lines) -> Lines:
    return replace(sweep, y=dict([next(iter(sweep.y.items()))]))


def _narrowed(view: View, labels: set[str]) -> View:
    """The part of a view that the page shows while these entries are selected."""
    if isinstance(view, Lines):
        kept = [line for line in view.lines if not line.entries or labels & set(line.entries)]
        return replace(view, lines=kept)
    if isinstance(view, Bars):
        rows = [n for n, about in enumerate(view.entries) if labels & set(about)]
        layers = [replace(layer, values=[layer.values[n] for n in rows]) for layer in view.layers]
        about = [view.entries[n] for n in rows]
        return replace(view, rows=[view.rows[n] for n in rows], layers=layers, entries=about)
    return view


def every_figure(
    found: Findings, contests: list[Contest], wishes: Wishes
) -> Iterator[tuple[str, Figure]]:
    for number, (contest, facts) in enumerate(zip(contests, found["contests"], strict=True), 1):
        stem = f"{number}-{slug(contest.title)}-" * (len(contests) > 1)
        entries, title = contest.entries, contest.title
        if len(entries) > MOST_LINES and not wishes.all_runs:
            entries, title = contest.best_of_each_method(), f"{title}: the best run of each method"
        chart = replace(race.chart(contest, entries=entries), title=title)
        if missing := [f"{y} by {x}" for y, x in wishes.views if not chart.having(y, x)]:
            raise InputError(f"the runs on {contest.title} hold no {missing[0]}")
        views: list[View] = [
            replace(chart, y={y: chart.y[y]}, x={x: chart.x[x]}) for y, x in wishes.views
        ]
        if not views:
            views = [chart, *map(_headline_cost, sweeps.within(contest))]
            views += parts.contest_views(contest, facts, found)
        labels = {entry.label for entry in entries}
        for name, figure in _of_views([_narrowed(view, labels) for view in views], wishes):
            yield stem + name, figure
    if not wishes.views:
        yield from scaling_figures(found, contests, wishes)
