"""Where the time went, as tables and charts."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce

import numpy as np

from detmpi.core.formatting import duration
from detmpi.report.analysis.comparison import Contest
from detmpi.report.analysis.curves import Track
from detmpi.report.imbalance import NOTABLE_SHARE
from detmpi.report.part import Facts
from detmpi.report.render.chart import Axis, Bars, Heat, Layer
from detmpi.report.render.table import Column, Table

MOST_SLOW_RANKS = 8
PHASE_LOOKS = {
    "gradient": ("#2f6f4f", "the clients' gradients"),
    "compress": ("#8fc7a3", "compression, and the method's own arithmetic"),
    "uplink": ("#d8b365", "in the collective towards the server"),
    "server": ("#5e4fa2", "decoding, averaging and the step"),
    "downlink": ("#c9c9c9", "in the collective from the server"),
    "wait": ("#c0504d", "with --sync: in the barrier before each collective"),
}
_METHOD = Column("method", lambda row: row["label"])


def _time(heading: str, *keys: str, meaning: str = "") -> Column:
    return Column(heading, lambda row: reduce(dict.__getitem__, keys, row), duration, meaning)


def rounds(entries: list[Facts]) -> Table:
    columns = [
        _METHOD,
        *(_time(name, "round_seconds", name) for name in ("min", "median", "mean", "p99", "max")),
        _time("all rounds", "timed_seconds", meaning="the timed seconds of the whole run"),
        _time("wall time", "wall_seconds", meaning="those, and observation"),
    ]
    note = "Rounds are timed on one clock, and add up to the run. Min to max leave out warm-up."
    note += " Over repeats, all but min and max are medians."
    return Table.of("Time of a round", columns, entries, note)


def _waits(entry: Facts) -> bool:
    return bool(entry["phase_seconds"]["wait"])


def _phases_of(entries: list[Facts]) -> list[str]:
    return [phase for phase in PHASE_LOOKS if phase != "wait" or any(map(_waits, entries))]


def phases(entries: list[Facts]) -> Table:
    columns = [
        _METHOD,
        Column("round", lambda row: sum(row["phase_seconds"].values()), duration, "their sum"),
        *(
            _time(name, "phase_seconds", name, meaning=PHASE_LOOKS[name][1])
            for name in _phases_of(entries)
        ),
        _time("server on rank 0", "server_seconds_on_rank_0"),
    ]
    note = "Means over ranks and rounds, in the median repeat."
    if not all(map(_waits, entries)):
        note += " Without --sync, uplink and downlink include waiting for other ranks."
    return Table.of("Phases of the mean round", columns, entries, note)


def phase_bars(entries: list[Facts]) -> Bars:
    layers = [
        Layer(phase, PHASE_LOOKS[phase][0], [entry["phase_seconds"][phase] for entry in entries])
        for phase in _phases_of(entries)
    ]
    axis = Axis("time of a round, waiting included", unit="s")
    rows, about = ([entry[key] for entry in entries] for key in ("label", "entries"))
    return Bars("phases", "Phases of a round", axis, rows, layers, about)


def spread(entries: list[Facts]) -> Table:
    rows = [
        {"label": entry["label"], "entries": entry["entries"], "phase": phase, **times}
        for entry in entries
        for phase, times in entry["phase_spread"].items()
        if times["max"]
    ]
    columns = [
        _METHOD,
        Column("phase", lambda row: row["phase"]),
        *(_time(name, name) for name in ("min", "mean", "p99", "max")),
    ]
    return Table.of("Phases over all ranks and rounds", columns, rows, page_only=True)


def imbalance(entries: list[Facts]) -> Table:
    def ranks(row: Facts) -> str:
        return ", ".join(
            f"{rank['rank']} on {rank['host']} ({rank['seconds'] / row['seconds']:.0%})"
            for rank in row["ranks"][:2]
            if rank["seconds"] > row["ranks"][0]["seconds"] / 10
        )

    def worst_rounds(row: Facts) -> str:
        return ", ".join(f"{k['round']} ({duration(k['seconds'])})" for k in row["rounds"][:3])

    worst = [
        {"label": entry["label"]}
        | max((run["imbalance"] for run in entry["runs"]), key=lambda lost: lost["share"])
        for entry in entries
    ]
    columns = [
        _METHOD,
        Column("cause", lambda row: row["pattern"]),
        Column("ranks to blame", ranks),
        Column("worst rounds", worst_rounds),
        _time("lost", "seconds"),
        Column("of the run", lambda row: row["share"], "{:.0%}".format),
    ]
    note = (
        "A round loses what its slowest rank computes beyond the mean of the others. Listed: each "
        f"method's worst run, from {NOTABLE_SHARE:.0%} lost."
    )
    notable = [row for row in worst if row["pattern"] != "none"]
    return Table.of("Time lost to imbalance", columns, notable, note)


def slow_ranks(entries: list[Facts]) -> Table:
    """A row for each rank that was slow in a method's runs."""
    found: dict[tuple[str, str, str, int], Facts] = {}
    for entry in entries:
        for run in entry["runs"]:
            for slow in run["slow_ranks"]:
                key = entry["label"], run["file"], slow["host"], slow["rank"]
                row = found.setdefault(key, slow | {"label": entry["label"], "count": 0})
                row["count"] += 1
                if slow["times_usual"] >= row["times_usual"]:
                    row |= slow | {"run": run["name"], "file": run["file"]}
                row["of"] = sum(other["file"] == run["file"] for other in entry["runs"])
    worst = sorted(found.values(), key=lambda row: (-row["count"], -row["times_usual"]))
    columns = [
        _METHOD,
        Column("worst run", lambda row: row["run"]),
        Column("file", lambda row: row["file"]),
        Column("in runs", lambda row: f"{row['count']} of {row['of']}"),
        Column("host", lambda row: row["host"]),
        Column("rank", lambda row: row["rank"], str),
        Column("times the usual", lambda row: row["times_usual"], "{:.2f}".format),
    ]
    more = len(worst) - MOST_SLOW_RANKS
    note = "By time in gradients and compression. A rank with more rows or clients shows here too."
    note += f" {more} more are in --json." * (more > 0)
    return Table.of("Slow ranks", columns, worst[:MOST_SLOW_RANKS], note)


