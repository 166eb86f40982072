"""Series on their way to the result file, kept on disk so that memory does not grow."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from detmpi.arrays import Floats
from detmpi.errors import WriteError
from detmpi.store.layout import COSTS, VALUES

SLAB_BYTES = 2**22


class Spool:
    """A file without a name: a killed job leaves nothing behind."""

    def __init__(self, result: Path) -> None:
        self.result = result
        self.file = tempfile.TemporaryFile(dir=result.parent)  # noqa: SIM115

    def series(self, ranks: int) -> Series:
        """Start a series. Only the newest one may grow."""
        return Series(self, ranks)


class Series:
    """One run's rounds: a row of values and of every rank's costs for each iterate."""

    def __init__(self, spool: Spool, ranks: int) -> None:
        self.ranks = ranks
        self._file, self._result = spool.file, spool.result
        self._offset = self._file.seek(0, os.SEEK_END)
        self._length = 0
        self._width = len(VALUES) + ranks * len(COSTS)
        self.slab_rounds = max(1, SLAB_BYTES // (8 * self._width))
        self.cost_totals = np.zeros((ranks, len(COSTS)))
        self.value_totals_before_last = np.zeros(len(VALUES))
        self.first_values = self.last_values = np.zeros(len(VALUES))

    def __len__(self) -> int:
        return self._length

    def append(self, values: Floats, costs: Floats) -> None:
        """Add [rounds, 5] values and [rounds, ranks, 7] costs; ranks beyond those get zeros."""
        if missing := self.ranks - costs.shape[1]:
            costs = np.pad(costs, ((0, 0), (0, missing), (0, 0)))
        try:
            self._file.seek(0, os.SEEK_END)
            self._file.write(np.hstack([values, costs.reshape(len(values), -1)]).tobytes())
            self._file.flush()
        except OSError as error:
            raise WriteError(self._result, error) from None
        if not self._length:
            self.first_values = values[0]
        self._length += len(values)
        self.cost_totals += costs.sum(axis=0)
        self.value_totals_before_last += self.last_values + values[:-1].sum(axis=0)
        self.last_values = values[-1]

    def slabs(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """What was appended, as (rounds, values, costs) in pieces of bounded size."""
        self._file.seek(self._offset)
        for start in range(0, self._length, self.slab_rounds):
            count = min(self.slab_rounds, self._length - start)
            rows = np.frombuffer(self._file.read(8 * count * self._width)).reshape(count, -1)
            costs = rows[:, len(VALUES) :].reshape(count, self.ranks, len(COSTS))
            yield slice(start, start + count), rows[:, : len(VALUES)], costs
