"""Who won a comparison, and the table that shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite

from detmpi.core.formatting import counted, duration, size
from detmpi.report.analysis import minimum, remarks, settings
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import Target, is_sampled
from detmpi.report.analysis.variants import SETTINGS, Variant, label_text
from detmpi.report.render.table import TableColumn, TextTable

CLIENT_NOTE = "A client's bytes count both directions and set-up."
MOST_TIED = 3  # further winners are counted and not named
_count = "{:,.0f}".format


def row_count(rows: float) -> str:
    """To three digits, as in 1.25M."""
    for prefix in ("", "k", "M", "G"):
        if rows < 999.5:
            return f"{rows:.3g}{prefix}"
        rows /= 1000
    return f"{rows:.3g}T"


def _last_norm(variant: Variant) -> float | None:
    return None if is_sampled(variant.runs[0].stored) else variant.last["grad_norm2"]


def failure(target: Target) -> str:
    """What a run did whose cost is infinite."""
    return "did not finish" if target.is_open else "missed the target"


def no_cost(target: Target) -> str:
    """The cell of such a run."""
    return "unfinished" if target.is_open else "not reached"


def _cost(
    name: str, heading: str, show: Callable[[float], str], meaning: str
) -> TableColumn[Variant]:
    return TableColumn(
        heading,
        lambda variant: variant.to_target[name],
        lambda cost: show(cost) if isfinite(cost) else "-",
        meaning,
        best=min,
    )


# fmt: off
COSTS = {name: _cost(name, *column) for name, column in {
    "client_bytes": (
        "a client's bytes", size,
        "what one client sends and receives, set-up included, on a link of its own"),
    "rounds": ("rounds", _count, ""),
    "rows_read": ("rows read", row_count, "by all clients, for the method's gradients"),
    "uplink_bytes": ("uplink", size, "what all clients hand over in the rounds"),
    "uplink_bytes_with_setup": (
        "uplink + set-up", size, "set-up is what it takes to find the step size"),
    "bytes_both_ways": (
        "both ways", size, "uplink, and the downlink once a rank; it changes with the ranks"),
    "bytes_both_ways_with_setup": ("both ways + set-up", size, ""),
    "seconds": ("time", duration, "of the rounds, with the clock stopped while observing"),
    "seconds_with_setup": ("time + set-up", duration, ""),
}.items()}
COLUMNS: dict[str, TableColumn[Variant]] = {
    "label": TableColumn("method", lambda v: v.label),
    "marks": TableColumn("marks", lambda v: ", ".join(v.remarks)),
    **COSTS,
    "ranks": TableColumn("ranks", lambda v: v.timed[0].ranks, str, "on which it was timed"),
    "wall_seconds": TableColumn(
        "wall, all rounds", lambda v: v.timings[0].wall_seconds, duration,
        "wall time of the whole run, past the target too, with observation and without set-up"),
    "grad_norm2": TableColumn(
        "last |grad|^2", _last_norm, "{:.1e}".format,
        "the squared norm of the true gradient when the run ended"),
    "gradient_left": TableColumn(
        "share left", lambda v: v.last["gradient_left"], "{:.1e}".format,
        "of the first squared gradient norm, plain or in scaled columns, whichever is more"),
    "loss": TableColumn("last loss", lambda v: v.last["loss"], "{:.6g}".format),
    "validation_loss": TableColumn(
        "validation loss", lambda v: v.last.get("validation_loss"), "{:.4g}".format,
        "on the rows that --validation held out", best=min, may_be_best=lambda v: v.is_sound),
    "validation_accuracy": TableColumn(
        "validation accuracy", lambda v: v.last.get("validation_accuracy"), "{:.1%}".format,
        best=max, may_be_best=lambda v: v.is_sound),
    "test_loss": TableColumn(
        "test loss", lambda v: v.last.get("test_loss"), "{:.4g}".format,
        best=min, may_be_best=lambda v: v.is_sound),
    "test_accuracy": TableColumn(
        "test accuracy", lambda v: v.last.get("test_accuracy"), "{:.1%}".format,
        best=max, may_be_best=lambda v: v.is_sound),
}
# fmt: on
_PAGE_ONLY = "uplink_bytes", "bytes_both_ways"
IN_TERMINAL = [name for name in COLUMNS if name not in _PAGE_ONLY]
_QUESTIONS = {
    "client_bytes": "Cheapest for a client",
    "rounds": "Fewest rounds",
    "rows_read": "Fewest rows read",
    "uplink_bytes_with_setup": "Fewest uplink bytes",
    "seconds": "Least time in rounds",
    "seconds_with_setup": "Least time with set-up",
}


def table(comparison: Comparison, names: Sequence[str] = IN_TERMINAL) -> TextTable:
    """With these of COLUMNS, but for those that would say nothing."""
    ranked = comparison.ranked()
    needed = {"ranks": _ranks_differ(comparison), "gradient_left": comparison.is_badly_scaled}
    if not comparison.target.is_a_share:
        names = _scores_first(names)
    never = no_cost(comparison.target)
    first = replace(COSTS["client_bytes"], show=lambda cost: size(cost) if cost < inf else never)
    shown_as = COLUMNS | {"client_bytes": first}
    columns = [shown_as[name] for name in names if needed.get(name, True)]
    columns = [c for c in columns if any(c.value(variant) not in (None, "") for variant in ranked)]
    notes = [CLIENT_NOTE]
    if "uplink_bytes_with_setup" in names:
        notes.append("Other bytes are totals over all ranks.")
    shown = [remark for variant in ranked for remark in variant.remarks]
    explained = [explanation(name) for name in remarks.MEANINGS if remarks.among(shown, name)]
    note = "\n".join([" ".join([*notes, *medians_note(comparison)]), *explained])
    return TextTable.of(title(comparison), columns, ranked, note, about=lambda v: [v.label])


def _scores_first(names: Sequence[str]) -> list[str]:
    """Beside the bytes, and without the costs of set-up and of all ranks."""
    wanted = ["label", "marks", "test_loss", "test_accuracy", "client_bytes", "rounds", "rows_read"]
    wanted += "seconds_with_setup", "ranks", "validation_loss", "validation_accuracy", "loss"
    return [name for name in wanted if name in names]


def settings_table(comparison: Comparison) -> TextTable:
    """Every option in which the ranked runs differ, also by their methods' defaults."""
    found = settings.differing(ranked := comparison.ranked())

    def column(name: str) -> TableColumn[Variant]:
        return TableColumn(name, lambda variant: label_text(found[variant].get(name, "-")))

    names = [name for name in SETTINGS if any(name in own for own in found.values())]
    columns, rows = [COLUMNS["label"], *map(column, names)], ranked if names else []
    return TextTable.of("Options that differ", columns, rows, about=lambda v: [v.label])


