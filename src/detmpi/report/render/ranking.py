"""Who won a contest, and the table that shows it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, isfinite

from detmpi.core.formatting import counted, duration, size
from detmpi.report.analysis import remarks as marks
from detmpi.report.part import Facts
from detmpi.report.render.table import Column, Table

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
    "ranks": Column("ranks", lambda entry: entry["ranks"], str, "on which it was timed"),
    "wall_seconds": Column(
        "wall, all rounds", lambda entry: entry["wall_seconds"], duration,
        "wall time of the whole run, past the target too, with observation and without set-up"),
    "grad_norm2": Column(
        "last |grad|^2", lambda entry: entry["last"]["grad_norm2"], "{:.1e}".format,
        "the squared norm of the true gradient when the run ended"),
    "gradient_left": Column(
        "share left", lambda entry: entry["last"]["gradient_left"], "{:.1e}".format,
        "of the first squared gradient norm, plain or in scaled columns, whichever is more"),
    "loss": Column("last loss", lambda entry: entry["last"]["loss"], "{:.6g}".format),
    "test_accuracy": Column(
        "test accuracy", lambda entry: entry["last"].get("test_accuracy"), "{:.1%}".format,
        best=max, contends=lambda entry: entry["is_sound"]),
}
# fmt: on
_ENDS = "ranks", "wall_seconds", "grad_norm2", "gradient_left", "loss", "test_accuracy"
IN_TERMINAL = (
    *("label", "marks", "client_bytes", "rounds", "uplink_bytes", "bytes_both_ways_with_setup"),
    *("seconds", "seconds_with_setup", *_ENDS),
)
MOST_TIED = 3  # that are named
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
    return [
        _answer(cost, reached, _ranks_differ(contest))
        for cost in _QUESTIONS
        if (reached := [e for e in contest["entries"] if isfinite(e["to_target"][cost])])
    ]


def _ranks_differ(contest: Facts) -> bool:
    return len({entry["ranks"] for entry in contest["entries"]}) > 1


def _answer(cost: str, entries: list[Facts], ranks_differ: bool) -> Answer:
    column, is_time = COSTS[cost], cost.startswith("seconds")
    least = min(map(column.value, entries))
    tied = [entry for entry in entries if column.value(entry) == least]
    named, best = tied[:MOST_TIED], tied[0]
    winner = ", ".join(entry["label"] for entry in named)
    winner += f" and {counted(len(tied) - MOST_TIED, 'other')}" * (len(tied) > MOST_TIED)
    caveats = [
        f"{entry['label']}: " * (len(tied) > 1) + mark
        for entry in named
        for mark in entry["marks"]
        if is_time or not mark.startswith(marks.ABOUT_TIMES)
    ]
    aside = "a tie" * (len(tied) > 1)
    if is_time and not aside:
        timed, wall = duration(best["timed_seconds"]), duration(best["wall_seconds"])
        aside = f"whole run: {timed} timed, {wall} wall"
        aside += f", on {counted(best['ranks'], 'rank')}" * ranks_differ
    return Answer(_QUESTIONS[cost], winner, column.cell(best), aside, caveats)


def no_winner(contest: Facts) -> str:
    """Say that nothing reached the target, and what to try."""
    statuses = {run["status"] for entry in contest["entries"] for run in entry["runs"]}
    if "interrupted" in statuses:
        return "No method has reached the target yet; continue the job with --resume."
    entries = contest["entries"]
    if any(marks.among(entry["marks"], "worse loss") for entry in entries):
        return (
            "No method reached the target at a loss near the least that was seen, "
            f"{contest['least_loss']:.4g}; --target-gap ranks by the loss."
        )
    if not any(entry["is_sound"] for entry in entries):
        ending = (
            "diverged" if statuses == {"diverged"} else "diverged or ended above its first loss"
        )
        return f"Every method {ending}; try a smaller --step-multiplier."
    flag = "--target-gap" if contest["measure"] == "loss_gap" else "--target"
    return f"No method reached the target; run more rounds, or try a looser {flag}."


def goal(contest: Facts) -> str:
    measure = "loss gap" if contest["measure"] == "loss_gap" else "squared gradient norm"
    text = f"the {measure} is {contest['target']:g} of its first value"
    return text + ", in scaled columns too" * contest["is_badly_scaled"]


def repeats(contest: Facts) -> list[str]:
    counts = sorted({len(entry["runs"]) for entry in contest["entries"]})
    return [f"Medians of {' or '.join(map(str, counts))} repeats."] * (counts != [1])


def table(contest: Facts, names: Sequence[str] = IN_TERMINAL, most: float = inf) -> Table:
    """The first `most` entries. A column that holds nothing is left out."""
    entries = [entry for place, entry in enumerate(contest["entries"]) if place < most]
    needed = {"ranks": _ranks_differ(contest), "gradient_left": contest["is_badly_scaled"]}
    columns = [COLUMNS[name] for name in names if needed.get(name, True)]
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
