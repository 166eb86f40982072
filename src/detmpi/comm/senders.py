"""Which ranks the clients of a message are on."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from detmpi.comm import pieces
from detmpi.core.arrays import Array

_UNTOLD = np.empty(0, int)


class Senders:
    """The clients that send a message: how many each rank has, and where this rank's begin."""

    __slots__ = ("counts", "even", "first", "own", "places", "rank", "total")

    def __init__(self, counts: Array, rank: int, places: Array = _UNTOLD) -> None:
        self.rank, self.places = rank, places  # those of this rank's senders among its clients
        self.counts, listed = counts, counts.tolist()  # NumPy is slow to add up a few numbers
        self.total, self.own, self.first = sum(listed), listed[rank], sum(listed[:rank])
        self.even = listed.count(self.own) == len(listed)

    def batches(self, row_bytes: int) -> Iterator[tuple[Senders, slice, slice]]:
        """Consecutive senders whose rows fill a piece, or one whose row is longer.

        With each batch come its places among all senders, and among this rank's.
        """
        bounds = np.cumsum([0, *self.counts])
        for of_all in pieces.slices(self.total, row_bytes):
            batch = Senders(np.diff(bounds.clip(of_all.start, of_all.stop)), self.rank)
            start = max(of_all.start - self.first, 0)
            yield batch, of_all, slice(start, start + batch.own)
