"""`detmpi calibrate`: the latency and bandwidth of the collectives that the rounds use.

Whatever starts MPI is imported inside the functions, so that `--help` works without it.
"""

from __future__ import annotations

import resource
from collections.abc import Callable
from functools import partial
from time import monotonic, perf_counter, process_time, sleep
from typing import TYPE_CHECKING, Any

import numpy as np

from detmpi.cli.parser import Parser
from detmpi.cli.together import on_all_ranks
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.formatting import duration, table
from detmpi.core.formatting import size as format_size
from detmpi.core.options import number
from detmpi.store.destination import Destination

if TYPE_CHECKING:
    from detmpi.comm.group import Group
    from detmpi.store.schema import Node

LARGEST_MESSAGE = 2**31 - 1  # bytes; libraries before MPI 4 count in 32 bits
SECONDS_PER_SIZE = 0.1
SLOWEST_TRIP = 0.3  # seconds; once a round trip takes that long, no larger size is tried
TIME_SLICE = 0.05  # seconds; a longer round trip is hardly skewed if a rank is preempted
RETRY_SECONDS = 10  # in all, for measuring again what was disturbed
Call = Callable[[], object]


def main(arguments: list[str]) -> int:
    parser = Parser(
        "detmpi calibrate",
        description="Time gather, broadcast and reduce by message size. Start one rank a node.",
        epilog="example:\n  srun -N 2 --ntasks-per-node 1 detmpi calibrate --out network.h5",
    )
    parser.add_argument("--out", metavar="FILE.h5", help="default: a new name under results/")
    parser.add_argument("--force", action="store_true", help="overwrite an existing file")
    parser.add_argument(
        "--largest", type=number, default=2**23, metavar="BYTES", help="a rank (default: 8 MiB)"
    )
    chosen = parser.parse_args(arguments)
    if not chosen.largest >= 2048:
        parser.error("--largest must be at least 2048 bytes")

    def measure(group: Group) -> int:
        from detmpi.run import system

        with group.agreeing():
            if group.size < 2:
                raise InputError("calibration needs at least 2 ranks: mpirun -n 2 detmpi calibrate")
            if group.is_server:
                destination = Destination(chosen.out, chosen.force)
        nodes = calibrate(group, chosen.largest)
        if machine := system.describe(group):
            from detmpi.store.writer import write

            groups = {f"collectives/{name}": node for name, node in nodes.items()}
            print(_table(nodes))
            if machine.attributes["oversubscribed"]:
                print("More ranks than cores: these times show the scheduler.")
            print(destination.publish(partial(write, {}, {"system": machine, **groups})))
        return 0

    return on_all_ranks(measure)


def _table(nodes: dict[str, Node]) -> str:
    medians = []  # for each collective, the round trip by size
    for node in nodes.values():
        seconds = node.arrays["seconds"] + node.attributes["answer_seconds"]
        medians.append(dict(zip(node.arrays["bytes"], seconds, strict=True)))
    rows = [
        [
            format_size(count),
            *(duration(trips[count]) if count in trips else "" for trips in medians),
        ]
        for count in max(medians, key=len)
    ]
    fits = [node.attributes for node in nodes.values()]
    rows.append(["latency a hop", *(duration(fit["latency"]) for fit in fits)])
    rows.append(["bandwidth", *(f"{format_size(fit['bandwidth'])}/s" for fit in fits)])
    rows.append(["fit's residual", *(f"{fit['residual']:.0%}" for fit in fits)])
    title = "Median round trips, each with an answer of 8 bytes"
    return f"{title}\n{table(['bytes a rank', *nodes], rows)}"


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
    timer = _Timer(group, min(largest, LARGEST_MESSAGE // group.size))
    nodes = {}
    # `copies` is how many messages cross the server's link.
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
    from detmpi.comm.mpi import MPI

    return [MPI.buffer(np.ones(size // 8)), MPI.DOUBLE]


def _record(name: str, trips: dict[int, Floats], hops: int, copies: int) -> Node:
    from detmpi.store.calibration import record  # spares the other ranks h5py

    try:
        return record(np.array(list(trips)), list(trips.values()), hops, copies)
    except InputError as error:
        raise InputError(f"no calibration was written. Of {name}, {error}") from None


class _Timer:
    def __init__(self, group: Group, largest: int) -> None:
        self._group, self._largest, self._retry_seconds = group, largest, float(RETRY_SECONDS)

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
        """Measure again while other processes take the ranks' cores."""
        group = self._group
        while True:
            started = monotonic()
            trips, disturbed = self._trips(call, answer)
            disturbed = any(group.collect(disturbed))
            if not group.share(disturbed and np.median(trips) < TIME_SLICE):
                return group.share(trips)
            sleep(0.02)  # the ranks may wake on other cores
            self._retry_seconds -= monotonic() - started
            with group.agreeing():
                if group.is_server and self._retry_seconds < 0:
                    raise InputError(
                        f"no calibration was written. At {format_size(size)}, other processes kept "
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
        count = self._group.share(int(np.clip(SECONDS_PER_SIZE / min(trip(), trip()), 5, 2000)))
        # Warm the caches, and use up the burst that a throttled link allows.
        for _ in range(count // 10 + 1):
            trip()
        preemptions_before, cpu_before = _times_preempted(), process_time()
        trips = np.array([trip() for _ in range(count)])
        preemptions = _times_preempted() - preemptions_before
        cpu_seconds = process_time() - cpu_before
        return trips, preemptions > count / 4 and cpu_seconds < 0.8 * trips.sum()


def _times_preempted() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
