"""Find strong and weak scaling among files that differ in ranks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.phases import PHASES
from detmpi.problems import catalogue as problems
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import Curves
from detmpi.report.analysis.objectives import CODE, OBJECTIVE_OPTIONS
from detmpi.report.analysis.timing import median_repeats
from detmpi.report.analysis.variants import Variant

NEAR_IDEAL = 0.95  # from this efficiency on, no phase is blamed


@dataclass(frozen=True)
class ScalingPoint:
    """One number of ranks. Seconds are those of a round."""

    labels: list[str]  # of the variants whose runs these are
    ranks: int
    nodes: int
    repeats: int
    seconds: float  # the median round of the median repeat
    fastest_seconds: float
    slowest_seconds: float
    ideal: float  # the seconds, if it scaled perfectly from the curve's first point
    speed_up: float
    efficiency: float
    phase_seconds: Floats  # the server's, which add up to its mean round
    limiting_phase: str | None  # the one that exceeds its own ideal by the most seconds,
    limiting_share: float | None  # and its share of all excess
    oversubscribed: bool


@dataclass(frozen=True)
class ScalingCurve:
    kind: str  # "strong": the same rows on more ranks. "weak": the same rows for each rank
    label: str
    variant: Variant  # that of its first point
    points: list[ScalingPoint]  # from the fewest ranks to the most

    @property
    def labels(self) -> list[str]:
        return sorted({label for point in self.points for label in point.labels})

    def column(self, name: str) -> Array:
        return np.array([getattr(point, name) for point in self.points])


def scaling_curves(comparisons: Sequence[Comparison]) -> list[ScalingCurve]:
    by_key: dict[tuple[Any, ...], dict[int, list[Variant]]] = defaultdict(dict)
    for comparison in comparisons:
        for variant in comparison.variants:
            for ranks, runs in variant.by_ranks().items():
                for key in _curve_keys(comparison, variant, runs[0]):
                    by_key[key].setdefault(ranks, []).append(variant)
    return [
        _curve(kind, detail, by_ranks)
        for (kind, detail, *_), by_ranks in by_key.items()
        if len(by_ranks) > 1
    ]


def _curve_keys(comparison: Comparison, variant: Variant, run: Curves) -> Iterator[tuple[Any, ...]]:
    """The curves on which this run may lie: their kind, a description, and what stays constant."""
    data = run.result.data
    same = (
        # The model of smoothness may change along a curve: it is chosen by a rank's memory.
        *(variant.options | {"ranks": None, "smoothness": None}).items(),
        *problems.identity(run.result.config).items(),
        *(comparison.objective.facts[name] for name in OBJECTIVE_OPTIONS if name != "clients"),
        run.dimension,
        run.attributes.get("outdated"),
        comparison.objective.versions.get(CODE),
    )
    rows = data["shape"][0] or run.clients  # a generated problem grows with its clients
    content, clients_per_rank = data.get("sha256"), run.clients / run.ranks
    yield "strong", "fixed clients", same, content, rows, run.clients
    yield "strong", "clients grow with the ranks", same, content, rows, clients_per_rank
    yield "weak", "rows and clients grow with the ranks", same, rows / run.ranks, clients_per_rank


def _curve(kind: str, detail: str, by_ranks: dict[int, list[Variant]]) -> ScalingCurve:
    points: list[ScalingPoint] = []
    for ranks in sorted(by_ranks):
        points.append(_point(kind, ranks, by_ranks[ranks], points[0] if points else None))
    variant = by_ranks[min(by_ranks)][0]
    words = variant.label.removesuffix(f" {variant.runs[0].path}").split()
    method = " ".join(word for word in words if not word.startswith("ranks="))
    data = variant.runs[0].result.data.get("name", "")
    return ScalingCurve(kind, f"{method} ({data}; {detail})", variant, points)


def _point(
    kind: str, ranks: int, variants: list[Variant], first: ScalingPoint | None
) -> ScalingPoint:
    """`first` is the point to measure against; None if this is the first itself."""
    # Two experiments of a study may share a file, whose runs still count once.
    runs = {(r.path, r.name): r for v in variants for r in v.by_ranks()[ranks]}.values()
    rounds = [run.timing.round_seconds["median"] for run in runs]
    seconds = np.median(rounds)
    typical = median_repeats([run.timing for run in runs])
    phases = np.mean([timing.phases[0] for timing in typical], axis=0)

    first_ranks, first_seconds, first_phases = (
        (first.ranks, first.seconds, first.phase_seconds) if first else (ranks, seconds, phases)
    )
    ideal_ratio = first_ranks / ranks if kind == "strong" else 1
    efficiency = first_seconds * ideal_ratio / seconds
    excess = (phases - ideal_ratio * first_phases).clip(0)
    is_limited = efficiency < NEAR_IDEAL and excess.any()
    return ScalingPoint(
        labels=sorted({variant.label for variant in variants}),
        ranks=ranks,
        nodes=max(len(set(run.timing.hosts)) for run in runs),
        repeats=len(runs),
        seconds=seconds,
        fastest_seconds=min(rounds),
        slowest_seconds=max(rounds),
        ideal=first_seconds * ideal_ratio,
        speed_up=efficiency * ranks / first_ranks,
        efficiency=efficiency,
        phase_seconds=phases,
        limiting_phase=PHASES[excess.argmax()] if is_limited else None,
        limiting_share=excess.max() / excess.sum() if is_limited else None,
        oversubscribed=any(run.oversubscribed for run in runs),
    )
