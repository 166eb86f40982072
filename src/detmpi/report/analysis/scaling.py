"""Find strong and weak scaling among files that differ in ranks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.phases import PHASES
from detmpi.problems import catalogue as problems
from detmpi.report.analysis import remarks
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import Curves, fill_in_kernels
from detmpi.report.analysis.environments import (
    PLACEMENT,
    Environment,
    differing,
    telling,
    told_apart,
)
from detmpi.report.analysis.objectives import CODE, OBJECTIVE_OPTIONS
from detmpi.report.analysis.variants import Variant

NEAR_IDEAL = 0.95  # from this efficiency on, no phase is blamed
OTHER_ENVIRONMENT = "other environment"  # marks a baseline that a curve has borrowed
# The model of smoothness is among these, since it is chosen by a rank's memory.
_ALONG_A_CURVE = "ranks", "environment", "smoothness"

# The runs of each environment, each with its variant.
_Sizes = dict[Environment, list[tuple[Variant, Curves]]]


@dataclass(frozen=True)
class ScalingPoint:
    """One number of ranks. Seconds are a run's total over its rounds, so every stall counts."""

    labels: list[str]  # of the variants whose runs these are
    ranks: int
    nodes: int
    repeats: int
    seconds: float  # of the median repeat
    median_seconds: float  # its median round
    fastest_seconds: float
    slowest_seconds: float
    ideal: float  # the seconds, if it scaled perfectly from the curve's first point
    speed_up: float
    efficiency: float
    setup_seconds: float
    rounds: float
    efficiency_with_setup: float  # of the set-up and as many rounds as the first point ran
    phase_seconds: Floats  # the server's
    limiting_phase: str | None  # the one that exceeds its own ideal by the most seconds,
    limiting_share: float | None  # and its share of all excess
    oversubscribed: bool
    marks: list[str]  # reasons to doubt its times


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
    fill_in_kernels([run for comparison in comparisons for run in comparison.runs])
    by_key: dict[tuple[Any, ...], _Sizes] = defaultdict(lambda: defaultdict(list))
    for comparison in comparisons:
        for variant in comparison.variants:
            for environment, runs in variant.by_environment().items():
                for key in _curve_keys(comparison, variant, runs[0]):
                    by_key[key][environment] += [(variant, run) for run in runs]
    return [
        _curve(kind, detail, name, line, borrowed, sizes)
        for (kind, detail, *_), sizes in by_key.items()
        for name, line, borrowed in _lines(list(sizes))
        if len(line) > 1
    ]


def _ranks(environment: Environment) -> int:
    return int(environment["ranks"])


def _lines(found: list[Environment]) -> Iterator[tuple[str, list[Environment], bool]]:
    """For each curve: what sets it apart, its points, and whether the first is another's."""
    certain = {one.as_chosen()[0] for one in found if not one.may_yield_by_itself}
    groups = defaultdict(list)
    for one in sorted(found, key=_ranks):
        choices = one.as_chosen()
        for chosen in dict.fromkeys(c for c in choices if c in certain) or choices[:1]:
            groups[chosen].append(one)
    sizes = {chosen: set(map(_ranks, group)) for chosen, group in groups.items()}
    fewest = min(map(_ranks, found))
    for chosen, name in told_apart(groups).items():
        # Where one of two environments has a single size, only together do they show scaling.
        lenders = [
            other
            for other in groups
            if fewest in sizes[other] - sizes[chosen]
            if 1 in (len(sizes[chosen]), len(sizes[other]))
        ]
        lender = min(lenders, key=lambda other: len(differing([chosen, other])), default=None)
        baseline = [] if lender is None else groups[lender][:1]
        for placed, line in _placements(groups[chosen]):
            yield f"{name} {placed}".strip(), baseline + line, bool(baseline)


