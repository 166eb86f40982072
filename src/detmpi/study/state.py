"""What a study has done so far."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detmpi.data import known
from detmpi.data.readers import synthetic
from detmpi.report.export import write_text
from detmpi.run.resume.checks import grows
from detmpi.store.reader import Result, read
from detmpi.study import names
from detmpi.study.edits import refuse_edits
from detmpi.study.file import Job, Study


class Progress(NamedTuple):
    state: str  # done, partial or missing
    detail: str = ""


def progress_of(study: Study, job: Job) -> Progress:
    if not study.result(job).exists():
        return Progress("missing")
    with read(study.result(job)) as result:
        continued = refuse_edits(job, result, config_path(study, job))
        done = result.status == "finished" and not grows(continued, result)
        return Progress("done" if done else "partial", _so_far(result))


def _so_far(result: Result) -> str:
    stopped = [run for run in result.runs.values() if run.status == "interrupted"]
    parts = [f"runs done: {len(result.runs) - len(stopped)}"]
    parts += [
        f"{run.name} at round {run.rounds:,} of {run.attributes['max_rounds']:,}" for run in stopped
    ]
    return "; ".join(parts)


def check_data_exists(jobs: Iterable[Job]) -> None:
    """Refuse missing data now, and not after hours of other jobs or of waiting in a queue."""
    named = (job.options.get(option) for job in jobs for option in ("data", "test_data"))
    for data in dict.fromkeys(filter(None, named)):
        if not synthetic.requested_rows(data):
            known.locate(data)


def config_path(study: Study, job: Job) -> Path:
    return names.config_path(study.folder, job.name)


def write_config(study: Study, job: Job) -> Path:
    """A file for `detmpi run --config` that starts or continues the job."""
    placing = {"out": str(study.result(job).absolute()), "resume": True}
    if shared := study.shared_options(job):
        placing["if_applicable"] = shared
    text = replace(job, options=job.options | placing).config_text()
    path = config_path(study, job)
    if not path.exists() or path.read_text("utf-8") != text:
        write_text(path, text)
    return path
