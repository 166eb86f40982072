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
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(groupers))
    for mark, groupers in cells.GROUPERS.items()
}


@dataclass
class Fault(Exception):
    row: int
    cause: str


def usual_mark(sample: Collection[str], delimiter: str) -> str | None:
    """The decimal mark that some cell cannot be read without, as 0.5 cannot; "" if both are."""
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


def readings(cell: str) -> list[float]:
    """Its value under each decimal mark that fits it."""
    fitting = [mark for mark in ".," if cells.is_written[mark](cell)]
    return [float(cell.translate(_AS_PYTHON[mark])) for mark in fitting]


def parse(column: Array, given: str | None, usual: str, is_sure: bool) -> tuple[Floats, bool]:
    """The values, with NaN for a gap, and whether any had a separator between its thousands.

    `given` is --decimal. If both conventions fit, the table's `usual` mark is a decimal one,
    and if that `is_sure`, the other one separates thousands.
    """
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    written = [cell.strip() if isinstance(cell, str) else cell for cell in distinct]
    numerals = {i: c for i, c in enumerate(written) if isinstance(c, str) and cells.is_numeral(c)}

    def fault(i: int, cause: str) -> Fault:
        return Fault(int(np.argmax(codes == i)), f"the value {quoted(str(written[i]))} {cause}")

    values = np.empty(len(written))
    for i in sorted(range(len(written)) - numerals.keys()):
        try:
            values[i] = _other_value(written[i])
        except (ValueError, TypeError, OverflowError):
            raise fault(i, NO_NUMBER) from None
    unread = {
        mark: next((i for i, cell in numerals.items() if not cells.is_written[mark](cell)), -1)
        for mark in given or ".,"
    }
    if not (marks := [mark for mark, i in unread.items() if i < 0]):
        mixed = f"and {numerals[min(unread.values())]!r} mix decimal commas and points"
        raise fault(max(unread.values()), f"does not fit --decimal {given}" if given else mixed)
    if len(marks) > 1 and not is_sure:
        doubtful = {".", ","} - {usual}
        for i in (i for i, cell in numerals.items() if not doubtful.isdisjoint(cell)):
            raise fault(
                i, "is a decimal or in the thousands; --decimal . or --decimal , says which"
            )
    mark = usual if usual in marks else marks[0]
    values[list(numerals)] = [float(c.translate(_AS_PYTHON[mark])) for c in numerals.values()]
    return values[codes], any(map("".join(numerals.values()).__contains__, cells.GROUPERS[mark]))


def _other_value(cell: Any) -> float:
    """Of a gap, a truth, infinity, or a number that a data frame keeps among text."""
    if not isinstance(cell, str):
        return np.nan if pd.isna(cell) else float(cell)
    if cells.is_word(cell):
        raise ValueError(cell)
    return np.nan if cells.is_gap(cell) else float({"true": 1, "false": 0}.get(cell.lower(), cell))
