"""How a table was read. Every run says it, and results and prepared files store it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from detmpi.data import text


class Role(StrEnum):
    LABEL = "label"
    NUMBER = "number"
    CATEGORY = "category"
    CLIENT = "client"
    ROW_NAMES = "row names"
    DROPPED = "dropped"


def column(names: Sequence[str], j: int) -> str:
    return f"column {j + 1}" + (f" {text.quoted(names[j])}" if names and names[j] else "")


@dataclass(frozen=True)
class Layout:
    roles: Sequence[str]  # of each column in the file
    names: Sequence[str]  # empty if it has none
    header_line: int  # 0 if there is no header, or the format has no lines
    skipped_lines: Sequence[int]  # titles and units

    def having(self, *roles: Role) -> list[int]:
        return [j for j, role in enumerate(self.roles) if role in roles]

    @property
    def label(self) -> int:
        return self.roles.index(Role.LABEL)

    def name(self, j: int) -> str:
        return self.names[j] if self.names else str(j + 1)

    def __str__(self) -> str:
        def listed(role: Role, remark: str = "") -> list[str]:
            return [column(self.names, j) + remark for j in self.having(role)]

        left_out = [f"line {number}" for number in self.skipped_lines]
        left_out += listed(Role.ROW_NAMES, " (row numbers or names)") + listed(Role.DROPPED)
        header = f"line {self.header_line}" if self.header_line else "none" * (not self.names)
        parts = {
            "label": column(self.names, self.label),
            "header": header,
            "clients": text.listed(listed(Role.CLIENT)),
            "one-hot": text.listed(listed(Role.CATEGORY)),
            "left out": text.listed(left_out) or "nothing",
        }
        return "; ".join(f"{what}: {said}" for what, said in parts.items() if said)

    def facts(self) -> dict[str, Any]:
        """Columns are numbered from 1, as in the options."""

        def named(*roles: Role) -> str:
            return json.dumps({j + 1: self.name(j) for j in self.having(*roles)})

        return {
            "label_column": self.label + 1,
            "label_name": text.storable(self.name(self.label)),
            "header_line": self.header_line,
            "left_out_lines": json.dumps(list(self.skipped_lines)),
            "left_out_columns": named(Role.ROW_NAMES, Role.DROPPED, Role.CLIENT),
            "one_hot_columns": named(Role.CATEGORY),
        }
