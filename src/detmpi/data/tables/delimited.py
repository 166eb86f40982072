"""CSV and its kin, as programs and spreadsheets save them."""

import csv
import io
import re
from bisect import insort
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from detmpi.data import text
from detmpi.data.messages import file_error
from detmpi.data.options import ReadOptions
from detmpi.data.tables import cells
from detmpi.data.tables.header import HeaderFinder, TextLine
from detmpi.data.tables.table import SAMPLE_ROWS, Chunk, Table

_CHUNK_CELLS = 2**20  # parsed at a time, so a sparse table never takes the memory of a dense one
_SAMPLE_CELLS = 2**17
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*+"')
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)
_MAY_BE_NO_ROW = re.compile(rf"$|\s|#|{_TOTAL.pattern}", re.IGNORECASE)  # by its first cell
# Before 3.1, pandas rounds the last digit wrongly unless it is asked not to.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACTLY = {} if _IS_EXACT else {"float_precision": "round_trip"}


class DelimitedTable(Table):
    """Finds the lines that are rows, and hands them to pandas.

    pandas alone would pad a short row, and take a surplus column for the index.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        content, self.encoding = text.decoded(path)
        self._text = content.split("\n")
        self.delimiter = options.separator or _find_delimiter(path, self._text)
        if self.delimiter == " ":
            self._text = [line.replace("\t", " ").strip() for line in self._text]

        lines = self._lines(0)
        first = list(islice(lines, 10))
        if not first:
            raise file_error(path, "the file is empty: it has no rows of data")
        if options.delimiter and not any(self.delimiter in line for line in self._text):
            raise file_error(path, f"no line has the --delimiter {self.delimiter!r}")
        most = min(SAMPLE_ROWS, _SAMPLE_CELLS // len(first[-1].cells))
        first += islice(lines, max(0, most - len(first)))
        is_quoted = all(self._text[line.start].startswith('"') for line in first)
        self._finder = HeaderFinder(path, first, self.delimiter, options, is_quoted)
        heading, start, self._width = self._finder.find()
        rows, others = self._keep_rows(first[start:], heading.cells if heading else [])
        titles = [line for line in first[:start] if line != heading]
        self.skipped_lines = [line.number for line in titles + others]
        self.lines = np.array(rows)
        self._bounds = [first[start].start, *rows]  # row i is _text[_bounds[i] : _bounds[i + 1]]

        sample = [line for line in first if line.number in rows[:SAMPLE_ROWS]]
        # Spreadsheets may indent a table by empty columns.
        self._margin = min(line.indent for line in sample)
        names = []
        if heading:
            self.header_line = heading.number
            is_short = len(heading.cells) < len(sample[0].cells)
            self.header_skips_first = is_short and len(heading.filled) == self._width - 1
            names = [""] * self.header_skips_first + heading.filled + [""] * self._width
            self._margin = min(self._margin, self.header_skips_first + heading.indent)
        elif self._margin:  # a nameless column may have its first value late
            self._margin = min(line.indent for line in self._lines(self._bounds[0]))
        own = slice(self._margin, self._width)
        self.names = names[own]
        columns = zip(*(line.cells[own] for line in sample), strict=True)
        self.sample = [list(map(str.strip, column)) for column in columns]
        totals = [line for line in others if _note(line) and self._finder.fits_columns(line)]
        self.totals = {line.number: dict(enumerate(line.filled[own])) for line in totals}
        if not heading and self._counts_rows():
            self.index_columns = 1

    def _counts_rows(self) -> bool:
        """Whether the first column numbers the rows to the end. A time step would start again."""
        last = next(self._lines(self._bounds[-2])).cells[self._margin].strip()
        is_last = last.isdecimal() and float(last) >= len(self._bounds) - 2
        return is_last and cells.counts_rows(self.sample[0])

    def _lines(self, first: int) -> Iterator[TextLine]:
        """The lines that hold any text, once the `first` so many are skipped."""
        return (TextLine(*record) for record in self._records(first) if "".join(record[2]).strip())

    def _records(self, first: int) -> Iterator[tuple[int, int, list[str]]]:
        """The fields of a `TextLine`, as plain tuples, which are quicker to make."""
        lines = (line + "\n" for line in islice(self._text, first, None))
        reader, stop = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True), first
        try:
            for written in reader:
                start, stop = stop, first + reader.line_num
                yield start, stop, written
        except csv.Error as error:
            raise file_error(
                self.path, f"{error}; is a quotation mark unclosed?", line=stop + 1
            ) from None

    def _keep_rows(
        self, sample: list[TextLine], names: list[str]
    ) -> tuple[list[int], list[TextLine]]:
        """Blank the lines that are no rows: comments, repeated headers, and notes at the end.

        Returns the line numbers of the rows, and those other lines.
        """
        rows, others, notes = list[int](), list[TextLine](), list[TextLine]()
        if not any(map(cells.is_word, names)):  # a row may equal the header 0,1
            names = []
        for start, stop, written in self._records(sample[0].start):
            if stop > start + 1:
                self._refuse_joined_rows(start, stop)
            is_whole = len(written) == self._width and written[-1] and written != names
            if is_whole and not _MAY_BE_NO_ROW.match(written[0]):
                rows.append(stop)
                continue
            line = TextLine(start, stop, written)
            if not "".join(written).strip():
                self._text[start:stop] = [""] * (stop - start)
                continue
            is_comment = self._finder.is_comment(line) and len(line.filled) < self._width
            if rows and (written == names or is_comment):
                others.append(line)
            elif rows and _note(line):
                notes.append(line)
            else:
                rows.append(self._checked(line))
        # A note is left out only below the last row, and if its word is none of the categories.
        last, margin = rows[-1], min(line.indent for line in sample)
        below = {_note(line) for line in notes if line.number > last}
        lone = {word for word in below if not self._recurs(word, sample[0].start)}
        for line in notes:
            is_placed = line.indent <= margin or not self._finder.is_among_words(line)
            if line.number > last and is_placed and _note(line) in lone:
                others.append(line)
            else:
                insort(rows, self._checked(line))
        for line in others:
            self._text[line.start : line.number] = [""] * (line.number - line.start)
        return rows, sorted(others)

    def _recurs(self, word: str, first: int) -> bool:
        """Whether several lines after the `first` have this cell, which makes it a category."""
        lines = (line.split(self.delimiter) for line in self._text[first:] if word in line)
        return sum(word in (cell.strip(' "') for cell in line) for line in lines) > 1

    def _refuse_joined_rows(self, start: int, stop: int) -> None:
        """Files with tabs often quote nothing, so that a stray quotation mark swallows rows."""
        tabs = {line.count("\t") for line in self._text[start:stop]}
        if self.delimiter == "\t" and tabs == {self._width - 1}:
            cause = f"a quotation mark joins the rows up to line {stop}; delete it"
            raise file_error(self.path, cause, line=start + 1)

    def _checked(self, line: TextLine) -> int:
        """Its number, if it has as many cells as the table has columns."""
        if len(line.cells) >= self._width and not "".join(line.cells[self._width :]).strip():
            return line.number
        cause = f"{len(line.filled)} columns where the table has {self._width}"
        if line.number > line.start + 1:
            cause += "; is a quotation mark unclosed?"
        else:
            cause += (
                f", split at {self.delimiter!r}: a value is left out, or one too many. If the "
                "table starts elsewhere or is split otherwise, pass --header or --delimiter"
            )
        raise file_error(self.path, cause, line=line.start + 1)

    def chunks(self, numeric: list[int], textual: list[int], mark: str) -> Iterator[Chunk]:
        numeric, textual = ([j + self._margin for j in some] for some in (numeric, textual))
        size = max(256, _CHUNK_CELLS // self._width)
        for start, stop in pairwise([*self._bounds[:-1:size], self._bounds[-1]]):
            try:
                frame = pd.read_csv(
                    io.BytesIO("\n".join(self._text[start:stop]).encode()),
                    sep=self.delimiter,
                    decimal=mark or "\1",  # which no number has
                    header=None,
                    usecols=[*numeric, *textual],
                    converters=dict.fromkeys(textual, str),
                    na_filter=False,
                    skipinitialspace=True,
                    low_memory=False,
                    **_EXACTLY,
                )
            except pd.errors.ParserError:
                line = self._bounds[-2] + 1
                raise file_error(self.path, "a quotation mark is unclosed", line=line) from None
            columns = {j: np.asarray(column.array) for j, column in frame.items()}
            yield [columns[j] for j in numeric], [columns[j] for j in textual]


def _note(line: TextLine) -> str:
    """Its first word, if it is a total or a lone piece of text."""
    first = next(filter(None, map(str.strip, line.cells)))
    is_note = _TOTAL.fullmatch(first) or (cells.is_word(first) and sum(map(bool, line.cells)) == 1)
    return first if is_note and line.number == line.start + 1 else ""


def _find_delimiter(path: Path, lines: list[str]) -> str:
    """Excel's sep= line, or else the candidate that splits the first rows into the best cells."""
    if said := re.fullmatch(r'"?sep=(.)"?', lines[0], re.IGNORECASE):
        return said[1]
    start = "\n".join(line[:2000] for line in islice(filter(str.strip, lines), SAMPLE_ROWS))
    sample = [
        line.strip(" ") for line in _QUOTED.sub("0", start).split("\n") if line.strip("\t,;| ")
    ]
    rows = sample[len(sample) // 2 :]  # past the titles
    common = [mark for mark in "\t;|, " if 2 * sum(mark in row for row in rows) >= len(rows)]
    if not rows:
        return ","
    if not common:
        cause = "found no columns separated by commas, semicolons, tabs, bars or spaces"
        raise file_error(path, f"{cause}; name another separator with --delimiter")
    marks = set(common) - {" "}

    def score(mark: str) -> tuple[float, bool, int]:
        """A cell that is a number speaks for the mark; a word with another mark in it, against."""
        split = [cell.strip() for row in rows for cell in row.split(mark.strip(" ") or None)]
        split = list(filter(None, split))
        words = list(filter(cells.is_word, split))
        evidence = len(split) - len(words) - sum(bool(marks & set(word)) for word in words)
        return evidence / len(split), mark != " ", sum(mark in line for line in sample)

    scores = {mark: score(mark) for mark in common if mark != " " or "\t" not in common}
    best = [mark for mark in scores if scores[mark] == max(scores.values())]
    if len(best) > 1:
        cause = f"are its columns separated by {best[0]!r} or by {best[1]!r}?"
        raise file_error(path, f"{cause} Say which with --delimiter")
    return best[0]
