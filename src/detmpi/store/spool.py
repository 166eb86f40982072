"""Rounds and checkpoints wait for the result file on disk, so that memory does not grow."""

from __future__ import annotations

import os
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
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

PIECE_BYTES = 2**22  # how much of a large array is in memory at a time


class Spool:
    """A file without a name beside the result: a killed job leaves nothing behind.

    Its space is freed when the last array or series in it is dropped.
    """

    def __init__(self, result: Path) -> None:
        self._result = result
        try:
            # A buffer would keep what a full disk refused, and fail again at exit.
            self._file = tempfile.TemporaryFile(buffering=0, dir=result.parent)  # noqa: SIM115
        except OSError as error:
            raise WriteError(result, error) from None
        weakref.finalize(self, self._file.close)

    def series(self, ranks: int, summarised: bool = False, most_rounds: int = 0) -> Series:
        return Summarised(self, ranks, most_rounds) if summarised else Series(self, ranks)

    def write(self, array: Array, at: int | None = None) -> int:
        """Append the array, or overwrite what is at an offset. Returns its offset."""
        try:
            offset = self._file.seek(0, os.SEEK_END) if at is None else self._file.seek(at)
            rest = _bytes_of(array)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise WriteError(self._result, error) from None
        return offset

    def read(self, offset: int, shape: tuple[int, ...], dtype: Any = float) -> Array:
        """Safe while another thread writes."""
        array = np.empty(shape, dtype)
        rest = _bytes_of(array)
        while rest:  # one call reads at most 2 GiB
            if not (count := os.preadv(self._file.fileno(), [rest], offset)):
                raise EOFError(f"the temporary file beside {self._result} was cut short")
            rest, offset = rest[count:], offset + count
        return array

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def truncate(self, size: int) -> None:
        self._file.truncate(size)


def _bytes_of(array: Array) -> memoryview:
    return np.ravel(array).view(np.uint8).data


@dataclass(frozen=True)
class SpooledArray:
    """An array in a spool. Taking a range of its rows reads nothing, and `np.asarray` reads it."""

    spool: Spool
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> SpooledArray:
        start, stop, _ = rows.indices(len(self))
        offset = self.offset + start * _row_bytes(self)
        return replace(self, offset=offset, shape=(stop - start, *self.shape[1:]))

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self.spool.read(self.offset, self.shape, self.dtype)


class StackedRows:
    """What `np.concatenate` would make of these arrays, without reading them."""

    def __init__(self, parts: list[SpooledArray]) -> None:
        self.parts = parts
        self.shape = (sum(map(len, parts)), *parts[0].shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.nbytes = self.dtype.itemsize * prod(self.shape)


OnDisk = SpooledArray | StackedRows


def pieces(array: Any) -> Iterator[Array]:
    """An array's rows, as many at a time as fit PIECE_BYTES, and at least one.

    It may be `OnDisk`, or a dataset of h5py. The pieces of a NumPy array are views.
    """
    if isinstance(array, StackedRows):
        for part in array.parts:
            yield from (piece.astype(array.dtype, copy=False) for piece in pieces(part))
    elif array.ndim == 0:
        yield np.asarray(array)
    else:
        count = max(1, PIECE_BYTES // max(1, _row_bytes(array)))
        for start in range(0, len(array), count):
            yield np.asarray(array[start : start + count])


def _row_bytes(array: Any) -> int:
    return array.dtype.itemsize * prod(array.shape[1:])


def arrays_checksum(arrays: Mapping[str, Any]) -> int:
    """CRC-32 of a run's numeric arrays, which hold the state that it resumes from."""
    checksum = 0
    for path in sorted(arrays):
        array = arrays[path] if isinstance(arrays[path], OnDisk) else np.asarray(arrays[path])
        if array.dtype.kind in "biufc":
            checksum = zlib.crc32(f"{path}{array.shape}".encode(), checksum)
            for piece in pieces(array):
                checksum = zlib.crc32(_bytes_of(piece), checksum)
    return checksum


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
        return max(1, PIECE_BYTES // (8 * len(self.cost_paths) * prod(self.cost_shape)))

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
                    slab[low:high, :width] = self._spool.read(offset + skipped, (high - low, width))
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
