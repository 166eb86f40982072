"""Numbers from a column of text, under the one convention that reads it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from detmpi.core.arrays import Array, Floats
from detmpi.data.messages import quoted
from detmpi.data.tables import cells

NO_NUMBER = "is not a plain number"
_AS_PYTHON = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(separators))
    for mark, separators in cells.THOUSANDS_SEPARATORS.items()
}


@dataclass
class CellError(Exception):
    """The caller knows the column, and the line of this row."""

    row: int
    cause: str


def usual_mark(sample: Collection[str], delimiter: str) -> str | None:
    """The table's decimal mark, which a cell such as 0.5 proves and 1.200 does not.

    "" if cells prove both marks, and None if nothing tells.
    """
    marked = {mark: [cell for cell in sample if mark in cell] for mark in ".,"}
    proven = [
        mark
        for mark, other in (".,", ",.")
        if any(cells.is_written[mark](c) and not cells.is_written[other](c) for c in marked[mark])
    ]
    if proven:
        return proven[0] if len(proven) == 1 else ""
    # Spreadsheets that put points between thousands separate columns by semicolons or tabs.
    return "." if delimiter not in (";", "\t") and marked["."] and not marked[","] else None


def possible_values(cell: str) -> list[float]:
    """Its value under each decimal mark that fits it."""
    fitting = [mark for mark in ".," if cells.is_written[mark](cell)]
    return [float(cell.translate(_AS_PYTHON[mark])) for mark in fitting]


def parse(column: Array, given: str | None, usual: str, is_sure: bool) -> tuple[Floats, bool]:
    """The values, with NaN for a gap, and whether any had a separator between its thousands.

    `given` is --decimal. A column of cells such as 1.200 fits both decimal marks. It is read with
    the table's `usual` one, but refused if it holds the other mark, unless the usual one `is_sure`.
    """
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    written = [cell.strip() if isinstance(cell, str) else cell for cell in distinct]
    numerals = {i: c for i, c in enumerate(written) if isinstance(c, str) and cells.is_numeral(c)}

    def fault(i: int, cause: str) -> CellError:
        return CellError(int(np.argmax(codes == i)), f"the value {quoted(str(written[i]))} {cause}")

    values = np.empty(len(written))
    for i in sorted(range(len(written)) - numerals.keys()):
        try:
            values[i] = _other_value(written[i])
        except (ValueError, TypeError, OverflowError):
            raise fault(i, NO_NUMBER) from None
    # For each decimal mark, the first cell that it cannot read, or −1.
    unread = {
        mark: next((i for i, cell in numerals.items() if not cells.is_written[mark](cell)), -1)
        for mark in given or ".,"
    }
    marks = [mark for mark, i in unread.items() if i < 0]
    if not marks:
        mixed = f"and {numerals[min(unread.values())]!r} mix decimal commas and points"
        raise fault(max(unread.values()), f"does not fit --decimal {given}" if given else mixed)
    if len(marks) > 1 and not is_sure:
        for i, cell in numerals.items():
            if any(mark in cell for mark in ".," if mark != usual):
                cause = "is a decimal or in the thousands; --decimal . or --decimal , says which"
                raise fault(i, cause)
    mark = usual if usual in marks else marks[0]
    values[list(numerals)] = [float(c.translate(_AS_PYTHON[mark])) for c in numerals.values()]
    all_text = "".join(numerals.values())
    has_thousands = any(separator in all_text for separator in cells.THOUSANDS_SEPARATORS[mark])
    return values[codes], has_thousands


def _other_value(cell: Any) -> float:
    """Of a gap, true or false, infinity, or a number that a data frame keeps among text."""
    if not isinstance(cell, str):
        return np.nan if pd.isna(cell) else float(cell)
    if cells.is_word(cell):
        raise ValueError(cell)
    return np.nan if cells.is_gap(cell) else float({"true": 1, "false": 0}.get(cell.lower(), cell))
