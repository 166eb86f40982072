"""Refuse a study now, and not after hours of other jobs or of waiting in a queue."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from detmpi.core.errors import InputError
from detmpi.core.formatting import counted
from detmpi.core.prose import say
from detmpi.data import known
from detmpi.data.readers import synthetic
from detmpi.study.file import Study, StudyJob
from detmpi.study.slurm import outside_allocation
from detmpi.study.state import run_options


def check_jobs(study: Study, jobs: list[StudyJob], python: str = sys.executable) -> None:
    """Raise what one of them would be refused for, and say what is left for them to find."""
    named = (job.options.get(option) for job in jobs for option in ("data", "test_data"))
    for data in dict.fromkeys(filter(None, named)):
        if not synthetic.requested_rows(data):
            known.locate(data)
    unchecked: Counter[str] = Counter()
    answers, why_no_more = _rehearse(study, jobs, python) if jobs else ([], "")
    for job, answer in zip(jobs, answers, strict=False):
        if "refused" in answer:
            raise InputError(
                f"{study.path}: job {job.name}: {answer['refused']}\n"
                "No job was started. If this fault lies with this machine alone, add --no-check"
            )
        unchecked[answer["unchecked"]] += 1
    unchecked[why_no_more] += len(jobs) - len(answers)
    for reason, count in unchecked.items():
        if reason and count:
            say(f"{counted(count, 'job')} not fully checked: {reason}")


def _rehearse(study: Study, jobs: list[StudyJob], python: str) -> tuple[list[dict[str, str]], str]:
    """A child does it, since a plug-in may end its process, as by calling MPI."""
    asked = [{"options": run_options(study, job), "ranks": job.ranks} for job in jobs]
    with TemporaryDirectory() as folder:
        answers = Path(folder, "answers")
        answers.touch()
        try:
            done = subprocess.run(
                [python, "-P", "-m", "detmpi.run.rehearsal", answers],
                input=json.dumps(asked).encode(),
                env=outside_allocation(os.environ),
                capture_output=True,
                check=False,
            )
        except OSError as error:
            return [], f"{python} does not run here ({error.strerror})"
        last_words = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        cause = last_words or f"status {done.returncode}"
        return [*map(json.loads, answers.read_text().splitlines())], f"the check ended ({cause})"
