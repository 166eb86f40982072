"""Whether two results, or a result and a job, are of the same data."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

# The facts that decide which values a test set has, once its file and the training set are alike.
_OF_TEST_DATA = {
    "index_base",
    "label_column",
    "header_line",
    "left_out_lines",
    "delimiter",
    "thousands_columns",
    "missing",
}


class _LabelColumn(str):
    """Equal to another spelling of the same column.

    Results store its number and its name. Those of the first release have only --label-column,
    which may be either, and took column 1 without it.
    """

    name: str | None
    is_stored: bool

    @classmethod
    def of(cls, facts: Mapping[str, Any], config: Mapping[str, Any]) -> _LabelColumn:
        column = cls(facts.get("label_column") or config.get("label_column") or 1)
        column.name = facts.get("label_name", config.get("label_column"))
        column.is_stored = "label_column" in facts
        return column

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _LabelColumn) or (self.is_stored and other.is_stored):
            return str(self) == str(other)
        same_name = self.name and other.name and self.name.casefold() == other.name.casefold()
        return bool(same_name) or str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return 0

    def described(self) -> str:
        return f"column {self}" + (f" {self.name!r}" if self.name not in (None, str(self)) else "")


def identity(facts: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """What two results share if they trained on the same rows, columns and labels.

    `facts` are a result's /data, and `config` its stored options.
    """
    return {
        "sha256": facts.get("sha256"),
        "label column": _LabelColumn.of(facts, config),
        "columns left out": ", ".join(json.loads(facts.get("left_out_columns", "{}"))) or "none",
        "one-hot columns": ", ".join(json.loads(facts.get("one_hot_columns", "{}"))) or "none",
        "columns with thousands separators": facts.get("thousands_columns", "[]"),
        "missing values": facts.get("missing") or "none",
        "rows": facts["shape"][0],
        "features": facts["shape"][1],
        "nonzeros": facts.get("nonzeros"),
        "first index": facts.get("index_base", 0),
        "labels": facts.get("label_mapping"),
        "scale": facts.get("scale", "none"),
    }


def differences(
    facts: Mapping[str, Any], stored: Mapping[str, Any], stored_config: Mapping[str, Any]
) -> list[str]:
    """How today's data, with these `facts`, differs from a stored result's. Empty if alike."""
    found = [
        f"{option} differs ({name} {stored.get(name)}, now {facts.get(name)})"
        for name, option in (("sha256", "--data"), ("test_sha256", "--test-data"))
        if stored.get(name) != facts.get(name)
    ]
    if found:
        return found
    test_before, test_now = (json.loads(f.get("test_reading", "{}")) for f in (stored, facts))
    if test_now.get("respelled") != test_before.get("respelled"):
        found.append("some categories of --test-data were matched otherwise")
    if any(test_now.get(name) != test_before[name] for name in test_before.keys() & _OF_TEST_DATA):
        found.append(f"--test-data was read as {stored['test_reading']}")
    if stored.get("delimiter") not in (None, facts.get("delimiter")):
        found.append(f"--delimiter was {stored['delimiter']!r}")
    if "encoding" not in stored and facts.get("encoding") == "cp1252" and one_hot_columns(facts):
        found.append("its categories were not read as cp1252, which may order them otherwise")
    before, now = identity(stored, stored_config), identity(facts, stored_config)
    was, label = before["label column"], now["label column"]
    if was != label:  # all else then differs too
        return [
            f"the label was {was.described()} and is now {label.described()}; "
            f"--label-column {shlex.quote(was)} keeps it"
        ]
    if before["one-hot columns"] not in ("none", now["one-hot columns"]):
        columns = shlex.join(one_hot_columns(stored))
        return [f"other columns were one-hot; --one-hot {columns} keeps them"]
    found += [
        f"the data's {name}: {_brief(before[name])} then, {_brief(now[name])} now"
        for name in now
        if before[name] != now[name]
    ]
    if found and "encoding" in facts and "encoding" not in stored:
        found.append("if you changed no option, the table was misread then: run the job anew")
    return found


def one_hot_columns(facts: Mapping[str, Any]) -> list[str]:
    return [column_option(*both) for both in json.loads(facts.get("one_hot_columns", "{}")).items()]


def column_option(number: str, name: str) -> str:
    """A number may be another column's name. Names that were not UTF-8 are stored garbled."""
    return name if name not in ("", "text") and "\\x" not in name else number


def _brief(value: object) -> str:
    return textwrap.shorten(str(value), 80, placeholder=" ...")
