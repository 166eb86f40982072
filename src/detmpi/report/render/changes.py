"""A regression check as tables and notes."""

from collections.abc import Callable, Iterator

from detmpi.core.formatting import counted, duration, size
from detmpi.core.options import flag, shown
from detmpi.core.phases import PHASES
from detmpi.report.analysis import noise, remarks
from detmpi.report.analysis.environments import differing
from detmpi.report.analysis.regression import FileChange, RunChange, RunFigures
from detmpi.report.render.chart import View
from detmpi.report.render.table import Note, TextTable

_SIDES = "old", "new"


def views(change: FileChange) -> list[View]:
    """The evidence, and then the verdicts, where the end of a log shows them."""
    paired = [run for run in change.runs if run.sides]
    return [
        Note(f"old: {change.old.path}\nnew: {change.new.path}"),
        _settings(change),
        _results(paired),
        _times(paired),
        _stages(change),
        _verdicts(change),
    ]


def _settings(change: FileChange) -> TextTable:
    sides = change.environments(0), change.environments(1)
    rows = [
        [name, *(", ".join(sorted({one[name] for one in side})) for side in sides)]
        for name in differing(sides[0] + sides[1])
    ]
    rows = [row for row in rows if row[1] != row[2]]
    for name, values in change.options().items():
        rows.append([flag(name), *(shown(tuple(v) if isinstance(v, list) else v) for v in values)])
    if change.old.version != change.new.version:
        rows.append(["detmpi", change.old.version, change.new.version])
    return TextTable("Settings that differ", ["setting", *_SIDES], rows, text_columns=3)


def _results(runs: list[RunChange]) -> TextTable:
    columns: dict[str, Callable[[RunFigures], str]] = {
        "last loss": lambda figures: f"{figures.loss:.9g}",
        "a client's bytes": lambda figures: size(figures.client_bytes),
        "bytes": lambda figures: size(figures.bytes),
    }
    rows = [
        [run.name, *(" -> ".join(dict.fromkeys(map(f, run.figures))) for f in columns.values())]
        for run in runs
    ]
    return TextTable("Results", ["run", *columns], rows)


def _times(runs: list[RunChange]) -> TextTable:
    """For each run, a row for each figure, with old and new side by side."""
    rows = []
    for run in runs:
        assert run.rounds
        (old, new), totals = run.sides, (run.rounds.old, run.rounds.new)
        phases = zip(PHASES, old.phases(totals[0]), new.phases(totals[1]), strict=True)
        counts = " -> ".join(dict.fromkeys(f"{side.rounds:,.0f}" for side in run.sides))
        rows.append([run.name, f"{counts} rounds", *_side_by_side(*totals)])
        rows += [["", f"  {phase}", *_side_by_side(*pair)] for phase, *pair in phases if any(pair)]
        rows.append(["", "set-up", *_side_by_side(old.setup_seconds, new.setup_seconds)])
        if old.spread is not None and new.spread is not None:
            counts = "/".join(dict.fromkeys(str(len(side.runs)) for side in run.sides))
            rows.append(["", f"spread of {counts}", f"{old.spread:.0%}", f"{new.spread:.0%}", ""])
    note = (
        "Totals of the fastest repeat, or of the median one where that decides. Phases are means "
        "over the ranks. The spread is the slowest repeat less the fastest, over the median."
    )
    return TextTable("Times", ["run", "time", *_SIDES, "new/old"], rows, note, text_columns=2)


def _side_by_side(old: float, new: float) -> list[str]:
    return [duration(old), duration(new), f"{new / old:,.2f}" if old else "-"]


def _stages(change: FileChange) -> TextTable:
    rows = [[stage, *_side_by_side(*pair)] for stage, pair in change.stages.items()]
    return TextTable("The job's wall time", ["stage", *_SIDES, "new/old"], rows)


def _verdicts(change: FileChange) -> TextTable:
    job = [change.job] if change.job.faults or change.job.remarks else []
    rows = [
        [run.name, ", ".join([*(run.faults or ["ok"]), *run.remarks])] for run in change.runs + job
    ]
    note = "\n".join(dict.fromkeys(_notes(change)))
    return TextTable("Verdicts", ["run", "verdict"], rows, note, text_columns=2)


def _notes(change: FileChange) -> Iterator[str]:
    old, new = change.environments(0), change.environments(1)
    if set(old) != set(new) and (names := [n for n in differing(old + new) if n != "tag"]):
        yield f"The launches differ in {', '.join(names)}, which the times include."
    for number, side in enumerate(_SIDES):
        for mark in change.marks(number):
            meaning = next(text for name, text in remarks.MEANINGS.items() if mark.startswith(name))
            yield f"The {side} job is marked {mark}: {meaning}."
    yield from (caveat for run in change.runs for caveat in run.caveats)
    counts = [len(side.runs) for run in change.runs for side in run.sides]
    if counts and min(counts) < noise.ENOUGH_REPEATS:
        yield (
            f"With {counted(min(counts), 'repeat')}, only a large change in time can be told from "
            "noise. Run both jobs with --repeats 10."
        )
