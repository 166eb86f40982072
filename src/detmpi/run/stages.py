"""A job's wall time, by stage. One stage runs at any time, so they add up to the job."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from detmpi.comm.launch import stat_field
from detmpi.core.phases import STAGES
from detmpi.jit.load import compiling_seconds


class Stages:
    """Every rank has one, and the server's is stored."""

    def __init__(self, seconds_ago: float = 0.0) -> None:
        """The job began that long ago."""
        self._seconds = dict.fromkeys(STAGES, 0.0)
        self._stage, self._since = "start", time.perf_counter() - seconds_ago
        self._compiled = compiling_seconds()

    def enter(self, stage: str) -> float:
        """Gives the seconds that the stage before was charged with, since it was last entered.

        Compiling counts as `start` wherever it happens, so a cold cache slows no other stage.
        """
        now, compiled = time.perf_counter(), compiling_seconds()
        compiling = compiled - self._compiled
        seconds = max(now - self._since - compiling, 0)
        self._seconds["start"] += compiling
        self._seconds[self._stage] += seconds
        self._stage, self._since, self._compiled = stage, now, compiled
        return seconds

    @contextmanager
    def during(self, stage: str) -> Iterator[None]:
        before = self._stage
        self.enter(stage)
        try:
            yield
        finally:
            self.enter(before)

    def book_loop(self, wall: float, timed: float) -> None:
        """A loop has just run in `setup`, which keeps the wait for other ranks to be ready."""
        wall = min(wall, self.enter("setup"))
        rounds = min(timed, wall)  # another rank's clock may have started a moment earlier
        self._seconds["rounds"] += rounds
        self._seconds["observation"] += wall - rounds
        self._seconds["setup"] -= wall

    def while_writing(self) -> Callable[[], dict[str, float]]:
        """Gives the seconds so far, with all from now on as `write`. Any thread may call it."""
        seconds, started = dict(self._seconds), time.perf_counter()
        seconds[self._stage] += started - self._since
        return lambda: seconds | {"write": seconds["write"] + time.perf_counter() - started}


_is_first_job = True


def since_launch() -> Stages:
    """For a command's job. The first of a process is charged with the start of that process."""
    global _is_first_job
    is_first, _is_first_job = _is_first_job, False
    return Stages(_process_age() if is_first else 0.0)


def _process_age() -> float:
    """To a hundredth of a second on Linux. Elsewhere, the CPU time so far stands in for it."""
    try:
        ticks = stat_field("self", 22)  # starttime
        return max(time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"), 0)
    except (OSError, AttributeError):
        return time.process_time()
