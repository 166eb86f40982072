"""Numbers and tables as people read them."""

from collections.abc import Sequence
from math import inf


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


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


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1, width: float = inf
) -> str:
    """Align the first `text_columns` to the left and the numbers after them to the right.

    A first cell that would make the table wider than `width` gets a line of its own.
    """
    rows = [list(map(_escaped, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    room = width - sum(2 + other for other in widths[1:])
    widths[0] = max([len(header[0]), *(len(row[0]) for row in rows if len(row[0]) <= room)])

    def line(cells: Sequence[str]) -> str:
        if len(cells[0]) > widths[0]:
            return f"{cells[0]}\n{line(['', *cells[1:]])}"
        return "  ".join(
            cell.ljust(wide) if position < text_columns else cell.rjust(wide)
            for position, (cell, wide) in enumerate(zip(cells, widths, strict=True))
        ).rstrip()

    return "\n".join([line(header), line(["-" * wide for wide in widths]), *map(line, rows)])
