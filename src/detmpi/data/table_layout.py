"""How a table was read. Every job prints it, and results and prepared files store it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from detmpi.data.messages import listed, quoted, storable


class Role(StrEnum):
    """What a column is for."""

    LABEL = "label"
    NUMBER = "number"
    CATEGORY = "category"
    CLIENT = "client"
    ROW_NAMES = "row names"
    DROPPED = "dropped"
    EMPTY = "empty"


def column(names: Sequence[str], j: int) -> str:
    """As messages call it."""
    return f"column {j + 1}" + (f" {quoted(names[j])}" if names and names[j] else "")


@dataclass(frozen=True)
class Parsing:
    """How the cells became values."""

    encoding: str = ""  # like the delimiter, empty unless the table is delimited text
    delimiter: str = ""
    decimal: str = ""  # the mark, if it was given or the table proves one
    thousands: Sequence[str] = ()  # the columns whose numbers have separators between thousands
    missing: str = ""  # drop or mean, if any value was missing
    rows_dropped: int = 0
    values_filled: int = 0

    def joined(self, other: Parsing) -> Parsing:
        """Of this file and the next of a folder."""
        return replace(
            self,
            thousands=list(dict.fromkeys([*self.thousands, *other.thousands])),
            missing=self.missing or other.missing,
            rows_dropped=self.rows_dropped + other.rows_dropped,
            values_filled=self.values_filled + other.values_filled,
        )


@dataclass(frozen=True)
class TableLayout:
    roles: Sequence[str]  # of each column in the file
    names: Sequence[str]  # empty if it has none
    header_line: int  # 0 if there is no header, or the format has no lines
    skipped_lines: Sequence[int]  # titles, units, totals and notes
    parsing: Parsing = Parsing()

    def having(self, *roles: Role) -> list[int]:
        return [j for j, role in enumerate(self.roles) if role in roles]

    @property
    def label(self) -> int:
        return self.roles.index(Role.LABEL)

    def name(self, j: int) -> str:
        return self.names[j] if self.names else str(j + 1)

    def __str__(self) -> str:
        def columns(role: Role, remark: str = "") -> list[str]:
            return [column(self.names, j) + remark for j in self.having(role)]

        parsing = self.parsing
        left_out = [f"{parsing.rows_dropped:,} incomplete rows"] if parsing.rows_dropped else []
        left_out += [f"line {number}" for number in self.skipped_lines]
        left_out += columns(Role.ROW_NAMES, " (row numbers or names)") + columns(Role.DROPPED)
        header = "" if self.names else "none"  # a data frame has names, but no lines
        if self.header_line:
            header = f"line {self.header_line}"
        parts = {
            "label": column(self.names, self.label),
            "header": header,
            "encoding": parsing.encoding.removeprefix("utf-8"),
            "clients": listed(columns(Role.CLIENT)),
            "one-hot": listed(columns(Role.CATEGORY)),
            "left out": listed(left_out + columns(Role.EMPTY, " (empty)")) or "nothing",
            "filled with the mean": parsing.values_filled and f"{parsing.values_filled:,} values",
            "in thousands": listed(list(map(quoted, parsing.thousands))),
        }
        return "; ".join(f"{what}: {said}" for what, said in parts.items() if said)

    def facts(self) -> dict[str, Any]:
        """Columns are numbered from 1, as in the options."""

        def named(*roles: Role) -> str:
            return json.dumps({j + 1: self.name(j) for j in self.having(*roles)})

        parsing = self.parsing
        return {
            "label_column": self.label + 1,
            "label_name": storable(self.name(self.label)),
            "header_line": self.header_line,
            "left_out_lines": json.dumps(list(self.skipped_lines)),
            "left_out_columns": named(Role.ROW_NAMES, Role.DROPPED, Role.CLIENT, Role.EMPTY),
            "one_hot_columns": named(Role.CATEGORY),
            "encoding": parsing.encoding,
            "delimiter": parsing.delimiter,
            "decimal": parsing.decimal,
            "thousands_columns": json.dumps(list(parsing.thousands)),
            "missing": parsing.missing,
            "rows_dropped": parsing.rows_dropped,
            "values_filled": parsing.values_filled,
        }


def one_hot_columns(facts: Mapping[str, Any]) -> list[str]:
    """The value of --one-hot that gives the one-hot columns of these `TableLayout.facts`."""
    return [column_option(*both) for both in json.loads(facts.get("one_hot_columns", "{}")).items()]


def column_option(number: str, name: str) -> str:
    """How an option names a column: by name if it can, since a number may be another's name."""
    is_garbled = "\\x" in name  # it was not UTF-8
    return number if is_garbled or name in ("", "text") else name
