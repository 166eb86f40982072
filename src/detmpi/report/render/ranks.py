"""A row for each rank of a run, as text and for the page."""

from collections.abc import Callable
from typing import Any

import numpy as np

from detmpi.core.formatting import counted, duration, size
from detmpi.core.phases import PHASES
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import Curves
from detmpi.report.analysis.report import RankColumns, Report
from detmpi.report.render.chart import View
from detmpi.report.render.table import Note, TableColumn, TextTable

NOTE = "Seconds and bytes are totals over all rounds, without set-up and observation."
_SHOW: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("clients", "rows"), "{:,.0f}".format),
    **dict.fromkeys(PHASES, duration),
    **dict.fromkeys(("uplink_bytes", "downlink_bytes"), size),
}


def views(report: Report) -> list[View]:
    found: list[View] = []
    for comparison in report.comparisons:
        found.append(Note(f"== {comparison.title} =="))
        found += [_table(run, report.by_rank[run]) for run in comparison.ranked_runs()]
    return [*found, Note(NOTE)]


def _title(run: Curves) -> str:
    return f"{run.name}, {counted(run.rounds, 'round')}, in {run.path}"


def _shown(columns: RankColumns) -> RankColumns:
    """Only a run with --sync has the phase `wait`."""
    return {name: values for name, values in columns.items() if name != "wait" or values.any()}


def _table(run: Curves, columns: RankColumns) -> TextTable:
    def column(name: str) -> TableColumn[int]:
        return TableColumn(name.replace("_", " "), columns[name].__getitem__, _SHOW.get(name))

    ranks = range(len(columns["rank"]))
    return TextTable.of(_title(run), list(map(column, _shown(columns))), ranks)


def for_page(report: Report, comparison: Comparison) -> dict[str, Any]:
    """What ranks.js lays out, a few rows at a time. It may lack some of the comparison's runs."""

    def described(run: Curves, label: str) -> dict[str, Any]:
        columns = _shown(report.by_rank[run])
        hosts, host_numbers = np.unique(columns["host"], return_inverse=True)
        return {
            "title": _title(run),
            "variant": label,
            "hosts": hosts,
            "columns": columns | {"host": host_numbers},
        }

    runs = [
        described(run, variant.label)
        for variant in comparison.ranked()
        for run in variant.runs
        if run in report.by_rank
    ]
    note = NOTE
    if left_out := len(comparison.runs) - len(runs):
        note += f" With --by-rank, the page holds {counted(left_out, 'run')} more."
    return {"runs": runs, "phases": PHASES, "note": note}
