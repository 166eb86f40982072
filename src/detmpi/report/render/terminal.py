"""A report as text."""

from collections.abc import Iterable

from detmpi.core.formatting import printable
from detmpi.report import parts
from detmpi.report.analysis.comparison import Contest
from detmpi.report.analysis.report import Findings
from detmpi.report.part import Note, View
from detmpi.report.render import ranking
from detmpi.report.render import sections as tables
from detmpi.report.render.table import Table


def text(found: Findings, contests: list[Contest]) -> str:
    first, last = parts.report_views(found, contests)
    views: list[View] = [*first]
    for contest, facts in zip(contests, found["contests"], strict=True):
        verdict = [answer.text() for answer in ranking.answers(facts)]
        verdict = [*(verdict or [ranking.no_winner(facts)] * (not first)), *facts["caveats"]]
        views += [Note(f"== {facts['title']} =="), Note("\n".join(verdict)), ranking.table(facts)]
        views += parts.contest_views(contest, facts, found)
    return of_views([*views, *last, tables.tuning(found), tables.files(found)])


def of_views(views: Iterable[View]) -> str:
    shown = [view for view in views if isinstance(view, Table | Note) and not view.page_only]
    texts = [view.text() if isinstance(view, Table) else view.text for view in shown]
    return printable("\n\n".join(filter(None, texts)))
