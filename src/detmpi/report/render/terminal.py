"""A report as text."""

from collections.abc import Iterable

from detmpi.core.formatting import printable
from detmpi.core.prose import wrapped
from detmpi.report.analysis.report import Report
from detmpi.report.render import ranking, ranks, runs, scaling, sections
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
            Note(wrapped(printable("\n".join(verdict + ranking.caveats(comparison))), 2)),
            ranking.table(comparison),
            *sections.below_ranking(report, comparison),
        ]
    views += [*sections.after_rankings(report), *sections.about_jobs(report)]
    return of_views(views)


def of_runs(report: Report) -> str:
    return of_views(map(runs.totals, report.comparisons))


def of_ranks(report: Report) -> str:
    return of_views(ranks.views(report))


def of_scaling(report: Report) -> str:
    return of_views(scaling.views(report))


def of_views(views: Iterable[View]) -> str:
    """Their tables and notes."""
    shown = [view for view in views if isinstance(view, TextTable | Note) and not view.page_only]
    texts = [
        view.text() if isinstance(view, TextTable) else wrapped(printable(view.text))
        for view in shown
    ]
    return "\n\n".join(filter(None, texts))
