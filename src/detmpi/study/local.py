"""Run a study's jobs on this machine, one after another."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from bisect import bisect
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from detmpi.core.errors import REFUSED, STOPPED, InputError
from detmpi.core.prose import say
from detmpi.study.check import check_jobs
from detmpi.study.file import Study, StudyJob
from detmpi.study.state import progress_of, write_config

_STOPPING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1
_MOST_JOBS_A_LAUNCH = 100  # launchers limit the arguments of a command


def run_missing(study: Study, launcher: str, checks: bool = True) -> int:
    """Run the jobs that are not done, and return the exit status."""
    missing = [job for job in study.jobs if progress_of(study, job).state != "done"]
    if not missing:
        return 0
    start = _launcher(launcher)
    if checks:
        check_jobs(study, missing)
    count = len(missing)
    labels = {job.name: f"job {n} of {count}: {job.name}" for n, job in enumerate(missing, 1)}
    while missing:
        jobs = _for_one_launch(missing)
        command = [*start, "-n", str(jobs[0].ranks), sys.executable, "-m", "detmpi", "study-ranks"]
        for job in jobs:
            command += [labels[job.name], str(write_config(study, job))]
        if (status := _run(command)) == STOPPED:
            say("stopped; the same command continues")
            return STOPPED
        done = _count_done(study, jobs)
        if not done or (status and done < len(jobs)):
            say(f"{jobs[done].name} did not finish; the same command continues")
            return status if status == REFUSED else 1
        del missing[:done]
    return 0


def _for_one_launch(jobs: list[StudyJob]) -> list[StudyJob]:
    return [*takewhile(lambda job: job.ranks == jobs[0].ranks, jobs[:_MOST_JOBS_A_LAUNCH])]


def _count_done(study: Study, jobs: list[StudyJob]) -> int:
    """They ran in order, and reading a result takes a while, so few are looked at."""
    return bisect(jobs, False, key=lambda job: progress_of(study, job).state != "done")


def _launcher(text: str) -> list[str]:
    try:
        program, *options = shlex.split(text)
    except ValueError:
        raise InputError(f"--launcher {text!r} is no command") from None
    # An MPI wheel puts its launcher beside Python.
    found = shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)
    if not found:
        raise InputError(f"the launcher {program} was not found; name one with --launcher")
    return [found, *options]


def _run(command: list[str]) -> int:
    """Ctrl-C becomes SIGUSR1, which launchers hand on without killing. A second one kills."""
    requests: list[int] = []
    before = {number: signal.getsignal(number) for number in _STOPPING}
    try:
        # The launcher inherits this. Intel's is a shell script, which SIGUSR1 would kill.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        job = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, process_group=0
        )
        for number in _STOPPING:
            is_under_nohup = number == signal.SIGHUP and before[number] == signal.SIG_IGN
            if not is_under_nohup:
                signal.signal(number, lambda number, _: requests.append(number))
        while job.poll() is None:
            if requests:  # again and again, since ranks that are still starting miss it
                os.killpg(job.pid, signal.SIGUSR1 if len(requests) == 1 else signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                job.wait(1)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return STOPPED if requests else job.returncode
