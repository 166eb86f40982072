"""The findings as tables of text, for the terminal, the page and CSV."""

import csv
import io
from collections.abc import Callable
from functools import partial
from math import inf, isfinite
from operator import itemgetter
from typing import Any

from detmpi.formatting import duration, size
from detmpi.report import parts
from detmpi.report.contests import Contest
from detmpi.report.findings import Findings, plain
from detmpi.report.part import Note, View
from detmpi.report.table import Column, Table

NOT_REACHED = "No method reached the target; try a looser --target."
_COSTS: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "rounds": ("rounds", "Fewest rounds", lambda count: f"{count:,.0f}"),
    "uplink_bytes": ("uplink", "Fewest uplink bytes", size),
    "uplink_bytes_with_setup": ("with set-up", "", size),
    "bytes_both_ways": ("both ways", "", size),
    "bytes_both_ways_with_setup": ("with set-up", "Fewest bytes in all", size),
    "seconds": ("time", "Least time in rounds", duration),
    "seconds_with_setup": ("with set-up", "Least time in all", duration),
}


def _cost(name: str, value: float) -> str:
    return _COSTS[name][2](value) if isfinite(value) else "not reached"


def answers(contest: dict[str, Any]) -> list[tuple[str, str, str]]:
    """(question, winners, their cost); empty if nothing reached the target."""
    found = []
    for name, (_, question, _) in _COSTS.items():
        best = min(entry["to_target"][name] for entry in contest["entries"])
        winners = [e["label"] for e in contest["entries"] if e["to_target"][name] == best]
        if question and isfinite(best):
            tied = f" and {len(winners) - 1} more" * (len(winners) > 1)
            found.append((question, winners[0] + tied, _cost(name, best)))
    return found


def ranking(contest: dict[str, Any]) -> Table:
    def last(heading: str, name: str, form: str) -> Column:
        return Column(heading, lambda entry: entry["last"].get(name), form.format)

    def cost(name: str) -> Column:
        return Column(
            _COSTS[name][0], lambda e: e["to_target"][name], partial(_cost, name), best=min
        )

    entries = contest["entries"]
    columns = [
        Column("method", itemgetter("label")),
        Column("marks", lambda entry: ", ".join(entry["marks"])),
        *map(cost, _COSTS),
        last("last |grad|^2", "grad_norm2", "{:.1e}"),
        last("last loss", "loss", "{:.6g}"),
    ]
    if any("test_accuracy" in entry["last"] for entry in entries):
        columns.append(last("test accuracy", "test_accuracy", "{:.1%}"))
    repeats = sorted({len(entry["runs"]) for entry in entries})
    return Table.of(
        f"Cost until the squared gradient norm is {contest['target']:g} of its first value",
        columns,
        entries,
        "Bytes are totals over all ranks."
        + f" Medians of {' or '.join(map(str, repeats))} repeats." * (repeats != [1])
        + " Oversubscribed: more ranks than cores, so times show the scheduler."
        * any("oversubscribed" in entry["marks"] for entry in entries),
    )


def steps(contest: dict[str, Any]) -> Table:
    rows = [
        [
            entry["label"],
            *(str(entry["options"][name]) for name in ("shape", "rule", "sketch", "multiplier")),
            *(
                f"{entry['options'][name]:.4g}" if entry["options"][name] else "-"
                for name in ("tau", "p")
            ),
            f"{entry['step_geomean']:.4g}",
            f"{factor:.3g}" if isfinite(factor := entry["step_over_proven"]) else "none proven",
        ]
        for entry in contest["entries"]
    ]
    header = ["method", "shape", "rule", "sketch", "multiplier", "tau", "p", "gm(D)", "over proven"]
    return Table("Step sizes", header, rows, text_columns=5)


def tuning(found: Findings) -> Table:
    rows = [
        [
            *(row["file"], row["run"], row["multipliers"] or "unfinished"),
            "at the edge of the grid: raise --tune" * row["at_edge"],
            *(str(row["trials"]), str(row["diverged"])),
        ]
        for row in found["tuning"]
    ]
    return Table(
        "Tuning",
        ["file", "run", "winning multipliers", "warning", "trials", "diverged"],
        rows,
        "",
        4,
    )


def files(found: Findings) -> Table:
    rows = [
        [
            *(file["path"], file["status"]),
            ", ".join(file["hosts"][:4])
            + f" and {len(file['hosts']) - 4} more" * (len(file["hosts"]) > 4),
            *(str(file["system"].get(name, "")) for name in ("mpi_library", "kernel", "ranks")),
            *(str(file["allocations"]), size(file["peak_memory"])),
        ]
        for file in found["files"]
    ]
    header = ["file", "status", "hosts", "MPI", "kernel", "ranks", "allocations", "peak memory"]
    return Table("Files", header, rows, text_columns=5)


def terminal(found: Findings, contests: list[Contest]) -> str:
    views: list[View] = []
    for contest, facts in zip(contests, found["contests"], strict=True):
        lines = [f"{question}: {who} ({cost})" for question, who, cost in answers(facts)]
        views += [Note(f"== {facts['title']} =="), Note("\n".join(lines) or NOT_REACHED)]
        views += [ranking(facts), *parts.contest_views(contest, facts, found)]
    views += [*parts.report_views(found), tuning(found), files(found)]
    shown = [view for view in views if isinstance(view, Table | Note) and not view.page_only]
    return "\n\n".join(filter(None, (v.text() if isinstance(v, Table) else v.text for v in shown)))


def spreadsheet(found: Findings) -> str:
    """A row for each run. Costs to the target are empty where it was not reached."""
    hosts = {file["path"]: " ".join(file["hosts"]) for file in found["files"]}
    rows = [
        {"problem": contest["title"], "target": contest["target"], "label": entry["label"]}
        | entry["options"]
        | {name: run[name] for name in ("file", "name", "seed", "repeat", "status", "rounds")}
        | {f"{name}_to_target": run["to_target"].get(name, inf) for name in _COSTS}
        | {"marks": ", ".join(entry["marks"]), "hosts": hosts[run["file"]]}
        for contest in found["contests"]
        for entry in contest["entries"]
        for run in entry["runs"]
    ]
    out = io.StringIO()
    lines = [list(rows[0]), *(map(_as_text, plain(row).values()) for row in rows)] if rows else []
    csv.writer(out).writerows(lines)
    return out.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
