"""A rank's timers. Exactly one phase runs at any time, so the phases add up to the loop."""

from array import array
from time import perf_counter

import numpy as np

from detmpi import native
from detmpi.arrays import Floats
from detmpi.comm.rounds import Collectives
from detmpi.store.layout import BYTES_UP, COSTS, PHASES

_OBSERVE = len(PHASES)


class Stopwatch:
    """The twin of native/stopwatch.c."""

    def __init__(self) -> None:
        self._rows, self._row = array("d"), [0.0] * 6
        self._phase, self._mark = _OBSERVE, 0.0

    def enter(self, phase: int) -> None:
        now = perf_counter()
        self._row[self._phase] += now - self._mark
        self._mark, self._phase = now, phase

    def lap(self, uplink: int, downlink: int) -> None:
        self.enter(_OBSERVE)
        self._rows.extend([*self._row[:_OBSERVE], uplink, downlink])
        self._row = [0.0] * 6

    def take(self) -> "array[float]":
        rows, self._rows = self._rows, array("d")
        return rows


class Meter:
    def __init__(self, channel: Collectives) -> None:
        self._channel = channel
        self._bytes_before = channel.uplink, channel.downlink
        self._stopwatch = native.kernels.Stopwatch() if native.kernels else Stopwatch()
        self.enter = self._stopwatch.enter

    def end_round(self) -> None:
        """Close the round's row. The clock then runs for observation until the next phase."""
        self._stopwatch.lap(self._channel.uplink, self._channel.downlink)

    def take(self) -> Floats:
        """[rounds, 7]: the costs of the rounds since the last call."""
        rows = np.frombuffer(self._stopwatch.take()).reshape(-1, len(COSTS))
        totals = rows[:, BYTES_UP:].copy()
        rows[:, BYTES_UP:] = np.diff(totals, axis=0, prepend=[self._bytes_before])
        self._bytes_before = tuple(totals[-1])
        return rows
