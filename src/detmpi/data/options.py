"""The options that say which data is read, how, and which client gets which rows."""

from __future__ import annotations

import json
import os
import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from detmpi.core.errors import InputError
from detmpi.core.options import Affects, Label, Option, between, option
from detmpi.data.given import Given, is_frame
from detmpi.data.partition import is_partition
from detmpi.data.reading import FORMATS, NAMED_DELIMITERS
from detmpi.data.sizes import MOST_FEATURES

# A name, a path, the pair (X, y), or a data frame: a type that only pandas could spell.
DataLike = str | os.PathLike[str] | tuple[Any, Any] | Any
_HEADER = re.compile("yes|none|[1-9][0-9]*")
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


def _is_delimiter(given: str) -> bool:
    return given in NAMED_DELIMITERS or bool(re.fullmatch(r'[^0-9"\0\n\r\x80-\U0010ffff]', given))


class _Data(Option):
    def clean(self, given: Any) -> Any:
        if isinstance(given, Given):
            return given
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        if is_frame(given) or (is_pair and not isinstance(given[0], str | os.PathLike)):
            return Given.of(given)
        if hasattr(given, "shape"):
            raise InputError("takes a matrix together with its labels, as the pair (X, y)")
        return super().clean(given)


class _Header(Option):
    def clean(self, given: Any) -> Any:
        spellings = {"true": "yes", "false": "none", "no": "none", "none": "none"}
        return super().clean(spellings.get(str(given).lower(), given))


class _OneHot(Option):
    def clean(self, given: Any) -> Any:
        is_alone = given is True or (isinstance(given, list) and not given)
        return None if given is False else super().clean(self.alone if is_alone else given)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    # fmt: off
    data: DataLike = option(
        "synthetic", str, Affects.SOURCE,
        "a file, a folder with a file for each client, or a known name looked up in $DETMPI_DATA, "
        "then in the cache", "NAME|PATH",
        declared_as=_Data)
    features: int | None = option(
        None, int, Affects.DATA,
        "pad to D columns (default: the highest index, or a known name's width)", "D",
        valid=between(1, MOST_FEATURES))
    positive: str | float | Sequence[str | float] | None = option(
        None, Label, Affects.DATA, "labels of the positive class (default: the larger of two)",
        "LABEL", many=True)
    format: str | None = option(
        None, str, Affects.DATA, "the file's format (default: by its name and content)",
        choices=tuple(FORMATS))
    index_base: int | None = option(
        None, int, Affects.DATA, "a LIBSVM file's first index (default: 0 if it has one, else 1)",
        "0|1", valid=between(0, 1))
    header: bool | int | str | None = option(
        None, Label, Affects.DATA,
        "the table has a header, on this line if one is given; or none (default: by its content)",
        "LINE|none", declared_as=_Header, alone="yes",
        valid=(_HEADER.fullmatch, "yes, none or a line from 1"))
    label_column: str | int | None = option(
        None, Label, Affects.DATA,
        "a table's labels, by name, number from 1, or last (default: the first or last column, "
        "if it alone is headed label, target, class or y)", "COLUMN")
    drop_column: str | int | Sequence[str | int] | None = option(
        None, Label, Affects.DATA, "a table's columns to leave out, or none", "COLUMN", many=True)
    one_hot: bool | str | int | Sequence[str | int] | None = option(
        None, Label, Affects.DATA,
        "a table's columns of categories; text, or no value, stands for all that hold words "
        "or are declared as categories",
        "COLUMN", many=True, declared_as=_OneHot, alone="text")
    missing: str | None = option(
        None, str, Affects.DATA,
        "leave out a table's rows that lack a number, or fill in the training column's mean",
        choices=("drop", "mean"))
    delimiter: str | None = option(
        None, str, Affects.DATA,
        "what separates a table's columns: a character, tab or space (default: by its content)",
        "C", valid=(_is_delimiter, "one character such as ';', or tab or space"))
    decimal: str | None = option(
        None, str, Affects.DATA,
        "a table's decimal mark, '.' or ','; the other separates thousands (default: by its "
        "content)", "C", valid=((".", ",").__contains__, "'.' or ','"))
    scale: str = option(
        "none", str, Affects.DATA, "rows to length 1, or columns to a largest size of 1",
        choices=("none", "rows", "columns"))
    test_data: DataLike | None = option(
        None, str, Affects.SOURCE, "held-out rows on which accuracy is scored", "NAME|PATH",
        declared_as=_Data)
    clients: int | Sequence[int] | None = option(
        None, int, Affects.OBJECTIVE,
        "at least the number of ranks (default: one per rank, or those of the data)", "N",
        sweep=True, valid=between(1, 1_000_000))
    partition: str | Sequence[str] = option(
        "shuffle", str, Affects.OBJECTIVE,
        "shuffle, contiguous, dirichlet:ALPHA for label skew, or column:NAME for the clients that "
        "a table names; a folder always has files", sweep=True,
        valid=(is_partition, "shuffle, contiguous, column:NAME or dirichlet:ALPHA, ALPHA above 0"))
    # fmt: on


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
