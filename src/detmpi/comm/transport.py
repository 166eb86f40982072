"""The collectives between clients and server. Every message is timed, counted and billed here."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from detmpi.comm import pieces, routes
from detmpi.comm.senders import Senders
from detmpi.core import buffers
from detmpi.core.arrays import Array, Floats
from detmpi.core.phases import COMPRESS, DOWNLINK, SERVER, UPLINK

if TYPE_CHECKING:  # importing it starts MPI, which plans and reports do without
    from detmpi.comm.group import Group

MOST_GATHERED = pieces.PIECE_BYTES  # bytes that the server takes in at once during set-up
LENGTH = np.dtype(np.uint32)  # of a byte string


def clients_per_rank(clients: int, ranks: int) -> Array:
    """Ranks host consecutive clients, so gathering by rank is gathering in client order."""
    return clients // ranks + (np.arange(ranks) < clients % ranks)


class Transport:
    """All bytes are read from the buffers that MPI is given.

    The server's own clients count like any other, though their bytes cross no wire. What a host's
    leader passes on is not counted again, and a message counts once, in however many pieces.
    """

    def __init__(self, group: Group, name: str, clients: int, by_hosts: bool = False) -> None:
        self._comm = group.communicator(name)
        self._direct = routes.Direct(self._comm)
        self._route = routes.by_hosts(group, name) if by_hosts else self._direct
        self.rank, self.is_server, self.clients = group.rank, group.is_server, clients
        counts = clients_per_rank(clients, group.size)
        self.everyone = Senders(counts, group.rank, np.arange(counts[group.rank]))
        self.local_clients, self.first_client = self.everyone.own, self.everyone.first
        # A run's meter takes the place of these two.
        self.enter: Callable[[int], None] = lambda phase: None
        self.off_the_clock: Callable[[], AbstractContextManager[None]] = nullcontext

        self.uplink = self.downlink = 0  # bytes that this rank has handed over and received
        # The rest is the same on every rank.
        self.billed = 0  # bytes of all clients in both directions, each on a link of its own
        self.heard = 0  # bytes that came down to a client that sent nothing
        self.own_rows_spared = 0  # of those, what all senders together did not need to get back
        self.messages_up = self.messages_down = self._heard_at_last_up = 0
        self.summed_bytes = 0  # of each rank's uplink, those that were added up on their way

        self._space = np.empty(0, np.uint8)
        self._inbox: Array = np.empty((0, 0))

    @property
    def client_bytes(self) -> Fraction:
        """The mean client's bill."""
        return Fraction(self.billed, self.clients)

    def broadcast(self, buffer: Array, header: Array | None = None) -> None:
        """Fill the buffer with the server's; and the header too, in the same collective."""
        if header is not None:
            joined = bytearray().join((header.tobytes(), buffer.data))
            self.broadcast(np.frombuffer(joined, np.uint8))
            if not self.is_server:
                header[...] = np.ndarray(header.shape, header.dtype, joined)
                buffer[...] = np.ndarray(buffer.shape, buffer.dtype, joined, header.nbytes)
            return
        self.enter(DOWNLINK)
        self._route.broadcast(buffer)
        self.enter(COMPRESS)
        self.downlink += (size := buffer.nbytes)
        self.billed += size * self.clients
        self.heard += size
        self.messages_down += 1

    def gather(self, rows: Array, senders: Senders | None = None, to_all: bool = False) -> Any:
        """Every sender's row, on the server or on all ranks; else None. Valid until the next."""
        senders = senders or self.everyone
        inbox = self.inbox(rows, senders) if to_all or self.is_server else None
        self.enter(UPLINK)
        self._route.gather(rows, inbox, senders, to_all)
        self.enter(SERVER)
        self._count_gathered(rows.nbytes, rows.shape[1] * rows.itemsize * senders.total, to_all)
        return inbox

    def _count_gathered(self, own: int, of_all_senders: int, to_all: bool) -> None:
        self.uplink += own
        self.billed += of_all_senders
        self.messages_up, self._heard_at_last_up = self.messages_up + 1, self.heard
        if to_all:  # nobody receives a row of their own
            self.downlink += of_all_senders - own
            self.billed += of_all_senders * (self.clients - 1)
            self.heard += of_all_senders
            self.own_rows_spared += of_all_senders

    def gather_bytes(self, strings: Sequence[bytes], senders: Senders, to_all: bool) -> list[bytes]:
        """Every sender's string, on the server or on all ranks; else none. Lengths go first."""
        own = np.array([len(string) for string in strings], LENGTH).reshape(-1, 1)
        lengths = np.empty((senders.total, 1), LENGTH)
        self.enter(UPLINK)
        # All ranks learn the lengths, to keep the bill and to cut the same pieces. No client needs
        # another's, so that is the referee's own unless the strings too go to all.
        self._route.gather(own, lengths, senders, True)
        self._count_gathered(own.nbytes, lengths.nbytes, to_all)
        bounds = np.append(0, np.cumsum(lengths, dtype=np.int64))
        # To the routes, each byte is a sender's row.
        by_byte = Senders(np.diff(bounds[np.cumsum([0, *senders.counts])]), self.rank)
        joined = np.frombuffer(b"".join(strings), np.uint8).reshape(-1, 1)
        if (arrived := self.gather(joined, by_byte, to_all)) is None:
            return []
        return [arrived[start:stop].tobytes() for start, stop in itertools.pairwise(bounds)]

    def broadcast_bytes(self, string: bytes) -> bytes:
        """The server's string. Its length goes first."""
        self.broadcast(length := np.array([len(string)], LENGTH))
        buffer = bytearray(string if self.is_server else int(length[0]))
        self.broadcast(np.frombuffer(buffer, np.uint8))
        return bytes(buffer)

    def gather_in_batches(
        self, rows: Array, senders: Senders, to_all: bool, take: Callable[[Array, int], None]
    ) -> None:
        """As `gather`, with room for one batch of senders at a time.

        In the senders' order, a receiver calls `take(a batch's rows, its first sender's place)`.
        """
        with self.as_one_message():
            for batch, among_all, among_own in senders.batches(rows.shape[1] * rows.itemsize):
                if (received := self.gather(rows[among_own], batch, to_all)) is not None:
                    take(received, among_all.start)

    @contextmanager
    def as_one_message(self) -> Iterator[None]:
        """For what is sent up in parts only because it is large."""
        before = self.messages_up
        yield
        self.messages_up = before + 1

    @property
    def is_unanswered(self) -> bool:
        """Whether nothing has come down since the last message up."""
        return self._heard_at_last_up == self.heard

    def inbox(self, rows: Array, senders: Senders) -> Array:
        """Room for such a row from every sender. It is reused, since fresh memory is slow."""
        inbox, shape = self._inbox, (senders.total, rows.shape[1])
        if inbox.shape != shape or inbox.dtype != rows.dtype:
            if (size := shape[0] * shape[1] * rows.itemsize) > len(self._space):
                self._space = np.empty(size, np.uint8)
            inbox = self._inbox = np.ndarray(shape, rows.dtype, self._space)
        return inbox

    def sum(self, own: Array, senders: Senders | None = None, to_all: bool = False) -> Any:
        """The senders' sum, from each rank's `own` sum: on the server or on all ranks."""
        total = None
        if to_all or self.is_server:
            is_long = own.nbytes >= buffers.LEAST_RECYCLED and own.ndim == 1
            total = buffers.empty(own.shape, own.dtype) if is_long else np.empty_like(own)
        self.enter(UPLINK)
        self._route.sum(own, total, to_all)
        self.enter(SERVER)
        self.uplink += own.nbytes
        self.summed_bytes += own.nbytes
        self.billed += own.nbytes * (senders or self.everyone).total
        self.messages_up, self._heard_at_last_up = self.messages_up + 1, self.heard
        if to_all:
            self.downlink += own.nbytes
            self.billed += own.nbytes * self.clients
            self.heard += own.nbytes
        return total

    def tally(self, count: int) -> int:
        """The sum of every rank's count. It is the referee's own, so nobody is billed."""
        self.enter(UPLINK)  # the wait for the slowest rank, which the next message would have had
        total = np.empty(1, np.int64)
        self._comm.Allreduce(np.array([count], np.int64), total)
        return int(total[0])

    def told_by_senders(self, own: str | None, senders: Senders) -> list[str | None]:
        """What the ranks with senders say, without repeats. Call it off the clock."""
        told = zip(self._comm.allgather(own), senders.counts, strict=True)
        return list(dict.fromkeys(value for value, count in told if count))

    # Set-up alone uses the rest. It times whole questions, so these enter no phase.

    def scatter(self, values: Floats | None) -> Floats:
        """Give each client its number."""
        mine = np.empty(self.local_clients)
        self._comm.Scatterv([values, self.everyone.counts] if self.is_server else None, mine)
        self.downlink += mine.nbytes
        self.billed += mine.itemsize * self.clients
        return mine

    def consult(
        self, clients: Array, vectors: Floats, answer: Callable[[int, Floats], Floats]
    ) -> Floats:
        """Give each of these ascending clients its row of the server's `vectors`.

        The server gets back `answer(the client's place on its rank, row)`, of the same length.
        """
        counts = self.everyone.counts
        ranks = np.searchsorted(np.cumsum(counts), clients, side="right")
        asked = Senders(np.bincount(ranks, minlength=len(counts)), self.rank)
        places = clients[ranks == self.rank] - self.first_client
        mine, answers = np.empty((len(places), vectors.shape[1])), np.empty_like(vectors)
        self._direct.scatter(mine, vectors if self.is_server else None, asked)
        for place, row in zip(places, mine, strict=True):
            row[:] = answer(place, row)
        self._direct.gather(mine, answers if self.is_server else None, asked)
        self.downlink += mine.nbytes
        self.uplink += mine.nbytes
        self.billed += 2 * vectors.nbytes
        return answers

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
        fewest = self.everyone.counts[-1]
        # The ranks that have one client more add those clients' arrays among themselves.
        as_full = self._comm.Split(self.local_clients)
        total, part = np.zeros(first.shape), np.empty(first.shape) if self.is_server else None
        for place, contribution in enumerate(itertools.chain([first], others)):
            comm = self._comm if place < fewest else as_full
            routes.Direct(comm).sum(np.ascontiguousarray(contribution), part)
            self.uplink += contribution.nbytes
            if part is not None:
                total += part
        as_full.Free()
        self.billed += first.nbytes * self.clients
        return total / self.clients
