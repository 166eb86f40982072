"""When each phase began on each rank, for a window of rounds around the slowest one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi.comm.group import Group
from detmpi.core.arrays import Array, Floats
from detmpi.core.phases import OBSERVING
from detmpi.store.summary import warm_up

MOST_EVENTS, MOST_EVENTS_A_RANK = 2**17, 2**12  # of a window, which has at least one round
MOST_MEETINGS = 32  # from which clocks are aligned
END_OF_ROUND = OBSERVING + 1  # stands for the observation that follows a round


@dataclass(frozen=True)
class Stretch:
    """A block of rounds on one rank."""

    first: int
    stop: int
    round_seconds: Floats
    starts: Floats  # on this rank's clock
    phases: Array  # that it entered then
    waits: Floats  # [meetings, 4]: in which round, the wait booked, when it arrived and left
    meetings: Floats  # as `clock_offsets` takes them

    def changes(self) -> Array:
        """Where the phase is another than before."""
        return np.append(True, self.phases[1:] != self.phases[:-1])

    def rows(self, waits_in: int) -> Floats:
        """[events, 3]: start, phase and round, with the waits at meetings."""
        is_end = self.phases == END_OF_ROUND
        in_round, phases = self.first + is_end.cumsum() - is_end, np.minimum(self.phases, OBSERVING)
        parts = [np.column_stack([self.starts, phases, in_round])[self.changes()]]
        rounds, waited, arrived, left = self.waits[self.waits[:, 1] > 0].T
        for times, phase in (arrived, waits_in), (np.minimum(arrived + waited, left), OBSERVING):
            parts.append(np.column_stack([times, np.full(len(times), phase), rounds]))
        rows = np.vstack(parts)
        return rows[np.argsort(rows[:, 0], kind="stable")]


class Timeline:
    """Each rank keeps its own events, and the server says which are worth keeping."""

    def __init__(self, group: Group, rounds: int, waits_in: int) -> None:
        self._group, self._rounds, self._waits_in = group, rounds, waits_in
        self._stretches: list[Stretch] = []
        self._first = self._focus = 0
        self._width = min(MOST_EVENTS_A_RANK, MOST_EVENTS // group.size)  # in rounds
        self._budget, self._slowest = self._width, 0.0

    def proposal(self, stop: int) -> list[float]:
        """The slowest round before `stop` and the window's width, on the server; else zeros.

        It judges a block only once the next has run, since a run may end within a block.
        """
        if not (self._group.is_server and self._stretches):
            return [0, 0]
        last = self._stretches[-1]
        warm = max(last.first, self._first + warm_up(self._rounds + 1 - self._first))
        seconds = last.round_seconds[warm - last.first : stop - last.first]
        if len(seconds) and seconds.max() > self._slowest:
            self._slowest, self._focus = seconds.max(), warm + int(seconds.argmax())
        fitting = self._budget * len(last.round_seconds) // int(last.changes().sum())
        return [self._focus, max(1, min(self._width, fitting))]

    def add(self, stretch: Stretch, proposal: list[float]) -> None:
        if self._stretches:
            self._focus, self._width = map(int, proposal)
        else:
            self._first = self._focus = stretch.first
        focus, width = self._focus, self._width
        self._stretches = [
            kept
            for kept in [*self._stretches, stretch]
            if kept.stop > stretch.first - width
            or (kept.stop > focus - width and kept.first < focus + width)
        ]

    def part(self, length: int | None) -> tuple[Floats, Floats, str]:
        """This rank's, for `datasets`. All ranks call it; the server gives the series' length."""
        first, stop = self._group.share(None if length is None else self._window(length))
        kept = [kept for kept in self._stretches if kept.stop > first and kept.first < stop]
        rows = np.vstack([stretch.rows(self._waits_in) for stretch in kept])
        meetings = np.vstack([stretch.meetings for stretch in kept])[-MOST_MEETINGS:]
        return rows[(first <= rows[:, 2]) & (rows[:, 2] < stop)], meetings, self._group.host

    @staticmethod
    def datasets(parts: Iterable[Any]) -> dict[str, Array]:
        events, all_meetings, hosts = zip(*parts, strict=True)
        offsets, errors = clock_offsets(np.array(all_meetings), np.array(hosts) == hosts[0])
        counts = np.array([len(rows) for rows in events])
        starts, phases, rounds = np.vstack(events).T
        starts -= np.repeat(offsets, counts)
        return {
            "trace/events": counts,
            "trace/seconds": starts - starts.min(),
            "trace/phase": phases.astype(np.uint8),
            "trace/round": rounds.astype(np.int64),
            "trace/clock_error_seconds": errors,
        }

    def _window(self, length: int) -> tuple[int, int]:
        focus, width = map(int, self.proposal(length))
        first = max(self._first, min(focus - width // 2, length - width))
        return first, min(first + width, length)


def clock_offsets(meetings: Floats, on_first_host: Array) -> tuple[Floats, Floats]:
    """How far each rank's clock is ahead of rank 0's, and a bound on the error of that.

    `meetings` is [ranks, meetings, (arrived, left, went on)]. No rank leaves before another has
    arrived, which bounds the offset from both sides. Within those bounds, all go on at one time.
    """
    arrived, left, went_on = meetings[:, :, 0], meetings[:, :, 1], meetings[:, :, -1]
    low, high = (arrived - left[0]).max(axis=1), (left - arrived[0]).min(axis=1)
    estimate = np.median(went_on - went_on[0], axis=1).clip(low, high)
    errors = np.maximum(abs(estimate - low), abs(high - estimate))
    same_clock = on_first_host & (low <= 0) & (high >= 0)
    return np.where(same_clock, 0.0, estimate), np.where(same_clock, 0.0, errors)
