"""What a job shows when it ends, in a terminal or a notebook: who won, and where the time went."""

import os
import shlex

from detmpi.core.formatting import printable
from detmpi.core.prose import command, listed, wrapped
from detmpi.report.analysis.comparison import Comparison, comparisons
from detmpi.report.analysis.curves import is_trial
from detmpi.report.render import breakdown, ranking, runs
from detmpi.report.render.table import TextTable
from detmpi.store.reader import Result, read

Paragraph = list[TextTable | str | dict[str, str]]  # tables, sentences, and facts by name
_ADVICE = "Other runs, each rank, and charts:"


def text(path: str | os.PathLike[str]) -> str:
    paragraphs = ["\n".join(filter(None, map(_as_text, parts))) for parts in _paragraphs(path)]
    advice = f"{_ADVICE}\n{command(printable('  ' + _report_command(path)))}"
    return "\n\n".join(filter(None, [*paragraphs, advice]))


def _as_text(part: TextTable | str | dict[str, str]) -> str:
    if isinstance(part, TextTable):
        return part.text()
    if isinstance(part, dict):
        return listed({name: printable(fact) for name, fact in part.items()})
    return wrapped(printable(part))


def html(path: str | os.PathLike[str]) -> str:
    from detmpi.report.render.page import render_template  # a terminal needs no Jinja2

    blocks: list[TextTable | str] = []
    for part in (part for parts in _paragraphs(path) for part in parts):
        if isinstance(part, dict):
            blocks += [f"{name}: {fact}" for name, fact in part.items()]
        elif isinstance(part, str) or part.rows:
            blocks.append(part)
    return render_template("notebook.html", blocks=[*blocks, f"{_ADVICE} {_report_command(path)}"])


def _paragraphs(path: str | os.PathLike[str]) -> list[Paragraph]:
    with read(path) as result:
        found = comparisons([result])
        launch = breakdown.launch(result.system, len(result.allocations()), result.config["tag"])
        paragraphs: list[Paragraph] = [[launch]]
        paragraphs += [[table] for table in runs.closing(found)]
        paragraphs.append([*_verdicts(found), *_interrupted_trials(result)])
        if found:
            first = found[0].ranked_runs()[0]
            paragraphs += [[breakdown.phases(first)], [breakdown.figures(first)]]
        return [*paragraphs, [breakdown.stages(result.stages())]]


def _verdicts(found: list[Comparison]) -> list[str]:
    verdicts = [
        answers[0].text() if (answers := ranking.answers(one)) else ranking.no_winner(one)
        for one in found
    ]
    if len(set(verdicts)) > 1:
        verdicts = [f"{one.title}. {text}" for one, text in zip(found, verdicts, strict=True)]
    return list(dict.fromkeys(verdicts + [c for one in found for c in ranking.caveats(one)]))


def _interrupted_trials(result: Result) -> list[str]:
    """Trials of tuning are not ranked, so the table lacks one in which the job was stopped."""
    return [
        f"Tuning was interrupted in round {run.rounds:,} of {run.name}."
        for run in result.runs.values()
        if run.status == "interrupted" and is_trial(run)
    ]


def _report_command(path: str | os.PathLike[str]) -> str:
    return f"detmpi report {shlex.quote(str(path))} --html report.html"