def _placements(group: list[Environment]) -> Iterator[tuple[str, list[Environment]]]:
    """If a number of ranks was placed in several ways: a line for each, the most packed first."""

    def order(one: Environment) -> tuple[Any, ...]:
        hosts = sum(map(int, re.findall(r"(\d+)x", one["layout"])))
        return hosts, *(one[name] for name in PLACEMENT), one.settings

    by_size = [sorted(same, key=order) for _, same in groupby(group, _ranks)]
    contested = [ways for ways in by_size if len(ways) > 1]
    names = dict.fromkeys(name for ways in contested for name in telling(ways))
    for number in range(max(map(len, by_size))):
        line = [ways[min(number, len(ways) - 1)] for ways in by_size]
        own = [one for one, ways in zip(line, by_size, strict=True) if len(ways) > 1]
        values = {name: "/".join(dict.fromkeys(one[name] for one in own)) for name in names}
        yield " ".join(f"{name}={value}" for name, value in values.items()), line


def _curve_keys(comparison: Comparison, variant: Variant, run: Curves) -> Iterator[tuple[Any, ...]]:
    """The curves on which this run may lie: their kind, a description, and what stays constant."""
    data = run.result.data
    same = (
        *(pair for pair in variant.options.items() if pair[0] not in _ALONG_A_CURVE),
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


def _curve(
    kind: str, detail: str, name: str, line: list[Environment], is_borrowed: bool, sizes: _Sizes
) -> ScalingCurve:
    first = _point(kind, sizes[line[0]], None)
    points = [first, *(_point(kind, sizes[one], first) for one in line[1:])]
    if is_borrowed:
        first.marks.append(OTHER_ENVIRONMENT)
    variant, _ = sizes[line[is_borrowed]][0]
    data = variant.runs[0].result.data.get("name", "")
    label = " ".join(filter(None, [variant.plain_label, name, f"({data}; {detail})"]))
    return ScalingCurve(kind, label, variant, points)


def _point(
    kind: str, found: list[tuple[Variant, Curves]], first: ScalingPoint | None
) -> ScalingPoint:
    """`first` is the point to measure against; None if this is the first itself."""
    # Two experiments of a study may share a file, whose runs still count once.
    distinct = {(run.path, run.name): run for _, run in found}
    runs = sorted(distinct.values(), key=lambda run: run.seconds_a_round)
    typical = runs[(len(runs) - 1) // 2 : len(runs) // 2 + 1]  # so that phases add up to a median
    ranks, seconds = runs[0].ranks, fmean(run.seconds_a_round for run in typical)
    phases = np.mean([run.server_phases for run in typical], axis=0)
    setup, rounds = np.median([(run.setup_seconds, run.rounds) for run in runs], axis=0)

    first_ranks, first_seconds, first_phases, first_setup, first_rounds = (
        (first.ranks, first.seconds, first.phase_seconds, first.setup_seconds, first.rounds)
        if first
        else (ranks, seconds, phases, setup, rounds)
    )
    ideal_ratio = first_ranks / ranks if kind == "strong" else 1
    efficiency = first_seconds * ideal_ratio / seconds
    ideal_total = (first_setup + first_rounds * first_seconds) * ideal_ratio
    excess = (phases - ideal_ratio * first_phases).clip(0)
    is_limited = efficiency < NEAR_IDEAL and excess.any()
    return ScalingPoint(
        labels=sorted({variant.label for variant, _ in found}),
        ranks=ranks,
        nodes=len(set(runs[0].timing.hosts)),
        repeats=len(runs),
        seconds=seconds,
        median_seconds=fmean(run.timing.round_seconds["median"] for run in typical),
        fastest_seconds=runs[0].seconds_a_round,
        slowest_seconds=runs[-1].seconds_a_round,
        ideal=first_seconds * ideal_ratio,
        speed_up=efficiency * ranks / first_ranks,
        efficiency=efficiency,
        setup_seconds=setup,
        rounds=rounds,
        efficiency_with_setup=ideal_total / (setup + first_rounds * seconds),
        phase_seconds=phases,
        limiting_phase=PHASES[excess.argmax()] if is_limited else None,
        limiting_share=excess.max() / excess.sum() if is_limited else None,
        oversubscribed=any(run.oversubscribed for run in runs),
        marks=remarks.among(remarks.of(runs), *remarks.ABOUT_TIMES),
    )
