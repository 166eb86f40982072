"""CSV and its kin, as programs and spreadsheets save them."""

import csv
import re
import sys
from array import array
from collections.abc import Iterator
from itertools import chain, compress, cycle, islice
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, vstack

from detmpi.data import text
from detmpi.data.tables import heading
from detmpi.data.tables.base import SAMPLE_ROWS, Table
from detmpi.data.tables.cells import Numbers
from detmpi.data.tables.heading import Line

_BATCH_CELLS = 2**16
_DECIMAL_COMMA = re.compile(r'(?<!\S)"?-?\d+,\d+([eE][-+]?\d+)?"?(?!\S)')


class Delimited(Table):
    """Read in batches, so a sparse table never takes the memory of a dense one."""

    def __init__(self, path: Path, header_option: str | None) -> None:
        self.path, delimiter = path, _find_delimiter(path)
        # A point is taken as decimal on sight, unless semicolons show a locale that groups by it.
        self.numbers = Numbers(points_may_group=delimiter == ";")
        lines = _lines(path, delimiter)
        first = list(islice(lines, SAMPLE_ROWS))
        if not first:
            raise text.at(path, 0, "the file is empty: it has no rows of data")
        header, start, self._width = heading.find(path, first, header_option)
        self._first_row = first[start]
        self._data = chain(first[start:], lines)
        self.skipped_lines = [line.number for line in first[:start] if line is not header]
        # Spreadsheets may indent a table by empty columns.
        self._margin = min(
            next(j for j, cell in enumerate(line.cells) if cell) for line in first[start:]
        )
        self.names = []
        if header:
            self._name_columns(header)
        self.sample = [list(cells) for cells in zip(*map(self._cells, first[start:]), strict=True)]

    def _name_columns(self, header: Line) -> None:
        names, self.header_line = header.filled, header.number
        self._margin = min(self._margin, next(j for j, name in enumerate(names) if name))
        self.header_skips_first = len(names) == self._width - 1
        names = [""] * self.header_skips_first + names + [""] * self._width
        self.names = names[self._margin : self._width]

    def _cells(self, line: Line) -> list[str]:
        cells = line.cells
        if len(cells) == self._width and not self._margin:
            return cells
        if len(cells) < self._width or any(cells[: self._margin]) or any(cells[self._width :]):
            cause = (
                f"{sum(map(bool, cells))} filled columns where the table has "
                f"{self._width - self._margin}: a value is missing, or one too many"
            )
            if self.header_line and not self.lines:
                cause += f". If line {self.header_line} is not the header, say so with --header"
            elif line is self._first_row:
                cause += ". If this line is a title, begin it with '# '"
            raise text.at(self.path, line.number, cause)
        return cells[self._margin : self._width]

    def read(self, numeric: list[int], textual: list[int]) -> tuple[csr_array, list[list[str]]]:
        self.lines = numbers = array("q")
        pieces = []
        texts: list[list[str]] = [[] for _ in textual]
        while batch := list(islice(self._data, _BATCH_CELLS // self._width + 1)):
            numbers.extend(line.number for line in batch)
            rows = list(map(self._cells, batch))
            pieces.append(self._matrix(rows, len(numbers) - len(rows), numeric))
            for cells, j in zip(texts, textual, strict=True):
                cells.extend(sys.intern(row[j]) for row in rows)
        return vstack(pieces, "csr"), texts

    def _matrix(self, rows: list[list[str]], first: int, columns: list[int]) -> csr_array:
        width, is_wanted = len(columns), np.isin(range(len(rows[0])), columns).tolist()
        values = self.numbers.parse(
            list(compress(chain.from_iterable(rows), cycle(is_wanted))),
            lambda place: self.refusal(first + place // width, columns[place % width]),
        )
        return csr_array(values.reshape(len(rows), width))


def _lines(path: Path, delimiter: str) -> Iterator[Line]:
    """The lines that are not blank, split into cells."""
    lines = (line for _, batch in text.batches(path) for line in batch)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            if any(cells := list(map(str.strip, raw))):
                yield Line(reader.line_num, cells)
    except csv.Error as error:
        raise text.at(path, reader.line_num, f"{error}; is a quotation mark unclosed?") from None


def _find_delimiter(path: Path) -> str:
    """The first candidate that most lines contain. Commas come late, since they may be decimal."""
    sample = text.first_lines(path, SAMPLE_ROWS)
    rows = sample[len(sample) // 2 :]  # past the titles
    commas_are_decimal = all("," not in _DECIMAL_COMMA.sub("", line) for line in sample)
    for delimiter in "\t;| ," if commas_are_decimal else "\t;|, ":
        if not rows or 2 * sum(delimiter in row for row in rows) > len(rows):
            return delimiter
    raise text.at(path, 0, "found no columns separated by commas, semicolons, tabs or spaces")
