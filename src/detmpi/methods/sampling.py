"""The random choices of a round: who takes part, and which rows they read. All ranks draw alike."""

from typing import NamedTuple

import numpy as np

from detmpi.comm.transport import Senders, Transport
from detmpi.core.arrays import Array, Floats
from detmpi.core.randomness import Purpose, child, stream, uniforms, words
from detmpi.core.spec import RunValues

DRAWS_A_ROUND = 2**16


class Draws:
    """A run's random keys. Each depends on its purpose, its round and its place in that round."""

    def __init__(self, options: RunValues) -> None:
        self._streams = {p: stream(options.seed, p, options.repeat) for p in Purpose}
        self.round = 0  # the network sets both as a round begins
        self.used: dict[Purpose, int] = {}

    def key(self, purpose: Purpose) -> int:
        place = self.used.get(purpose, 0)
        self.used[purpose] = place + 1
        return child(self._streams[purpose], self.round * DRAWS_A_ROUND + place)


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
        self._rows, self._by_rows = rows_per_client, factors is not None
        senders = transport.everyone
        self._starts = np.cumsum(senders.counts) - senders.counts  # each rank's first client
        self._own = slice(senders.first, senders.first + senders.own)
        self._draws = draws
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
        own = self.everyone.senders
        keys = words(self._draws.key(Purpose.SAMPLE), own.own, own.first)[sample.clients]
        sizes = self._rows[self._own][sample.clients, None]
        rows = (uniforms(keys, self._batch) * sizes).astype(np.intp)
        return sample._replace(rows=rows, rows_read=self._batch * sample.senders.total)

    def _participants(self) -> Sample:
        present = uniforms(self._draws.key(Purpose.SAMPLE), len(self._rows)) < self._chance
        counts = np.add.reduceat(present, self._starts, dtype=np.int64)
        clients, rows = np.flatnonzero(present[self._own]), int(self._rows @ present)
        senders = Senders(counts, self._rank, clients)
        share = senders.total / len(present)
        return Sample(
            clients=clients,
            senders=senders,
            share=share,
            chance=self._chance,
            rows=None,
            rows_read=rows,
            factors=self.everyone.factors[clients],
            mean_factor=rows / self.everyone.rows_read / share if self._by_rows and rows else 1.0,
        )
