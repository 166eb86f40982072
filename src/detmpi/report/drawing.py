"""Draw a chart on matplotlib's axes."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Ruler
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from detmpi.report.chart import Axis, Bars, Heat, Line, Lines

_DASHES = "-", (0, (4, 1.5)), "-.", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1))
_MARKERS = None, "o", "s", "^", "v", "D", "P", "X", "*", "<", ">", "p", "h"


def text(name: str) -> str:
    """Matplotlib reads mathematics between dollars, and hides a label that starts with _."""
    return re.sub("^_", " _", name.replace("$", r"\$"))


def lines(axes: Axes, chart: Lines, y: str, x: str) -> None:
    for line in chart.having(y, x):
        _line(axes, line, y, x)
    if chart.x[x].log:
        axes.set_xscale("log", nonpositive="mask")
    if chart.y[y].log:
        axes.set_yscale("log", nonpositive="mask")
    if any(y in line.guides for line in chart.having(y, x)):
        axes.plot([], [], color="#555555", lw=0.8, linestyle=":", label=chart.y[y].guide)
    _rule(axes.xaxis, chart.x[x])
    _rule(axes.yaxis, chart.y[y])
    axes.grid(alpha=0.25, lw=0.5)


def _line(axes: Axes, line: Line, y: str, x: str) -> None:
    across, up = line.values[x], line.values[y]
    marker, dash = divmod(line.variant, len(_DASHES))
    style: dict[str, Any] = {"linestyle": _DASHES[dash], "label": text(line.label)}
    if len(line.hollow):
        faces = ["white" if hollow else line.colour for hollow in line.hollow]
        axes.scatter(across, up, 16, faces, edgecolors=line.colour, zorder=3)
    else:
        style |= {"marker": _MARKERS[marker % len(_MARKERS)], "markevery": 1 + len(up) // 8}
    axes.plot(across, up, color=line.colour, lw=1.3, ms=3, **style)
    if y in line.bands:
        axes.fill_between(across, *line.bands[y], color=line.colour, alpha=0.15, lw=0)
    if y in line.guides:
        axes.plot(across, line.guides[y], color=line.colour, lw=0.8, linestyle=":")


def _rule(ruler: Ruler, axis: Axis) -> None:
    ruler.set_label_text(text(axis.title))
    if axis.ticks:
        ruler.set_ticks(list(axis.ticks), [text(name) for name in axis.ticks.values()])
        ruler.set_ticks([], minor=True)
        return
    if not axis.log and ruler.axis_name == "x":  # type: ignore[attr-defined]
        ruler.set_major_locator(MaxNLocator(4))
    if axis.unit:
        ruler.set_major_formatter(EngFormatter(axis.unit))
    ruler.set_minor_formatter(NullFormatter())


def bars(axes: Axes, chart: Bars) -> None:
    places, left = range(len(chart.rows)), np.zeros(len(chart.rows))
    for layer in chart.layers:
        axes.barh(places, layer.values, left=left, color=layer.colour, label=text(layer.label))
        left = left + layer.values
    axes.set_yticks(places, [text(row) for row in chart.rows])
    axes.set_ylim(len(chart.rows) - 0.5, -0.5)
    _rule(axes.xaxis, chart.x)


def heat(axes: Axes, chart: Heat) -> None:
    extent = chart.columns[0], chart.columns[-1] + 1, len(chart.rows) - 0.5, -0.5
    image = axes.imshow(chart.cells, "OrRd", aspect="auto", extent=extent, interpolation="nearest")
    image.set_clim(0, chart.highest)
    axes.set_yticks(list(chart.labelled), [text(name) for name in chart.labelled.values()])
    _rule(axes.xaxis, chart.x)
    axes.figure.colorbar(image, label=text(chart.scale))
