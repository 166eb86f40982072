"""Who takes part in a round, and which of their rows they read. Every rank draws alike."""

from __future__ import annotations

from typing import Any

import numpy as np

from detmpi.comm.rounds import Senders
from detmpi.core.arrays import Array, Floats
from detmpi.core.randomness import Purpose, stream, uniforms, words
from detmpi.exchange.downlink import child
from detmpi.methods.network import Sample


class Sampler:
    def __init__(
        self, spec: Any, counts: Array, rank: int, rows_per_client: Array, factors: Floats | None
    ) -> None:
        """`counts` are the clients of each rank. `factors` are its own, under weights by rows."""
        self._chance, self._batch, self._rank = spec.participation, spec.batch, rank
        self._starts, self._rows = np.cumsum(counts) - counts, rows_per_client
        self._own = slice(self._starts[rank], self._starts[rank] + counts[rank])
        self._stream = stream(spec.seed, Purpose.SAMPLE, spec.repeat)
        self.draws = 0  # the next one's number; the network sets it as a round begins
        self._by_rows = factors is not None
        everyone = np.arange(counts[rank]), Senders(counts, rank)
        column = np.ones((counts[rank], 1)) if factors is None else factors[:, None]
        self.everyone = Sample(*everyone, 1.0, 1.0, None, int(rows_per_client.sum()), column, 1.0)

    def _key(self) -> int:
        self.draws += 1
        return child(self._stream, self.draws - 1)

    def draw(self, same_clients: Sample | None) -> Sample:
        cohort = same_clients or (self.everyone if self._chance == 1 else self._cohort())
        if self._batch is None:
            return cohort
        keys = words(self._key(), self._own.stop - self._own.start, self._own.start)[cohort.clients]
        sizes = self._rows[self._own][cohort.clients, None]
        rows = (uniforms(keys, self._batch) * sizes).astype(np.intp)
        return cohort._replace(rows=rows, rows_read=self._batch * cohort.senders.total)

    def _cohort(self) -> Sample:
        present = uniforms(self._key(), len(self._rows)) < self._chance
        senders = Senders(np.add.reduceat(present, self._starts, dtype=np.int64), self._rank)
        clients, rows = np.flatnonzero(present[self._own]), int(self._rows @ present)
        share = senders.total / len(present)
        return Sample(
            clients,
            senders,
            share,
            self._chance,
            None,
            rows,
            self.everyone.factors[clients],
            rows / self.everyone.rows_read / share if self._by_rows and rows else 1.0,
        )
