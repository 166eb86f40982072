"""SLURM's commands."""

from __future__ import annotations

import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from detmpi.core.errors import InputError

ANSWER_SECONDS = 120


class JobId(NamedTuple):
    number: str  # such as "17", or "17_3" for a task of an array
    cluster: str = ""  # sbatch names one only if it had a choice

    @classmethod
    def of(cls, text: str) -> JobId:
        return cls(*text.strip().split(";", 1))

    def __str__(self) -> str:
        return ";".join(filter(None, self))

    @property
    def array(self) -> str:
        return self.number.partition("_")[0]


def take_environment(site: Path) -> None:
    """Source the site file and adopt its environment, as the jobs will."""
    if not site.is_file():
        raise InputError(f"the site file {site} does not exist")
    listing = _call("bash", "-c", 'source "$0" >&2; env -0', str(site.absolute()))
    os.environ.clear()
    os.environ.update(entry.partition("=")[::2] for entry in listing.split("\0") if entry)


def submit(script: Path, *options: str) -> JobId:
    return JobId.of(_call("sbatch", "--parsable", *options, str(script)))


def queued(ids: Iterable[JobId]) -> dict[JobId, str]:
    """The states of the jobs that have not ended. One that is overlooked would be run twice."""
    arrays = defaultdict(set)
    for job in ids:
        arrays[job.cluster].add(job.array)
    states: dict[JobId, str] = {}
    for cluster, numbers in arrays.items():
        asked = [f"--jobs={','.join(sorted(numbers))}"]
        if cluster:
            asked.append(f"--clusters={cluster}")
        try:
            listing = _call("squeue", "--all", "--noheader", "--array", "--format=%i|%T", *asked)
        except InputError as error:
            if "Invalid job id" not in str(error):  # which means that SLURM has forgotten it
                raise
            continue
        lines = (line.strip().split("|") for line in listing.splitlines() if "|" in line)
        states |= {JobId(number, cluster): state.lower() for number, state in lines}
    return states


def _call(program: str, *arguments: str) -> str:
    # The user's defaults for squeue would hide jobs.
    hiding = ("SQUEUE_", "SLURM_CLUSTERS") if program == "squeue" else ()
    try:
        done = subprocess.run(
            [program, *arguments],
            env={name: value for name, value in os.environ.items() if not name.startswith(hiding)},
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=ANSWER_SECONDS,
        )
    except FileNotFoundError:
        raise InputError(
            f"{program} was not found. Use a login node, or `detmpi study` to run here"
        ) from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{program} gave no answer in {ANSWER_SECONDS} s") from None
    if done.returncode:
        raise InputError(f"{program} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
