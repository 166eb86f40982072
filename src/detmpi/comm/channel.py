"""Buffer collectives between clients and server, counted from the buffers themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.comm.group import Group

LARGEST_MESSAGE = 2**31 - 1  # bytes; libraries before MPI 4 count in 32 bits


def clients_per_rank(clients: int, ranks: int) -> Array:
    """Ranks host consecutive clients, so gathering by rank is gathering in client order."""
    return clients // ranks + (np.arange(ranks) < clients % ranks)


class Channel:
    """`uplink` and `downlink` are the payload bytes that this rank has handed over and received.

    The server's own clients count like any other, though their bytes cross no wire.
    `client_bytes` is what the mean client would have sent and received on a link of its own.
    """

    def __init__(self, group: Group, name: str, clients: int) -> None:
        self.is_server = group.is_server
        self.clients = clients
        self._counts = clients_per_rank(clients, group.size)
        self.local_clients = int(self._counts[group.rank])
        self.first_client = int(self._counts[: group.rank].sum())
        self.uplink = self.downlink = 0
        self._by_each = self._by_one = 0  # bytes that every client moved, and that just one did
        self._comm = group.communicator(name)
        # The ranks that host one client more than the rest.
        self._fuller = clients % group.size
        self._fuller_comm = group.communicator(f"{name}-fuller", self._fuller)
        self._inbox: Array = np.empty((0, 0))

    @property
    def client_bytes(self) -> Fraction:
        return self._by_each + Fraction(self._by_one, self.clients)

    def broadcast(self, buffer: Array) -> None:
        self._comm.Bcast(buffer)
        self.downlink += buffer.nbytes
        self._by_each += buffer.nbytes

    def inbox(self, rows: Array) -> Array:
        """A reused buffer with a row like these for every client."""
        inbox = self._inbox
        if inbox.shape[1] != rows.shape[1] or inbox.dtype is not rows.dtype:
            inbox = self._inbox = np.empty((self.clients, rows.shape[1]), rows.dtype)
        return inbox

    def gather(self, rows: Array) -> Any:
        """Each client's row, on the server, until the next gather; None elsewhere."""
        inbox = self.inbox(rows) if self.is_server else None
        if self._fuller:
            self._comm.Gatherv(
                rows, None if inbox is None else [inbox, self._counts * rows.shape[1]]
            )
        else:
            self._comm.Gather(rows, inbox)
        self.uplink += rows.nbytes
        self._by_each += rows.nbytes // len(rows)
        return inbox

    def scatter(self, values: Floats | None) -> Floats:
        """Give each client its number."""
        mine = np.empty(self.local_clients)
        self._comm.Scatterv([values, self._counts] if self.is_server else None, mine)
        self.downlink += mine.nbytes
        self._by_each += mine.itemsize
        return mine

    def consult(
        self, client: int, vector: Floats, answer: Callable[[int, Floats], Floats]
    ) -> Floats:
        """Send the server's vector to one client, and bring back `answer(its place, vector)`."""
        rank = int(np.searchsorted(np.cumsum(self._counts), client, side="right"))
        self._by_one += 2 * vector.nbytes
        if rank == self._comm.rank:
            if rank:
                self._comm.Recv(vector, 0)
            self.downlink += vector.nbytes
            vector = np.ascontiguousarray(answer(client - self.first_client, vector))
            self.uplink += vector.nbytes
            if rank:
                self._comm.Send(vector, 0)
        elif self.is_server:
            self._comm.Send(vector, rank)
            self._comm.Recv(vector, rank)
        return vector

    def reduce(self, buffer: Array) -> Any:
        """The sum of one buffer from each rank, on the server; None elsewhere."""
        return self._reduce(self._comm, buffer)

    def mean_over_clients(self, contributions: Iterable[Floats]) -> Any:
        """The mean of one array from each client, on the server, which holds two at a time.

        Each client sends its own array: adding them on the rank first would make the count
        depend on how many clients happen to share it.
        """
        total: Any = 0.0
        for slot, contribution in enumerate(contributions):
            comm = self._comm if slot < self._counts[-1] else self._fuller_comm
            part = self._reduce(comm, np.ascontiguousarray(contribution))
            if self.is_server:
                total += part
        self._by_each += contribution.nbytes
        return total / self.clients

    def _reduce(self, comm: Any, buffer: Array) -> Any:
        total = np.empty_like(buffer) if self.is_server else None
        comm.Reduce(buffer, total)
        self.uplink += buffer.nbytes
        return total
