"""A bar at a terminal, plain lines in a log."""

import os
import sys
from math import isnan
from pathlib import Path
from time import monotonic
from typing import Any

from detmpi.comm.launch import parent_of
from detmpi.core.prose import say
from detmpi.run.progress import Progress

LOG_SECONDS = 30.0
_LAUNCHERS = (b"mpirun", b"mpiexec", b"hydra", b"prte", b"orte")


class LogLines(Progress):
    def say(self, message: str) -> None:
        say(message)

    def begin_run(self, label: str, rounds: int) -> None:
        self._label, self._rounds, self._spoke = label, rounds, monotonic()
        self.say(label)

    def advance(self, rounds_done: int, grad_norm2: float, loss: float) -> None:
        if monotonic() - self._spoke >= LOG_SECONDS:
            self._spoke = monotonic()
            done = f"round {rounds_done:,} of {self._rounds:,}"
            figure = f"loss {loss:.4g}" if isnan(grad_norm2) else f"|grad|^2 {grad_norm2:.2e}"
            self.say(f"{self._label}: {done}, {figure}")


class Bar(LogLines):
    def begin_run(self, label: str, rounds: int) -> None:
        from tqdm import tqdm

        tqdm.monitor_interval = 0  # its thread would compete with the timed loop
        self._bar: Any = tqdm(desc=label, total=rounds, unit="round", leave=False, ncols=79)

    def advance(self, rounds_done: int, grad_norm2: float, loss: float) -> None:
        figure = f"loss {loss:.4g}" if isnan(grad_norm2) else f"{grad_norm2:.1e}"
        self._bar.set_postfix_str(figure, refresh=False)
        self._bar.update(rounds_done - self._bar.n)

    def end_run(self) -> None:
        self._bar.close()


def for_standard_error() -> Progress:
    return Bar() if _reaches_terminal() else LogLines()


def _reaches_terminal() -> bool:
    """Launchers give ranks a pipe, so ask where the outermost launcher's own output goes."""
    terminal, process = sys.stderr.isatty(), os.getppid()
    try:
        # As bytes, since Linux cuts a name at 15 of them, even within a character.
        while Path(f"/proc/{process}/comm").read_bytes().startswith(_LAUNCHERS):
            output = Path(f"/proc/{process}/fd/2").readlink()
            terminal = str(output).startswith(("/dev/pts/", "/dev/tty"))
            process = parent_of(process)
    except OSError:  # no /proc here, or the launcher is another user's
        pass
    return terminal
