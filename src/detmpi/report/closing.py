"""What a job shows when it ends, in a terminal or a notebook: its runs, ranked, and who won."""

import os
import shlex
import textwrap

from detmpi.core.formatting import printable
from detmpi.report.analysis.comparison import comparisons
from detmpi.report.analysis.curves import is_trial
from detmpi.report.render import ranking, runs
from detmpi.report.render.table import TextTable
from detmpi.store.reader import read

WIDTH = 100


def text(path: str | os.PathLike[str]) -> str:
    lines = []
    for block in _blocks(path):
        if isinstance(block, TextTable):
            lines += [*_wrapped(block.title), block.body(WIDTH), *_wrapped(block.note), ""]
        else:
            lines += _wrapped(block)
    return printable("\n".join([*lines, _advice(path)]))


def html(path: str | os.PathLike[str]) -> str:
    from detmpi.report.render.page import render_template  # a terminal needs no Jinja2

    return render_template("notebook.html", blocks=[*_blocks(path), _advice(path)])


def _blocks(path: str | os.PathLike[str]) -> list[TextTable | str]:
    with read(path) as result:
        found = comparisons([result])
    blocks: list[TextTable | str] = []
    for comparison in found:
        if len(found) > 1:
            blocks.append(f"\n== {comparison.title} ==")
        answers = ranking.answers(comparison)
        verdict = answers[0].text() if answers else ranking.no_winner(comparison)
        blocks += [runs.closing(comparison), verdict, *ranking.caveats(comparison)]
    # Trials of tuning are not ranked, so the tables lack one in which the job was stopped.
    for run in result.runs.values():
        if run.status == "interrupted" and is_trial(run):
            blocks.append(f"Tuning was interrupted in round {run.rounds:,} of {run.name}.")
    return blocks


def _advice(path: str | os.PathLike[str]) -> str:
    return f"Charts and timings: detmpi report {shlex.quote(str(path))} --html report.html"


def _wrapped(text: str) -> list[str]:
    """Paths and options are never split."""
    return [
        textwrap.fill(line, WIDTH, break_long_words=False, break_on_hyphens=False)
        for line in text.split("\n")
    ]
