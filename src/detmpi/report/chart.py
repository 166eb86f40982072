"""A chart as data. drawing.py draws it with matplotlib, and charts.js with plotly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from detmpi.arrays import Array

Numbers = Sequence[float] | Array
Span = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    title: str
    log: bool = False
    unit: str = ""  # "B" or "s": ticks then read 10 kB or 2 ms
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

    def limits(self, y: str, x: str) -> tuple[Span, Span] | None:
        """The y and x ranges of the lines that are not off scale. charts.js has the same rule."""
        up, across = self.y[y], self.x[x]
        floor = -np.inf if up.floor is None else up.floor
        heights, places = [] if up.target is None else [up.target], []
        for line in self.having(y, x):
            if not line.off_scale:
                values, spots = (np.asarray(line.values[name], float) for name in (y, x))
                above = np.flatnonzero(values >= floor)
                end = len(values) if len(line.hollow) else above[-1] + 2 if len(above) else 0
                heights += [*values[:end], *line.guides.get(y, [])[:end]]
                places += list(spots[:end])
        ceiling = np.inf if up.ceiling is None else up.ceiling
        spans = _span(np.clip(heights, floor, ceiling), up.log), _span(places, across.log)
        return (spans[0], spans[1]) if spans[0] and spans[1] else None


def _span(values: Numbers, log: bool) -> Span | None:
    """The range of the finite values, with a margin at both ends."""
    with np.errstate(all="ignore"):
        scaled = np.log10(values) if log else np.asarray(values, float)
    if not len(scaled := scaled[np.isfinite(scaled)]):
        return None
    margin = 0.04 * (np.ptp(scaled) or max(abs(scaled[0]), 1))
    low, high = scaled.min() - margin, scaled.max() + margin
    return (10**low, 10**high) if log else (low, high)


@dataclass(frozen=True)
class Layer:
    label: str
    colour: str
    values: Numbers  # one for each row


@dataclass(frozen=True)
class Bars:
    """Stacked, lying bars. A row that is named as an entry follows the page's selection."""

    name: str
    title: str
    x: Axis
    rows: Sequence[str]
    layers: Sequence[Layer]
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
