"""Numbers and tables as people read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from detmpi.core.prose import WIDTH, wrapped

_GAP = 2
_LONG_TEXT = 30  # in a table that is too wide, longer text leaves its column


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def rounded(number: float) -> str:
    """To three digits."""
    return f"{float(f'{number:.3g}'):,.15g}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def bit_rate(bytes_a_second: float) -> str:
    return size(8 * bytes_a_second).replace("B", "bit/s")


def duration(seconds: float) -> str:
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} us"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def _escaped(line: str) -> str:
    return line if line.isprintable() else repr(line)[1:-1]


def printable(text: str) -> str:
    """With control characters escaped: names come from files, and must not steer the terminal."""
    return "\n".join(map(_escaped, text.split("\n")))


@dataclass(eq=False)
class _Column:
    heading: list[str]  # its lines
    cells: list[str]
    is_text: bool
    widest: float = inf  # a longer label gets a line of its own

    @property
    def width(self) -> int:
        fitting = (cell for cell in self.cells if len(cell) <= self.widest)
        return max(map(len, [*self.heading, *fitting]))

    def stacked(self) -> "_Column":
        """With the heading on two lines, if that makes it narrower."""
        words = self.heading[0].split(" ")
        splits = [[" ".join(words[:n]), " ".join(words[n:])] for n in range(1, len(words))]
        choices = [_Column(lines, self.cells, self.is_text) for lines in [self.heading, *splits]]
        return min(choices, key=lambda column: column.width)


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1, width: int = WIDTH
) -> str:
    """Align the first `text_columns` to the left and the numbers after them to the right.

    Nothing is cut to fit `width`. Instead, as far as needed and in this order: long text moves
    below its row, headings take two lines, long labels get a line of their own, and the table goes
    on in further parts.
    """
    label, *columns = (
        _Column([_escaped(heading)], list(map(_escaped, cells)), number < text_columns)
        for number, (heading, *cells) in enumerate(zip(header, *rows, strict=True))
    )
    below = []
    for column in sorted(columns, key=lambda column: -column.width):
        is_long = column.width > (_LONG_TEXT if column.is_text else width // 2)
        if is_long and _span([label, *columns]) > width:
            below.append(column)
    below.sort(key=columns.index)
    columns = [column for column in columns if column not in below]
    _stack_headings(label, columns, width)
    first, *others = _parts(label, columns, width)
    return "\n\n".join([_part(first, below), *(_part(part, []) for part in others)])


def _stack_headings(label: _Column, columns: list[_Column], width: int) -> None:
    """Only as many as save a part of the table, or a label its own line."""

    def extra_lines(first: _Column, *others: _Column) -> tuple[int, int]:
        parts, room = _parts(first, list(others), width), first.width
        return len(parts), sum(len(cell) > room for cell in first.cells)

    every = [label, *columns]
    fewest = extra_lines(*(column.stacked() for column in every))
    for column in sorted(every, key=lambda one: one.stacked().width - one.width):
        if extra_lines(*every) <= fewest:
            return
        column.heading = column.stacked().heading


def _span(columns: Sequence[_Column]) -> int:
    return sum(column.width + _GAP for column in columns) - _GAP


def _parts(label: _Column, columns: list[_Column], width: int) -> list[list[_Column]]:
    """Each begins with the columns that tell the rows apart."""
    label.widest = width - _GAP - _span(columns)
    if _span([label, *columns]) <= width:
        return [[label, *columns]]
    label.widest = _LONG_TEXT
    keys = [label]
    for column in columns:
        are_distinct = len(set(zip(*(key.cells for key in keys), strict=True))) == len(label.cells)
        if are_distinct or _span([*keys, column]) > width // 2:
            break
        keys.append(column)
    parts = [keys.copy()]
    for column in columns[len(keys) - 1 :]:
        if _span([*parts[-1], column]) > width and len(parts[-1]) > len(keys):
            parts.append(keys.copy())
        parts[-1].append(column)
    return parts


def _part(columns: list[_Column], below: list[_Column]) -> str:
    widths = [column.width for column in columns]

    def line(cells: Sequence[str]) -> str:
        return (
            (" " * _GAP)
            .join(
                cell.ljust(wide) if column.is_text else cell.rjust(wide)
                for column, cell, wide in zip(columns, cells, widths, strict=True)
            )
            .rstrip()
        )

    height = max(len(column.heading) for column in columns)
    headings = [[""] * (height - len(column.heading)) + column.heading for column in columns]
    lines = [*map(line, zip(*headings, strict=True)), line(["-" * wide for wide in widths])]
    for row, (name, *cells) in enumerate(zip(*(column.cells for column in columns), strict=True)):
        if len(name) > widths[0]:
            lines.append(wrapped(name, _GAP))
            name = ""
        lines.append(line([name, *cells]))
        lines += [
            wrapped(f"  {column.heading[0]}: {column.cells[row]}", _GAP)
            for column in below
            if column.cells[row]
        ]
    return "\n".join(filter(None, lines))
