"""Tables and notes, which the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any, Generic, TypeVar

from detmpi.core.formatting import printable, table
from detmpi.core.prose import wrapped

Row = TypeVar("Row")


def first_few(names: Iterable[str], most: int) -> str:
    """Each name once. The rest are counted."""
    distinct = list(dict.fromkeys(names))
    named, more = ", ".join(distinct[:most]), len(distinct) - most
    return f"{named} and {more:,} more" if more > 0 else named


@dataclass(frozen=True)
class Note:
    text: str
    page_only: bool = False


@dataclass(frozen=True)
class TableColumn(Generic[Row]):
    """Its values are text, or numbers if it has `show`. None and NaN are shown as a dash."""

    heading: str
    value: Callable[[Row], Any]
    show: Callable[[Any], str] | None = None
    meaning: str = ""  # the page explains the heading with it
    best: Callable[..., float] | None = None  # min or max: that cell is set in bold
    may_be_best: Callable[[Row], bool] = lambda row: True

    def cell(self, row: Row) -> str:
        value = self.value(row)
        if self.show is None:
            return str(value)
        return "-" if value is None or value != value else self.show(value)

    def keys(self, rows: Sequence[Row]) -> list[float]:
        """For sorting, best first."""
        sign = -1 if self.best is max else 1
        values = map(self.value, rows)
        return [sign * float(v) if v is not None and isfinite(v) else inf for v in values]

    def best_rows(self, rows: Sequence[Row]) -> set[int]:
        if self.best is None:
            return set()
        keys = {n: key for n, key in enumerate(self.keys(rows)) if self.may_be_best(rows[n])}
        least = min(keys.values(), default=inf)
        return {number for number, key in keys.items() if key == least < inf}


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are text already. One without rows is not shown."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 1  # so many are aligned to the left
    page_only: bool = False
    # With these, the page can explain, sort and filter it:
    columns: Sequence[TableColumn[Any]] = ()
    keys: Sequence[list[float] | None] = ()  # by column
    best_rows: Sequence[set[int]] = ()  # by column
    variants: Sequence[Sequence[str]] = ()  # by row: labels, of which one must be selected

    @classmethod
    def of(
        cls,
        title: str,
        columns: Sequence[TableColumn[Row]],
        rows: Sequence[Row],
        note: str = "",
        about: Callable[[Row], list[str]] = lambda row: [],
        page_only: bool = False,
    ) -> TextTable:
        """The columns of text come first. `about` gives the labels of a row's variants."""
        return cls(
            title,
            [column.heading for column in columns],
            [[column.cell(row) for column in columns] for row in rows],
            note,
            sum(column.show is None for column in columns),
            page_only,
            columns,
            [column.keys(rows) if column.show else None for column in columns],
            [column.best_rows(rows) for column in columns],
            list(map(about, rows)),
        )

    def is_best(self, row: int, column: int) -> bool:
        return row in self.best_rows[column]

    def body(self) -> str:
        return table(self.header, self.rows, self.text_columns)

    def text(self) -> str:
        title, note = (wrapped(printable(text)) for text in (self.title, self.note))
        return "\n".join(filter(None, [title, self.body(), note])) if self.rows else ""
