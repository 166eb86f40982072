"""The rows of several files in common columns and classes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from detmpi.core.arrays import Array, Floats
from detmpi.data import labels, matching, text
from detmpi.data.partition import Partition
from detmpi.data.rows import Rows, RowsInMemory
from detmpi.data.source import Source
from detmpi.data.table_layout import Parsing, Role
from detmpi.data.tables import cells


class Outline(NamedTuple):
    """What the server needs to know of a file."""

    path: Path
    format: str
    sha256: str
    shape: tuple[int, int]
    index_base: int | None
    names: tuple[str, ...]
    numeric_names: tuple[str, ...]
    categories: list[str]  # the names of the table's columns that are one-hot
    numbers: list[str]  # and of those that hold numbers
    parsing: Parsing
    classes: Array
    warnings: Sequence[str]

    @classmethod
    def of(cls, source: Source) -> Outline:
        rows, layout = source.rows, source.rows.layout
        names = tuple(map(sys.intern, rows.column_names))  # sent once, not once a file
        return cls(
            source.path,
            source.format,
            source.sha256,
            rows.shape,
            rows.index_base,
            names,
            names[: len(rows.numeric_names)],
            [layout.name(j) for j in layout.having(Role.CATEGORY)] if layout else [],
            [sys.intern(layout.name(j)) for j in layout.having(Role.NUMBER)] if layout else [],
            layout.parsing if layout else Parsing(),
            rows.classes,
            source.warnings,
        )

    def fault_beside(self, first: Outline) -> str | None:
        if self.format != first.format or (self.index_base is None) != (first.index_base is None):
            return f"it is read as {self.format}, and {first.path.name} as {first.format}"
        if sorted(self.numeric_names) != sorted(first.numeric_names):
            return f"its columns have other names than those of {first.path.name}"
        if self.index_base is None and not first.names and self.shape[1] != first.shape[1]:
            return f"it has {self.shape[1]:,} features, and {first.path.name} {first.shape[1]:,}"
        return None


Counts = tuple[int, Array, Floats]  # nonzeros, the sizes of the classes, and the columns' peaks


def add_up(counts: list[Counts]) -> Counts:
    nonzeros, class_sizes, peaks = zip(*counts, strict=True)
    return sum(nonzeros), reduce(np.add, class_sizes), reduce(np.maximum, peaks)


class PooledRows(Rows):
    """As if the files were one. Only the rows that this rank holds can be taken."""

    all_peaks: Floats
    all_totals: Floats | None = None  # set if gaps are to be filled
    clients: Partition

    def __init__(self, outlines: list[Outline]) -> None:
        first, sizes = outlines[0], np.array([outline.shape[0] for outline in outlines])
        self.clients = Partition(np.arange, sizes)
        self.column_names = first.numeric_names + _one_hot_names(outlines)
        bases = [outline.index_base or 0 for outline in outlines]
        self.index_base = None if first.index_base is None else min(bases)
        ends = [outline.shape[1] + base for outline, base in zip(outlines, bases, strict=True)]
        self.shape = int(sizes.sum()), len(self.column_names) or max(ends) - min(bases)
        self._has_text_labels = any(outline.classes.dtype.kind == "U" for outline in outlines)
        texts = (labels.name(label) for outline in outlines for label in outline.classes.tolist())
        self._usual = cells.usual_spellings(texts) if self._has_text_labels else {}
        _refuse_two_codings(outlines, self._usual)
        self.classes = np.unique(np.concatenate([self._spelled(o.classes) for o in outlines]))
        self.first_lines = np.zeros(len(self.classes), int)

    def _spelled(self, classes: Array) -> Array:
        """Labels as text if any file has text labels, since another's may all look like numbers."""
        if self._has_text_labels:
            return np.array([self._usual[labels.name(label)] for label in classes.tolist()])
        return classes

    def _places(self, rows: Rows) -> Array:
        """Where a file's columns are among the common ones."""
        if self.column_names:
            return matching.places_by_name(rows, self.column_names)
        return np.arange(rows.shape[1]) + (rows.index_base or 0) - (self.index_base or 0)

    def totals_of(self, parts: list[Source]) -> list[tuple[Array, Floats]]:
        return [(self._places(part.rows), part.rows.totals()) for part in parts]

    def add_totals(self, of_ranks: list[list[tuple[Array, Floats]]]) -> Floats:
        """File by file, so that the means do not depend on the number of ranks."""
        totals = np.zeros((2, self.shape[1]))
        for places, some in chain.from_iterable(of_ranks):
            totals[:, places] += some
        return totals

    def hold(self, parts: list[Source], own: slice) -> Counts:
        """Take over the rows of these files, which are `own` among all. Empties the list."""
        matrices, codes = [], []
        while parts:
            rows = parts.pop().rows
            matrices.append(matching.moved(rows, self._places(rows), self.shape[1]))
            if self.all_totals is not None:
                self.fill_gaps(matrices[-1])
            code_of = np.searchsorted(self.classes, self._spelled(rows.classes))
            codes.append(code_of[rows.codes(slice(None))])
        self._first = int(self.clients.sizes[: own.start].sum())
        self._own = held = RowsInMemory(vstack(matrices[::-1], "csr"), np.concatenate(codes[::-1]))
        with np.errstate(invalid="ignore"):  # test data still has its gaps, and needs no peaks
            peaks = held.peaks()
        return held.nonzeros, np.bincount(held.labels, minlength=len(self.classes)), peaks

    def take(self, rows: Array) -> csr_array:
        return self._own.take(rows - self._first)

    def codes(self, rows: Array | slice) -> Array:
        return self._own.labels[rows if isinstance(rows, slice) else rows - self._first]

    def peaks(self) -> Floats:
        return self.all_peaks

    def totals(self) -> Floats:
        assert self.all_totals is not None  # only --missing mean leaves gaps
        return self.all_totals


def _refuse_two_codings(outlines: list[Outline], usual: dict[str, str]) -> None:
    """1 and 0 in one file may be another's yes and no. `usual` has each label's spelling."""
    words = {usual[label] for o in outlines if o.classes.dtype.kind == "U" for label in o.classes}
    for outline in outlines if words and not any(map(cells.is_numeral, words)) else ():
        if {*outline.classes.tolist()} <= {-1, 0, 1}:
            cause = f"its labels are numbers, and other files have {text.listed(sorted(words))}"
            raise text.at(outline.path, 0, f"{cause}; write them alike")


def _one_hot_names(outlines: list[Outline]) -> tuple[str, ...]:
    """The one-hot columns of all files, ordered as if the files were one table."""
    names = [name for outline in outlines for name in outline.names[len(outline.numeric_names) :]]
    found = []
    for prefix in (f"{category}=" for category in outlines[0].categories):
        levels = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
        usual = set(cells.usual_spellings(levels).values())
        found += [prefix + level for level in sorted(usual, key=text.natural_order)]
    return tuple(dict.fromkeys(found))
