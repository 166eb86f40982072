"""A rank's timers. Exactly one phase runs at any time, so the phases add up to the loop."""

from array import array
from functools import partial
from time import CLOCK_MONOTONIC, clock_gettime

import numpy as np

from detmpi import native
from detmpi.comm.group import Group
from detmpi.comm.transport import Transport
from detmpi.core.arrays import Floats
from detmpi.core.phases import DOWNLINK, OBSERVING, UPLINK, WAIT
from detmpi.run.rounds.timeline import Stretch, Timeline
from detmpi.store.schema import BYTES_UP, COSTS, SECONDS

now = partial(clock_gettime, CLOCK_MONOTONIC)  # the clock of stopwatch.c


class Stopwatch:
    """The twin of native/stopwatch.c. An event is a phase's start, and that phase."""

    def __init__(self) -> None:
        self._rows, self._events, self._row = array("d"), array("d"), [0.0] * (OBSERVING + 1)
        self._phase, self._mark = OBSERVING, 0.0

    def enter(self, phase: int) -> None:
        if phase != self._phase:
            time = now()
            self._row[self._phase] += time - self._mark
            self._mark, self._phase = time, phase
            self._events.fromlist([time, phase])

    def lap(self, uplink: int, downlink: int) -> float:
        self.enter(OBSERVING)
        self._rows.fromlist([*self._row[:OBSERVING], uplink, downlink])
        self._row = [0.0] * (OBSERVING + 1)
        return self._mark

    def take(self) -> tuple["array[float]", "array[float]"]:
        taken, self._rows, self._events = (self._rows, self._events), array("d"), array("d")
        return taken


class Meter:
    """It lets the transport, and through that the network, tell it when each phase begins."""

    def __init__(self, transport: Transport, group: Group, sync: bool, rounds: int) -> None:
        self._transport, self._group, self._barrier = transport, group, group.bare_barrier
        self._bytes_before = transport.uplink, transport.downlink
        self._stopwatch = native.kernels.Stopwatch() if native.kernels else Stopwatch()
        transport.enter = self._enter_together if sync else self._stopwatch.enter
        self._waits_in = WAIT if sync else UPLINK if group.is_server else DOWNLINK
        self._met = 0.0  # when all ranks last went on together
        self._round_ends: list[float] = []
        self._meetings: list[tuple[int, float, float, float]] = []
        self.timeline = Timeline(group, rounds, self._waits_in)

    def _enter_together(self, phase: int) -> None:
        if phase in (UPLINK, DOWNLINK):
            self._stopwatch.enter(WAIT)
            self._barrier()
        self._stopwatch.enter(phase)

    def begin_block(self) -> None:
        self._met = now()

    def end_round(self) -> None:
        """Close the round's row. The clock then runs for observation until the next phase."""
        transport = self._transport
        self._round_ends.append(self._stopwatch.lap(transport.uplink, transport.downlink))

    def meet(self, index: int, *more: float) -> list[float]:
        """After that round, let all ranks go on together. Gives the largest of each of `more`.

        The wait for a rank that ended the round late is booked to the round, and not lost to
        observation. The wait for one that took long to observe is not.
        """
        elapsed, arrived = max(self._round_ends[-1] - self._met, 0), now()
        longest, *largest = self._group.largest([elapsed, *more])
        self._met = now()
        self._meetings.append((index, longest - elapsed, arrived, self._met))
        return largest

    def take(self, stop: int, flag: bool) -> tuple[Floats, bool]:
        """[rounds, COSTS] of the block that ends before `stop`, and whether any rank set `flag`."""
        flagged, *window = self.meet(stop - 1, flag, *self.timeline.proposal(stop))
        laps, events = self._stopwatch.take()
        rows = np.frombuffer(laps).reshape(-1, len(COSTS))
        totals = rows[:, BYTES_UP:].copy()
        rows[:, BYTES_UP:] = np.diff(totals, axis=0, prepend=[self._bytes_before])
        self._bytes_before = tuple(totals[-1])
        meetings, self._meetings, first = np.array(self._meetings), [], stop - len(rows)
        np.add.at(rows[:, self._waits_in], meetings[:, 0].astype(int) - first, meetings[:, 1])
        seconds, switches = rows[:, SECONDS].sum(axis=1), np.frombuffer(events).reshape(-1, 2)
        ends, self._round_ends = np.array(self._round_ends), []
        self.timeline.add(Stretch(first, stop, seconds, ends, switches, meetings), window)
        return rows, bool(flagged)
