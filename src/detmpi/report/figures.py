"""Figures for a paper."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detmpi.report.contests import AXES, MEASURES, Contest, Entry
from detmpi.report.findings import Findings
from detmpi.report.timing_views import heat_map
from detmpi.store.layout import PHASES

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_DASHES = "-", "--", "-.", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1))
_MARKERS = None, "o", "s", "^", "v", "D"
_PHASE_COLOURS = "#2f6f4f", "#8fc7a3", "#d8b365", "#5e4fa2", "#c9c9c9"


def _text(name: str) -> str:
    """Matplotlib reads mathematics between dollars, and hides a label that starts with _."""
    return re.sub("^_", " _", name.replace("$", r"\$"))


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", name.replace("λ", "reg")).strip("-.")[:80]


def save(figure: Figure, kind: str, file: BinaryIO) -> None:
    with rc_context(_STYLE):
        figure.savefig(file, format=kind, dpi=150, bbox_inches="tight")


def _panels(rows: int, columns: int, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.2 * columns, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def _lines(axes: Axes, entries: list[Entry], lowest: float, measure: str, axis: str) -> None:
    for entry in entries:
        curves = entry.curves(400, lowest)
        if measure not in curves:
            continue
        x, (y, *band) = curves[axis], curves[measure]
        crowded = " (oversubscribed)" * (axis == "seconds" and "oversubscribed" in entry.marks())
        marker, dash = divmod(entry.variant, len(_DASHES))
        style: Any = {"linestyle": _DASHES[dash], "marker": _MARKERS[marker % len(_MARKERS)]}
        label = _text(entry.marked_label() + crowded)
        axes.plot(x, y, color=entry.colour, lw=1.3, ms=3, markevery=0.15, label=label, **style)
        if band:
            axes.fill_between(x, band[0], band[1], color=entry.colour, alpha=0.15, lw=0)
        if measure == "g" and "bound" in curves:
            axes.plot(x, curves["bound"], color=entry.colour, lw=0.7, linestyle=":")
    if measure in ("g", "grad_norm2"):
        axes.set_yscale("log")
    axes.set(
        xlabel=AXES[axis], ylabel=MEASURES[measure] + " (dotted: proven bound)" * (measure == "g")
    )
    axes.grid(alpha=0.25, lw=0.5)


@rc_context(_STYLE)
def convergence(
    contests: Sequence[Contest], views: Sequence[tuple[str, str]], log_x: bool = False
) -> Figure:
    """A panel for each contest and each (measure, axis), with one legend for all."""
    count = len(contests) * len(views)
    columns = min(count, 3 if len(views) in (1, 3) else 2)
    figure, panels = _panels(-(-count // columns), columns)
    legend: dict[str, Any] = {}
    for contest in contests:
        for measure, axis in views:
            axes = panels.pop(0)
            _lines(axes, contest.entries, contest.lowest_loss(), measure, axis)
            axes.set_title(_text(contest.title))
            if log_x:
                axes.set_xscale("log", nonpositive="mask")
                axes.tick_params(axis="x", which="minor", labelbottom=False)
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
    for unused in panels:
        unused.remove()
    figure.legend(list(legend.values()), list(legend), loc="upper left", bbox_to_anchor=(1, 0.97))
    return figure


@rc_context(_STYLE)
def phases(contest: dict[str, Any]) -> Figure:
    entries = contest["entries"][::-1]
    figure, [axes] = _panels(1, 1, 1 + 0.22 * len(entries))
    left = np.zeros(len(entries))
    for phase, colour in zip(PHASES, _PHASE_COLOURS, strict=True):
        widths = np.array([1e6 * entry["phase_seconds"][phase] for entry in entries])
        axes.barh(range(len(entries)), widths, left=left, color=colour, label=phase)
        left += widths
    axes.set_yticks(range(len(entries)), [_text(entry["label"]) for entry in entries])
    axes.set(xlabel="µs a round, waiting included", title=_text(contest["title"]))
    figure.legend(loc="upper left", bbox_to_anchor=(1, 0.9))
    return figure


@rc_context(_STYLE)
def ranks(contest: Contest) -> Figure:
    heat = heat_map(contest, 10**6)
    figure, [axes] = _panels(1, 1)
    cells, count = heat["microseconds"], len(heat["hosts"])
    extent = heat["rounds"][0], heat["rounds"][-1] + 1, count - 0.5, -0.5
    highest = max(2 * np.median(cells), np.percentile(cells, 99))
    image = axes.imshow(
        cells, "OrRd", aspect="auto", extent=extent, vmin=0, vmax=highest, interpolation="nearest"
    )
    shown = heat["slow"][:8] or range(0, count, -(-count // 8))
    axes.set_yticks(shown, [_text(f"rank {rank}, {heat['hosts'][rank]}") for rank in shown])
    axes.set(xlabel="round", title=_text(heat["title"]))
    figure.colorbar(image, label="µs in gradients and compression")
    return figure


@rc_context(_STYLE)
def scaling(curves: list[dict[str, Any]]) -> Figure:
    figure, [axes] = _panels(1, 1)
    for curve in curves:
        x, y, colour = curve["ranks"], curve["seconds"], curve["colour"]
        axes.loglog(x, y, color=colour, label=_text(curve["label"]))
        axes.loglog(x, curve["ideal"], color=colour, lw=0.7, linestyle=":")
        faces = ["white" if crowded else colour for crowded in curve["oversubscribed"]]
        axes.scatter(x, y, 20, faces, edgecolors=colour, zorder=3)
    counts = sorted({count for curve in curves for count in curve["ranks"]})
    axes.set_xticks(counts, list(map(str, counts)))
    axes.set_xticks([], minor=True)
    title = f"{curves[0]['kind']} scaling (dotted: ideal; hollow: oversubscribed)"
    axes.set(xlabel="ranks", ylabel="seconds a round", title=title)
    figure.legend(loc="upper left", bbox_to_anchor=(1, 0.9))
    return figure


def scaling_figures(found: Findings) -> Iterator[tuple[str, Figure]]:
    for kind in "strong", "weak":
        if curves := [curve for curve in found["scaling"] if curve["kind"] == kind]:
            yield f"{kind}-scaling", scaling(curves)


def every_figure(found: Findings, contests: list[Contest]) -> Iterator[tuple[str, Figure]]:
    for number, (contest, facts) in enumerate(zip(contests, found["contests"], strict=True), 1):
        stem = f"{number}-{slug(contest.title)}-" * (len(contests) > 1)
        for measure in MEASURES:
            if any(measure in entry["last"] for entry in facts["entries"]):
                for axis in AXES:
                    yield f"{stem}{measure}-by-{axis}", convergence([contest], [(measure, axis)])
        yield f"{stem}phases", phases(facts)
        yield f"{stem}ranks", ranks(contest)
    yield from scaling_figures(found)
