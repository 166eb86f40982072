"""Find strong and weak scaling among files that differ in ranks."""

from collections import defaultdict
from typing import Any

import numpy as np

from detmpi.formatting import duration
from detmpi.report.contests import Contest, Entry
from detmpi.report.table import Table


def scaling(contests: list[Contest]) -> list[dict[str, Any]]:
    """Strong: the same rows on more ranks. Weak: the same rows for each rank."""
    families: dict[tuple[Any, ...], dict[int, Entry]] = defaultdict(dict)
    for entry in (entry for contest in contests for entry in contest.entries):
        track = entry.tracks[0]
        data, config = track.result.data, track.result.config
        options = tuple((entry.options | {"ranks": None}).values())
        same = options, config.get("problem"), track.dimension, track.facts.get("reg")
        rows = data["shape"][0] or track.clients  # a generated problem grows with its clients
        spread = track.clients / track.ranks
        for kind, constant in {
            ("strong", "fixed clients"): (data["sha256"], rows, track.clients),
            ("strong", "clients grow with the ranks"): (data["sha256"], rows, spread),
            ("weak", "rows and clients grow with the ranks"): (rows / track.ranks, spread),
        }.items():
            families[kind, same, constant].setdefault(track.ranks, entry)
    return [
        _curve(key[0][0], key[0][1], by_ranks)
        for key, by_ranks in families.items()
        if len(by_ranks) > 1
    ]


def _curve(kind: str, detail: str, by_ranks: dict[int, Entry]) -> dict[str, Any]:
    ranks = np.array(sorted(by_ranks))
    entries = [by_ranks[count] for count in ranks]
    seconds = np.array([np.median([t.timing.round_seconds[1] for t in e.tracks]) for e in entries])
    ideal = seconds[0] * (ranks[0] / ranks if kind == "strong" else np.ones(len(ranks)))
    label = " ".join(part for part in entries[0].label.split() if not part.startswith("ranks="))
    return {
        "kind": kind,
        "label": f"{label} ({entries[0].tracks[0].result.data.get('name', '')}; {detail})",
        "colour": entries[0].colour,
        "ranks": ranks,
        "seconds": seconds,
        "ideal": ideal,
        "efficiency": ideal / seconds,
        "oversubscribed": [entry.tracks[0].oversubscribed for entry in entries],
    }


def table(found: dict[str, Any]) -> Table:
    rows = [
        [
            curve["kind"],
            curve["label"],
            "oversubscribed" * crowded,
            str(ranks),
            duration(seconds),
            f"{share:.0%}",
        ]
        for curve in found["scaling"]
        for ranks, seconds, share, crowded in zip(
            *(curve[name] for name in ("ranks", "seconds", "efficiency", "oversubscribed")),
            strict=True,
        )
    ]
    return Table(
        "Scaling", ["kind", "method", "marks", "ranks", "round", "of the ideal"], rows, "", 3
    )
