"""Shared by the benchmarks.

With DETMPI_BENCH_TINY=1, each runs in seconds and judges no goal. That shows only that it works.
"""

import os
import platform
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn, TypeVar

from detmpi.comm import launch

launch.default_to_one_thread()
BENCH = Path(__file__).parent
TINY = os.environ.get("DETMPI_BENCH_TINY") == "1"
SKIPPED = 77  # the exit status, as in Automake
T = TypeVar("T")


def sized(full: T, tiny: T) -> T:
    return tiny if TINY else full


def miss(goal: str) -> None:
    """End with that message, unless the run is too small to tell."""
    if not TINY:
        sys.exit(goal)


def skip(reason: str) -> NoReturn:
    print(f"skipped: {reason}", file=sys.stderr)
    sys.exit(SKIPPED)


def need_data(*names: str) -> None:
    from detmpi.data import known

    if missing := [name for name in names if not known.find(name)]:
        skip(f"it needs real data: detmpi data fetch {' '.join(missing)}")


def need_modules(*names: str) -> None:
    if missing := [name for name in names if not find_spec(name)]:
        skip(f"it needs {' and '.join(missing)}")


def arguments_with_python(usage: str | None) -> list[str]:
    """The command line, which starts with another installation's Python. A tiny run takes ours."""
    return sys.argv[1:] or ([sys.executable] if TINY else sys.exit(usage))


def timed(ranks: int, *arguments: object, python: Path = Path(sys.executable)) -> tuple[float, str]:
    """Run Python on that many ranks, or on 0 without mpirun; give its seconds and its output."""
    # The mpirun of a wheel comes before the system's, also for a study.
    environment = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    launcher = ["mpirun", "-n", ranks] if ranks else []
    command = [str(part) for part in (*launcher, python, *arguments)]
    started = time.perf_counter()
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=environment
    )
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
