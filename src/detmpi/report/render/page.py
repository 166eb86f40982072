"""One HTML page that needs nothing else. page.html lays it out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from detmpi.report import parts
from detmpi.report.analysis.comparison import MOST_LINES, Contest, Entry
from detmpi.report.analysis.report import Findings
from detmpi.report.analysis.variants import written
from detmpi.report.part import View
from detmpi.report.render import convergence, ranking, sweeps
from detmpi.report.render import sections as tables
from detmpi.report.render.chart import Heat
from detmpi.report.render.table import Table
from detmpi.report.templates import render

# For the whole page, which then stays under 10 MB.
CURVE_POINTS, HEAT_CELLS = 12_000, 200_000


def page(found: Findings, contests: list[Contest], opening: list[Table] | None = None) -> str:
    entries = sum(len(contest.entries) for contest in contests)
    points = int(np.clip(CURVE_POINTS / max(entries, 1), 12, 240))
    cells = min(HEAT_CELLS // max(len(contests), 1), HEAT_CELLS // 3)
    first, last = parts.report_views(found, contests)
    sections = [
        {
            "facts": facts,
            "answers": ranking.answers(facts),
            "no_winner": ranking.no_winner(facts),
            "ranking": ranking.table(facts, list(ranking.COLUMNS)),
            "views": _fitted(
                [
                    convergence.chart(contest, points),
                    *sweeps.within(contest),
                    *parts.contest_views(contest, facts, found),
                    tables.steps(facts),
                ],
                cells,
            ),
        }
        for contest, facts in zip(contests, found["contests"], strict=True)
    ]
    return render(
        "page.html",
        opening=opening or [],
        first=first,
        sections=sections,
        across=[*sweeps.across(contests), *last],
        closing=[tables.tuning(found), tables.files(found)],
        files=found["files"],
        choices=_choices(contests),
        plotly=get_plotlyjs(),
    )


def _choices(contests: list[Contest]) -> dict[str, Any]:
    """What the selection works on: each contest's entries, best first, and the filters."""
    entries = [entry for contest in contests for entry in contest.entries]
    filters = {}
    for name in dict.fromkeys(["method", *(name for entry in entries for name in entry.varying)]):
        values = {entry.options.get(name) for entry in entries} - {None}
        filters[name] = list(dict.fromkeys(map(written, sorted(values, key=_numbers_first))))

    def described(entry: Entry) -> dict[str, Any]:
        own = {name: written(entry.options[name]) for name in ("method", *entry.varying)}
        return {"label": entry.label, "colour": entry.colour, "options": own}

    ranked = [[described(entry) for entry in contest.ranked()] for contest in contests]
    return {"contests": ranked, "filters": filters, "most": MOST_LINES}


def _numbers_first(value: Any) -> tuple[float, str]:
    try:
        return float(value), ""
    except (TypeError, ValueError):
        return np.inf, str(value)


def _fitted(views: Iterable[View], cells: int) -> list[View | list[Heat]]:
    """Heat maps of one name become one list of alternatives, of at most so many cells."""
    fitted: list[View | list[Heat]] = []
    maps: dict[str, list[Heat]] = {}
    for view in views:
        if not isinstance(view, Heat):
            fitted.append(view)
        elif view.name in maps:
            maps[view.name].append(view)
        else:
            fitted.append(maps.setdefault(view.name, [view]))
    for alternatives in maps.values():
        share = cells // len(maps)
        # The best stays as sharp as it can; the others take what room is left.
        spare = np.cumsum([heat.cells.size for heat in alternatives]) <= share
        alternatives[:] = [_merged(alternatives[0], share), *alternatives[1 : spare.sum()]]
    return fitted


def _merged(heat: Heat, cells: int) -> Heat:
    count = len(heat.columns)
    cuts = np.arange(0, count, -(-heat.cells.size // max(cells, len(heat.rows))))
    means = np.add.reduceat(heat.cells, cuts, axis=1) / np.diff(cuts, append=count)
    return replace(heat, columns=np.asarray(heat.columns)[cuts], cells=means)
