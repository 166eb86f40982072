"""A rank's timers. Exactly one phase runs at any time, so the phases add up to the loop."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from struct import Struct
from time import perf_counter as now  # the finest clock of every platform
from typing import Any, TypeVar

import numpy as np

from detmpi.comm.group import Group
from detmpi.comm.transport import Transport
from detmpi.core.arrays import Floats
from detmpi.core.phases import DOWNLINK, OBSERVING, UPLINK, WAIT
from detmpi.run.rounds.timeline import END_OF_ROUND, Stretch, Timeline
from detmpi.store.schema import BYTES_UP, COSTS, SECONDS

T = TypeVar("T")
_BYTES = Struct("2q")  # up and down so far


class Meter:
    """It lets the transport, and through that the network, tell it when each phase begins.

    A round only notes the times. They are added up once for a block.

    Wherever ranks meet off the clock, the wait for one that came off it late is booked to the
    round, and not lost to observation. The wait for one that then took long is not.
    """

    def __init__(
        self, transport: Transport, observation: Transport, group: Group, sync: bool, rounds: int
    ) -> None:
        """It times `transport`, and sends its reports by `observation`."""
        self._transport, self._observation = transport, observation
        self._group, self._barrier = group, group.bare_barrier
        transport.enter = self._enter_together if sync else self._enter
        transport.off_the_clock = self._off_the_clock
        self._clients_wait_in = WAIT if sync else DOWNLINK
        self._waits_in = UPLINK if group.is_server and not sync else self._clients_wait_in
        self.paused_seconds = 0.0
        self.timeline = Timeline(group, rounds, self._waits_in)

    def line_up(self) -> None:
        """Before the first block. Where ranks share cores, a barrier would take longer."""
        self._group.yield_to_server()
        self._observation.gather(np.zeros((1, 1)))
        self._group.bare_share(None)

    def begin_block(self, first: int) -> None:
        self._first = first
        # Packed, since a list's thousands of numbers would push a round's data out of the cache.
        self._starts = array("d")
        self._phases: list[int] = []
        self._bytes = bytearray(_BYTES.pack(self._transport.uplink, self._transport.downlink))
        self._waits: list[float] = []  # these two as in a Stretch, row after row
        self._meetings: list[float] = []
        self._met = now()  # when all ranks last went on together

    def _enter(self, phase: int) -> None:
        self._starts.append(now())
        self._phases.append(phase)

    def _enter_together(self, phase: int) -> None:
        if phase in (UPLINK, DOWNLINK):
            self._enter(WAIT)
            self._barrier()
        self._enter(phase)

    def end_round(self) -> None:
        """The clock then runs for observation until the next phase."""
        self._starts.append(now())
        self._phases.append(END_OF_ROUND)
        self._bytes += _BYTES.pack(self._transport.uplink, self._transport.downlink)

    @property
    def _rounds_done(self) -> int:
        return len(self._bytes) // _BYTES.size - 1

    def _since_meeting(self) -> float:
        """Seconds until this rank came off the clock."""
        return max(self._starts[-1] - self._met, 0)

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """For what all ranks do within a round that is no part of it, such as compiling."""
        phase = self._phases[-1]
        self._enter(OBSERVING)
        yield
        self.meet(self._first + self._rounds_done)
        self.paused_seconds += self._met - self._starts[-1]
        self._enter(phase)

    def meet(self, index: int, flag: bool = False) -> bool:
        """In or after that round, let all ranks go on together. Tells whether any set `flag`."""
        elapsed, arrived = self._since_meeting(), now()
        longest, flagged = self._group.largest([elapsed, flag])
        self._met = left = now()
        self._waits += index, longest - elapsed, arrived, left
        self._meetings += arrived, left, left
        return flagged > 0

    def report(self, notes: list[float]) -> tuple[Any, Any]:
        """End the block. The server gets [rounds, ranks, COSTS], and a row of each rank's `notes`.

        With `go_on`, this is a meeting in which the server has time to judge the block.
        """
        own = self._costs()
        message = np.append(own, [self._since_meeting(), *notes])[None]
        self._round_seconds, self._arrived = own[:, SECONDS].sum(axis=1), now()
        received = self._observation.gather(message)
        self._heard, self._longest = now(), 0.0
        if received is None:
            return None, None
        costs, elapsed = received[:, : own.size].reshape(-1, *own.shape), received[:, own.size]
        self._longest = float(elapsed.max())
        costs[0, -1, self._waits_in] += self._longest - elapsed[0]
        costs[1:, -1, self._clients_wait_in] += self._longest - elapsed[1:]
        return costs.transpose(1, 0, 2), received[:, own.size + 1 :]

    def go_on(self, verdict: T | None) -> T:
        """After `report`: the server's `verdict`, on every rank."""
        first, stop = self._first, self._first + self._rounds_done
        told, message = now(), (verdict, self._longest, self.timeline.proposal(stop))
        shared, longest, window = self._group.bare_share(message)
        left, waited = now(), longest - self._since_meeting()
        self._round_seconds[-1] += waited
        self._waits += stop - 1, waited, self._arrived, left
        # Nobody went on before the server told them, and all had arrived once it had heard.
        bounds = (told, self._heard) if self._group.is_server else (self._arrived, left)
        self._meetings += *bounds, left
        waits, meetings = np.reshape(self._waits, (-1, 4)), np.reshape(self._meetings, (-1, 3))
        stretch = Stretch(first, stop, self._round_seconds, *self._events, waits, meetings)
        self.timeline.add(stretch, window)
        return shared  # type: ignore[return-value]

    def _costs(self) -> Floats:
        """[rounds, COSTS] of this rank, but for the wait at the block's end."""
        starts, phases = np.frombuffer(self._starts), np.frombuffer(bytes(self._phases), np.uint8)
        self._events, rounds, kinds = (starts, phases), self._rounds_done, END_OF_ROUND + 1
        places = (phases == END_OF_ROUND).cumsum() * kinds + phases
        seconds = np.bincount(places[:-1], starts[1:] - starts[:-1], rounds * kinds)
        sent = np.frombuffer(self._bytes, np.int64).reshape(-1, 2)
        costs = np.empty((rounds, len(COSTS)))
        costs[:, SECONDS] = seconds.reshape(rounds, kinds)[:, SECONDS]
        costs[:, BYTES_UP:] = sent[1:] - sent[:-1]
        if self._waits:
            after = np.array(self._waits[::4]) - self._first
            costs[:, self._waits_in] += np.bincount(after, self._waits[1::4], rounds)
        return costs
