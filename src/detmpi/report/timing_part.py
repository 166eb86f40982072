"""What timings add to a report."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from detmpi.core.formatting import counted
from detmpi.core.phases import PHASES, SERVER
from detmpi.report import export
from detmpi.report.analysis.comparison import Contest, Entry
from detmpi.report.analysis.curves import Track
from detmpi.report.analysis.timing import middle
from detmpi.report.part import Facts, Note, Part, View
from detmpi.report.render import timings as views
from detmpi.report.render.trace import trace


class Timings(Part):
    @staticmethod
    def add_options(parser: ArgumentParser) -> None:
        parser.add_argument(
            "--trace", metavar="FILE.json", help="a timeline of the ranks, for Perfetto"
        )

    def __init__(self, chosen: Namespace | None = None) -> None:
        self._trace: str | None = chosen.trace if chosen else None

    def of_run(self, track: Track) -> Facts:
        timing = track.timing
        return {
            "timed_seconds": timing.timed_seconds,
            "wall_seconds": timing.wall_seconds,
            "slow_ranks": timing.slow_ranks,
            "imbalance": timing.imbalance,
        }

    def of_entry(self, entry: Entry) -> Facts:
        commonest, *others = map(_times, entry.by_ranks().values())
        return commonest | {"times_on_other_ranks": others}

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
        times = [row for entry in entries for row in _rows(entry)]
        yield views.rounds(times)
        yield views.phases(times)
        yield views.phase_bars(times)
        yield views.spread(times)
        yield views.imbalance(entries)
        yield from views.heat_maps(contest)
        slow = views.slow_ranks(entries)
        yield slow if slow.rows else Note("No rank stands out as slow.", page_only=True)


def _times(tracks: list[Track]) -> Facts:
    """Medians over repeats on one number of ranks. The least and the most are those of any."""
    timings = [track.timing for track in tracks]
    typical = middle(timings)
    p10, median, p90 = np.median([timing.round_seconds for timing in timings], axis=0)
    least, p99, most = np.transpose([timing.round_extremes for timing in timings])
    mean = fmean(timing.mean_round for timing in typical)
    phases = np.mean([timing.phases.mean(axis=0) for timing in typical], axis=0)
    spreads = zip(
        np.min([timing.phase_extremes[0] for timing in timings], axis=0),
        phases,
        np.mean([timing.phase_extremes[1] for timing in typical], axis=0),
        np.max([timing.phase_extremes[2] for timing in timings], axis=0),
        strict=True,
    )
    return {
        "ranks": timings[0].ranks,
        "round_seconds": {"p10": p10, "median": median, "p90": p90}
        | _spread(least.min(), mean, np.median(p99), most.max()),
        "phase_seconds": dict(zip(PHASES, phases, strict=True)),
        "phase_spread": {name: _spread(*of) for name, of in zip(PHASES, spreads, strict=True)},
        "server_seconds_on_rank_0": fmean(timing.phases[0, SERVER] for timing in typical),
        "timed_seconds": np.median([timing.timed_seconds for timing in timings]),
        "wall_seconds": np.median([timing.wall_seconds for timing in timings]),
    }


def _spread(least: float, mean: float, p99: float, most: float) -> Facts:
    return {"min": least, "mean": mean, "p99": p99, "max": most}


def _rows(entry: Facts) -> Iterator[Facts]:
    """An entry's times on each number of ranks."""
    others = entry["times_on_other_ranks"]
    for times in entry, *others:
        label = entry["label"] + f" on {counted(times['ranks'], 'rank')}" * bool(others)
        yield times | {"label": label, "entries": [entry["label"]]}
