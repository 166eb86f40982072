"""A chart as data. drawing.py draws it with matplotlib, and charts.js with plotly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from detmpi.core.arrays import Array

Numbers = Sequence[float] | Array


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
class Line:
    """`values`, `bands` and `guides` are by the name of an axis. NaN leaves a gap."""

    label: str
    colour: str  # as #rrggbb
    values: Mapping[str, Numbers]
    bands: Mapping[str, tuple[Numbers, Numbers]] = field(default_factory=dict)  # lowest, highest
    guides: Mapping[str, Numbers] = field(default_factory=dict)  # a thin dotted companion
    variant: int = 0  # chooses dash and marker, to tell lines of one colour apart
    hollow: Sequence[bool] = ()  # if given, every point has a marker, which is hollow or filled
    off_scale: bool = False  # the axes do not follow it
    entries: Sequence[str] = ()  # labels of entries: the page shows it while one is selected
    entries_by_point: Sequence[Sequence[str]] = ()  # if its points belong to different ones


@dataclass(frozen=True)
class Lines:
    """The page offers a choice among several axes, and each pair of them is a figure."""

    name: str  # of its figure's file
    title: str
    x: Mapping[str, Axis]
    y: Mapping[str, Axis]
    lines: Sequence[Line]
    note: str = ""

    def having(self, y: str, x: str) -> list[Line]:
        return [line for line in self.lines if y in line.values and x in line.values]

    def in_view(self, y: str, x: str) -> Array:
        """The points (x, y) that the axes should hold. charts.js has the same rule."""
        up = self.y[y]
        floor = -np.inf if up.floor is None else up.floor
        ceiling = np.inf if up.ceiling is None else up.ceiling
        points: list[tuple[float, float]] = []
        for line in self.having(y, x):
            if not line.off_scale:
                values, spots = (np.asarray(line.values[name], float) for name in (y, x))
                above = np.flatnonzero(values >= floor)
                end = len(values) if len(line.hollow) else above[-1] + 2 if len(above) else 0
                for heights in values, line.guides.get(y, []):
                    points += zip(spots[:end], np.clip(heights[:end], floor, ceiling), strict=False)
        if points and up.target:
            points.append((points[0][0], up.target))
        found = np.reshape(points, (-1, 2))
        return found[np.isfinite(found).all(axis=1)]


@dataclass(frozen=True)
class Layer:
    label: str
    colour: str
    values: Numbers  # one for each row


@dataclass(frozen=True)
class Bars:
    """Stacked, lying bars."""

    name: str
    title: str
    x: Axis
    rows: Sequence[str]
    layers: Sequence[Layer]
    entries: Sequence[Sequence[str]]  # for each row, labels: it follows the page's selection
    note: str = ""


@dataclass(frozen=True)
class Heat:
    """Heat maps of one name are alternatives, best first.

    The figure is the first. The page shows the first whose entry is selected, and merges columns
    to stay small.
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
    entry: str = ""
    note: str = ""


Chart = Lines | Bars | Heat
