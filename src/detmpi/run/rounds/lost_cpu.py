"""The time in which a rank was ready to run, and another process or machine had its core."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import nan
from pathlib import Path
from time import perf_counter, thread_time

from detmpi.comm.launch import stat_field

_THREAD = Path("/proc/thread-self")


class LostCpu:
    """Linux counts it. A rank that sleeps wants no core, and so loses none."""

    def __init__(self) -> None:
        self.seconds = self.watched_seconds = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        core = _core()
        taken, used, started = _taken(core), thread_time(), perf_counter()
        yield
        wall, used = perf_counter() - started, thread_time() - used
        # Stolen time comes in hundredths of a second, which may be more than a short run has.
        self.seconds += min(_taken(core) - taken, max(wall - used, 0))  # NaN stays NaN
        self.watched_seconds += wall


def _core() -> int | None:
    with suppress(OSError, IndexError):
        return stat_field("thread-self", 39)  # processor
    return None


def _taken(core: int | None) -> float:
    """This thread's wait for a core so far, and what a hypervisor has stolen from that core."""
    try:
        _, waited, turns = map(int, (_THREAD / "schedstat").read_bytes().split())
    except (OSError, ValueError):
        return nan
    return waited / 1e9 + _stolen(core) if turns else nan  # no turns: the kernel does not count


def _stolen(core: int | None) -> float:
    with suppress(OSError, IndexError), Path("/proc/stat").open() as lines:
        for line in lines:
            if line.startswith(f"cpu{core} "):
                return int(line.split()[8]) / os.sysconf("SC_CLK_TCK")
    return 0.0
