"""Submit to SLURM what a study still lacks, and tell how its jobs stand."""

import json
import sys
from collections.abc import Iterator
from importlib.resources import files
from math import ceil
from pathlib import Path
from shlex import join, quote

from detmpi.core.errors import InputError
from detmpi.report.export import write_text
from detmpi.study import slurm
from detmpi.study.file import Study, StudyJob
from detmpi.study.slurm import JobId
from detmpi.study.state import check_data_exists, progress_of, write_config

MOST_TASKS = 1000  # of an array, under SLURM's default MaxArraySize
TO_SUBMIT = ("missing", "partial", "failed")
_REPORT = ".report"  # stands for the report among the jobs' names, none of which has a leading dot
_FAILURE = b"detmpi: the job failed"  # launch.sh ends a log with it
# A warning before the time limit lets a job write its checkpoint. The scripts in jobs/ do the same.
REQUEUE_DIRECTIVES = ("--signal=USR1@120", "--requeue", "--open-mode=append")


class Submitter:
    def __init__(self, study: Study, site: Path | None) -> None:
        self.study, self.site = study, site
        self._ids_file = study.folder / "submitted.json"
        try:
            written = json.loads(self._ids_file.read_bytes()) if self._ids_file.exists() else {}
            self.ids = {name: JobId.of(text) for name, text in written.items()}
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(
                f"cannot read {self._ids_file} ({error}); delete it once no job is queued"
            ) from None
        # The queue first: a job that ends in between is then seen as done, not as failed.
        self._queue = slurm.queued(self.ids.values())
        self.progress = {job.name: progress_of(study, job) for job in study.jobs}
        self.states = {name: self._state(name) for name in self.progress}

    def _state(self, name: str) -> str:
        state, log = self.progress[name].state, self.log(name)
        if state == "done" or not log:
            return state
        if self.ids[name] in self._queue:
            return self._queue[self.ids[name]]
        if not log.exists():  # it was cancelled before it began
            return state
        return "failed" if state == "missing" or _FAILURE in log.read_bytes() else state

    def log(self, name: str) -> Path | None:
        job = self.ids.get(name)
        return self.study.folder / "logs" / f"{job.number}.log" if job else None

    def _wanted(self) -> list[StudyJob]:
        return [job for job in self.study.jobs if self.states[job.name] in TO_SUBMIT]

    def arrays(self) -> Iterator[tuple[list[StudyJob], str]]:
        """The jobs and script of each SLURM array. All tasks of an array have the same ranks."""
        wanted = self._wanted()
        for ranks in sorted({job.ranks for job in wanted}):
            alike = [job for job in wanted if job.ranks == ranks]
            for start in range(0, len(alike), MOST_TASKS):
                jobs = alike[start : start + MOST_TASKS]
                yield jobs, array_script(self.study, jobs, self.site)

    def submit(self) -> Iterator[str]:
        check_data_exists(self._wanted())
        for jobs, script in self.arrays():
            for job in jobs:
                write_config(self.study, job)
            array, cluster = self._sbatch(f"{jobs[0].ranks}-ranks", script, "%A_%a")
            self._remember(
                {job.name: JobId(f"{array}_{task}", cluster) for task, job in enumerate(jobs)}
            )
            yield f"array {array}: {len(jobs)} jobs on {jobs[0].ranks} ranks"
        page = self.study.folder / "report.html"
        if self._wanted() or not (page.exists() or self.ids.get(_REPORT) in self._queue):
            script = report_script(self.study, self.site)
            report = self._sbatch("report", script, "%j", *self._after_all_jobs())
            self._remember({_REPORT: report})
            yield f"job {report.number}: the report, {page}"

    def _after_all_jobs(self) -> list[str]:
        """The options of sbatch that hold the report back until the queued jobs have ended."""
        waiting = [self.ids[name] for name in self.states if self.ids.get(name) in self._queue]
        if not waiting:
            return []
        cluster = waiting[-1].cluster  # a job can wait only for those of its own cluster
        arrays = sorted({job.array for job in waiting if job.cluster == cluster})
        placed = [f"--clusters={cluster}"] if cluster else []
        return [f"--dependency=afterany:{':'.join(arrays)}", *placed]

    def _sbatch(self, name: str, script: str, log: str, *options: str) -> JobId:
        folder = self.study.folder.absolute()
        if "\\" in str(folder):
            raise InputError(f"SLURM cannot name logs in a folder with a backslash: {folder}")
        path = folder / "jobs" / f"{name}.sbatch"
        write_text(path, script)
        (folder / "logs").mkdir(exist_ok=True)
        output = f"--output={str(folder).replace('%', '%%')}/logs/{log}.log"
        return slurm.submit(path, output, *options)

    def _remember(self, ids: dict[str, JobId]) -> None:
        self.ids |= ids
        self._queue |= dict.fromkeys(ids.values(), "pending")
        written = {name: str(job) for name, job in self.ids.items()}
        write_text(self._ids_file, json.dumps(written, indent=1))


def _head(directives: list[str], site: Path | None) -> list[str]:
    sourced = (
        ["# shellcheck source=/dev/null", f"source {quote(str(site.absolute()))}"] if site else []
    )
    return [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        "# Paths are quoted so that they stay text.",
        "# shellcheck disable=SC2016",
        "set -eo pipefail",
        *sourced,
        f"[[ -n ${{DETMPI_PYTHON:-}} ]] || DETMPI_PYTHON={quote(sys.executable)}",
    ]


def array_script(study: Study, jobs: list[StudyJob], site: Path | None) -> str:
    """A job array for these jobs, which must have the same number of ranks."""
    settings, ranks = study.slurm, jobs[0].ranks
    directives = [
        "--job-name=detmpi",
        f"--array=0-{len(jobs) - 1}%{settings.get('concurrent', 8)}",
        f"--ntasks={ranks}",
        f"--cpus-per-task={settings.get('cpus_per_task', 1)}",
        f"--time={settings.get('time', '1:00:00')}",
        *REQUEUE_DIRECTIVES,
    ]
    if per_node := settings.get("ranks_per_node"):
        nodes = ceil(ranks / per_node)
        directives += [f"--nodes={nodes}", f"--ntasks-per-node={ceil(ranks / nodes)}"]
    if settings.get("exclusive"):
        directives.append("--exclusive")
    lines = [
        *_head(directives, site),
        f"DETMPI_STATE={quote(str(study.folder.absolute()))}",
        files("detmpi.study").joinpath("launch.sh").read_text("utf-8").partition("\n")[2],
        "configs=(",
        *(f"    {quote(str(study.config_path(job).absolute()))}" for job in jobs),
        ")",
        'detmpi_run -- --config "${configs[SLURM_ARRAY_TASK_ID]}"',
    ]
    return "\n".join(lines) + "\n"


def report_script(study: Study, site: Path | None) -> str:
    arguments = [str(study.path.absolute()), f"--out={study.folder.absolute()}", "--report-only"]
    arguments += [f"--size={study.size}"] if study.size else []
    directives = ["--job-name=detmpi-report", "--ntasks=1", "--time=30", "--open-mode=append"]
    lines = [*_head(directives, site), f'"$DETMPI_PYTHON" -m detmpi study {join(arguments)}']
    return "\n".join(lines) + "\n"
