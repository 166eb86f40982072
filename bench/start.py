"""File calls of a compute rank, by strace: python bench/start.py [OTHER_PYTHON]

OTHER_PYTHON has another detmpi to compare with, and MPICH's mpirun beside it.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from detmpi.core.formatting import table

PROGRAMS = {
    "MPI and NumPy alone": ["-c", "import numpy, mpi4py.MPI"],
    "det-dasha": ["-m", "detmpi.run", "--rounds", "2", "--method", "det-dasha"],
    "the default methods": ["-m", "detmpi.run", "--rounds", "2"],
}
# These are in the node's memory. The rest would go to a cluster's shared file system.
LOCAL = re.compile(r'^\d+ +\w+\([^"]*"(/sys|/proc|/dev|")')


def file_calls(python: Path, arguments: list[str]) -> tuple[int, int]:
    """Of rank 1 in a whole job: all, and those on a path of a disk."""
    with tempfile.TemporaryDirectory() as folder:
        rank = [python, *arguments]
        traced = "strace", "-f", "-qq", "-e", "trace=%file", "-o", "trace", *rank
        command = python.with_name("mpirun"), "-n", "1", *rank, ":", "-n", "1", *traced
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        calls = [line for line in Path(folder, "trace").read_text().splitlines() if '"' in line]
    return len(calls), sum(not LOCAL.match(call) for call in calls)


def main() -> None:
    pythons = [Path(python).absolute() for python in (sys.executable, *sys.argv[1:2])]
    rows = []
    for name, arguments in PROGRAMS.items():
        ours, *others = (file_calls(python, arguments) for python in pythons)
        rows.append([name, *(f"{count:,}" for count in ours)])
        for other in others:
            rows[-1] += [f"{n:,} ({own / n:.0%})" for own, n in zip(ours, other, strict=True)]
    compared = ["other: all (our share)", "on disk"] * (len(pythons) - 1)
    print(table(["job", "all", "on disk", *compared], rows))


if __name__ == "__main__":
    main()
