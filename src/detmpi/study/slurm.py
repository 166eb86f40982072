"""SLURM's commands."""

from __future__ import annotations

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import ceil, inf
from operator import mul
from pathlib import Path
from typing import NamedTuple

from detmpi.core.errors import InputError

ANSWER_SECONDS = 120
_OF_ALLOCATION = re.compile(
    r"SLURMD?_|SRUN_DEBUG$|PMI_|PMIX_(?!MCA_)|OMPI_COMM_WORLD_|MPI_LOCAL"
    r"|(CUDA|ROCR)_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$|ZE_AFFINITY_MASK$"
)
_OF_USER = "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS"  # where SLURM is
_NO_CONTROLLER = re.compile("Unable to contact|configuration (source|file)")
# A trial fails with these too, though such a job is taken and only has to wait.
_FOR_NOW = re.compile("not available now|down, drained or reserved|nodes are busy")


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


class Unreachable(InputError):
    """No SLURM answers here, as on a laptop."""


def outside_allocation(environment: Mapping[str, str]) -> dict[str, str]:
    """Without what a job or step that we run in has set. A new job would take that for its own."""
    is_inside = "SLURM_JOB_ID" in environment or "SLURM_JOBID" in environment
    return {
        name: value
        for name, value in environment.items()
        if not (is_inside and _OF_ALLOCATION.match(name) and name not in _OF_USER)
    }


def leave_allocation() -> None:
    for name in os.environ.keys() - outside_allocation(os.environ).keys():
        del os.environ[name]


def hours(limit: str) -> float:
    """Of a time limit as sbatch takes it. It rounds up to minutes, and 0 is none."""
    days, _, rest = limit.rpartition("-")
    parts = rest.split(":")
    if not all(map(str.isdecimal, [days or "0", *parts])):  # such as UNLIMITED
        return inf
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = 86_400 * int(days or 0) + sum(map(mul, map(int, parts), units))
    return ceil(seconds / 60) / 60 or inf


def try_out(script: str, *options: str) -> str | None:
    """Raise if SLURM would refuse the script. Returns its partition, if SLURM names one."""
    try:
        told = _run("sbatch", "--test-only", *options, given=script).stderr
    except InputError as error:
        if _FOR_NOW.search(str(error)):
            return None
        raise
    named = re.search(r" in partition (\S+)", os.fsdecode(told))
    return named[1] if named else None


def time_limit(partition: str) -> str:
    with suppress(InputError):  # as for a partition of another cluster
        return call("sinfo", "--noheader", "--format=%l", f"--partition={partition}").strip()
    return ""


def submit(script: Path, *options: str) -> JobId:
    return JobId.of(call("sbatch", "--parsable", *options, str(script)))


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
            listing = call("squeue", "--all", "--noheader", "--array", "--format=%i|%T", *asked)
        except InputError as error:
            if "Invalid job id" not in str(error):  # which means that SLURM has forgotten it
                raise
            continue
        lines = (line.strip().split("|") for line in listing.splitlines() if "|" in line)
        states |= {JobId(number, cluster): state.lower() for number, state in lines}
    return states


def call(program: str, *arguments: str) -> str:
    return os.fsdecode(_run(program, *arguments).stdout)


def _run(program: str, *arguments: str, given: str = "") -> subprocess.CompletedProcess[bytes]:
    # The user's defaults for squeue would hide jobs.
    hiding = ("SQUEUE_", "SLURM_CLUSTERS") if program == "squeue" else ()
    try:
        done = subprocess.run(
            [program, *arguments],
            env={name: value for name, value in os.environ.items() if not name.startswith(hiding)},
            capture_output=True,
            input=os.fsencode(given),
            timeout=ANSWER_SECONDS,
        )
    except FileNotFoundError:
        raise Unreachable(
            f"{program} was not found. Use a login node, or `detmpi study` to run here"
        ) from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"{program} gave no answer in {ANSWER_SECONDS} s") from None
    if done.returncode:
        message = f"{program} failed: {os.fsdecode(done.stderr).strip()}"
        raise (Unreachable if _NO_CONTROLLER.search(message) else InputError)(message)
    return done
