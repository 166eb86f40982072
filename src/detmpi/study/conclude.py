"""A study's figures, verdicts and page."""

import itertools
import json

from detmpi.errors import InputError
from detmpi.report import export, figures, ranking, tables
from detmpi.report.contests import contests
from detmpi.report.findings import findings, plain
from detmpi.report.page import page
from detmpi.report.scaling_part import Scaling
from detmpi.report.table import Table
from detmpi.store.reader import read
from detmpi.study.file import Study, file_stem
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
    rows, texts, everything = [], [], []
    for experiment in study.experiments:
        own = [results[job.name] for job in experiment.jobs if job.name in results]
        if not (ranked := contests(own, None)):
            continue
        drawn = figures.convergence(ranked, experiment.views, experiment.log_x)
        export.write_figures(study.folder / "figures", [(names[experiment.name], drawn)], kind)
        for claim in experiment.claims:
            for contest in ranked:
                verdict = claim.judge(contest)
                rows.append(
                    [experiment.name, claim.text, contest.title, verdict.word, verdict.evidence]
                )
        for contest in ranked:
            contest.title = f"{experiment.name}: {contest.title}"
        if not experiment.claims:
            texts += [
                f"== {facts['title']} ==\n{ranking.table(facts).text()}"
                for facts in findings(own, ranked)["contests"]
            ]
        everything += ranked

    found = findings(list(results.values()), everything)
    header = ["experiment", "claim", "on", "verdict", "its weakest comparison"]
    verdicts = Table("Verdicts", header, rows, text_columns=5)
    open_jobs = [[name, state] for name, state in states.items() if state != "done"]
    unfinished = Table("Not done", ["job", "state"], open_jobs, text_columns=2)
    export.write_figures(study.folder / "figures", figures.scaling_figures(found), kind)
    export.write_text(study.folder / "report.html", page(found, everything, [unfinished, verdicts]))
    found["verdicts"] = [
        dict(zip(("experiment", "claim", "on", "verdict", "evidence"), row, strict=True))
        for row in rows
    ]
    export.write_text(study.folder / "report.json", json.dumps(plain(found)))
    views = *Scaling.report_views(found), tables.tuning(found), verdicts, unfinished
    texts += [view.text() for view in views if isinstance(view, Table)]
    return "\n\n".join(filter(None, [*texts, str(study.folder / "report.html")])), not open_jobs
