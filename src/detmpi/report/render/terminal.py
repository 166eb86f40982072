"""A report, or a regression check, as text."""

from collections.abc import Iterable

from detmpi.core.formatting import duration, printable, size
from detmpi.core.prose import wrapped
from detmpi.report.analysis.regression import RunChange
from detmpi.report.analysis.report import Report
from detmpi.report.render import ranking, runs, sections
from detmpi.report.render.chart import View
from detmpi.report.render.table import Note, TextTable


def of_report(report: Report) -> str:
    views = sections.before_rankings(report)
    for comparison in report.comparisons:
        verdict = [answer.text() for answer in ranking.answers(comparison)]
        if not verdict and not sections.is_about_scaling(report):
            verdict = [ranking.no_winner(comparison)]
        views += [
            Note(f"== {comparison.title} =="),
            Note("\n".join(verdict + ranking.caveats(comparison))),
            ranking.table(comparison),
            *sections.below_ranking(report, comparison),
        ]
    views += [*sections.after_rankings(report), sections.tuning(report), sections.files(report)]
    return of_views(views)


def of_runs(report: Report) -> str:
    return of_views(map(runs.totals, report.comparisons))


def of_views(views: Iterable[View]) -> str:
    """Their tables and notes."""
    shown = [view for view in views if isinstance(view, TextTable | Note) and not view.page_only]
    texts = [
        view.text() if isinstance(view, TextTable) else wrapped(printable(view.text))
        for view in shown
    ]
    return "\n\n".join(filter(None, texts))


def of_changes(title: str, changes: list[RunChange]) -> str:
    header = ["run", "verdict", "last loss", "a client's bytes", "bytes", "median round"]
    rows = [
        [
            change.name,
            ", ".join(change.faults) or "ok",
            " -> ".join(f"{run.loss:.9g}" for run in change.figures),
            " -> ".join(size(run.client_bytes) for run in change.figures),
            " -> ".join(size(run.bytes) for run in change.figures),
            " -> ".join(duration(run.round_seconds) for run in change.figures),
        ]
        for change in changes
    ]
    caveats = dict.fromkeys(caveat for change in changes for caveat in change.caveats)
    return of_views([TextTable(title, header, rows, "\n".join(caveats), text_columns=2)])
