"""One HTML page that needs nothing else."""

import json
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from detmpi.report import model, scaling, tables, timing_views
from detmpi.report.contests import AXES, MEASURES, Contest
from detmpi.report.findings import Findings, plain
from detmpi.report.table import Table
from detmpi.report.timing_views import heat_map
from detmpi.report.track import COSTS

# For the whole page, which then stays under 10 MB.
CURVE_POINTS, HEAT_CELLS = 15_000, 200_000


def page(found: Findings, contests: list[Contest], opening: list[Table] | None = None) -> str:
    entries = sum(len(contest.entries) for contest in contests)
    points = int(np.clip(CURVE_POINTS / max(entries, 1), 12, 240))
    data = {
        "axes": AXES,
        "measures": MEASURES,
        "scaling": found["scaling"],
        "contests": [
            _charted(contest, points, HEAT_CELLS // max(len(contests), 1)) for contest in contests
        ],
    }
    pairs = list(enumerate(found["contests"]))
    links = "".join(f'<li><a href="#contest-{i}">{escape(c["title"])}</a></li>' for i, c in pairs)
    body = [
        *map(_table, opening or []),
        f"<nav><ul>{links}</ul></nav>" * (len(pairs) > 1),
        *(_contest(number, contest, found) for number, contest in pairs),
        _section("Across files", _table(scaling.table(found)), '<div id="scaling"></div>')
        * bool(found["scaling"]),
        _section(
            "Machine and configuration",
            _table(tables.tuning(found)),
            _table(tables.files(found)),
            *map(_details, found["files"]),
        ),
    ]
    own = files("detmpi.report")
    # No name in the data can close the script element.
    embedded = json.dumps(plain(data, 6), separators=(",", ":")).replace("<", "\\u003c")
    return (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><title>detmpi report</title>'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"<style>{own.joinpath('page.css').read_text('utf-8')}</style></head><body>"
        f"<h1>detmpi report</h1>{''.join(body)}"
        f'<script type="application/json" id="data">{embedded}</script>'
        f"<script>{get_plotlyjs()}</script>"
        f"<script>{own.joinpath('page.js').read_text('utf-8')}</script></body></html>"
    )


def _charted(contest: Contest, points: int, cells: int) -> dict[str, Any]:
    lowest = contest.lowest_loss()
    entries = [
        {
            "label": entry.marked_label(),
            "colour": entry.colour,
            "variant": entry.variant,
            "curves": entry.curves(points, lowest),
            "phases": np.median(
                [track.timing.phases.mean(axis=0) for track in entry.tracks], axis=0
            ),
        }
        for entry in contest.ranked()
    ]
    return {"entries": entries, "heat": heat_map(contest, cells)}


def _section(title: str, *parts: str, identity: str = "") -> str:
    named = f' id="{identity}"' if identity else ""
    return f"<section{named}><h2>{escape(title)}</h2>{''.join(parts)}</section>"


def _contest(number: int, contest: dict[str, Any], found: Findings) -> str:
    cards = "".join(
        f"<div><span>{question}</span><b>{escape(who)}</b>{cost}</div>"
        for question, who, cost in tables.answers(contest)
    )
    return _section(
        contest["title"],
        f'<div class="answers">{cards or tables.NOT_REACHED}</div>',
        _table(tables.ranking(contest), [entry["colour"] for entry in contest["entries"]]),
        '<h3>Convergence</h3><div class="controls"></div><div class="chart convergence"></div>',
        '<p class="note">Drag to zoom; click a name to hide it. Lines are medians and bands the '
        "range of the repeats. The bound on G takes the lowest loss seen for the minimum.</p>",
        _table(timing_views.phases(contest)),
        '<div class="chart phases"></div><h3>Ranks by rounds</h3><div class="chart heat"></div>',
        _table(timing_views.slow_ranks(contest))
        or '<p class="note">No rank stands out as slow.</p>',
        _table(model.table(contest, found["network"])),
        _table(tables.steps(contest)),
        identity=f"contest-{number}",
    )


def _table(table: Table, colours: list[str] | None = None) -> str:
    if not table.rows:
        return ""
    texts = table.text_columns
    best = np.fmin.reduce(table.keys) if table.keys else []

    def cell(row: int, column: int) -> str:
        content, more = escape(table.rows[row][column]), ' class="text"' * (column < texts)
        if colours and column == 0:
            content = f'<i style="background:{colours[row]}"></i>{content}'
        if table.keys and column >= texts:
            key = table.keys[row][column - texts]
            more = f' data-key="{key}"' + ' class="best"' * bool(
                column - texts < len(COSTS) and key == best[column - texts] < np.inf
            )
        return f"<td{more}>{content}</td>"

    columns = range(len(table.header))
    head = "".join(
        ("<th class=text>" if i < texts else "<th>") + f"{escape(table.header[i])}</th>"
        for i in columns
    )
    body = "".join(
        f"<tr>{''.join(cell(row, i) for i in columns)}</tr>" for row in range(len(table.rows))
    )
    note = escape(table.note) + " Click a heading to rank by it." * bool(table.keys)
    grid = f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"
    kind = "ranking" if table.keys else "plain"
    return (
        f'<h3>{escape(table.title)}</h3><div class="wide"><table class="{kind}">{grid}</table>'
        f'</div><p class="note">{note}</p>'
    )


def _details(file: dict[str, Any]) -> str:
    facts = {"hosts": " ".join(file["hosts"]), **file["system"], **file["data"]}
    facts |= {f"--{n.replace('_', '-')}": v for n, v in file["config"].items() if v is not None}
    items = "".join(
        f"<dt>{escape(name)}</dt><dd>{escape(str(value))}</dd>" for name, value in facts.items()
    )
    return f"<details><summary>{escape(file['path'])}</summary><dl>{items}</dl></details>"
