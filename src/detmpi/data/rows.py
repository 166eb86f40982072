"""Labelled rows as a file holds them, before any option is applied."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from detmpi.arrays import Array, Floats
from detmpi.data.partition import Partition
from detmpi.data.tables.layout import Layout, Role


class Rows(ABC):
    shape: tuple[int, int]
    nonzeros: int
    index_base: int | None  # the number of the first column, in formats that number them
    column_names: tuple[str, ...]  # empty unless the file has a header
    classes: Array  # the distinct labels, ascending: numbers or text
    class_sizes: Array
    first_lines: Array  # where each class first occurs; 0 if the file has no lines
    layout: Layout | None = None  # if they come from a table
    clients: Partition | None = None  # if the data says whose each row is

    @property
    def numeric_names(self) -> tuple[str, ...]:
        """The names of the columns that are not one-hot. These come first."""
        return self.column_names[: len(self.layout.having(Role.NUMBER)) if self.layout else None]

    @abstractmethod
    def take(self, rows: Array) -> csr_array: ...

    @abstractmethod
    def codes(self, rows: Array | slice) -> Array:
        """Each row's place in `classes`."""

    @abstractmethod
    def peaks(self) -> Floats:
        """The largest absolute value in each column."""


@dataclass
class RowsInMemory(Rows):
    matrix: csr_array
    labels: Array
    lines: Array | None = None
    index_base: int | None = None
    column_names: tuple[str, ...] = ()
    layout: Layout | None = None
    clients: Partition | None = None

    def __post_init__(self) -> None:
        self.matrix.eliminate_zeros()
        self.shape, self.nonzeros = self.matrix.shape, self.matrix.nnz
        self.classes, firsts, self.class_sizes = np.unique(
            self.labels, return_index=True, return_counts=True
        )
        self.first_lines = np.zeros_like(firsts) if self.lines is None else self.lines[firsts]
        self.lines = None

    def take(self, rows: Array) -> csr_array:
        return self.matrix[rows]

    def codes(self, rows: Array | slice) -> Array:
        return np.searchsorted(self.classes, self.labels[rows])

    def peaks(self) -> Floats:
        return self._peaks

    @cached_property
    def _peaks(self) -> Floats:
        peaks = np.zeros(self.shape[1])
        for start in range(0, self.nonzeros, 2**16):
            piece = slice(start, start + 2**16)
            np.maximum.at(peaks, self.matrix.indices[piece], np.abs(self.matrix.data[piece]))
        return peaks


def compact_csr(values: Floats, indices: Array, pointers: Array, width: int) -> csr_array:
    """With 32-bit indices where they fit; SciPy would widen both arrays to the wider one."""
    narrow = np.int32 if pointers[-1] < 2**31 else np.int64
    arrays = values, indices.astype(narrow, copy=False), pointers.astype(narrow, copy=False)
    return csr_array(arrays, shape=(len(pointers) - 1, width))
