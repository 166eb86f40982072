"""Tell titles and the header from the data. In doubt a line is data: refused, never skipped."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from detmpi.data import text
from detmpi.data.tables import cells as cell
from detmpi.errors import InputError


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        """Without the empty cells that spreadsheets pad a line with."""
        return self.cells[: max(j for j, written in enumerate(self.cells) if written) + 1]


class Heading(NamedTuple):
    header: Line | None
    start: int  # the place in the sample of the first row of data
    width: int


def find(path: Path, sample: list[Line], option: str | None) -> Heading:
    """`option` is --header: yes, none or a line number."""
    lines = _Sample(sample)
    if option is None or option == "none":
        header = None if option else lines.best_header()
    elif option == "yes":
        header = lines.best_header()
        header = lines.first_wide() if header is None else header
    else:
        header = next((i for i, line in enumerate(sample) if str(line.number) == option), None)
        if header is None:
            raise text.at(path, 0, f"--header {option} is none of its first lines that hold text")

    after = 0 if header is None else header + 1
    start = next((i for i in range(after, len(sample)) if lines.could_be_data(i)), None)
    if start is None:
        raise text.at(path, 0, "found no row of numbers in its first lines")
    if header is None:
        if option is None and lines.could_be_header(start):
            raise _unsettled(path, sample[start], "is this a header of numbered columns or data?")
        return Heading(None, start, lines.width)

    line = sample[header]
    if option is None and len(line.filled) < lines.width and not _has_label_word(line.cells):
        # R writes no name above its row names, but a title can be one cell short as well.
        first = [row.cells[0] for row in sample[start:]]
        if not cell.may_name_rows(first):
            return find(path, sample, "none")
        if not cell.counts_rows(first) and (cell.whole_numbers(first) or len(first) < 5):
            raise _unsettled(path, line, "is this a title, or a header above the rows' names?")
    return Heading(line, start, max(lines.width, len(line.filled)))


def _unsettled(path: Path, line: Line, question: str) -> InputError:
    return text.at(path, line.number, f"{question} Say which with --header or --header none")


def _has_label_word(cells: Sequence[str]) -> bool:
    return any(cell.folded(written) in cell.LABEL_WORDS for written in cells)


class _Sample:
    """Judges the first lines by what the columns hold further down."""

    def __init__(self, lines: list[Line]) -> None:
        self._lines = lines
        lower = [line.filled for line in lines[len(lines) // 2 :]]
        widths = Counter(map(len, lower))
        self.width = max(widths, key=lambda width: (widths[width], width))
        columns = zip(*(row for row in lower if len(row) == self.width), strict=True)
        self._numeric = [
            any(map(cell.is_number, column)) and not cell.mostly_words(column) for column in columns
        ]
        for line in lines:  # NumPy writes a header as a comment
            if line.cells[0] == "#" and len(line.filled) == self.width + 1:
                line.cells[:2] = [f"# {line.cells[1]}"]

    def _in_numeric_columns(self, i: int) -> tuple[list[str], list[str]]:
        """The words and the numbers that a line has there."""
        pairs = zip(self._lines[i].cells, self._numeric, strict=False)
        found = [written for written, numeric in pairs if numeric]
        return list(filter(cell.is_word, found)), list(filter(cell.is_number, found))

    def _below(self, i: int, column: int) -> list[str]:
        return [line.cells[column] for line in self._lines[i + 1 :] if column < len(line.cells)]

    def _recurring(self, i: int) -> list[bool]:
        """For each word in a column of words: does a later line have it there too?"""
        pairs = enumerate(zip(self._lines[i].cells, self._numeric, strict=False))
        return [
            written in self._below(i, j)
            for j, (written, numeric) in pairs
            if not numeric and cell.is_word(written)
        ]

    def _is_comment(self, i: int) -> bool:
        return (self._lines[i].cells[0] + " ").startswith("# ")

    def _is_full(self, i: int) -> bool:
        return len(self._lines[i].filled) >= self.width

    def first_wide(self) -> int:
        """The first line that is wide enough to be a header."""
        least = min(self.width, max(2, self.width - 1))  # R's is one cell short
        return next(i for i, line in enumerate(self._lines) if len(line.filled) >= least)

    def best_header(self) -> int | None:
        """Of the lines of names above the first sound row, the one that fits the columns best."""
        found = []
        for i in range(len(self._lines)):
            if self._holds_names(i):
                found.append(i)
            elif self._is_full(i) and self.could_be_data(i) and not self._in_numeric_columns(i)[0]:
                break
        # Below a line of names, one that repeats a later row's words is a row with bad values.
        found[1:] = [i for i in found[1:] if not any(self._recurring(i))]

        def fit(i: int) -> tuple[bool, bool, bool, int]:
            cells = self._lines[i].filled
            return len(cells) == self.width, len(cells) > self.width, _has_label_word(cells), i

        return max(found, key=fit, default=None)

    def _holds_names(self, i: int) -> bool:
        cells = self._lines[i].filled
        if len(cells) < self.width - 1 or sum(map(bool, cells)) < 2:
            return False
        if self._is_comment(i) and len(cells) != self.width:
            return False
        words, numbers = self._in_numeric_columns(i)
        recurring = self._recurring(i)
        if words and not numbers:  # a name may also be a value, as y is, but hardly two
            return sum(recurring) < 2
        if any(recurring):
            return False
        if not any(self._numeric):
            return _has_label_word(cells)
        # Names may be numbers: label,0,1,2 or class,450,500, or ,0,1,2 above pandas' index.
        whole = cell.whole_numbers(numbers)
        if _has_label_word(cells):
            ascend = len(whole) > 1 and whole == sorted(set(whole))
            may_be_yes = "y" in map(cell.folded, cells)
            return bool(words) or (ascend and not may_be_yes)
        above_index = not cells[0] and cell.counts_rows(self._below(i, 0))
        return self._is_full(i) and bool(words or above_index) and cell.is_consecutive(whole)

    def could_be_data(self, i: int) -> bool:
        if self._is_comment(i):
            return False
        words, numbers = self._in_numeric_columns(i)
        if any(self._recurring(i)) or (numbers and (self._is_full(i) or not words)):
            return True
        return not words and sum(map(bool, self._lines[i].cells)) > 1

    def could_be_header(self, i: int) -> bool:
        """Whether a line that could be data could also be a header of numbers, such as years."""
        recurring = self._recurring(i)
        if not any(self._numeric):
            return 2 * sum(recurring) < len(recurring)
        words, numbers = self._in_numeric_columns(i)
        whole = cell.whole_numbers(numbers)
        if not whole or not self._is_full(i):
            return False
        from_zero = whole == list(range(len(whole)))  # as pandas calls columns that have no names
        if any(recurring):
            return from_zero and len(whole) > 2
        are_years = all(1900 <= number <= 2100 for number in whole)
        if from_zero or ((words or recurring) and (are_years or cell.is_consecutive(whole))):
            return True
        # Years or wavelengths, above columns that otherwise hold only fractions.
        orderly = all(a < b for a, b in pairwise(whole)) or cell.is_consecutive(sorted(whole))
        columns = [self._below(i, j) for j, numeric in enumerate(self._numeric) if numeric]
        fractional = sum(
            len(column) > 2 and all("." in written or "," in written for written in column)
            for column in columns
        )
        return orderly and fractional >= max(2, len(columns) - 1)
