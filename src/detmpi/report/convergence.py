"""The chart of the race: a measure of progress against what it has cost."""

from dataclasses import replace

from detmpi.report.chart import Axis, Line, Lines
from detmpi.report.contests import AXES, MEASURES, Contest, Entry


def chart(contest: Contest, points: int = 400) -> Lines:
    lines = [_line(entry, points, contest.lowest_loss()) for entry in contest.ranked()]
    y = {
        name: Axis(title, log=name in ("g", "grad_norm2"))
        for name, title in MEASURES.items()
        if any(name in line.values for line in lines)
    }
    y["g"] = replace(y["g"], guide="proven bound")
    note = (
        "Lines are medians and bands the range of the repeats. The bound on G takes the lowest "
        "loss seen for the minimum."
    )
    return Lines("", "Convergence", {n: Axis(title) for n, title in AXES.items()}, y, lines, note)


def _line(entry: Entry, points: int, lowest_loss: float) -> Line:
    curves = entry.curves(points, lowest_loss)
    measured = {name: curves[name] for name in MEASURES if name in curves}
    return Line(
        entry.marked_label(),
        entry.colour,
        {name: curves[name] for name in AXES} | {name: c[0] for name, c in measured.items()},
        bands={name: (c[1], c[2]) for name, c in measured.items() if len(c) > 1},
        guides={"g": curves["bound"]} if "bound" in curves else {},
        variant=entry.variant,
        entries=[entry.label],
    )
