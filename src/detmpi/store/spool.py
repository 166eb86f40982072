"""Series on their way to the result file, kept on disk so that memory does not grow."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from copy import deepcopy
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import WriteError
from detmpi.store import summary
from detmpi.store.schema import COSTS, TALLIES, VALUES, kind
from detmpi.store.summary import Clock, Profile

if TYPE_CHECKING:
    from detmpi.store.run import Run

SLAB_BYTES = 2**22


class Spool:
    """A file without a name: a killed job leaves nothing behind."""

    def __init__(self, result: Path) -> None:
        self._result = result
        # A buffer would keep what a full disk refused, and fail again at exit.
        self._file = tempfile.TemporaryFile(buffering=0, dir=result.parent)  # noqa: SIM115

    def series(self, ranks: int, summarised: bool = False, most_rounds: int = 0) -> Series:
        return Summarised(self, ranks, most_rounds) if summarised else Series(self, ranks)

    def write(self, rows: Floats, at: int | None = None) -> int:
        """Append the rows, or overwrite those at an offset. Returns their offset."""
        try:
            offset = self._file.seek(0, os.SEEK_END) if at is None else self._file.seek(at)
            rest = np.ravel(rows).view(np.uint8).data
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise WriteError(self._result, error) from None
        return offset

    def read(self, offset: int, count: int, width: int) -> Floats:
        stored = os.pread(self._file.fileno(), 8 * count * width, offset)  # safe beside a write
        return np.frombuffer(stored).reshape(count, width)

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def cut(self, size: int) -> None:
        self._file.truncate(size)


class Series:
    """One run's rounds: a row of values and of every rank's costs for each iterate."""

    cost_paths: tuple[str, ...] = COSTS

    def __init__(self, spool: Spool, ranks: int) -> None:
        self._spool = spool
        self._extents: list[tuple[int, int, int]] = []  # offset, rows, width
        self._length = 0
        self.cost_totals = np.zeros((ranks, len(COSTS)))
        self.first_values = self.last_values = self.last_observed = np.zeros(len(VALUES))
        # Of the observed rounds. G is a mean over the iterates before the last.
        self.totals_before_last, self.counts_before_last = np.zeros((2, len(VALUES)))

    def __len__(self) -> int:
        return self._length

    @property
    def ranks(self) -> int:
        """The most of any allocation."""
        return len(self.cost_totals)

    @property
    def cost_shape(self) -> tuple[int, ...]:
        """Of one of `cost_paths` in one round."""
        return (self.ranks,)

    @property
    def slab_rounds(self) -> int:
        return max(1, SLAB_BYTES // (8 * len(self.cost_paths) * prod(self.cost_shape)))

    @property
    def nbytes(self) -> int:
        return sum(8 * count * width for _, count, width in self._extents)

    def copy(self) -> Series:
        """It shares the rows, which are only ever added to."""
        return deepcopy(self, {id(self._spool): self._spool})

    def widen(self, ranks: int) -> None:
        """Make room for going on with this many ranks."""
        self.cost_totals = np.pad(self.cost_totals, ((0, max(0, ranks - self.ranks)), (0, 0)))

    def append(self, values: Floats, costs: Floats) -> None:
        """Add [rounds, VALUES] and [rounds, ranks, COSTS], of the ranks that there are now."""
        self._store(values, self._rows_for(costs))
        self.cost_totals[: costs.shape[1]] += costs.sum(axis=0)

    def _rows_for(self, costs: Floats) -> Floats:
        return costs.reshape(len(costs), -1)

    def _store(self, values: Floats, rows: Floats) -> None:
        count, width = len(values), len(VALUES) + rows.shape[1]
        offset = self._spool.write(np.hstack([values, rows]))
        if self._extents:
            last_offset, last_count, last_width = self._extents[-1]
            if (last_width, last_offset + 8 * last_count * width) == (width, offset):
                offset, count = last_offset, last_count + count
                self._extents.pop()
        else:
            self.first_values = values[0].copy()
        self._extents.append((offset, count, width))
        earlier = np.vstack([self.last_values, values[:-1]])[0 if self._length else 1 :]
        self.totals_before_last += np.nansum(earlier, axis=0)
        self.counts_before_last += np.isfinite(earlier).sum(axis=0)
        self._length += len(values)
        if (observed := np.isfinite(values[:, 0])).any():
            self.last_observed = values[observed][-1]
        self.last_values = values[-1].copy()

    def forget_last_observation(self) -> None:
        self.last_values[[name not in TALLIES for name in VALUES]] = np.nan
        offset, count, width = self._extents[-1]
        self._spool.write(self.last_values, offset + 8 * (count - 1) * width)

    def carry_over(self, run: Run) -> None:
        for _, values, costs in run.slabs():
            self.append(values, costs)

    def arrays(self) -> dict[str, Array]:
        """What it stores beside its rows."""
        return {}

    def slabs(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """(which rounds, values, costs) in pieces of bounded size. Absent ranks have zeros."""
        shape, rounds = (*self.cost_shape, len(self.cost_paths)), self.slab_rounds
        for start in range(0, len(self), rounds):
            slab = np.zeros((min(rounds, len(self) - start), len(VALUES) + prod(shape)))
            first = -start  # of an extent, within the slab
            for offset, count, width in self._extents:
                low, high = max(first, 0), min(first + count, len(slab))
                if low < high:
                    skipped = 8 * width * (low - first)
                    slab[low:high, :width] = self._spool.read(offset + skipped, high - low, width)
                first += count
            values, costs = np.hsplit(slab, [len(VALUES)])
            yield slice(start, start + len(slab)), values, costs.reshape(-1, *shape)


class Summarised(Series):
    """Its rows hold summary.COLUMNS in place of every rank's costs."""

    cost_paths = summary.COLUMNS

    def __init__(self, spool: Spool, ranks: int, most_rounds: int) -> None:
        super().__init__(spool, ranks)
        self._most_rounds, self._clock = most_rounds, Clock()
        self._profile: Profile | None = None
        self._earlier: list[Profile] = []
        self._warm_from = 0

    @property
    def cost_shape(self) -> tuple[int, ...]:
        return ()

    def _rows_for(self, costs: Floats) -> Floats:
        start, ranks = len(self), costs.shape[1]
        if self._profile is None:
            self._profile = Profile.empty(start, ranks)
            self._warm_from = start + summary.warm_up(max(self._most_rounds + 1 - start, 1))
        # Warm-up stays in the profile until a later round comes, since the run may end first.
        if start <= self._warm_from < start + len(costs):
            self._profile = Profile.empty(self._warm_from, ranks)
        self._profile.add(costs[self._profile.stop - start :])
        return self._clock.summarise(costs)

    def carry_over(self, run: Run) -> None:
        self._store(run.values(), np.column_stack([run[path] for path in summary.COLUMNS]))
        self.cost_totals[: run.ranks] = np.column_stack([run[f"totals/{path}"] for path in COSTS])
        self._earlier = [run.profile()]

    def arrays(self) -> dict[str, Any]:
        longest = max([*self._earlier, *filter(None, [self._profile])], key=len)
        totals: dict[str, Array] = {
            f"totals/{path}": column.astype(kind(path))
            for path, column in zip(COSTS, self.cost_totals.T, strict=True)
        }
        return totals | longest.arrays()

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(array.nbytes for array in self.arrays().values())
