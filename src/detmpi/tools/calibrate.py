"""Latency and bandwidth of the collectives that the rounds use."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from detmpi.arrays import Floats
from detmpi.comm.channel import LARGEST_MESSAGE, Channel
from detmpi.comm.group import Group
from detmpi.store.layout import Node

SECONDS_A_SIZE = 0.1
SLOWEST_CALL = 0.3  # seconds; larger sizes would teach nothing more


def calibrate(group: Group, largest: int) -> dict[str, Node]:
    """Each collective is answered by an 8-byte one in the other direction, as in a round.

    Without the answer, a sender would return before its message had arrived.
    """
    channel = Channel(group, "calibration", group.size)
    tiny = np.zeros((1, 1))
    hops = (group.size - 1).bit_length()
    collectives: dict[str, tuple[Callable[[Floats], object], Callable[[Floats], object], int]] = {
        "gather": (channel.gather, channel.broadcast, group.size - 1),
        "broadcast": (channel.broadcast, channel.gather, hops),
        "reduce": (channel.reduce, channel.broadcast, hops),
    }
    nodes = {}
    for name, (call, answer, copies) in collectives.items():
        sizes, times = [], []
        size = 8
        while size <= min(largest, LARGEST_MESSAGE // group.size):
            sizes.append(size)
            times.append(_round_trips(group, call, np.zeros((1, size // 8)), answer, tiny))
            if times[-1][1] > SLOWEST_CALL and len(sizes) > 1:
                break
            size *= 4
        seconds = np.array(times) - times[0][1] / 2
        beyond_latency = max(seconds[-1, 1] - seconds[0, 1], 1e-9)
        nodes[name] = Node(
            {"latency": seconds[0, 1] / hops, "bandwidth": copies * sizes[-1] / beyond_latency},
            {
                "bytes": sizes,
                **dict(zip(("seconds_p10", "seconds", "seconds_p90"), seconds.T, strict=True)),
            },
        )
    return nodes


def _round_trips(
    group: Group,
    call: Callable[[Floats], object],
    message: Floats,
    answer: Callable[[Floats], object],
    tiny: Floats,
) -> Floats:
    """The 10th, 50th and 90th percentile of the server's seconds."""

    def trip() -> float:
        started = perf_counter()
        call(message)
        answer(tiny)
        return perf_counter() - started

    trip()  # opens connections and touches buffers
    count = group.share(int(np.clip(SECONDS_A_SIZE / trip(), 3, 2000)))
    return group.share(np.percentile([trip() for _ in range(count)], [10, 50, 90]))
