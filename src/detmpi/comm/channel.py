"""Buffer collectives between clients and server, counted from the buffers themselves."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from detmpi.comm.group import Group
from detmpi.comm.mpi import MPI
from detmpi.comm.rounds import Collectives, Senders
from detmpi.comm.sizes import MOST_GATHERED
from detmpi.core.arrays import Array, Floats

LARGEST_MESSAGE = 2**31 - 1  # bytes; libraries before MPI 4 count in 32 bits


def clients_per_rank(clients: int, ranks: int) -> Array:
    """Ranks host consecutive clients, so gathering by rank is gathering in client order."""
    return clients // ranks + (np.arange(ranks) < clients % ranks)


# A group's channels of one name share these, since MPI has only a few thousand communicators.
_SHARED: WeakKeyDictionary[Group, dict[str, Collectives]] = WeakKeyDictionary()


class Channel:
    """`uplink` and `downlink` are the payload bytes that this rank has handed over and received.

    The server's own clients count like any other, though their bytes cross no wire.
    `client_bytes` is what the mean client would have sent and received on a link of its own.
    """

    def __init__(self, group: Group, name: str, clients: int) -> None:
        self.is_server = group.is_server
        self.clients = clients
        self._counts = clients_per_rank(clients, group.size)
        self._senders = Senders(self._counts, group.rank)
        self.local_clients, self.first_client = self._senders.own, self._senders.first
        self.uplink = self.downlink = 0
        self._by_each = self._by_one = 0  # bytes that every client moved, and that just one did
        shared = _SHARED.setdefault(group, {})
        if name not in shared:
            shared[name] = Collectives(group, name)
        self._collectives, self._comm = shared[name], shared[name].comm

    @property
    def client_bytes(self) -> Fraction:
        return self._by_each + Fraction(self._by_one, self.clients)

    def broadcast(self, buffer: Array) -> None:
        self._comm.Bcast(buffer)
        self.downlink += buffer.nbytes
        self._by_each += buffer.nbytes

    def gather(self, rows: Array) -> Any:
        """Each client's row, on the server, until the next gather; None elsewhere."""
        inbox = self._collectives.gather(rows, self._senders)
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
        self, clients: Array, vectors: Floats, answer: Callable[[int, Floats], Floats]
    ) -> Floats:
        """Give each of these ascending clients its row of the server's `vectors`.

        The server gets back `answer(the client's place on its rank, row)`, of the same length.
        """
        ranks = np.searchsorted(np.cumsum(self._counts), clients, side="right")
        lengths = np.bincount(ranks, minlength=len(self._counts)) * vectors.shape[1]
        places = clients[ranks == self._comm.rank] - self.first_client
        mine, answers = np.empty((len(places), vectors.shape[1])), np.empty_like(vectors)
        self._comm.Scatterv([vectors, lengths] if self.is_server else None, mine)
        for place, row in zip(places, mine, strict=True):
            row[:] = answer(place, row)
        self._comm.Gatherv(mine, [answers, lengths] if self.is_server else None)
        self.downlink += mine.nbytes
        self.uplink += mine.nbytes
        self._by_one += 2 * vectors.nbytes
        return answers

    def reduce(self, buffer: Array) -> Any:
        """The sum of one buffer from each rank, on the server; None elsewhere."""
        return self._reduce(self._comm, buffer)

    def mean_of_rows(self, rows: Floats) -> Any:
        """The mean of one row from each client, on the server, with the same bits on any ranks.

        Searches amplify rounding, so the order of this sum decides how many questions they ask.
        """
        total, step = np.zeros(rows.shape[1]), max(1, MOST_GATHERED // (8 * self.clients))
        for start in range(0, len(total), step):
            piece = self.gather(np.ascontiguousarray(rows[:, start : start + step]))
            if self.is_server:
                np.add.reduce(piece, out=total[start : start + step])
        return total / self.clients

    def mean_over_clients(self, contributions: Iterable[Floats]) -> Any:
        """As `mean_of_rows`, but large arrays are made one at a time and added along MPI's tree.

        Each client sends its own array: adding them on the rank first would make the count
        depend on how many clients happen to share it.
        """
        others = iter(contributions)
        first = next(others)
        if self.clients * first.nbytes <= MOST_GATHERED:
            return self.mean_of_rows(np.array([first, *others]))
        fewest = self._counts[-1]
        fuller = self._comm.Split(0 if self.local_clients > fewest else MPI.UNDEFINED)
        total: Any = 0.0
        for slot, contribution in enumerate(itertools.chain([first], others)):
            comm = self._comm if slot < fewest else fuller
            part = self._reduce(comm, np.ascontiguousarray(contribution))
            if self.is_server:
                total += part
        if self.local_clients > fewest:
            fuller.Free()
        self._by_each += first.nbytes
        return total / self.clients

    def _reduce(self, comm: Any, buffer: Array) -> Any:
        total = np.empty_like(buffer) if self.is_server else None
        comm.Reduce(buffer, total)
        self.uplink += buffer.nbytes
        return total
