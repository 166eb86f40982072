"""The convergence chart: a measure of progress against what it has cost."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.methods.catalogue import is_bounded
from detmpi.report.analysis import remarks as marks
from detmpi.report.analysis.comparison import AXES, MEASURES, Contest, Entry
from detmpi.report.analysis.curves import SCORE, Track, thinned
from detmpi.report.render import ranking
from detmpi.report.render.chart import Axis, Line, Lines

_X = {name: Axis(title) for name, title in AXES.items()}
_X["client_bytes"] = replace(
    _X["client_bytes"], log=True, unit="B", meaning=ranking.COSTS["client_bytes"].meaning
)
_X["uplink_bytes"] = replace(_X["uplink_bytes"], unit="B")
_X["seconds"] = replace(_X["seconds"], unit="s", meaning=ranking.COSTS["seconds"].meaning)
_G = (
    "the mean of ‖∇f‖² over the rounds so far, in the norm of the method's step D and divided by "
    "the geometric mean of D's eigenvalues. The theorems bound it, here with the least loss seen "
    "for the minimum. Its norm differs between methods"
)
_GAP = "(f − f*)/(f(x⁰) − f*), where f* is the minimum if known, or else the least loss of any run"


def chart(contest: Contest, points: int = 400, entries: Sequence[Entry] = ()) -> Lines:
    entries = entries or contest.ranked()
    unused = {SCORE} if contest.is_badly_scaled else {SCORE, "gradient_left"}
    observed = [name for name in MEASURES if name not in unused]
    lines = [_line(entry, points, observed) for entry in entries]
    scored = [entry for entry in entries if all(track.scores for track in entry.tracks)]
    lines += [_line(entry, points, [SCORE]) for entry in scored]

    def drawable(axes: dict[str, Axis]) -> dict[str, Axis]:
        return {n: axis for n, axis in axes.items() if any(n in line.values for line in lines)}

    x = drawable(_X)
    if any(marks.among(entry.marks(), "oversubscribed") for entry in entries):
        x["seconds"] = replace(x["seconds"], title=f"{x['seconds'].title} (oversubscribed)")
    pooled = any(len(entry.tracks) > 1 for entry in entries)
    note = "Lines are medians, and bands the range of the repeats." * pooled
    return Lines("", "Convergence", x, drawable(_measures(contest)), lines, note)


def _measures(contest: Contest) -> dict[str, Axis]:
    """An axis for each measure, starting with the one that the contest is ranked by."""
    tracks = [track for entry in contest.entries for track in entry.tracks]
    gradient, loss = (np.median([t.curves[n][0] for t in tracks]) for n in ("grad_norm2", "loss"))
    fall = loss - min(track.minimum for track in tracks)
    share, by_gap = contest.target, contest.goal.measure == "loss_gap"
    # As far below the target as that is below the start, but clear of rounding noise.
    lowest = min(max(share**2, 1e-24), share / 100)
    # The run that saw the least loss has a gap of 0, for which no room is enough.
    gaps = np.concatenate([track.curves["loss_gap"] for track in tracks])
    least_gap = max(lowest, 1e-14, np.min(gaps, initial=1, where=gaps > 0) / 10)
    axes = {
        "grad_norm2": Axis(
            MEASURES["grad_norm2"],
            log=True,
            target=None if by_gap else share * gradient,
            floor=lowest * gradient,
            ceiling=1e4 * gradient,
        ),
        "gradient_left": Axis(
            MEASURES["gradient_left"],
            meaning=ranking.COLUMNS["gradient_left"].meaning,
            log=True,
            target=share,
            floor=lowest,
            ceiling=1e4,
        ),
        "loss_gap": Axis(
            MEASURES["loss_gap"],
            log=True,
            target=share if by_gap else None,
            floor=min(least_gap, share / 10) if by_gap else least_gap,
            ceiling=100,
            meaning=_GAP,
        ),
        "g": Axis(MEASURES["g"], log=True, guide="proven bound", meaning=_G),
        "loss": Axis(MEASURES["loss"], ceiling=loss + fall if fall > 0 else None),
        "test_accuracy": Axis(MEASURES["test_accuracy"]),
    }
    return {name: axes[name] for name in ("gradient_left", contest.goal.measure)} | axes


def _line(entry: Entry, points: int, measures: Sequence[str]) -> Line:
    """The median over repeats. It ends where the median repeat does, not with the longest."""
    tracks, ranks = entry.tracks, entry.timed[0].ranks
    whole = sorted((t for t in tracks if t.status != "interrupted"), key=lambda t: t.rounds)
    guide = whole[len(whole) // 2] if whole else max(tracks, key=lambda track: track.rounds)
    rounds = guide.points(measures[0])["round"]
    rounds = rounds[thinned(len(rounds), points)]
    # Each repeat gives its latest point, so that no value is made up.
    tables = [track.points(measures[0]) for track in tracks]
    latest = [np.searchsorted(table["round"], rounds, "right") - 1 for table in tables]
    running = np.array([rounds <= track.rounds for track in tracks])
    # After its end, a repeat counts in the median with its last value, unless it was interrupted.
    counted = running | np.array([[track.status != "interrupted"] for track in tracks])

    values: dict[str, Floats] = {}
    bands = {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # G has no first value
        for name in (n for n in (*AXES, *measures) if all(n in table for table in tables)):
            each = np.array([t[name][at] for t, at in zip(tables, latest, strict=True)], float)
            if name == "seconds":
                each[[track.ranks != ranks for track in tracks]] = np.nan
            median = np.nanmedian(np.where(counted, each, np.nan), axis=0)
            if np.isfinite(median).any():
                values[name] = median
            if name in values and name in MEASURES and len(tracks) > 1:
                live = np.vstack([np.where(running, each, np.nan), median])
                bands[name] = np.nanmin(live, axis=0), np.nanmax(live, axis=0)
    guides = {}
    if "g" in measures and all(map(_has_bound, tracks)):
        height = max((t.curves["loss"][0] - t.minimum) / t.facts["step_geomean"] for t in tracks)
        guides["g"] = 2 * height / np.where(rounds, rounds, np.nan)
    return Line(
        entry.marked_label(),
        entry.colour,
        values | {"round": rounds},
        bands,
        guides,
        entry.variant,
        off_scale=entry.mostly(lambda track: track.status == "diverged"),
        entries=[entry.label],
    )


def _has_bound(track: Track) -> bool:
    """Whether a theorem gives E[G_K] ≤ 2(f(x⁰) − f*)/(gm(D)·K), a mean over every round."""
    facts = track.facts
    declared = facts.get("bounded", is_bounded(facts["method"], facts["rule"]))
    return bool(declared) and marks.is_proven(track) and track.is_always_observed
