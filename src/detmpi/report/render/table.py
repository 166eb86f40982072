"""A table of text, which the terminal and the page both show, and how its columns are declared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any

from detmpi.core.formatting import table


@dataclass(frozen=True)
class Column:
    """Its values are text, or numbers if it has `show`. None and NaN are shown as a dash."""

    heading: str
    value: Callable[[Any], Any]
    show: Callable[[Any], str] | None = None
    meaning: str = ""  # the page explains the heading with it
    best: Callable[..., float] | None = None  # min or max: the page marks that cell
    contends: Callable[[Any], bool] = lambda row: True  # for being the best

    def cell(self, row: Any) -> str:
        value = self.value(row)
        if self.show is None:
            return str(value)
        return "-" if value is None or value != value else self.show(value)

    def keys(self, rows: Sequence[Any]) -> list[float]:
        """For sorting, best first."""
        sign = -1 if self.best is max else 1
        values = map(self.value, rows)
        return [sign * float(v) if v is not None and isfinite(v) else inf for v in values]

    def best_rows(self, rows: Sequence[Any]) -> set[int]:
        if self.best is None:
            return set()
        keys = {n: key for n, key in enumerate(self.keys(rows)) if self.contends(rows[n])}
        least = min(keys.values(), default=inf)
        return {number for number, key in keys.items() if key == least < inf}


@dataclass(frozen=True)
class Table:
    """A row that has `entries`, which are labels, follows the page's selection."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 1
    page_only: bool = False
    columns: Sequence[Column] = ()
    keys: Sequence[list[float] | None] = ()  # by column
    best_rows: Sequence[set[int]] = ()  # by column
    entries: Sequence[Sequence[str]] = ()  # by row

    @classmethod
    def of(
        cls,
        title: str,
        columns: Sequence[Column],
        rows: Iterable[Mapping[str, Any]],
        note: str = "",
        page_only: bool = False,
    ) -> Table:
        """The columns of text come first. A row is about its `entries`, or else its `label`."""
        rows = list(rows)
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
            [row.get("entries", [row["label"]] if "label" in row else []) for row in rows],
        )

    def is_best(self, row: int, column: int) -> bool:
        return row in self.best_rows[column]

    def text(self) -> str:
        body = table(self.header, self.rows, self.text_columns)
        return "\n".join(filter(None, [self.title, body, self.note])) if self.rows else ""
