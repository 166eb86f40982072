"""The standings as figures, and as one page that needs nothing else."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from detmpi.report.render import colours, drawing, figures
from detmpi.report.render.chart import Axis, ChartLine, LineChart
from detmpi.suite import tables
from detmpi.suite.standings import WORST_RATIO, Standings

_TICKS = {float(ratio): f"{ratio}×" for ratio in (1, 3, 10, 30, WORST_RATIO)}
_MARKERS = "osD^vP<>Xph*"
_PROFILED = 8  # more lines cannot be told apart
_APART = 0.004  # between the profiles, which would hide each other where they are level


def _colours(standings: Standings) -> dict[str, str]:
    """By label. Entrants of one method share its colour."""
    methods = {label: entry.partition(",")[0] for label, entry in standings.entries.items()}
    colour = colours.of_methods(methods.values())
    return {label: colour[method] for label, method in methods.items()}


def _profiled(standings: Standings) -> list[str]:
    """The leaders by bytes. Up to half of the places are kept for the user's best."""
    ranked = [label for label in standings.ranked() if not standings.is_caught(label)]
    own = [label for label in ranked if label in standings.own][: _PROFILED // 2]
    return sorted([*dict.fromkeys(own + ranked)][:_PROFILED], key=ranked.index)


def profile(standings: Standings, measure: str) -> LineChart:
    """For each τ, the share of workloads on which an entrant costs at most τ times the least."""
    colour, lines = _colours(standings), []
    for place, label in enumerate(_profiled(standings)):
        ratios = np.sort(standings.ratios(label, measure))
        steps = np.concatenate([[1], ratios[ratios <= WORST_RATIO], [WORST_RATIO]])
        shares = np.searchsorted(ratios, steps[:-1], side="right") / len(ratios)
        values = {"ratio": steps.repeat(2)[1:-1], "share": shares.repeat(2)}
        lines.append(ChartLine(standings.marked(label), colour[label], values, style=place % 5))
    name = f"modelled seconds, {measure}" if measure in standings.networks else measure
    x = Axis("cost over the least", log=True, ticks=_TICKS)
    return LineChart(measure, name, {"ratio": x}, {"share": Axis("share of workloads")}, lines)


@rc_context(figures.STYLE)
def profiles(standings: Standings, measures: Sequence[str]) -> Figure:
    columns = min(len(measures), 3)
    rows = ceil(len(measures) / columns)
    figure, places = figures.empty_figure(rows, columns, figures.COLUMN_INCHES, 2.4)
    for measure in measures:
        axes, chart = places.pop(0), profile(standings, measure)
        lines = [
            replace(
                line,
                values={**line.values, "share": np.multiply(line.values["share"], 1 - _APART * n)},
            )
            for n, line in enumerate(chart.lines)
        ]
        drawing.lines(axes, replace(chart, lines=lines), "share", "ratio")
        axes.set(
            title=drawing.escape(chart.title),
            xlim=(1, WORST_RATIO),
            ylim=(0, 1.02),
        )
    for unused in places:
        unused.remove()
    return figures.with_legend(figure)


@rc_context(figures.STYLE)
def ratios(standings: Standings) -> Figure:
    """A row for each entrant, with a mark for its bytes over the least on each workload."""
    labels = standings.ranked()
    figure, [axes] = figures.empty_figure(1, 1, 2 * figures.COLUMN_INCHES, 0.6 + 0.19 * len(labels))
    table = np.array([standings.ratios(label, "bytes") for label in labels])
    for n, (workload, found) in enumerate(zip(standings.workloads, table.T, strict=True)):
        share = n / len(standings.workloads)  # misses stand side by side
        x = np.where(np.isinf(found), 1.5 * WORST_RATIO * 2**share, found.clip(max=WORST_RATIO))
        style: dict[str, Any] = {
            "marker": _MARKERS[n % len(_MARKERS)],
            "label": drawing.escape(workload),
        }
        axes.plot(x, range(len(labels)), linestyle="", markersize=4, alpha=0.85, **style)
    ticks = _TICKS | {WORST_RATIO: f"≥{WORST_RATIO}×", 2.05 * WORST_RATIO: "no result"}
    axes.set(xscale="log", xlim=(0.92, 3.1 * WORST_RATIO), ylim=(len(labels) - 0.5, -0.5))
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xticks([], minor=True)
    names = [standings.marked(n) + " (caught)" * standings.is_caught(n) for n in labels]
    axes.set_yticks(range(len(labels)), [drawing.escape(fill(name, 40)) for name in names])
    axes.axvspan(1.35 * WORST_RATIO, 3.1 * WORST_RATIO, color="#eeeeee", linewidth=0, zorder=0)
    note = tables.settings_note(standings)
    axes.set_xlabel(f"a client's bytes, over the least on that workload\n{note}".strip())
    axes.grid(axis="y", alpha=0.25, lw=0.5)
    return figures.with_legend(figure)


def frontier(standings: Standings, workload: str) -> LineChart:
    """A line for each entrant, through the ends of its settings' runs."""
    colour, lines = _colours(standings), []
    for place, label in enumerate(standings.ranked()):
        own = standings.frontiers[workload].get(label, ())
        if points := sorted((p for p in own if p.loss < np.inf), key=lambda point: point.bytes):
            values = {"bytes": [p.bytes for p in points], "loss": [p.loss for p in points]}
            band = [min(p.losses) for p in points], [max(p.losses) for p in points]
            style = drawing.DASH_COUNT * (1 + place % 12)  # solid, with a marker of its own
            name, shade = standings.marked(label), colour[label]
            lines.append(ChartLine(name, shade, values, {"loss": band}, style=style))
    x = Axis("a client's bytes", log=True, unit="B")
    y = Axis("last test loss", target=standings.target(workload))
    return LineChart(workload, workload, {"bytes": x}, {"loss": y}, lines)


@rc_context(figures.STYLE)
def frontiers(standings: Standings) -> Figure:
    columns = min(len(standings.frontiers), 2)
    rows = ceil(len(standings.frontiers) / columns)
    figure, places = figures.empty_figure(rows, columns, 1.3 * figures.COLUMN_INCHES, 3)
    for workload in standings.frontiers:
        drawing.lines(axes := places.pop(0), frontier(standings, workload), "loss", "bytes")
        axes.set_title(drawing.escape(workload))
    for unused in places:
        unused.remove()
    return figures.with_legend(figure)


def frontiers_svg(standings: Standings) -> str:
    return _svg(frontiers(standings)).decode()


def _svg(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figures.save(figure, "svg", picture)
    return picture.getvalue()


def _embedded(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(_svg(figure)).decode()}"


def page(standings: Standings) -> str:
    folders = Path(__file__).parent, Path(figures.__file__).with_name("web")
    templates = Environment(
        loader=FileSystemLoader(folders), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("standings.html").render(
        title=tables.title(standings),
        version=standings.detmpi_version,
        scores=tables.scores(standings),
        frontiers=standings.frontiers and _embedded(frontiers(standings)),
        ratios=_embedded(ratios(standings)),
        profiles=_embedded(profiles(standings, standings.measures)),
        tables=[
            tables.overview(standings),
            *(tables.frontier(standings, name) for name in standings.frontiers),
            *(tables.costs(standings, name) for name in standings.workloads),
            tables.entries(standings),
        ],
    )
