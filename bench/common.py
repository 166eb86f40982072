"""Shared by the benchmarks."""

import platform
import shutil
import subprocess
import sys
import time
from pathlib import Path

from detmpi.comm import launch

launch.default_to_one_thread()
BENCH = Path(__file__).parent


def timed(ranks: int, *arguments: object, python: Path = Path(sys.executable)) -> tuple[float, str]:
    """Run Python on that many ranks; give the whole process's seconds and its output."""
    mpirun = shutil.which("mpirun", path=python.parent) or "mpirun"  # a wheel's, or the system's
    command = [str(part) for part in (mpirun, "-n", ranks, python, *arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return time.perf_counter() - started, done.stdout


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if "model name" in line), "")
    return f"{model or platform.machine()}, {len(launch.cpus())} cores"


def flags(**options: object) -> list[object]:
    return [
        part
        for name, value in options.items()
        for part in (f"--{name.replace('_', '-')}", *_listed(value))
    ]


def _listed(value: object) -> list[object]:
    return [] if value is True else value if isinstance(value, list) else [value]


def run(ranks: int, out: Path, **options: object) -> float:
    """The seconds of a whole `detmpi run`."""
    return timed(ranks, "-m", "detmpi.run", *flags(out=out, force=True, **options))[0]
