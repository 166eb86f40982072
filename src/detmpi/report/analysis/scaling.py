"""Find strong and weak scaling among files that differ in ranks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.phases import PHASES
from detmpi.problems import catalogue as problems
from detmpi.report.analysis.comparison import Contest, Entry
from detmpi.report.analysis.curves import Track
from detmpi.report.analysis.objectives import CODE, OBJECTIVE_OPTIONS
from detmpi.report.analysis.timing import middle

NEAR_IDEAL = 0.95  # from this efficiency on, no phase is blamed
Timed = tuple[Entry, list[Track]]  # with its repeats on one number of ranks


def scaling(contests: list[Contest]) -> list[dict[str, Any]]:
    """Strong: the same rows on more ranks. Weak: the same rows for each rank."""
    families: dict[tuple[Any, ...], dict[int, list[Timed]]] = defaultdict(dict)
    for contest in contests:
        for entry in contest.entries:
            for ranks, tracks in entry.by_ranks().items():
                for family in _families(contest, entry, tracks[0]):
                    families[family].setdefault(ranks, []).append((entry, tracks))
    return [
        _curve(kind, detail, dict(sorted(by_ranks.items())))
        for (kind, detail, *_), by_ranks in families.items()
        if len(by_ranks) > 1
    ]


def _families(contest: Contest, entry: Entry, track: Track) -> Iterator[tuple[Any, ...]]:
    """For each kind of curve: its name, and what is constant along it."""
    data = track.result.data
    same = (
        # The model of smoothness is chosen by the memory that a rank has.
        *(entry.options | {"ranks": None, "smoothness": None}).items(),
        *problems.identity(track.result.config).items(),
        *(contest.objective.facts[name] for name in OBJECTIVE_OPTIONS if name != "clients"),
        track.dimension,
        track.facts.get("outdated"),
        contest.objective.versions.get(CODE),
    )
    rows = data["shape"][0] or track.clients  # a generated problem grows with its clients
    content, spread = data.get("sha256"), track.clients / track.ranks
    yield "strong", "fixed clients", same, content, rows, track.clients
    yield "strong", "clients grow with the ranks", same, content, rows, spread
    yield "weak", "rows and clients grow with the ranks", same, rows / track.ranks, spread


def _curve(kind: str, detail: str, by_ranks: dict[int, list[Timed]]) -> dict[str, Any]:
    ranks, (first, _) = np.array(list(by_ranks)), next(iter(by_ranks.values()))[0]
    sizes = [_repeats(entries) for entries in by_ranks.values()]
    rounds = [[track.timing.round_seconds[1] for track in repeats] for repeats in sizes]
    seconds = np.array([np.median(times) for times in rounds])
    # The server takes part in every phase, so its own add up to the round.
    typical = [middle([track.timing for track in repeats]) for repeats in sizes]
    phases = np.array([np.mean([timing.phases[0] for timing in some], axis=0) for some in typical])
    shrinking = ranks[0] / ranks if kind == "strong" else np.ones(len(ranks))
    efficiency = seconds[0] * shrinking / seconds
    limits = list(map(_limit, phases - np.outer(shrinking, phases[0]), efficiency))
    path = str(first.tracks[0].result.path)
    words = first.label.removesuffix(f" {path}").split()
    method = " ".join(word for word in words if not word.startswith("ranks="))
    labels = [sorted({entry.label for entry, _ in entries}) for entries in by_ranks.values()]
    return {
        "kind": kind,
        "label": f"{method} ({first.tracks[0].result.data.get('name', '')}; {detail})",
        "colour": first.colour,
        "entries": sorted({label for some in labels for label in some}),
        "entries_by_ranks": labels,
        "ranks": ranks,
        "nodes": [max(len(set(track.timing.hosts)) for track in repeats) for repeats in sizes],
        "repeats": list(map(len, sizes)),
        "seconds": seconds,
        "fastest_seconds": np.array(list(map(min, rounds))),
        "slowest_seconds": np.array(list(map(max, rounds))),
        "ideal": seconds[0] * shrinking,
        "speed_up": efficiency * ranks / ranks[0],
        "efficiency": efficiency,
        "phase_seconds": dict(zip(PHASES, phases.T, strict=True)),
        "limiting_phase": [phase for phase, _ in limits],
        "limiting_share": [share for _, share in limits],
        "oversubscribed": [any(track.oversubscribed for track in repeats) for repeats in sizes],
    }


def _repeats(entries: list[Timed]) -> list[Track]:
    """The same job in two files counts twice; the same file in two experiments, once."""
    tracks = (track for _, some in entries for track in some)
    return list({(track.result.path, track.name): track for track in tracks}.values())


def _limit(beyond_ideal: Floats, efficiency: float) -> tuple[str | None, float | None]:
    """The phase that exceeds its own ideal by the most seconds, and its share of all excess."""
    excess = beyond_ideal.clip(0)
    if efficiency >= NEAR_IDEAL or not excess.any():
        return None, None
    return PHASES[excess.argmax()], excess.max() / excess.sum()
