"""The rows that one rank holds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Array, Floats


@dataclass(frozen=True)
class Shards:
    """The rows of several clients, one after another; client i has offsets[i]:offsets[i + 1]."""

    matrix: csr_array
    labels: Floats
    offsets: Array

    @property
    def clients(self) -> int:
        return len(self.offsets) - 1

    def rows(self, start: int, stop: int) -> csr_array:
        """A range of rows, without the pass over all entries that SciPy's slicing makes."""
        pointers = self.matrix.indptr[start : stop + 1]
        entries = slice(pointers[0], pointers[-1])
        return csr_array(
            (self.matrix.data[entries], self.matrix.indices[entries], pointers - pointers[0]),
            shape=(stop - start, self.matrix.shape[1]),
        )

    def of(self, client: int) -> Shards:
        start, stop = self.offsets[client : client + 2]
        return Shards(self.rows(start, stop), self.labels[start:stop], np.array([0, stop - start]))

    def owners(self, start: int, stop: int) -> Array:
        """The client of each row in a range."""
        return np.searchsorted(self.offsets, np.arange(start, stop), side="right") - 1
