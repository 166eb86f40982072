"""The short ranking with which a job ends, in a terminal or a notebook."""

import os
import shlex

from detmpi.core.formatting import printable
from detmpi.report.analysis.comparison import comparisons
from detmpi.report.render import ranking
from detmpi.report.render.table import TextTable
from detmpi.store.reader import read

_COLUMNS = "label", "marks", "client_bytes", "rounds", "grad_norm2", "loss", "test_accuracy"


def _blocks(path: str | os.PathLike[str]) -> list[TextTable | str]:
    with read(path) as result:
        found = comparisons([result])
    blocks: list[TextTable | str] = []
    for comparison in found:
        if len(found) > 1:
            blocks.append(f"== {comparison.title} ==")
        answers = ranking.answers(comparison)
        verdict = answers[0].text() if answers else ranking.no_winner(comparison)
        blocks += [ranking.table(comparison, _COLUMNS), verdict, *ranking.caveats(comparison)]
    return [
        *blocks,
        f"Charts and timings: detmpi report {shlex.quote(str(path))} --html report.html",
    ]


def lines(path: str | os.PathLike[str]) -> str:
    texts = [b.text() + "\n" if isinstance(b, TextTable) else b for b in _blocks(path)]
    return printable("\n".join(texts))


def html(path: str | os.PathLike[str]) -> str:
    from detmpi.report.render.page import filled

    return filled("notebook.html", blocks=_blocks(path))
