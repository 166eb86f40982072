"""Latency and bandwidth of the collectives that the rounds use."""

import resource
from collections.abc import Callable
from functools import partial
from time import monotonic, perf_counter, process_time, sleep
from typing import Any

import numpy as np

from detmpi.comm.group import Group
from detmpi.comm.mpi import MPI
from detmpi.comm.transport import LARGEST_MESSAGE
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.formatting import size as in_words
from detmpi.store.schema import Node

SECONDS_A_SIZE = 0.1
SLOWEST_TRIP = 0.3  # seconds; larger sizes would teach nothing more
TIME_SLICE = 0.05  # seconds; a longer trip hardly shows the scheduler
PATIENCE = 10  # seconds in all, for measuring again what was disturbed
Call = Callable[[], object]


def calibrate(group: Group, largest: int) -> dict[str, Node]:
    """Time each collective with an 8-byte answer the other way. The server gets the result.

    Without the answer, a sender would return before its message had arrived.
    """
    comm = group.communicator("calibration")

    def gather(size: int) -> Call:
        inbox = _message(group.size * size) if group.is_server else None
        return partial(comm.Gather, _message(size), inbox)

    def broadcast(size: int) -> Call:
        return partial(comm.Bcast, _message(size))

    def reduce(size: int) -> Call:
        return partial(comm.Reduce, _message(size), _message(size))

    hops = (group.size - 1).bit_length()
    timer, nodes = _Timer(group, min(largest, LARGEST_MESSAGE // group.size)), {}
    for collective, answer, copies in [
        (gather, broadcast, group.size - 1),
        (broadcast, gather, hops),
        (reduce, broadcast, hops),
    ]:
        name, trips = collective.__name__, timer.by_size(collective, answer(8))
        with group.agreeing():
            if group.is_server:
                nodes[name] = _record(name, trips, hops, copies)
    return nodes


def _message(size: int) -> list[Any]:
    """A typed buffer: mpi4py takes longer to inspect an array than a fast network's latency."""
    return [MPI.buffer(np.ones(size // 8)), MPI.DOUBLE]


def _record(name: str, trips: dict[int, Floats], hops: int, copies: int) -> Node:
    from detmpi.store.calibration import record  # spares the other ranks h5py

    try:
        return record(np.array(list(trips)), list(trips.values()), hops, copies)
    except InputError as error:
        raise InputError(f"no calibration was written. Of {name}, {error}") from None


class _Timer:
    def __init__(self, group: Group, largest: int) -> None:
        self._group, self._largest, self._patience = group, largest, float(PATIENCE)

    def by_size(self, collective: Callable[[int], Call], answer: Call) -> dict[int, Floats]:
        """The server's seconds for each round trip."""
        trips: dict[int, Floats] = {}
        size = 8
        while size <= self._largest:
            trips[size] = self._undisturbed(collective(size), answer, size)
            if np.median(trips[size]) > max(SLOWEST_TRIP, 4 * np.median(trips[8])):
                break
            size *= 4
        return trips

    def _undisturbed(self, call: Call, answer: Call, size: int) -> Floats:
        group = self._group
        while True:
            started = monotonic()
            trips, held_up = self._trips(call, answer)
            held_up = any(group.collect(held_up))
            if not group.share(held_up and np.median(trips) < TIME_SLICE):
                return group.share(trips)
            sleep(0.02)  # the ranks may wake on other cores
            self._patience -= monotonic() - started
            with group.agreeing():
                if group.is_server and self._patience < 0:
                    raise InputError(
                        f"no calibration was written. At {in_words(size)}, other processes kept "
                        "taking the ranks' cores. Give each rank an idle core of its own"
                    )

    def _trips(self, call: Call, answer: Call) -> tuple[Floats, bool]:
        """The round trips' seconds, and whether preemption was frequent enough to skew them."""

        def trip() -> float:
            started = perf_counter()
            call()
            answer()
            return perf_counter() - started

        trip()  # opens connections
        count = self._group.share(int(np.clip(SECONDS_A_SIZE / min(trip(), trip()), 5, 2000)))
        for _ in range(count // 10 + 1):  # warms caches, and empties a shaped link's bucket
            trip()
        switches, working = _times_preempted(), process_time()
        trips = np.array([trip() for _ in range(count)])
        switches, working = _times_preempted() - switches, process_time() - working
        return trips, switches > count / 4 and working < 0.8 * trips.sum()


def _times_preempted() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
