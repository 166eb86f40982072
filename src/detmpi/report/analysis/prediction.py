"""What if: measured compute on a modelled link, as rows, a table and a chart."""

from typing import Any

import numpy as np

from detmpi.core.formatting import bit_rate, duration
from detmpi.report.analysis.comparison import Contest, Entry
from detmpi.report.analysis.traffic import Demand, Demands
from detmpi.report.render.chart import Axis, Line, Lines
from detmpi.report.render.table import Column, Table
from detmpi.store.calibration import Link

MOST_CLIENTS = 100_000
Row = dict[str, Any]


def _median(entry: Entry, clients: int | None) -> Demands | None:
    """The demands of the repeat with the median number of rounds, if it reached the target."""
    track = sorted(entry.timed, key=lambda t: t.to_target["rounds"])[len(entry.timed) // 2]
    return Demands(track, clients) if entry.to_target()["seconds"] < np.inf else None


def what_if(contest: Contest, link: Link, clients: int | None) -> list[Row]:
    needs = [(entry, _median(entry, clients)) for entry in contest.ranked()]
    reached = [(entry, need) for entry, need in needs if need]
    rows = []
    for entry, need in needs:
        row: Row = {"label": entry.label, "compression_pays": "", "compression_pays_in_rounds": ""}
        rounds = need.rounds if need else Demand(np.inf, 0, 0, 0)
        in_all = rounds + need.setup if need else rounds
        for suffix, demand in ("", rounds), ("_with_setup", in_all):
            row[f"seconds{suffix}"] = float(demand.seconds(link))
            row[f"fixed_seconds{suffix}"] = float(demand.fixed(link.latency))
            row[f"link_bytes{suffix}"] = float(demand.up + demand.down)
        row["has_link"] = (clients or entry.timed[0].ranks) > 1
        if need and need.ranks > 1 and _is_compressed(entry):
            rivals = [(e, n) for e, n in reached if n.ranks == need.ranks and not _is_compressed(e)]
            if rivals:
                twin, theirs = min(rivals, key=lambda rival: _differences(entry, rival[0]))
                verdict = break_even(in_all, theirs.rounds + theirs.setup, link.latency)
                row["compression_pays"] = f"{verdict}, against {twin.label}"
                row["compression_pays_in_rounds"] = break_even(rounds, theirs.rounds, link.latency)
        rows.append(row)
    return sorted(rows, key=lambda row: row["seconds_with_setup"])


def _is_compressed(entry: Entry) -> bool:
    return any(entry.tracks[0].facts.get(way, "none") != "none" for way in ("sketch", "downlink"))


def _differences(entry: Entry, rival: Entry) -> list[bool]:
    """A sort key, most important trait first, for finding the most similar uncompressed run."""

    def traits(of: Entry) -> list[Any]:
        track = of.tracks[0]
        has_rule = bool(track.result.runs[track.name]["setup/uplink"].any())
        names = "exchange", "wire", "method", "shape", "participation", "batch", "step_multiplier"
        scalar = track.facts["shape"] == "identity"
        return [has_rule, scalar, *(str(track.facts.get(name)) for name in names)]

    pairs = zip(traits(entry), traits(rival), strict=True)
    # Among equals, plain descent: a method with momentum has no proven step.
    is_proven = rival.tracks[0].facts.get("step_over_proven", 1) <= 1
    return [*(ours != theirs for ours, theirs in pairs), not is_proven]


def break_even(compressed: Demand, whole: Demand, latency: float) -> str:
    """The bandwidths at which the compressed method is the faster."""
    saved = whole.up + whole.down - compressed.up - compressed.down
    lost = compressed.fixed(latency) - whole.fixed(latency)
    if saved * lost <= 0:
        return "always" if saved > 0 or lost < 0 else "never"
    return f"{'below' if saved > 0 else 'above'} {bit_rate(saved / lost)}"


def _conditions(network: dict[str, Any]) -> str:
    clients = f", with {network['clients']:,} clients" if network["clients"] else ""
    return f"{duration(network['latency'])} a hop{clients}"


def table(rows: list[Row], network: dict[str, Any]) -> Table:
    def time(seconds: float) -> str:
        return duration(seconds) if seconds < np.inf else "not reached"

    rates = dict.fromkeys(bit_rate(network[way]) for way in ("uplink", "downlink"))
    title = f"Modelled, not measured: time to the target at {' up and '.join(rates)} and "
    pays = "the bandwidths at which it beats its uncompressed twin, set-up included"
    columns = [
        Column("method", lambda row: row["label"]),
        Column("compression pays", lambda row: row["compression_pays"], meaning=pays),
        Column("without set-up", lambda row: row["compression_pays_in_rounds"]),
        Column("time with set-up", lambda row: row["seconds_with_setup"], time, best=min),
        Column("time of the rounds", lambda row: row["seconds"], time, best=min),
    ]
    note = "The rounds to the target are taken as measured."
    if not all(row["has_link"] for row in rows):
        note += (
            " A run on one rank has no link, so its time is computing alone; --clients N gives "
            "each of N clients a rank."
        )
    return Table.of(title + _conditions(network), columns, rows, note)


def chart(contest: Contest, rows: list[Row], network: dict[str, Any]) -> Lines | None:
    """Time against bandwidth, from 100 kbit/s to 100 Gbit/s and beyond to the one asked about."""
    asked = np.log10(8 * network["uplink"])
    low, high = min(5, int(np.floor(asked))), max(11, int(np.ceil(asked)))
    bits = np.logspace(low, high, 8 * (high - low) + 1)
    entries, lines = {entry.label: entry for entry in contest.entries}, []
    for row in rows:
        if row["has_link"] and row["seconds"] < np.inf:
            entry, values = entries[row["label"]], {"bandwidth": bits}
            for suffix in "_with_setup", "":
                transfer = 8 * row[f"link_bytes{suffix}"] / bits
                values[f"seconds{suffix}"] = row[f"fixed_seconds{suffix}"] + transfer
            label = entry.label
            lines.append(Line(label, entry.colour, values, variant=entry.variant, entries=[label]))
    if not lines:
        return None
    return Lines(
        "what-if",
        f"Modelled: time to the target against bandwidth, at {_conditions(network)}",
        {"bandwidth": Axis("bandwidth of rank 0's link", log=True, unit="bit/s")},
        {
            "seconds_with_setup": Axis("time with set-up", log=True, unit="s"),
            "seconds": Axis("time of the rounds", log=True, unit="s"),
        },
        lines,
    )
