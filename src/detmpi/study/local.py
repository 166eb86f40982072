"""Run a study's jobs on this machine, one after another."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from detmpi.core.errors import REFUSED, STOPPED, InputError
from detmpi.study.file import Study
from detmpi.study.state import check_data_exists, progress_of, write_config

_STOPPING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1


def run_missing(study: Study, launcher: str) -> int:
    """Run the jobs that are not done, and return the exit status."""
    missing = [job for job in study.jobs if progress_of(study, job).state != "done"]
    if not missing:
        return 0
    check_data_exists(missing)
    start = _launcher(launcher)
    for number, job in enumerate(missing, 1):
        _say(f"job {number} of {len(missing)}: {job.name}")
        run = [sys.executable, "-m", "detmpi.run", "--config", str(write_config(study, job))]
        status = _run([*start, "-n", str(job.ranks), *run])
        if status == STOPPED:
            _say("stopped; the same command continues")
            return STOPPED
        if progress_of(study, job).state != "done":
            _say(f"{job.name} did not finish; the same command continues")
            return status if status == REFUSED else 1
    return 0


def _say(text: str) -> None:
    print(f"detmpi: {text}", file=sys.stderr, flush=True)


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
