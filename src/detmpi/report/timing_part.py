"""What timings add to a report."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np

from detmpi.arrays import Floats
from detmpi.report import export
from detmpi.report import timing_views as views
from detmpi.report.contests import Contest, Entry
from detmpi.report.part import Facts, Note, Part, View
from detmpi.report.trace import trace
from detmpi.report.track import Track
from detmpi.store.layout import PHASES, SERVER


class Timings(Part):
    @staticmethod
    def add_options(parser: ArgumentParser) -> None:
        parser.add_argument(
            "--trace", type=Path, metavar="FILE.json", help="a timeline of the ranks, for Perfetto"
        )

    def __init__(self, chosen: Namespace | None = None) -> None:
        self._trace: Path | None = chosen.trace if chosen else None

    def of_run(self, track: Track) -> Facts:
        timing = track.timing
        return {
            "timed_seconds": timing.timed_seconds,
            "wall_seconds": timing.wall_seconds,
            "slow_ranks": timing.slow_ranks,
            "imbalance": timing.imbalance,
        }

    def of_entry(self, entry: Entry) -> Facts:
        """Over repeats, means are averaged, so that phases still add up to the round."""
        timings = [track.timing for track in entry.tracks]
        p10, median, p90 = np.median([timing.round_seconds for timing in timings], axis=0)
        mean = fmean(timing.mean_round for timing in timings)
        rounds = _spread(mean, np.array([timing.round_extremes for timing in timings]))
        phases = np.mean([timing.phases.mean(axis=0) for timing in timings], axis=0)
        extremes = np.array([timing.phase_extremes for timing in timings])
        return {
            "round_seconds": {"p10": p10, "median": median, "p90": p90, **rounds},
            "phase_seconds": dict(zip(PHASES, phases, strict=True)),
            "phase_spread": {
                phase: _spread(phases[i], extremes[:, :, i]) for i, phase in enumerate(PHASES)
            },
            "server_seconds_on_rank_0": np.mean([timing.phases[0, SERVER] for timing in timings]),
            "timed_seconds": np.median([timing.timed_seconds for timing in timings]),
            "wall_seconds": np.median([timing.wall_seconds for timing in timings]),
        }

    def of_report(self, contests: list[Contest]) -> Facts:
        if self._trace is None:
            return {}
        tracks = [track for c in contests for entry in c.entries for track in entry.tracks]
        to = export.destination(self._trace, export.inputs_of({track.result for track in tracks}))
        text, contents = trace(tracks)
        export.write_text(to, text)
        return {"trace": {"path": str(self._trace), **contents}}

    @staticmethod
    def report_views(found: Facts) -> Iterator[View]:
        if "trace" in found:
            yield views.traced(found["trace"])

    @staticmethod
    def contest_views(contest: Contest, facts: Facts, found: Facts) -> Iterator[View]:
        entries = facts["entries"]
        yield views.rounds(entries)
        yield views.phases(entries)
        yield views.phase_bars(entries)
        yield views.spread(entries)
        yield views.imbalance(entries)
        yield from views.heat_maps(contest)
        slow = views.slow_ranks(entries)
        yield slow if slow.rows else Note("No rank stands out as slow.", page_only=True)


def _spread(mean: float, extremes: Floats) -> Facts:
    """`extremes` has a minimum, a 99th percentile and a maximum for each repeat."""
    least, p99, most = extremes.T
    return {"min": least.min(), "mean": mean, "p99": np.median(p99), "max": most.max()}
