"""What a report shows besides its rankings, and in which order."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from detmpi.core.formatting import duration, size
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.report import FileSummary, Report, TuningSummary
from detmpi.report.analysis.timelines import Trace, TracedRun
from detmpi.report.analysis.variants import Variant
from detmpi.report.render import (
    environments,
    prediction,
    proposal,
    ranking,
    scaling,
    steps,
    timings,
)
from detmpi.report.render.chart import View
from detmpi.report.render.table import Note, TableColumn, TextTable, first_few


def is_about_scaling(report: Report) -> bool:
    """If nobody set a target, scaling comes first, and no comparison needs a winner."""
    return bool(report.scaling) and not any(one.has_own_target for one in report.comparisons)


def before_rankings(report: Report) -> list[View]:
    if is_about_scaling(report):
        return [Note(scaling.sentence(report.scaling[0])), *scaling.views(report)]
    return []


def below_ranking(report: Report, comparison: Comparison) -> list[View]:
    return [
        ranking.settings_table(comparison),
        *timings.views(comparison),
        *proposal.tables(report, comparison),
        *prediction.views(report, comparison),
        _steps(comparison),
        steps.guarantee_table(comparison),
        steps.tuned_table(comparison),
    ]


def after_rankings(report: Report) -> list[View]:
    views: list[View] = [differing] if (differing := environments.table(report)).rows else []
    if report.trace:
        views.append(_traced(report.trace))
    if not is_about_scaling(report):
        views += scaling.views(report)
    return views


def about_jobs(report: Report) -> list[TextTable]:
    return [tuning(report), proposal.stages(report), _files(report)]


def _steps(comparison: Comparison) -> TextTable:
    def option(
        name: str, meaning: str, show: Callable[[Any], str] | None = None
    ) -> TableColumn[Variant]:
        return TableColumn(name, lambda variant: variant.options[name], show, meaning)

    columns: list[TableColumn[Variant]] = [
        TableColumn("method", lambda variant: variant.label),
        option("shape", "the matrix W of the step D = γW"),
        option("rule", "how γ was found"),
        option("sketch", "the clients' compressor"),
        option("multiplier", "the factor on the rule's step"),
        option("tau", "values in a compressed message", "{:,}".format),
        option("p", "the chance of an uncompressed round", "{:.4g}".format),
        TableColumn(
            "gm(D)",
            lambda variant: variant.attribute("step_geomean"),
            "{:.4g}".format,
            "the geometric mean of the step's eigenvalues; the larger, the better its guarantee",
        ),
        TableColumn(
            "over proven",
            lambda variant: variant.attribute("step_over_proven"),
            "{:.3g}".format,
            "the step over the one that its own rule proves, or theorem if its rule is printed; "
            "0 if every step is proven, and a dash if none is",
        ),
    ]
    rows = comparison.ranked()
    return TextTable.of("Step sizes", columns, rows, about=lambda v: [v.label], page_only=True)


def _traced(trace: Trace) -> TextTable:
    columns: list[TableColumn[TracedRun]] = [
        TableColumn("run", lambda row: row.run.name),
        TableColumn("file", lambda row: row.run.path),
        TableColumn("rounds", lambda row: "{:,} to {:,}".format(*row.rounds)),
        TableColumn("clocks agree within", lambda row: row.clock_error_seconds, duration),
    ]
    note = "ui.perfetto.dev opens it."
    for why, count in Counter(trace.left_out.values()).items():
        note += f" {count} left out: {why}."
    return TextTable.of(f"Timeline in {trace.path}", columns, trace.runs, note)


def tuning(report: Report) -> TextTable:
    def parameters(row: TuningSummary) -> str:
        return " ".join(f"{name}={value:.4g}" for name, value in row.parameters.items())

    columns: list[TableColumn[TuningSummary]] = [
        TableColumn("file", lambda row: row.file),
        TableColumn("run", lambda row: row.run),
        TableColumn("winning multipliers", lambda row: row.multipliers or "unfinished"),
    ]
    if any(row.parameters for row in report.tuning):
        columns.append(TableColumn("parameters", parameters))
    warning = "at the edge of the grid: raise --tune"
    columns += [
        TableColumn("by", lambda row: row.measure or "", meaning="what the search minimised"),
        TableColumn("warning", lambda row: warning if row.at_edge else ""),
        TableColumn("trials", lambda row: row.trials, str),
        TableColumn("diverged", lambda row: row.diverged, str),
    ]
    return TextTable.of("Tuning", columns, report.tuning)


def _files(report: Report) -> TextTable:
    columns: list[TableColumn[FileSummary]] = [
        TableColumn("file", lambda file: file.path),
        TableColumn("status", lambda file: file.status),
        TableColumn("hosts", lambda file: first_few(file.hosts, 4)),
        TableColumn("MPI", lambda file: file.system.get("mpi_library", "")),
        TableColumn("kernel", lambda file: file.system.get("kernel", "")),
        TableColumn("ranks", lambda file: file.system.get("ranks"), str),
        TableColumn("allocations", lambda file: file.allocations, str, "times that it was started"),
        TableColumn("peak memory", lambda file: file.peak_memory, size, "of the largest rank"),
    ]
    if any(file.tag for file in report.files):
        columns.insert(1, TableColumn("tag", lambda file: file.tag))
    return TextTable.of("Files", columns, report.files)
