"""A chart as data. drawing.py draws it with matplotlib, and web/charts.js with plotly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from detmpi.core.arrays import Array
from detmpi.report.render.table import Note, TextTable

Numbers = Sequence[float] | Array
MOST_LINES = 12  # of more variants, a chart first shows only the best of each method


@dataclass(frozen=True)
class Axis:
    title: str
    log: bool = False
    unit: str = ""  # "B", "bit/s" or "s": ticks then read 10 kB or 2 ms
    ticks: Mapping[float, str] = field(default_factory=dict)  # in place of automatic ones
    guide: str = ""  # what the lines' guides on this axis are, such as "ideal"
    target: float | None = None  # drawn as a level line
    floor: float | None = None  # the axis gives no room to what lies below,
    ceiling: float | None = None  # or above
    meaning: str = ""  # the page explains the title with it


@dataclass(frozen=True)
class ChartLine:
    """`values`, `bands` and `guides` are by the name of an axis. NaN leaves a gap."""

    label: str
    colour: str  # as #rrggbb
    values: Mapping[str, Numbers]
    bands: Mapping[str, tuple[Numbers, Numbers]] = field(default_factory=dict)  # lowest, highest
    guides: Mapping[str, Numbers] = field(default_factory=dict)  # a thin dotted companion
    style: int = 0  # chooses dash and marker, to tell lines of one colour apart
    hollow: Sequence[bool] = ()  # if given, every point has a marker, which is hollow or filled
    off_scale: bool = False  # the axes do not follow it
    variants: Sequence[str] = ()  # labels: the page shows it while one of them is selected
    variants_by_point: Sequence[Sequence[str]] = ()  # if its points belong to different variants


@dataclass(frozen=True)
class LineChart:
    """The page offers a choice among several axes, and each pair of them is a figure."""

    name: str  # of its figure's file
    title: str
    x: Mapping[str, Axis]
    y: Mapping[str, Axis]
    lines: Sequence[ChartLine]
    note: str = ""

    def having(self, y: str, x: str) -> list[ChartLine]:
        return [line for line in self.lines if y in line.values and x in line.values]

    def in_view(self, y: str, x: str) -> Array:
        """The points (x, y) that the axes should hold. charts.js has the same rule."""
        y_axis = self.y[y]
        floor = -np.inf if y_axis.floor is None else y_axis.floor
        ceiling = np.inf if y_axis.ceiling is None else y_axis.ceiling
        points: list[tuple[float, float]] = []
        for line in self.having(y, x):
            if line.off_scale:
                continue
            xs, ys = np.asarray(line.values[x], float), np.asarray(line.values[y], float)
            end = len(ys)
            if not len(line.hollow):  # a curve ends one point after it has sunk below the floor
                above = np.flatnonzero(ys >= floor)
                end = above[-1] + 2 if len(above) else 0
            for heights in ys, line.guides.get(y, []):
                points += zip(xs[:end], np.clip(heights[:end], floor, ceiling), strict=False)
        if points and y_axis.target:
            points.append((points[0][0], y_axis.target))
        found = np.reshape(points, (-1, 2))
        return found[np.isfinite(found).all(axis=1)]


@dataclass(frozen=True)
class BarLayer:
    label: str
    colour: str
    values: Numbers  # one for each row


@dataclass(frozen=True)
class BarChart:
    """Stacked horizontal bars."""

    name: str
    title: str
    x: Axis
    rows: Sequence[str]
    layers: Sequence[BarLayer]
    variants: Sequence[Sequence[str]]  # for each row, the labels of the variants that it is about
    note: str = ""


@dataclass(frozen=True)
class HeatMap:
    """A comparison has several, the most telling first.

    --figures draws the first, and the page shows the first whose variant is selected.
    """

    name: str
    title: str
    x: Axis
    columns: Numbers  # where each starts
    rows: Sequence[str]
    cells: Array  # [rows, columns]
    scale: str  # what a cell holds, with its unit
    highest: float  # the value of the darkest colour
    labelled: Mapping[int, str]  # the few rows that are named on the axis
    variant: str = ""
    note: str = ""


Chart = LineChart | BarChart | HeatMap
# The page shows all of them, the terminal tables and notes, and --figures the charts.
View = TextTable | Note | Chart
