"""What a study has done so far."""

from pathlib import Path

from detmpi.config import Config
from detmpi.job.continuity import continued_config
from detmpi.report.export import write_text
from detmpi.store.reader import read
from detmpi.study.file import Job, Study


def state_of(study: Study, job: Job) -> str:
    """done, partial or missing. A result of other options is refused, by naming the difference."""
    if not study.result(job).exists():
        return "missing"
    with read(study.result(job)) as result:
        continued_config(Config(**job.options), result)
        return "done" if result.status == "finished" else "partial"


def config_path(study: Study, job: Job) -> Path:
    return study.folder / "jobs" / f"{job.name}.toml"


def write_config(study: Study, job: Job) -> Path:
    """A file for `detmpi run --config` that starts or continues the job."""
    placed = Job(
        job.name,
        job.ranks,
        job.options | {"out": str(study.result(job).absolute()), "resume": True},
    )
    path = config_path(study, job)
    if not path.exists() or path.read_text("utf-8") != placed.config_text():
        write_text(path, placed.config_text())
    return path
