"""A delimited table's header is the line above its rows that has words where they have numbers.

If several lines fit that, or a row could be names too, the file is refused unless --header says.
"""

from collections.abc import Iterator
from itertools import compress, pairwise
from pathlib import Path
from statistics import multimode
from typing import NamedTuple

from detmpi.data.messages import file_error
from detmpi.data.options import ReadOptions
from detmpi.data.tables import cells


class TextLine(NamedTuple):
    start: int  # how many lines come before it
    number: int  # of its last line, if quotes join several
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        """Without the empty cells that spreadsheets pad a line with."""
        end = len(self.cells)
        while not self.cells[end - 1].strip():
            end -= 1
        return list(map(str.strip, self.cells[:end]))

    @property
    def indent(self) -> int:
        return next(j for j, cell in enumerate(self.cells) if cell.strip())


class HeaderFinder:
    """Judges a table's first lines with text. Its methods take a line by its place i among them."""

    def __init__(
        self,
        path: Path,
        sample: list[TextLine],
        delimiter: str,
        options: ReadOptions,
        is_quoted: bool,
    ) -> None:
        """`is_quoted` tells that each line begins with a quoted cell, as R's row names are."""
        self._are_row_names = cells.may_name_rows if is_quoted else cells.are_row_names
        self._path, self._sample, self._delimiter, self._options = path, sample, delimiter, options
        self._lines = [line.filled for line in sample]
        lower = self._lines[len(sample) // 2 :]  # past the titles
        self._width = max(multimode(map(len, lower)))
        for line, filled in zip(sample, self._lines, strict=True):
            if filled[0] == "#" and len(filled) == self._width + 1:  # NumPy's "# x y"
                line.cells[:2] = filled[:2] = [f"# {filled[1]}"]
        columns = zip(*(row for row in lower if len(row) == self._width), strict=True)
        self._numeric = [  # for each column, whether it holds numbers
            any(map(cells.is_number, column)) and not cells.mostly_words(column)
            for column in columns
        ]

    def find(self) -> tuple[TextLine | None, int, int]:
        """The header, the place of the first row in the sample, and the number of columns."""
        header = self._header()
        if header is not None:
            below = range(header + 1, len(self._lines))
            start = self._first(i for i in below if self._is_row(i) or self._has_numbers(i))
            return self._sample[header], start, max(self._width, len(self._lines[header]))
        start = self._first(filter(self._is_row, range(len(self._lines))))
        # Most rows may end in a gap.
        rows = self._sample[start:]
        usual = max(multimode(len(line.cells) for line in rows))
        return None, start, max(len(line.filled) for line in rows if len(line.cells) == usual)

    def is_comment(self, line: TextLine) -> bool:
        """A cell of # alone, in a column of words and beside numbers, is a value."""
        if line.cells[0] != "#":
            return line.cells[0].startswith("# ")
        is_value = not self._numeric[0] and any(map(cells.is_number, line.filled))
        return self._delimiter == " " or not is_value

    def is_among_words(self, line: TextLine) -> bool:
        return self._numeric[line.indent : line.indent + 1] == [False]

    def fits_columns(self, line: TextLine) -> bool:
        """Whether it has numbers just where the rows have."""
        return [bool(cells.is_number(cell)) for cell in line.filled] == self._numeric

    def _first(self, rows: Iterator[int]) -> int:
        if (start := next(rows, None)) is None:
            raise file_error(self._path, "found no row of numbers in its first lines")
        return start

    def _header(self) -> int | None:
        given, numbers = self._options.header, [str(line.number) for line in self._sample]
        if given == "none":
            return None
        if given in numbers:
            return numbers.index(given)
        if given and given != "yes":
            raise file_error(self._path, f"--header {given} is none of its first lines with text")
        wide = list(filter(self._is_wide, range(len(self._lines)))) or [0]
        found, doubtful = self._candidates(wide)
        if given == "yes":
            return (found or doubtful or wide)[0]
        if len(found) > 1:
            lines = " or ".join(f"line {numbers[i]}" for i in found)
            raise file_error(self._path, f"is the header {lines}? Say so with --header LINE")
        if doubtful and not found:
            cause = "is this the header? Say so with --header, or else --header none"
            raise file_error(self._path, cause, line=self._sample[doubtful[0]].number)
        return found[0] if found else None

    def _candidates(self, wide: list[int]) -> tuple[list[int], list[int]]:
        """The lines that fit a header best, and those that could be a header or something else."""
        found, doubtful = [], []
        for i in wide:
            if self._is_header(i):
                found.append(i)
            elif self._is_row(i) and self._is_full(i):
                doubtful = [i] if self._may_be_header(i) else []
                break
        if len(found) > 1:
            best = max(map(self._fit, found))
            found = [i for i in found if self._fit(i) == best]
        is_short = found and not self._is_full(found[0])
        if is_short and not self._are_row_names(self._first_cells_below(found[0])):
            return [], found
        return found, doubtful

    def _is_wide(self, i: int) -> bool:
        """Whether it is too wide for a title. R's header is one cell short of the rows."""
        line = self._lines[i]
        if self.is_comment(self._sample[i]):
            return len(line) == self._width
        is_long = len(line) >= self._width - 1 or bool(self._label_names(i))
        return sum(map(bool, line)) > 1 and is_long

    def _is_full(self, i: int) -> bool:
        return len(self._lines[i]) >= self._width

    def _is_header(self, i: int) -> bool:
        words, numbers = self._in_numeric_columns(i, cells.is_word), self._in_numeric_columns(i)
        if not self._lines[i][0] and cells.counts_rows(self._first_cells_below(i)):
            return True
        if names := self._label_names(i):
            # Beside numbers alone, "target" may be a rare class.
            is_given = cells.folded(self._options.label_column or "") in names
            return bool(words) or not numbers or is_given or _is_series(numbers)
        return bool(words) and not numbers and not self._has_categories(i)

    def _may_be_header(self, i: int) -> bool:
        has_names = self._in_numeric_columns(i, cells.is_word) or self._label_names(i)
        is_series = _is_series(self._in_numeric_columns(i)) or _is_series(self._lines[i])
        return bool(has_names) or is_series or not any(self._numeric)

    def _fit(self, i: int) -> tuple[bool, bool, bool]:
        """Of several lines that could be the header, the one with the largest fit is."""
        has_gaps = any(map(cells.is_gap, self._lines[i][1:]))
        return self._is_full(i), bool(self._label_names(i)), not has_gaps

    def _is_row(self, i: int) -> bool:
        """A doubtful line counts as a row, so that a bad row is refused and not skipped."""
        if self.is_comment(self._sample[i]):
            return False
        words = self._in_numeric_columns(i, cells.is_word)
        if self._in_numeric_columns(i) or self._has_categories(i):
            return self._is_full(i) or not words
        is_ruler = all(map(cells.is_dash, self._lines[i]))  # as under a printed table's header
        dashes = is_ruler or self._in_numeric_columns(i, cells.is_dash)
        return not (words or dashes) and len(self._sample[i].cells) >= self._width

    def _has_numbers(self, i: int) -> bool:
        return bool(self._in_numeric_columns(i)) and not self.is_comment(self._sample[i])

    def _has_categories(self, i: int) -> bool:
        """Whether a row below repeats one of its words, except y, which may be a name too."""
        words = enumerate(self._lines[i][: self._width])
        return any(cells.is_word(c) and c.lower() != "y" and self._recurs(i, j) for j, c in words)

    def _label_names(self, i: int) -> list[str]:
        """Its words that would name the label."""
        wanted = {*cells.LABEL_WORDS, cells.folded(self._options.label_column or "y")}
        named = [(j, c) for j, c in enumerate(self._lines[i]) if cells.folded(c) in wanted]
        return [cells.folded(c) for j, c in named if cells.is_word(c) and not self._recurs(i, j)]

    def _recurs(self, i: int, j: int) -> bool:
        """Whether a row has this cell too. Among numbers, a repeated header is no row."""
        below = range(i + 1, len(self._lines))
        same = (k for k in below if self._lines[k][j : j + 1] == [self._lines[i][j]])
        is_numeric = self._numeric[j : j + 1] == [True]
        return any(not is_numeric or self._in_numeric_columns(k) for k in same)

    def _in_numeric_columns(self, i: int, is_kind: cells.Test = cells.is_number) -> list[str]:
        """Those of its cells above the columns of numbers that are of this kind."""
        return list(filter(is_kind, compress(self._lines[i], self._numeric)))

    def _first_cells_below(self, i: int) -> list[str]:
        return [row[0] for row in self._lines[i + 1 :]]


def _is_series(numbers: list[str]) -> bool:
    """Whether they could name columns: 0, 1, 2 as from pandas, or years or wavelengths."""
    whole = cells.whole_numbers(numbers)
    if len(whole) > 1 and whole[0] >= 100:
        steps = {later - earlier for earlier, later in pairwise(whole)}
        return min(steps) > 0 or steps == {-1}
    return whole == [0, 1] or cells.counts_rows(numbers)
