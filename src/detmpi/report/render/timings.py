"""Where the time went, as tables and charts."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from detmpi.core.formatting import duration
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import Curves
from detmpi.report.analysis.timing import NOTABLE_SHARE, Imbalance, PooledTiming, SlowRank
from detmpi.report.analysis.variants import Variant
from detmpi.report.render import colours
from detmpi.report.render.chart import Axis, BarChart, BarLayer, HeatMap, View
from detmpi.report.render.table import Note, TableColumn, TextTable

MOST_SLOW_RANKS = 8
_PHASES = {
    "gradient": "the clients' gradients",
    "compress": "compression, and the method's own arithmetic",
    "uplink": "in the collective towards the server",
    "server": "decoding, averaging and the step",
    "downlink": "in the collective from the server",
    "wait": "with --sync: in the barrier before each collective",
}


class _TimesRow(NamedTuple):
    """A variant in one environment."""

    variant: Variant
    label: str
    times: PooledTiming


class _PhaseRow(NamedTuple):
    variant: Variant
    label: str
    phase: str
    spread: dict[str, float]


class _ImbalanceRow(NamedTuple):
    variant: Variant
    lost: Imbalance


class _SlowRow(NamedTuple):
    variant: Variant
    run: Curves  # the one in which the rank was slowest
    rank: SlowRank
    slow_runs: int


def views(comparison: Comparison) -> Iterator[View]:
    ranked = comparison.ranked()
    rows = [
        _TimesRow(v, label, times)
        for v in ranked
        for label, times in zip(v.timing_labels, v.timings, strict=True)
    ]
    yield _rounds(rows)
    yield from _phases(rows)
    yield _spread(rows)
    yield _imbalance(ranked)
    yield from _heat_maps(comparison.variants)
    slow = _slow_ranks(ranked)
    yield slow if slow.rows else Note("No rank stands out as slow.", page_only=True)


def _about(row: _TimesRow | _PhaseRow | _ImbalanceRow | _SlowRow) -> list[str]:
    return [row.variant.label]


def _time(
    heading: str, seconds: Callable[[PooledTiming], float], meaning: str = ""
) -> TableColumn[_TimesRow]:
    return TableColumn(heading, lambda row: seconds(row.times), duration, meaning)


def _rounds(rows: list[_TimesRow]) -> TextTable:
    def statistic(name: str) -> TableColumn[_TimesRow]:
        return _time(name, lambda times: times.round_seconds[name])

    columns: list[TableColumn[_TimesRow]] = [
        TableColumn("method", lambda row: row.label),
        *map(statistic, ("min", "median", "mean", "p99", "max")),
        _time("all rounds", lambda t: t.timed_seconds, "the timed seconds of the whole run"),
        _time("wall time", lambda t: t.wall_seconds, "those, and observation"),
    ]
    note = (
        "Rounds are timed on one clock, and add up to the run. Min to max leave out warm-up. "
        "Over repeats, all but min and max are medians."
    )
    return TextTable.of("Time of a round", columns, rows, note, _about)


def _phases(rows: list[_TimesRow]) -> tuple[TextTable, BarChart]:
    def phase(name: str) -> TableColumn[_TimesRow]:
        return _time(name, lambda times: times.phase_seconds[name], _PHASES[name])

    waits = [row.times.phase_seconds["wait"] for row in rows]
    names = [name for name in _PHASES if name != "wait" or any(waits)]
    columns: list[TableColumn[_TimesRow]] = [
        TableColumn("method", lambda row: row.label),
        _time("round", lambda times: sum(times.phase_seconds.values()), "their sum"),
        *map(phase, names),
        _time("server on rank 0", lambda times: times.server_seconds_on_rank_0),
    ]
    note = "Means over ranks and rounds, in the median repeat."
    if not all(waits):
        note += " Without --sync, uplink and downlink include waiting for other ranks."
    layers = [
        BarLayer(name, colours.OF_PHASES[name], [row.times.phase_seconds[name] for row in rows])
        for name in names
    ]
    axis = Axis("time of a round, waiting included", unit="s")
    labels, about = [row.label for row in rows], list(map(_about, rows))
    return (
        TextTable.of("Phases of the mean round", columns, rows, note, _about),
        BarChart("phases", "Phases of a round", axis, labels, layers, about),
    )


def _spread(times: list[_TimesRow]) -> TextTable:
    def statistic(name: str) -> TableColumn[_PhaseRow]:
        return TableColumn(name, lambda row: row.spread[name], duration)

    rows = [
        _PhaseRow(row.variant, row.label, phase, spread)
        for row in times
        for phase, spread in row.times.phase_spread.items()
        if spread["max"]
    ]
    columns: list[TableColumn[_PhaseRow]] = [
        TableColumn("method", lambda row: row.label),
        TableColumn("phase", lambda row: row.phase),
        *map(statistic, ("min", "mean", "p99", "max")),
    ]
    title = "Phases over all ranks and rounds"
    return TextTable.of(title, columns, rows, about=_about, page_only=True)


def _imbalance(variants: list[Variant]) -> TextTable:
    def worst_ranks(lost: Imbalance) -> str:
        return ", ".join(
            f"{blamed.rank} on {blamed.host} ({blamed.seconds / lost.seconds:.0%})"
            for blamed in lost.ranks[:2]
            if blamed.seconds > lost.ranks[0].seconds / 10
        )

    def worst_rounds(lost: Imbalance) -> str:
        return ", ".join(f"{k.round} ({duration(k.seconds)})" for k in lost.rounds[:3])

    rows = []
    for variant in variants:
        worst = max((run.timing.imbalance for run in variant.runs), key=lambda lost: lost.share)
        if worst.pattern != "none":
            rows.append(_ImbalanceRow(variant, worst))
    columns: list[TableColumn[_ImbalanceRow]] = [
        TableColumn("method", lambda row: row.variant.label),
        TableColumn("cause", lambda row: row.lost.pattern),
        TableColumn("ranks to blame", lambda row: worst_ranks(row.lost)),
        TableColumn("worst rounds", lambda row: worst_rounds(row.lost)),
        TableColumn("lost", lambda row: row.lost.seconds, duration),
        TableColumn("of the run", lambda row: row.lost.share, "{:.0%}".format),
    ]
    note = (
        "A round loses what its slowest rank computes beyond the mean of the others. Listed: each "
        f"method's worst run, from {NOTABLE_SHARE:.0%} lost."
    )
    return TextTable.of("Time lost to imbalance", columns, rows, note, _about)


def _slow_ranks(variants: list[Variant]) -> TextTable:
    """A row for each rank of a file that was slow in some runs of a variant."""
    cases = defaultdict(list)
    for variant in variants:
        for run in variant.runs:
            for slow in run.timing.slow_ranks:
                cases[variant, run.path, slow.host, slow.rank].append((run, slow))
    rows = []
    for (variant, *_), of_rank in cases.items():
        run, slowest = max(of_rank, key=lambda case: case[1].times_usual)
        rows.append(_SlowRow(variant, run, slowest, len(of_rank)))
    rows.sort(key=lambda row: (-row.slow_runs, -row.rank.times_usual))

    def how_often(row: _SlowRow) -> str:
        return f"{row.slow_runs} of {sum(run.path == row.run.path for run in row.variant.runs)}"

    columns: list[TableColumn[_SlowRow]] = [
        TableColumn("method", lambda row: row.variant.label),
        TableColumn("worst run", lambda row: row.run.name),
        TableColumn("file", lambda row: row.run.path),
        TableColumn("in runs", how_often),
        TableColumn("host", lambda row: row.rank.host),
        TableColumn("rank", lambda row: row.rank.rank, str),
        TableColumn("times the usual", lambda row: row.rank.times_usual, "{:.2f}".format),
    ]
    note = "By time in gradients and compression. A rank with more rows or clients shows here too."
    if len(rows) > MOST_SLOW_RANKS:
        note += f" {len(rows) - MOST_SLOW_RANKS} more are in --json."
    return TextTable.of("Slow ranks", columns, rows[:MOST_SLOW_RANKS], note, _about)


def _heat_maps(variants: list[Variant]) -> Iterator[HeatMap]:
    """Computing time by rank and round: a map for each variant, the most telling first."""

    def interest(run: Curves) -> tuple[bool, bool, int, int]:
        is_uneven = run.timing.imbalance.pattern != "none"
        return bool(run.timing.slow_ranks), is_uneven, run.ranks, run.rounds

    chosen = {variant: max(variant.runs, key=interest) for variant in variants}
    for variant in sorted(chosen, key=lambda variant: interest(chosen[variant]), reverse=True):
        yield _heat_map(variant, chosen[variant])


def _heat_map(variant: Variant, run: Curves) -> HeatMap:
    title = f"Ranks by rounds: {variant.label}, {run.path.name}"
    if len(variant.runs) > 1:
        title += f", run {run.name}"
    cells = np.round(1e6 * run.timing.busy.astype(float), 1)
    names = [f"rank {rank}, {host}" for rank, host in enumerate(run.timing.hosts)]
    # The axis names the slow ranks, and up to 8 others where their names have room.
    slow = [found.rank for found in run.timing.slow_ranks[:MOST_SLOW_RANKS]]
    spaced = range(0, len(names), ceil(len(names) / 8))
    clear = [r for r in spaced if all(abs(r - other) > len(names) / 24 for other in slow)]
    return HeatMap(
        "ranks",
        title,
        Axis("round"),
        columns=run.timing.bin_starts,
        rows=names,
        cells=cells,
        scale="µs in gradients and compression",
        # Not the largest cell, since one stall would wash out the rest.
        highest=max(2 * np.median(cells), np.percentile(cells, 99)),
        labelled={r: names[r] for r in clear} | {r: f"slow: {names[r]}" for r in slow},
        variant=variant.label,
    )
