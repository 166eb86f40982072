"""Rounds and checkpoints wait for the result file on disk, so that memory does not grow."""

from __future__ import annotations

import os
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from detmpi.core.arrays import Array
from detmpi.core.errors import WriteError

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
    """What `np.concatenate` would make of these arrays, not read until `np.asarray` asks."""

    def __init__(self, parts: list[SpooledArray]) -> None:
        self.parts = parts
        self.shape = (sum(map(len, parts)), *parts[0].shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.nbytes = self.dtype.itemsize * prod(self.shape)

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return np.concatenate([np.asarray(part) for part in self.parts])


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
