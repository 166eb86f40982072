"""A study's figures, verdicts and page."""

import itertools
import json
from collections.abc import Iterator

from detmpi.core.errors import InputError
from detmpi.report import export, parts
from detmpi.report.analysis.comparison import Contest, contests
from detmpi.report.analysis.report import findings, plain
from detmpi.report.part import Note, View
from detmpi.report.render import figures, ranking, terminal
from detmpi.report.render import sections as tables
from detmpi.report.render.page import page
from detmpi.report.render.table import Table
from detmpi.store.reader import read
from detmpi.study.file import Experiment, Study, file_stem
from detmpi.study.state import progress_of

_SCALING_FIGURES = "strong-scaling", "weak-scaling"


def figure_names(study: Study) -> dict[str, str]:
    """For each experiment a file name of its own, in ASCII where that tells them apart."""
    names, taken = {}, {""}
    for name in (experiment.name for experiment in study.experiments):
        stem = file_stem(name)[:60]
        numbered = (f"figure-{number}-{stem}".strip("-") for number in itertools.count(1))
        choices = itertools.chain([figures.slug(name), stem], numbered)
        names[name] = next(
            choice
            for choice in choices
            if choice.casefold() not in taken and not choice.startswith(_SCALING_FIGURES)
        )
        taken.add(names[name].casefold())
    return names


def conclude(study: Study, kind: str) -> tuple[str, bool]:
    """Report on what there is. Gives the text, and whether every job was done."""
    states = {job.name: progress_of(study, job).state for job in study.jobs}
    results = {
        job.name: read(study.result(job)) for job in study.jobs if states[job.name] != "missing"
    }
    if not results:
        raise InputError(f"{study.folder} holds no result of this study yet")
    names = figure_names(study)
    verdicts: list[dict[str, str]] = []
    everything: list[Contest] = []
    unjudged = set()
    for experiment in study.experiments:
        if ranked := contests(
            [results[job.name] for job in experiment.jobs if job.name in results]
        ):
            drawn = figures.convergence(ranked, experiment.views, experiment.log_x)
            export.write_figures(study.folder / "figures", [(names[experiment.name], drawn)], kind)
        verdicts += _verdicts(experiment, ranked)
        for contest in ranked:
            contest.title = f"{experiment.name}: {contest.title}"
        # Verdicts, or a scaling table, say more than a ranking would.
        if not experiment.claims and len({job.ranks for job in experiment.jobs}) == 1:
            unjudged |= {contest.title for contest in ranked}
        everything += ranked

    found = findings(list(results.values()), everything)
    open_jobs = [[name, state] for name, state in states.items() if state != "done"]
    header = ["experiment", "claim", "on", "verdict", "its weakest comparison"]
    own = [
        Table("Not done", ["job", "state"], open_jobs, text_columns=2),
        Table("Verdicts", header, [list(row.values()) for row in verdicts], text_columns=5),
    ]
    export.write_figures(study.folder / "figures", figures.scaling_figures(found), kind)
    export.write_text(study.folder / "report.html", page(found, everything, own))
    export.write_text(
        study.folder / "report.json", json.dumps(plain(found | {"verdicts": verdicts}))
    )

    first, last = parts.report_views(found, everything)
    views: list[View] = [*first]
    for facts in found["contests"]:
        if facts["title"] in unjudged:
            views += [Note(f"== {facts['title']} =="), ranking.table(facts)]
    views += [*last, tables.tuning(found), *reversed(own), Note(str(study.folder / "report.html"))]
    return terminal.of_views(views), not open_jobs


def _verdicts(experiment: Experiment, ranked: list[Contest]) -> Iterator[dict[str, str]]:
    for claim, contest in itertools.product(experiment.claims, ranked):
        word, evidence, _ = claim.judge(contest)
        about = {"experiment": experiment.name, "claim": claim.text, "on": contest.title}
        yield about | {"verdict": word, "evidence": evidence}