def title(comparison: Comparison) -> str:
    target = comparison.target
    if target.is_open:
        return f"The last {target.title}, and what the whole run cost"
    if target.metric:
        side = "least" if target.metric.rises else "most"
        return f"Cost until the {target.title} is at {side} {target.share:g}"
    text = f"Cost until the {target.title} is {target.share:g} of its first value"
    return f"{text}, in scaled columns too" if comparison.is_badly_scaled else text


def medians_note(comparison: Comparison) -> list[str]:
    """A sentence, if any figure is a median."""
    counts = sorted({len(variant.runs) for variant in comparison.variants})
    return [] if counts == [1] else [f"Medians of {' or '.join(map(str, counts))} repeats."]


def explanation(remark: str) -> str:
    return f"{remark.capitalize()}: {remarks.MEANINGS[remark]}."


@dataclass(frozen=True)
class Answer:
    """Who was best by one cost."""

    question: str
    winner: str
    cost: str
    aside: str
    caveats: list[str]

    def text(self) -> str:
        details = "; ".join(filter(None, [self.cost, self.aside, *self.caveats]))
        return f"{self.question}: {self.winner} ({details})"


def answers(comparison: Comparison) -> list[Answer]:
    """The first is about a client's bytes. Empty if nothing reached the target."""
    if comparison.target.is_open:
        return _along_the_frontier(comparison)
    has_rows = any(run.totals["rows_read"] for run in comparison.runs)
    return [
        _answer(cost, winners, _ranks_differ(comparison))
        for cost in _QUESTIONS
        if (winners := comparison.winners(cost)) and (has_rows or cost != "rows_read")
    ]


def _along_the_frontier(comparison: Comparison) -> list[Answer]:
    """Who ended best, then who did for less and less bytes."""
    target, found = comparison.target, list[Answer]()
    for variant in reversed(comparison.frontier()):
        question = "Best for fewer bytes" if found else f"Best {target.title}"
        cost = f"{COLUMNS[target.measure].cell(variant)} for {COSTS['client_bytes'].cell(variant)}"
        found.append(Answer(question, variant.label, cost, "", []))
    return found


