"""The random choices of a round: who takes part, and which rows they read. All ranks draw alike."""

from typing import NamedTuple

import numpy as np

from detmpi.comm.senders import Senders
from detmpi.comm.transport import Transport
from detmpi.core.arrays import Array, Floats
from detmpi.core.randomness import Purpose, child, stream, uniform, uniforms, word
from detmpi.core.spec import RunValues
from detmpi.jit.language import IntVector, Key, OutIntMatrix, OutIntVector
from detmpi.jit.load import compiled

DRAWS_A_ROUND = 2**16
_ROUNDS_AHEAD = 256


class Draws:
    """A run's random keys. Each depends on its purpose, its round and its place in that round."""

    def __init__(self, options: RunValues) -> None:
        self._streams = {p: stream(options.seed, p, options.repeat) for p in Purpose}
        self._first_keys: dict[Purpose, tuple[int, list[int]]] = dict.fromkeys(Purpose, (0, []))
        self.round = 0  # the network sets both as a round begins
        self.used: dict[Purpose, int] = {}

    def key(self, purpose: Purpose) -> int:
        place = self.used.get(purpose, 0)
        self.used[purpose] = place + 1
        if place:
            return child(self._streams[purpose], self.round * DRAWS_A_ROUND + place)
        # Most rounds need only their first key, and NumPy makes those of many at once far sooner.
        start, keys = self._first_keys[purpose]
        if not 0 <= self.round - start < len(keys):
            rounds = np.arange(start := self.round, start + _ROUNDS_AHEAD, dtype=np.uint64)
            stream = np.array([self._streams[purpose]], np.uint64)
            keys = child(stream, rounds * DRAWS_A_ROUND).tolist()
            self._first_keys[purpose] = start, keys
        return keys[self.round - start]


class Sample(NamedTuple):
    """The clients that take part in a round, and the batch of each."""

    clients: Array  # their places among this rank's, so an index into the clients' state
    senders: Senders
    share: float  # of all clients
    chance: float  # that each had to take part: q
    rows: Array | None  # [clients, batch]; None for all of a client's rows
    rows_read: int  # on all ranks, for one gradient
    # Under --weights rows, `gradients` are those of n·w_i·f_i. Local steps must undo that.
    factors: Floats  # n·w_i of each, as a column; ones under equal weights
    mean_factor: float  # of the participants on all ranks

    @property
    def weight(self) -> float:
        """Turns the participants' mean into an unbiased estimate of all clients' mean."""
        return self.share / self.chance


class Sampler:
    def __init__(
        self,
        options: RunValues,
        transport: Transport,
        draws: Draws,
        rows_per_client: Array,
        factors: Floats | None,
    ) -> None:
        """`factors` are the n·w_i of this rank's clients, under weights by rows."""
        self._chance, self._batch, self._rank = options.participation, options.batch, transport.rank
        self._draws, self._by_rows, senders = draws, factors is not None, transport.everyone
        self._rows = rows = np.array(rows_per_client, np.int64)
        if self._batch is not None:
            self._draw_batches = compiled(draw_batches, rows, senders.first)
        if self._chance < 1:
            self._draw_participants = compiled(draw_participants, rows, senders.counts, self._rank)
        self.everyone = Sample(
            clients=senders.places,
            senders=senders,
            share=1.0,
            chance=1.0,
            rows=None,
            rows_read=int(rows_per_client.sum()),
            factors=np.ones((senders.own, 1)) if factors is None else factors[:, None],
            mean_factor=1.0,
        )

    def draw(self, same_clients: Sample | None) -> Sample:
        sample = same_clients or (self.everyone if self._chance == 1 else self._participants())
        if self._batch is None:
            return sample
        clients, senders, share, chance, _, _, factors, mean_factor = sample
        rows, read = np.empty((len(clients), self._batch), np.int64), self._batch * senders.total
        self._draw_batches(self._draws.key(Purpose.SAMPLE), clients, rows)
        return Sample(clients, senders, share, chance, rows, read, factors, mean_factor)

    def _participants(self) -> Sample:
        everyone, key = self.everyone.senders, self._draws.key(Purpose.SAMPLE)
        self.last_key = key  # tells the participants of all ranks
        counts, places = np.empty_like(everyone.counts), np.empty_like(everyone.places)
        rows = self._draw_participants(key, self._chance, counts, places)
        return self._of(counts, places[: counts[self._rank]], rows)

    def last_among(self, unheard: Array) -> Sample:
        """The last participants whose flags are set. It clears those."""
        everyone = self.everyone.senders
        chosen = unheard & (uniforms(self.last_key, everyone.total) < self._chance)
        unheard &= ~chosen
        counts = np.add.reduceat(chosen, everyone.counts.cumsum() - everyone.counts, dtype=np.int64)
        clients = np.flatnonzero(chosen[everyone.first :][: everyone.own])
        return self._of(counts, clients, int(self._rows[chosen].sum()))

    def _of(self, counts: Array, clients: Array, rows: int) -> Sample:
        senders = Senders(counts, self._rank, clients)
        share = senders.total / self.everyone.senders.total
        return Sample(
            clients=clients,
            senders=senders,
            share=share,
            chance=self._chance,
            rows=None,
            rows_read=rows,
            factors=self.everyone.factors.take(clients, 0),
            mean_factor=rows / self.everyone.rows_read / share if self._by_rows and rows else 1.0,
        )


def draw_batches(
    sizes: Array, first: int, key: Key, clients: IntVector, rows: OutIntMatrix
) -> None:
    """With replacement, from each client's `sizes` rows. The `clients` count from the `first`."""
    assert len(rows) == len(clients)
    for i in range(len(clients)):
        client = first + clients[i]
        assert 0 <= client < len(sizes)
        own, size = word(key, client), sizes[client]
        for t in range(rows.shape[1]):
            rows[i, t] = int(uniform(own, t) * size)


def draw_participants(
    sizes: Array,
    hosted: Array,
    rank: int,
    key: Key,
    chance: float,
    counts: OutIntVector,
    places: OutIntVector,
) -> int:
    """Count them on each rank, list this one's `places`, and give the number of all their rows.

    `sizes` are the rows of each client, and `hosted` the clients of each rank.
    """
    assert len(counts) == len(hosted) and len(places) == hosted[rank]
    client = rows = 0
    for host in range(len(hosted)):
        count = 0
        for place in range(hosted[host]):
            is_present = uniform(key, client) < chance
            if host == rank:
                places[count] = place  # overwritten if absent, which spares a random branch
            count += is_present
            rows += is_present * sizes[client]
            client += 1
        counts[host] = count
    return rows
