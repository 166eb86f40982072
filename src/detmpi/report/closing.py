"""The short ranking with which a job ends, in a terminal or a notebook."""

import os
import shlex

from detmpi.core.formatting import printable
from detmpi.report.analysis.comparison import MOST_LINES, contests
from detmpi.report.analysis.report import findings
from detmpi.report.part import Facts
from detmpi.report.render import ranking
from detmpi.report.render.table import Table
from detmpi.store.reader import read

MOST_CONTESTS = 3
_COLUMNS = (
    *("label", "marks", "client_bytes", "rounds"),
    *("grad_norm2", "gradient_left", "loss", "test_accuracy"),
)


def _blocks(path: str | os.PathLike[str]) -> list[Table | str]:
    with read(path) as result:
        found = findings([result], contests([result]))["contests"]
    blocks: list[Table | str] = []
    for contest in found[:MOST_CONTESTS]:
        blocks += [f"== {contest['title']} =="] * (len(found) > 1)
        blocks += [ranking.table(contest, _COLUMNS, MOST_LINES), *_verdict(contest)]
    more = len(found) - MOST_CONTESTS
    blocks += [f"{more:,} more objectives are in the report."] * (more > 0)
    return [
        *blocks,
        f"Charts and timings: detmpi report {shlex.quote(str(path))} --html report.html",
    ]


def _verdict(contest: Facts) -> list[str]:
    answers = ranking.answers(contest)
    return [answers[0].text() if answers else ranking.no_winner(contest), *contest["caveats"]]


def lines(path: str | os.PathLike[str]) -> str:
    texts = [block.text() + "\n" if isinstance(block, Table) else block for block in _blocks(path)]
    return printable("\n".join(texts))


def html(path: str | os.PathLike[str]) -> str:
    from detmpi.report.templates import render

    return render("notebook.html", blocks=_blocks(path))