def _ranks_differ(comparison: Comparison) -> bool:
    return len({variant.timed[0].ranks for variant in comparison.variants}) > 1


def _answer(cost: str, winners: list[Variant], ranks_differ: bool) -> Answer:
    is_time, is_tie, named = cost.startswith("seconds"), len(winners) > 1, winners[:MOST_TIED]
    names = ", ".join(variant.label for variant in named)
    if len(winners) > MOST_TIED:
        names += f" and {counted(len(winners) - MOST_TIED, 'other')}"
    doubts = [
        f"{variant.label}: {remark}" if is_tie else remark
        for variant in named
        for remark in variant.remarks
        if is_time or not remark.startswith(remarks.ABOUT_TIMES)
        # That detmpi knows no proof for a method takes nothing from its win.
        if not remark.startswith("no guarantee") or variant.attribute("step_over_proven") > 1
    ]
    aside = "a tie" if is_tie else ""
    if is_time and not is_tie:
        times = winners[0].timings[0]
        timed, wall = duration(times.timed_seconds), duration(times.wall_seconds)
        aside = f"whole run: {timed} timed, {wall} wall"
        if ranks_differ:
            aside += f", on {counted(times.ranks, 'rank')}"
    return Answer(_QUESTIONS[cost], names, COSTS[cost].cell(winners[0]), aside, doubts)


def no_winner(comparison: Comparison) -> str:
    """Say that nothing reached the target, and what to try."""
    statuses = {run.status for run in comparison.runs}
    if "interrupted" in statuses:
        lack = "finished" if comparison.target.is_open else "reached the target"
        return f"No method has {lack} yet; continue the job with --resume."
    if any(run.has_worse_loss for run in comparison.runs):
        least = min(run.minimum.loss for run in comparison.runs)
        return (
            "No method reached the target at a loss near the least that is known, "
            f"{least:.4g}; --target-gap ranks by the loss."
        )
    if not any(variant.is_sound for variant in comparison.variants):
        rose = "" if statuses == {"diverged"} else " or ended above its first loss"
        return f"Every method diverged{rose}; try a smaller --step-multiplier."
    if comparison.target.is_open:
        return f"No method ended with a finite {comparison.target.title}."
    if comparison.target.measure == "loss_gap" and comparison.target.share < comparison.least_gap:
        advice = "add a run that converges further"
        if comparison.minimum.rests_on == minimum.REFERENCE:
            advice = "run with a larger --reference"
        return f"f* is too uncertain for this target; {advice}, or try a looser --target-gap."
    flag = "--target-gap" if comparison.target.measure == "loss_gap" else "--target"
    flag = "--target-metric" if comparison.target.metric else flag
    if "exhausted" in statuses:
        return f"No method reached the target; allow more --passes, or try a looser {flag}."
    if "converged" in statuses:
        return f"No method reached the target, as runs stopped at their own; run with that {flag}."
    more = "--steps" if all(v.options.get("steps") for v in comparison.variants) else "rounds"
    return f"No method reached the target; run more {more}, or try a looser {flag}."


def caveats(comparison: Comparison) -> list[str]:
    """Reasons why the ranking may mislead."""
    found = [
        f"{path} was stopped after {counted(runs, 'run')}, "
        "and any that had not started are missing. Repeat its command with --resume."
        for path, runs in comparison.stopped_jobs.items()
    ]
    if len(found) > 3:
        found[2:] = [f"{len(found) - 2:,} more files were stopped too."]
    found += dict.fromkeys(
        f"{variant.label} is outdated: {why.rstrip('.')}."
        for variant in comparison.variants
        if (why := variant.runs[0].attributes.get("outdated"))
    )
    if comparison.target.measure == "loss_gap":
        found += _doubts_of_minimum(comparison)
    return found


def _doubts_of_minimum(comparison: Comparison) -> list[str]:
    least, limit = comparison.minimum, f"No gap below {comparison.least_gap:.2g} is claimed."
    if least.rests_on == minimum.LEAST_SEEN:
        taken = f"The minimum is taken to be the least loss seen ({least.loss:.6g})"
        return [f"{taken}, which favours the run that saw it. {limit}"]
    if comparison.least_gap > comparison.target.share / 100:
        return [f"The reference solution ({least.loss:.6g}) is only so close. {limit}"]
    return []
