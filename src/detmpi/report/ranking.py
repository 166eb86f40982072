"""Who won a contest, and the table that shows it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, isfinite

from detmpi.formatting import duration, size
from detmpi.report import marks
from detmpi.report.part import Facts
from detmpi.report.table import Column, Table

CLIENT = "A client's bytes count both directions and set-up."
_count = "{:,.0f}".format


def _cost(name: str, heading: str, show: Callable[[float], str], meaning: str) -> Column:
    never = "not reached" if name == "client_bytes" else "-"
    return Column(
        heading,
        lambda entry: entry["to_target"][name],
        lambda cost: show(cost) if isfinite(cost) else never,
        meaning,
        best=min,
    )


# fmt: off
COSTS = {name: _cost(name, *column) for name, column in {
    "client_bytes": (
        "a client's bytes", size,
        "what one client sends and receives, set-up included, on a link of its own"),
    "rounds": ("rounds", _count, ""),
    "rows_read": ("rows read", _count, "by all clients, for the method's gradients"),
    "uplink_bytes": ("uplink", size, "what all clients hand over in the rounds"),
    "uplink_bytes_with_setup": (
        "uplink + set-up", size, "set-up is what it takes to find the step size"),
    "bytes_both_ways": (
        "both ways", size, "uplink, and the downlink once a rank; it changes with the ranks"),
    "bytes_both_ways_with_setup": ("both ways + set-up", size, ""),
    "seconds": ("time", duration, "of the rounds, with the clock stopped while observing"),
    "seconds_with_setup": ("time + set-up", duration, ""),
}.items()}
COLUMNS = {
    "label": Column("method", lambda entry: entry["label"]),
    "marks": Column("marks", lambda entry: ", ".join(entry["marks"])),
    **COSTS,
    "wall_seconds": Column(
        "wall, all rounds", lambda entry: entry["wall_seconds"], duration,
        "wall time of the whole run, past the target too, with observation and without set-up"),
    "grad_norm2": Column(
        "last |grad|^2", lambda entry: entry["last"]["grad_norm2"], "{:.1e}".format,
        "the squared norm of the true gradient when the run ended"),
    "loss": Column("last loss", lambda entry: entry["last"]["loss"], "{:.6g}".format),
    "test_accuracy": Column(
        "test accuracy", lambda entry: entry["last"].get("test_accuracy"), "{:.1%}".format,
        best=max),
}
# fmt: on
_ENDS = "wall_seconds", "grad_norm2", "loss", "test_accuracy"
IN_TERMINAL = (
    *("label", "marks", "client_bytes", "rounds", "uplink_bytes", "bytes_both_ways_with_setup"),
    *("seconds", "seconds_with_setup", *_ENDS),
)
_QUESTIONS = {
    "client_bytes": "Cheapest for a client",
    "rounds": "Fewest rounds",
    "uplink_bytes": "Fewest uplink bytes",
    "seconds": "Least time in rounds",
    "seconds_with_setup": "Least time with set-up",
}


@dataclass(frozen=True)
class Answer:
    question: str
    winner: str
    cost: str
    aside: str
    caveats: list[str]

    def text(self) -> str:
        details = "; ".join(filter(None, [self.cost, self.aside, *self.caveats]))
        return f"{self.question}: {self.winner} ({details})"


def answers(contest: Facts) -> list[Answer]:
    """Empty if nothing reached the target."""
    reached = [entry for entry in contest["entries"] if isfinite(entry["to_target"]["rounds"])]
    return [_answer(cost, reached) for cost in _QUESTIONS if reached]


def _answer(cost: str, entries: list[Facts]) -> Answer:
    column, is_time = COSTS[cost], cost.startswith("seconds")
    sound = [entry for entry in entries if not marks.among(entry["marks"], "worse loss")]
    best = min([*sound, *entries], key=column.value)  # a tie goes to a sound one
    ties = sum(column.value(entry) == column.value(best) for entry in entries) - 1
    harmless = ("worse loss", *marks.ABOUT_TIMES * (not is_time))
    caveats = [mark for mark in best["marks"] if not mark.startswith(harmless)]
    for mark in marks.among(best["marks"], "worse loss"):
        caveats.insert(0, f"at a {mark}: {best['loss_at_target']:.4g}")
        if other := min(sound, key=column.value, default=None):
            caveats[0] += f", where {other['label']} has {other['loss_at_target']:.4g}"
            caveats[0] += f" for {column.cell(other)}" + " rounds" * (cost == "rounds")
    timed, wall = duration(best["timed_seconds"]), duration(best["wall_seconds"])
    aside = f"whole run: {timed} timed, {wall} wall" * is_time
    winner = best["label"] + f" and {ties} more" * (ties > 0)
    return Answer(_QUESTIONS[cost], winner, column.cell(best), aside, caveats)


def no_winner(contest: Facts) -> str:
    """Say that nothing reached the target, and what to try."""
    statuses = {run["status"] for entry in contest["entries"] for run in entry["runs"]}
    if "interrupted" in statuses:
        return "No method has reached the target yet; continue the job with --resume."
    if statuses == {"diverged"}:
        return "Every run diverged; try a smaller --step-multiplier."
    flag = "--target-gap" if contest["measure"] == "loss_gap" else "--target"
    return f"No method reached the target; run more rounds, or try a looser {flag}."


def goal(contest: Facts) -> str:
    measure = "loss gap" if contest["measure"] == "loss_gap" else "squared gradient norm"
    return f"the {measure} is {contest['target']:g} of its first value"


def repeats(contest: Facts) -> list[str]:
    counts = sorted({len(entry["runs"]) for entry in contest["entries"]})
    return [f"Medians of {' or '.join(map(str, counts))} repeats."] * (counts != [1])


def table(contest: Facts, names: Sequence[str] = IN_TERMINAL, most: float = inf) -> Table:
    """The first `most` entries. A column that holds nothing is left out."""
    entries = [entry for place, entry in enumerate(contest["entries"]) if place < most]
    columns = [COLUMNS[name] for name in names]
    columns = [c for c in columns if any(c.value(entry) not in (None, "") for entry in entries)]
    more = len(contest["entries"]) - len(entries)
    notes = [
        *[f"{more:,} more follow in the report."] * (more > 0),
        CLIENT,
        *["Other bytes are totals over all ranks."] * ("uplink_bytes" in names),
        *repeats(contest),
    ]
    explained = marks.explained([mark for entry in entries for mark in entry["marks"]])
    note = "\n".join([" ".join(notes), *explained])
    return Table.of(f"Cost until {goal(contest)}", columns, entries, note)
