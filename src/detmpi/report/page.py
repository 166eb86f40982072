"""One HTML page that needs nothing else. page.html lays it out."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from detmpi.report import convergence, parts, tables
from detmpi.report.chart import Chart, Heat
from detmpi.report.contests import Contest
from detmpi.report.findings import Findings, plain
from detmpi.report.part import View
from detmpi.report.table import Table

# For the whole page, which then stays under 10 MB.
CURVE_POINTS, HEAT_CELLS = 15_000, 200_000


def page(found: Findings, contests: list[Contest], opening: list[Table] | None = None) -> str:
    entries = sum(len(contest.entries) for contest in contests)
    points = int(np.clip(CURVE_POINTS / max(entries, 1), 12, 240))
    cells = HEAT_CELLS // max(len(contests), 1)
    sections = [
        {
            "facts": facts,
            "answers": tables.answers(facts),
            "ranking": tables.ranking(facts),
            "views": _fitted(
                [
                    convergence.chart(contest, points),
                    *parts.contest_views(contest, facts, found),
                    tables.steps(facts),
                ],
                cells,
            ),
        }
        for contest, facts in zip(contests, found["contests"], strict=True)
    ]
    templates = Environment(
        loader=PackageLoader("detmpi.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["chart"] = lambda view: isinstance(view, Chart | list)
    templates.tests["table"] = lambda view: isinstance(view, Table)
    templates.filters["embedded"] = _embedded
    return templates.get_template("page.html").render(
        opening=opening or [],
        sections=sections,
        across=[v for v in parts.report_views(found) if not isinstance(v, Table) or v.rows],
        closing=[tables.tuning(found), tables.files(found)],
        files=found["files"],
        not_reached=tables.NOT_REACHED,
        plotly=get_plotlyjs(),
    )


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


def _embedded(value: Any, digits: int = 6) -> str:
    """JSON in which no name can close the script element."""
    return json.dumps(plain(value, digits), separators=(",", ":")).replace("<", "\\u003c")
