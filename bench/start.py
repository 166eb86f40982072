"""Starting, beside another detmpi: python bench/start.py [OTHER_PYTHON] [--first-run] [--study]

OTHER_PYTHON has that detmpi, and MPICH's mpirun beside it. The two take turns, and a short job's
figure is the least of several. The two options take minutes, and fill the machine.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from unittest import mock

import common

import detmpi
from detmpi.core.formatting import table

JOB = ["-m", "detmpi.run", "--out", "r.h5", "--force"]
SHORT_JOB = [*JOB, "--method", "det-dasha", "--rounds", "30"]
# Of a job that ends after one round, rank 1's processor time is nearly all its start.
WITH_RANKS_TIME = """
import runpy, sys, time
from detmpi.comm import launch
try:
    runpy.run_module("detmpi.run", run_name="__main__")
finally:
    if launch.launched()[1] == 1:
        print(f"rank 1 took {time.process_time()}", flush=True)
"""
TRACED_RANKS = 5  # the fewest to which rank 0 sends the modules
# These are in the node's memory. The rest would go to a cluster's shared file system.
LOCAL = re.compile(r'^\d+ +\w+\([^"]*"(/sys|/proc|/dev|")')
Figures = Iterator[tuple[str, float]]


def short_jobs(python: Path) -> Figures:
    yield "30 rounds on 2 ranks, ms", 1e3 * common.timed(2, *SHORT_JOB, python=python)[0]
    with detmpi.read("r.h5") as result:
        for rank, peak in enumerate(result.system["peak_memory"]):
            yield f"rank {rank}'s peak memory, MB", peak / 1e6
    one_round = "-c", WITH_RANKS_TIME, *SHORT_JOB[2:-1], 1
    [seconds] = re.findall(r"rank 1 took ([\d.]+)", common.timed(2, *one_round, python=python)[1])
    yield "rank 1's start, ms of processor time", 1e3 * float(seconds)


def file_calls(python: Path, arguments: list[str]) -> tuple[int, int]:
    """Of the last rank in a whole job: all, and those on a path of a disk."""
    rank = [python, *arguments]
    traced = "strace", "-f", "-qq", "-e", "trace=%file", "-o", "trace", *rank
    others = "-n", str(TRACED_RANKS - 1), *rank
    command = python.with_name("mpirun"), *others, ":", "-n", "1", *traced
    subprocess.run(command, check=True, capture_output=True)
    calls = [line for line in Path("trace").read_text().splitlines() if '"' in line]
    return len(calls), sum(not LOCAL.match(call) for call in calls)


def traced_jobs(python: Path) -> Figures:
    default_methods = [*JOB, "--rounds", "2"]
    common.timed(0, *default_methods, python=python)  # so that no rank compiles
    programs = {"MPI and NumPy": ["-c", "import numpy, mpi4py.MPI"], "a job": default_methods}
    for name, arguments in programs.items():
        every, on_disk = file_calls(python, arguments)
        yield f"a rank's file calls for {name}", every
        yield f"a rank's file calls for {name}, on disk", on_disk


def first_run(python: Path) -> Figures:
    with tempfile.TemporaryDirectory() as empty:
        with mock.patch.dict(os.environ, DETMPI_KERNEL_CACHE=empty):
            seconds, _ = common.timed(64, *JOB, python=python)
        yield "the first run: 64 ranks and an empty cache, s", seconds


def study(python: Path) -> Figures:
    for data in "a1a", "mushrooms":  # so that no rank compiles
        common.timed(0, *JOB, "--data", data, "--clients", 16, "--rounds", 2, python=python)
    with tempfile.TemporaryDirectory() as out:
        command = "-m", "detmpi", "study", common.BENCH.absolute() / "studies/paper.toml"
        yield "the small paper study, s", common.timed(0, *command, "--out", out, python=python)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", type=Path, metavar="OTHER_PYTHON")
    parser.add_argument("--first-run", action="store_true", help="the README's first command")
    parser.add_argument("--study", action="store_true", help="bench/studies/paper.toml")
    chosen = parser.parse_args()
    if chosen.study:
        common.need_data("a1a", "mushrooms")
    pythons = [Path(python).absolute() for python in (sys.executable, chosen.other) if python]
    trials = [short_jobs] * common.sized(9, 1) + [traced_jobs] * bool(shutil.which("strace"))
    trials += [study] * chosen.study + [first_run] * chosen.first_run
    found: dict[str, list[list[float]]] = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for trial in trials:
            for place, python in enumerate(pythons):
                for name, figure in trial(python):
                    found.setdefault(name, [[] for _ in pythons])[place].append(figure)
    rows = []
    for name, figures in found.items():
        ours, *others = least = [min(own) for own in figures]
        rows.append([name, *(f"{x:,.0f}" for x in least), *(f"{ours / x:.2f}" for x in others)])
    print(common.hardware())
    print(table(["", "ours", *["other", "ratio"] * bool(chosen.other)], rows))


if __name__ == "__main__":
    main()
