"""The collectives of the rounds, counted from the buffers themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from detmpi.comm.group import Group
from detmpi.core.arrays import Array


class Senders:
    """How many rows each rank puts into a gather. Ranks hold consecutive rows."""

    __slots__ = ("counts", "even", "first", "own", "total")

    def __init__(self, counts: Array, rank: int) -> None:
        self.counts, self.total = counts, int(counts.sum())
        self.own, self.first = int(counts[rank]), int(counts[:rank].sum())
        self.even = int(counts.max()) * len(counts) == self.total


class Collectives:
    """`uplink` and `downlink` are the payload bytes that this rank has handed over and received.

    The server's own clients count like any other, though their bytes cross no wire.
    """

    def __init__(self, group: Group, name: str = "rounds") -> None:
        self.rank, self.ranks, self.is_server = group.rank, group.size, group.is_server
        self.uplink = self.downlink = 0
        self.comm = group.communicator(name)
        self._space = np.empty(0, np.uint8)
        self._inbox: Array = np.empty((0, 0))

    def inbox(self, rows: Array, senders: Senders) -> Array:
        """A buffer with a row like these for every sender. The next call reuses its memory."""
        inbox, shape = self._inbox, (senders.total, rows.shape[1])
        if inbox.shape != shape or inbox.dtype != rows.dtype:
            if (size := shape[0] * shape[1] * rows.itemsize) > len(self._space):
                self._space = np.empty(size, np.uint8)
            inbox = self._inbox = np.ndarray(shape, rows.dtype, self._space)
        return inbox

    def broadcast(self, buffer: Array) -> None:
        self.comm.Bcast(buffer)
        self.downlink += buffer.nbytes

    def gather(self, rows: Array, senders: Senders) -> Any:
        """Every sender's row, on the server; None elsewhere."""
        inbox = self.inbox(rows, senders) if self.is_server else None
        if senders.even:
            self.comm.Gather(rows, inbox)
        else:
            parts = None if inbox is None else [inbox, senders.counts * rows.shape[1]]
            self.comm.Gatherv(rows, parts)
        self.uplink += rows.nbytes
        return inbox

    def reduce(self, buffer: Array) -> Any:
        """The sum of one buffer from each rank, on the server; None elsewhere."""
        total = np.empty_like(buffer) if self.is_server else None
        self.comm.Reduce(buffer, total)
        self.uplink += buffer.nbytes
        return total

    def allgather(self, rows: Array, senders: Senders) -> Array:
        """Every sender's row, on every rank."""
        inbox = self.inbox(rows, senders)
        if senders.even:
            self.comm.Allgather(rows, inbox)
        else:
            self.comm.Allgatherv(rows, [inbox, senders.counts * rows.shape[1]])
        self.uplink += rows.nbytes
        self.downlink += inbox.nbytes - rows.nbytes
        return inbox

    def allreduce(self, buffer: Array) -> Array:
        """The sum of one buffer from each rank, on every rank."""
        total = np.empty_like(buffer)
        self.comm.Allreduce(buffer, total)
        self.uplink += buffer.nbytes
        self.downlink += total.nbytes
        return total
