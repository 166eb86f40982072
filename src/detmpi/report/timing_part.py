"""What timings add to a report."""

from collections.abc import Iterator

import numpy as np

from detmpi.report import timing_views
from detmpi.report.chart import Axis, Bars, Heat, Layer
from detmpi.report.contests import Contest, Entry
from detmpi.report.part import Facts, Note, Part, View
from detmpi.report.track import Track
from detmpi.store.layout import PHASES, SERVER

_PHASE_COLOURS = "#2f6f4f", "#8fc7a3", "#d8b365", "#5e4fa2", "#c9c9c9"


class Timings(Part):
    def of_run(self, track: Track) -> Facts:
        return {"slow_ranks": track.timing.slow_ranks()}

    def of_entry(self, entry: Entry) -> Facts:
        timings = [track.timing for track in entry.tracks]
        rounds = np.median([timing.round_seconds for timing in timings], axis=0)
        phases = np.median([timing.phases.mean(axis=0) for timing in timings], axis=0)
        return {
            "round_seconds": dict(zip(("p10", "median", "p90"), rounds, strict=True)),
            "phase_seconds": dict(zip(PHASES, phases, strict=True)),
            "server_seconds_on_rank_0": np.median([timing.phases[0, SERVER] for timing in timings]),
        }

    @staticmethod
    def contest_views(contest: Contest, facts: Facts, found: Facts) -> Iterator[View]:
        yield timing_views.phases(facts)
        yield _phase_bars(facts["entries"])
        yield _heat(contest)
        slow = timing_views.slow_ranks(facts)
        yield slow if slow.rows else Note("No rank stands out as slow.", page_only=True)


def _phase_bars(entries: list[Facts]) -> Bars:
    layers = [
        Layer(phase, colour, [entry["phase_seconds"][phase] for entry in entries])
        for phase, colour in zip(PHASES, _PHASE_COLOURS, strict=True)
    ]
    axis = Axis("time of a round, waiting included", unit="s")
    return Bars("phases", "Phases of a round", axis, [e["label"] for e in entries], layers)


def _heat(contest: Contest) -> Heat:
    heat = timing_views.heat_map(contest, 10**6)
    cells, slow = heat["microseconds"], heat["slow"][:8]
    names = [f"rank {rank}, {host}" for rank, host in enumerate(heat["hosts"])]
    spaced = range(0, len(names), -(-len(names) // 8))
    clear = [r for r in spaced if all(abs(r - other) > len(names) / 24 for other in slow)]
    return Heat(
        "ranks",
        f"Ranks by rounds: {heat['title']}",
        Axis("round"),
        heat["rounds"],
        names,
        cells,
        "µs in gradients and compression",
        max(2 * np.median(cells), np.percentile(cells, 99)),  # one stall must not wash out the rest
        {rank: names[rank] for rank in clear} | {rank: f"slow: {names[rank]}" for rank in slow},
    )
