"""The cost to the target, or else of the whole run, against a swept option."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.report.analysis.comparison import Comparison, swept_objective_options
from detmpi.report.analysis.environments import telling
from detmpi.report.analysis.variants import Variant, label_text
from detmpi.report.render import colours, ranking
from detmpi.report.render.chart import Axis, ChartLine, LineChart

_UNITS = {"client_bytes": "B", "rounds": "", "uplink_bytes": "B", "rows_read": "", "seconds": "s"}


class _SweepPoint(NamedTuple):
    variant: Variant
    name: str  # points of different names are never joined
    swept: dict[str, Any]  # its value of each swept option


def within(comparison: Comparison) -> list[LineChart]:
    """For the options of methods."""
    points = []
    for variant in comparison.variants:
        swept, name = {key: variant.options[key] for key in variant.varying}, variant.method
        if "ranks" in swept:  # they get no axis, since scaling has charts of its own
            name += f" ranks={swept.pop('ranks')}"
        if "environment" in swept:  # its settings are too long for an axis
            name += f" {swept.pop('environment')}"
        points.append(_SweepPoint(variant, name, swept))
    return _chart("sweep", "the sweep", points, [comparison])


def across(comparisons: Sequence[Comparison]) -> list[LineChart]:
    """For options that change the objective, such as the clients."""
    swept = swept_objective_options(comparisons)
    points = [
        _SweepPoint(variant, variant.label, {key: one.objective.facts[key] for key in swept})
        for one in comparisons
        for variant in one.variants
    ]
    return _chart("objectives", "objectives", points, comparisons)


def _chart(
    name: str, swept: str, points: list[_SweepPoint], comparisons: Sequence[Comparison]
) -> list[LineChart]:
    """One chart, with an x axis for each swept option; none if there is no line to draw."""
    x, lines, colour, is_mixed = {}, [], colours.of(comparisons), False
    for option in dict.fromkeys(option for point in points for option in point.swept):
        if not (joined := _joined(points, option)):
            continue
        key = f"swept-{option}"
        x[key], places = _axis(option, [value for line in joined.values() for value in line])
        styles: Counter[str] = Counter()  # the lines of each colour so far
        for label, by_value in joined.items():
            values = sorted(by_value, key=places.__getitem__)
            variants = [by_value[value] for value in values]
            shade = colour[variants[0]]
            is_mixed |= bool(telling({variant.environment for variant in variants}))
            lines.append(
                ChartLine(
                    label,
                    shade,
                    {key: [places[value] for value in values], **_costs(variants)},
                    style=styles[shade],
                    hollow=[False] * len(variants),
                    variants=[variant.label for variant in variants],
                    variants_by_point=[[variant.label] for variant in variants],
                )
            )
            styles[shade] += 1
    if not lines:
        return []
    target = comparisons[0].target  # a line joins only comparisons that share it
    y = {
        cost: Axis(f"{ranking.COSTS[cost].heading} {target.extent}", log=True, unit=unit)
        for cost, unit in _UNITS.items()
    }
    note = f"A run has no point if it {ranking.failure(target)}, or is unticked or filtered out."
    if is_mixed:
        note += " The times along a line are not all from the same ranks and environment."
    return [LineChart(name, f"Cost {target.extent} across {swept}", x, y, lines, note)]


def _joined(points: list[_SweepPoint], option: str) -> dict[str, dict[Any, Variant]]:
    """{a line's label: {value: variant}}, of the points that differ in this option alone."""
    groups = defaultdict(list)
    for variant, name, swept in points:
        if option in swept:
            rest = [f"{key}={label_text(value)}" for key, value in swept.items() if key != option]
            groups[" ".join([name, *rest])].append((swept[option], variant))
    return {
        label: dict(group)
        for label, group in groups.items()
        if len(dict(group)) == len(group) > 1  # several points, and no value twice
        if any(np.isfinite(variant.to_target["rounds"]) for _, variant in group)
    }


def _costs(variants: list[Variant]) -> dict[str, Floats]:
    """With NaN, which leaves a gap, where the target was missed."""
    spent = {cost: np.array([variant.to_target[cost] for variant in variants]) for cost in _UNITS}
    return {cost: np.where(values < np.inf, values, np.nan) for cost, values in spent.items()}


def _axis(option: str, given: list[Any]) -> tuple[Axis, dict[Any, float]]:
    """An option's axis, and the place of each value on it. Words are spaced evenly."""
    values = list(dict.fromkeys(given))
    try:
        places = {value: float(value) for value in values if not isinstance(value, bool)}
    except (TypeError, ValueError):
        places = {}
    if len(places) < len(values):
        ticks = {float(place): label_text(value) for place, value in enumerate(values)}
        return Axis(option, ticks=ticks), dict(zip(values, ticks, strict=True))
    low, high = min(places.values()), max(places.values())
    ticks = {place: f"{place:g}" for place in places.values()} if len(values) <= 8 else {}
    return Axis(option, log=0 < 8 * low <= high, ticks=ticks), places
