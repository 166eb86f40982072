"""A rank's timers. Exactly one phase runs at any time, so the phases add up to the loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic as now

import numpy as np

from detmpi.comm.group import Group
from detmpi.comm.transport import Transport
from detmpi.core.arrays import Floats
from detmpi.core.phases import DOWNLINK, OBSERVING, UPLINK, WAIT
from detmpi.run.rounds.timeline import Stretch, Timeline
from detmpi.store.schema import BYTES_UP, COSTS, SECONDS

_BETWEEN_ROUNDS = OBSERVING + 1  # observation too, but it ends a round


class Meter:
    """It lets the transport, and through that the network, tell it when each phase begins.

    A round only notes the times. They are added up once for a block.
    """

    def __init__(self, transport: Transport, group: Group, sync: bool, rounds: int) -> None:
        self._transport, self._group, self._barrier = transport, group, group.bare_barrier
        self._starts: list[float] = []
        self._phases: list[int] = []
        self._bytes = [transport.uplink, transport.downlink]  # before the block, then after rounds
        transport.enter = self._enter_together if sync else self._enter
        transport.off_the_clock = self._off_the_clock
        self._waits_in = WAIT if sync else UPLINK if group.is_server else DOWNLINK
        self._first = 0  # the block's first round
        self._met = 0.0  # when all ranks last went on together
        self._meetings: list[tuple[int, float, float, float]] = []
        self.paused_seconds = 0.0
        self.timeline = Timeline(group, rounds, self._waits_in)

    def _enter(self, phase: int) -> None:
        self._starts.append(now())
        self._phases.append(phase)

    def _enter_together(self, phase: int) -> None:
        if phase in (UPLINK, DOWNLINK):
            self._enter(WAIT)
            self._barrier()
        self._enter(phase)

    def begin_block(self, first: int) -> None:
        self._first, self._met = first, now()

    def end_round(self) -> None:
        """The clock then runs for observation until the next phase."""
        self._starts.append(now())
        self._phases.append(_BETWEEN_ROUNDS)
        self._bytes += self._transport.uplink, self._transport.downlink

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """For what all ranks do within a round that is no part of it, such as compiling."""
        phase = self._phases[-1]
        self._enter(OBSERVING)
        yield
        self.meet(self._first + len(self._bytes) // 2 - 1)
        self.paused_seconds += self._met - self._starts[-1]
        self._enter(phase)

    def meet(self, index: int, *more: float) -> list[float]:
        """In or after that round, let all ranks go on together. Gives the largest of each `more`.

        The wait for a rank that came off the clock late is booked to the round, and not lost to
        observation. The wait for one that then took long is not.
        """
        elapsed, arrived = max(self._starts[-1] - self._met, 0), now()
        longest, *largest = self._group.largest([elapsed, *more])
        self._met = now()
        self._meetings.append((index, longest - elapsed, arrived, self._met))
        return largest

    def take(self, stop: int, flag: bool) -> tuple[Floats, bool]:
        """[rounds, COSTS] of the block that ends before `stop`, and whether any rank set `flag`."""
        flagged, *window = self.meet(stop - 1, flag, *self.timeline.proposal(stop))
        first, starts = self._first, np.array(self._starts)
        phases = np.frombuffer(bytes(self._phases), np.uint8)
        is_end, rows = phases == _BETWEEN_ROUNDS, np.empty((stop - first, len(COSTS)))
        places = (np.cumsum(is_end) * (_BETWEEN_ROUNDS + 1) + phases)[:-1]
        spent = np.bincount(places, np.diff(starts), len(rows) * (_BETWEEN_ROUNDS + 1))
        rows[:, SECONDS] = spent.reshape(len(rows), -1)[:, SECONDS]
        rows[:, BYTES_UP:] = np.diff(np.reshape(self._bytes, (-1, 2)), axis=0)
        meetings = np.array(self._meetings)
        np.add.at(rows[:, self._waits_in], meetings[:, 0].astype(int) - first, meetings[:, 1])
        self._starts, self._phases, self._meetings, self._bytes = [], [], [], self._bytes[-2:]
        phases = np.minimum(phases, OBSERVING)
        events = np.column_stack([starts, phases])[np.diff(phases, prepend=OBSERVING) != 0]
        seconds = rows[:, SECONDS].sum(axis=1)
        self.timeline.add(Stretch(first, stop, seconds, starts[is_end], events, meetings), window)
        return rows, bool(flagged)
