"""A report for programs: JSON and CSV. Users' scripts rely on these keys and columns."""

import csv
import io
from collections.abc import Iterator
from dataclasses import is_dataclass
from math import isfinite
from typing import Any

import numpy as np

from detmpi.core.phases import PHASES
from detmpi.report.analysis import guarantees, settings
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import MEASURES, SCORES, Curves
from detmpi.report.analysis.prediction import Prediction
from detmpi.report.analysis.rates import Rates
from detmpi.report.analysis.report import FileSummary, Report
from detmpi.report.analysis.scaling import ScalingCurve
from detmpi.report.analysis.variants import Variant
from detmpi.report.render import colours, prediction, ranking, scaling, trace

Record = dict[str, Any]
_EFFICIENCIES = {name: f"{name}_efficiency" for name in ("communication", "parallel")}  # in CSV


def jsonable(value: Any, digits: int = 17) -> Any:
    """For JSON, which has no infinity: what was not reached, or does not apply, is null."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {jsonable(name): jsonable(item, digits) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [jsonable(item, digits) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{digits}g}") if isfinite(value) else None
    return value


def as_json(report: Report) -> Record:
    """What `json.dumps` takes. Comparisons are under `contests`, and variants under `entries`."""
    colour, scenario = colours.of(report.comparisons), report.scenario
    record: Record = {"contests": [_comparison(one, report, colour) for one in report.comparisons]}
    if report.trace:
        record["trace"] = {"path": report.trace.path, **trace.contents(report.trace)}
    record |= {
        "network": scenario
        and vars(scenario.link)
        | {"clients": scenario.clients, "ranks_per_node": scenario.ranks_per_node},
        "scaling": [_scaling(curve, colour[curve.variant]) for curve in report.scaling],
        "tuning": report.tuning,
        "files": report.files,
    }
    return jsonable(record)


def _comparison(comparison: Comparison, report: Report, colour: dict[Variant, str]) -> Record:
    differing = settings.differing(comparison.variants)
    return {
        "title": comparison.title,
        "target": comparison.target.share,
        "measure": comparison.target.measure,
        "is_badly_scaled": comparison.is_badly_scaled,
        "least_loss": comparison.least_loss,
        "f_star": comparison.minimum,
        "least_gap": comparison.least_gap,
        "caveats": ranking.caveats(comparison),
        "entries": [
            _variant(one, report, colour[one]) | {"settings": differing[one]}
            for one in comparison.ranked()
        ],
        "modelled": list(map(_prediction, report.predictions[comparison])),
    }


def _variant(variant: Variant, report: Report, colour: str) -> Record:
    commonest, *others = variant.timings
    return {
        "label": variant.label,
        "colour": colour,
        "options": variant.options,
        "marks": variant.remarks,
        "is_sound": variant.is_sound,
        "to_target": variant.to_target,
        "last": variant.last,
        "g_bound": guarantees.pooled_bound(variant.runs),
        "loss_at_target": variant.loss_at_target,
        "step_geomean": variant.attribute("step_geomean"),
        "step_over_proven": variant.attribute("step_over_proven"),
        **vars(commonest),
        "times_on_other_ranks": others,
        "rates": report.median_rates(variant.timed),
        "runs": [_run(run, report) for run in variant.runs],
    }


def _identity(run: Curves) -> Record:
    return {
        "file": str(run.path),
        "name": run.name,
        "seed": run.attributes["seed"],
        "repeat": run.attributes["repeat"],
        "status": run.status,
        "rounds": run.rounds,
    }


def _run(run: Curves, report: Report) -> Record:
    return {
        **_identity(run),
        "ranks": run.ranks,
        "parameters": run.parameters,
        "to_target": run.to_target,
        "totals": run.totals,
        "last": {name: run.last(name) for name in MEASURES if name in run.points(name)},
        "f_star": run.minimum,
        "g_bound": guarantees.bound(run),
        "loss_at_target": run.loss_at_target,
        "timed_seconds": run.timing.timed_seconds,
        "wall_seconds": run.timing.wall_seconds,
        "slow_ranks": run.timing.slow_ranks,
        "imbalance": run.timing.imbalance,
        "environment": dict(run.environment.settings),
        "rates": report.rates[run],
        **({"by_rank": _by_rank(run, report)} if report.has_every_rank else {}),
    }


def _by_rank(run: Curves, report: Report) -> list[Record]:
    columns = report.by_rank[run]
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _prediction(row: Prediction) -> Record:
    return {
        "label": row.variant.label,
        "compression_pays": prediction.pays(row),
        "compression_pays_in_rounds": prediction.pays_in_rounds(row),
        **vars(row.rounds),
        **{f"{name}_with_setup": value for name, value in vars(row.with_setup).items()},
        "has_link": row.has_link,
        "nodes": row.hosts,
    }


def _scaling(curve: ScalingCurve, colour: str) -> Record:
    return {
        "kind": curve.kind,
        "label": curve.label,
        "colour": colour,
        "entries": curve.labels,
        "entries_by_ranks": [point.labels for point in curve.points],
        **{name: curve.column(name) for name in scaling.FIGURES},
        "marks": [point.marks for point in curve.points],
        "phase_seconds": dict(zip(PHASES, curve.column("phase_seconds").T, strict=True)),
    }


def as_csv(report: Report) -> str:
    """A row for each run. Costs to the target are empty where it was not reached."""
    files = {file.path: file for file in report.files}
    return csv_text(
        [
            _row(comparison, variant, run, files[str(run.path)], report.rates[run])
            for comparison, variant, run in _runs(report)
        ]
    )


def ranks_csv(report: Report) -> str:
    """A row for each rank of each run."""
    tags = {file.path: file.tag for file in report.files}
    rows = []
    for comparison, variant, run in _runs(report):
        of_run = {"problem": comparison.title, "label": variant.label, **_identity(run)}
        rows += [of_run | {"tag": tags[str(run.path)]} | row for row in _by_rank(run, report)]
    return csv_text(rows)


def scaling_csv(report: Report) -> str:
    return csv_text(scaling.rows(report))


def _runs(report: Report) -> Iterator[tuple[Comparison, Variant, Curves]]:
    for comparison in report.comparisons:
        for variant in comparison.ranked():
            yield from ((comparison, variant, run) for run in variant.runs)


def csv_text(rows: list[Record]) -> str:
    header = list(dict.fromkeys(name for row in rows for name in row))
    out = io.StringIO()
    for line in [header, *([row.get(name) for name in header] for row in rows)]:
        csv.writer(out).writerow(map(_without_formula, jsonable(line)))
    return out.getvalue()


def _row(
    comparison: Comparison, variant: Variant, run: Curves, file: FileSummary, rates: Rates
) -> Record:
    bound = guarantees.bound(run)
    row = {
        "problem": comparison.title,
        "label": variant.label,
        **_identity(run),
        **{f"{name}_to_target": cost for name, cost in run.to_target.items()},
        "marks": ", ".join(variant.remarks),
        "hosts": " ".join(file.hosts),
        "ranked_by": comparison.target.measure,
        "ranked_at": comparison.target.share,
        "loss_at_target": run.loss_at_target,
        "wall_seconds": run.timing.wall_seconds,
        "tag": file.tag,
        **{_EFFICIENCIES.get(name, name): figure for name, figure in vars(rates).items()},
        **{f"job_{stage}_seconds": seconds for stage, seconds in file.stage_seconds.items()},
        **{f"last_{name}": run.last(name) for name in SCORES if name in run.scored},
        "last_g": run.last("g"),
        "g_bound": bound and bound.value,
        "g_bound_rests_on": bound and bound.rests_on,
        "f_star": run.minimum.loss,
        "f_star_uncertainty": run.minimum.uncertainty,
        "f_star_rests_on": run.minimum.rests_on,
    }
    options = variant.options | {"ranks": run.ranks}
    for name, value in run.parameters.items():  # the run's own, where they were tuned
        options[f"parameter_{name}" if f"parameter_{name}" in options else name] = value
    return row | {f"parameter_{n}" if n in row else n: v for n, v in options.items()}


def _without_formula(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
