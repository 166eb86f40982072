"""Where the time went, as tables and charts."""

from typing import Any

import numpy as np

from detmpi.formatting import duration
from detmpi.report.contests import Contest
from detmpi.report.table import Table
from detmpi.store.layout import PHASES

MOST_SLOW_RANKS = 8


def phases(contest: dict[str, Any]) -> Table:
    rows = [
        [
            e["label"],
            *map(
                duration,
                [
                    *e["round_seconds"].values(),
                    *e["phase_seconds"].values(),
                    e["server_seconds_on_rank_0"],
                ],
            ),
        ]
        for e in contest["entries"]
    ]
    note = (
        "A round is its slowest rank's time, and a phase the mean over ranks. Warm-up is left out. "
        "Uplink and downlink include waiting for other ranks."
    )
    return Table(
        "Time of a round",
        ["method", "10%", "median", "90%", *PHASES, "server on rank 0"],
        rows,
        note,
    )


def slow_ranks(contest: dict[str, Any]) -> Table:
    ratios: dict[tuple[str, str, int], list[float]] = {}
    runs = [run for entry in contest["entries"] for run in entry["runs"]]
    for run in runs:
        for slow in run["slow_ranks"]:
            ratios.setdefault((run["file"], slow["host"], slow["rank"]), []).append(
                slow["times_usual"]
            )
    worst = sorted(ratios.items(), key=lambda item: (-len(item[1]), -max(item[1])))
    rows = [
        [
            file,
            host,
            str(rank),
            f"{max(times):.1f}",
            f"{len(times)} of {sum(run['file'] == file for run in runs)}",
        ]
        for (file, host, rank), times in worst[:MOST_SLOW_RANKS]
    ]
    note = "By time in gradients and compression. A rank with more rows or clients shows here too."
    note += f" {len(worst) - len(rows)} more are in --json." * (len(worst) > len(rows))
    return Table(
        "Slow ranks", ["file", "host", "rank", "times the usual", "in runs"], rows, note, 2
    )


def heat_map(contest: Contest, cells: int) -> dict[str, Any]:
    """Compute time by rank and round, for the run that says most: slow ranks, ranks, rounds."""
    entry, track = max(
        ((entry, track) for entry in contest.entries for track in entry.tracks),
        key=lambda pair: (bool(pair[1].timing.slow_ranks()), pair[1].ranks, pair[1].rounds),
    )
    cuts = np.arange(
        0, len(track.timing.bin_starts), -(-track.timing.busy.size // max(cells, track.ranks))
    )
    merged = np.add.reduceat(track.timing.busy, cuts, axis=1) / np.diff(
        cuts, append=len(track.timing.bin_starts)
    )
    return {
        "title": f"{entry.label}, {track.result.path.name}",
        "rounds": track.timing.bin_starts[cuts],
        "hosts": track.timing.hosts,
        "microseconds": np.round(1e6 * merged, 1),
        "slow": [slow["rank"] for slow in track.timing.slow_ranks()],
    }
