"""What if: measured compute, and a modelled network. docs/report.md states the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi.formatting import bit_rate, duration
from detmpi.report.contests import Contest, Entry
from detmpi.report.table import Table
from detmpi.report.track import Track
from detmpi.store.calibration import Link

MOST_CLIENTS = 100_000


@dataclass(frozen=True)
class Demand:
    """Seconds that no bandwidth saves, and the bytes on the server's link in each direction."""

    fixed: float
    up: float
    down: float

    def seconds(self, link: Link) -> float:
        return self.fixed + self.up / link.uplink + self.down / link.downlink


def demands(track: Track, latency: float, clients: int | None) -> tuple[Demand, Demand] | None:
    """Of the rounds and of the set-up. Other `clients` get a rank and a shard of this size each."""
    if (work := track.timing.work) is None:
        return None
    n, ranks = (clients, clients) if clients else (track.clients, track.ranks)
    hops, remote = (ranks - 1).bit_length(), n - -(-n // ranks)
    exchange, dense = track.facts.get("exchange"), track.timing.dense_bytes
    up = sum(
        count * size * (hops if exchange == "reduce" and size == dense else remote)
        for size, count in work.messages.items()
    )
    down = work.downlink_bytes
    if exchange == "relay":
        down = sum(count * min(n * size, dense) for size, count in work.messages.items())
    batch = -(-track.clients // track.ranks) if clients else 1
    compute = work.client_seconds / batch + work.server_seconds * n / track.clients
    rounds = Demand(compute + 2 * hops * latency * work.rounds, up, hops * down)
    # Set-up is reduced along a tree, one client of each rank at a time.
    each = track.setup["uplink"].sum() / track.clients
    setup_up, setup_down = each * hops * -(-n // ranks), hops * track.setup["downlink"].max()
    return rounds, Demand(track.setup["seconds"].max() / batch, setup_up, setup_down)


def _median(entry: Entry, latency: float, clients: int | None) -> tuple[Demand, Demand] | None:
    """Those of the repeat that needed the median number of rounds."""
    tracks = sorted(entry.tracks, key=lambda track: track.to_target["rounds"])
    return demands(tracks[len(tracks) // 2], latency, clients)


def what_if(contest: Contest, link: Link, clients: int | None) -> list[dict[str, Any]]:
    needs = [(entry, _median(entry, link.latency, clients)) for entry in contest.ranked()]
    uncompressed = [(e, need[0]) for e, need in needs if need and e.options["sketch"] == "none"]
    rows = []
    for entry, need in needs:
        seconds = [part.seconds(link) for part in need] if need else [np.inf, 0]
        row = {"label": entry.label, "seconds": seconds[0], "seconds_with_setup": sum(seconds)}
        row["compression_pays"] = ""
        if need and uncompressed and entry.options["sketch"] != "none":
            # Its own twin if that ran, so that only the compression differs.
            scalar = entry.options["shape"] == "identity"
            rival, theirs = min(
                uncompressed, key=lambda pair: (pair[0].options["shape"] == "identity") != scalar
            )
            row["compression_pays"] = f"{break_even(need[0], theirs)}, against {rival.label}"
        rows.append(row)
    return sorted(rows, key=lambda row: row["seconds"])


def break_even(compressed: Demand, whole: Demand) -> str:
    saved = whole.up + whole.down - compressed.up - compressed.down
    lost = compressed.fixed - whole.fixed
    if saved * lost <= 0:
        return "always" if saved > 0 or lost < 0 else "never"
    return f"{'below' if saved > 0 else 'above'} {bit_rate(saved / lost)}"


def table(contest: dict[str, Any], network: dict[str, Any] | None) -> Table:
    title = "Modelled, not measured: time to the target"
    if network:
        rates = dict.fromkeys(bit_rate(network[way]) for way in ("uplink", "downlink"))
        title += f" at {' up and '.join(rates)} and {duration(network['latency'])} a hop"
        title += f", with {network['clients']:,} clients" if network["clients"] else ""
    rows = [
        [
            row["label"],
            row["compression_pays"],
            *(
                duration(row[n]) if row[n] < np.inf else "not reached"
                for n in ("seconds", "seconds_with_setup")
            ),
        ]
        for row in contest["modelled"]
    ]
    note = "The rounds to the target are taken as measured."
    return Table(title, ["method", "compression pays", "time", "with set-up"], rows, note, 2)