def traced(trace: Facts) -> Table:
    columns = [
        Column("run", lambda run: run["name"]),
        Column("file", lambda run: run["file"]),
        Column("rounds", lambda run: "{:,} to {:,}".format(*run["rounds"])),
        _time("clocks agree within", "clock_error_seconds"),
    ]
    reasons = Counter(run["why"] for run in trace["left_out"])
    note = "ui.perfetto.dev opens it."
    note += "".join(f" {count} left out: {why}." for why, count in reasons.items())
    return Table.of(f"Timeline in {trace['path']}", columns, trace["runs"], note)


def heat_maps(contest: Contest) -> Iterator[Heat]:
    """Compute time by rank and round: one for each entry, and first the one that says most."""

    def interest(track: Track) -> tuple[bool, bool, int, int]:
        uneven = track.timing.imbalance["pattern"] != "none"
        return bool(track.timing.slow_ranks), uneven, track.ranks, track.rounds

    chosen = {entry: max(entry.tracks, key=interest) for entry in contest.entries}
    for entry in sorted(chosen, key=lambda entry: interest(chosen[entry]), reverse=True):
        yield _heat(entry.label, chosen[entry], len(entry.tracks) > 1)


def _heat(label: str, track: Track, is_one_of_many: bool) -> Heat:
    timing = track.timing
    cells = np.round(1e6 * timing.busy.astype(float), 1)
    slow = [found["rank"] for found in timing.slow_ranks[:MOST_SLOW_RANKS]]
    names = [f"rank {rank}, {host}" for rank, host in enumerate(timing.hosts)]
    spaced = range(0, len(names), -(-len(names) // 8))
    clear = [r for r in spaced if all(abs(r - other) > len(names) / 24 for other in slow)]
    return Heat(
        "ranks",
        f"Ranks by rounds: {label}, {track.result.path.name}"
        + f", run {track.name}" * is_one_of_many,
        Axis("round"),
        timing.bin_starts,
        names,
        cells,
        "µs in gradients and compression",
        max(2 * np.median(cells), np.percentile(cells, 99)),  # one stall must not wash out the rest
        {rank: names[rank] for rank in clear} | {rank: f"slow: {names[rank]}" for rank in slow},
        label,
    )
