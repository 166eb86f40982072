"""A report as CSV."""

import csv
import io
from typing import Any

from detmpi.report.analysis.report import Findings, plain
from detmpi.report.part import Facts

_OF_RUN = "file", "name", "seed", "repeat", "status", "rounds"


def text(found: Findings) -> str:
    """A row for each run. Costs to the target are empty where it was not reached."""
    hosts = {file["path"]: " ".join(file["hosts"]) for file in found["files"]}
    rows = [
        _row(contest, entry, run, hosts[run["file"]])
        for contest in found["contests"]
        for entry in contest["entries"]
        for run in entry["runs"]
    ]
    header = list(dict.fromkeys(name for row in rows for name in row))
    out = io.StringIO()
    for line in [header, *([row.get(name) for name in header] for row in rows)]:
        csv.writer(out).writerow(map(_as_text, plain(line)))
    return out.getvalue()


def _row(contest: Facts, entry: Facts, run: Facts, hosts: str) -> Facts:
    row = {
        "problem": contest["title"],
        "label": entry["label"],
        **{name: run[name] for name in _OF_RUN},
        **{f"{name}_to_target": cost for name, cost in run["to_target"].items()},
        "marks": ", ".join(entry["marks"]),
        "hosts": hosts,
        "ranked_by": contest["measure"],
        "ranked_at": contest["target"],
        **{name: run[name] for name in ("loss_at_target", "wall_seconds")},
    }
    options = entry["options"] | {"ranks": run["ranks"]}
    for name, value in run["parameters"].items():  # the run's own, where they were tuned
        options[f"parameter_{name}" if f"parameter_{name}" in options else name] = value
    return row | {f"parameter_{n}" if n in row else n: v for n, v in options.items()}


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
