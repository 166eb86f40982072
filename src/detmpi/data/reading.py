"""How a file is to be read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from detmpi.core.errors import InputError
from detmpi.core.options import flag
from detmpi.data.partition import client_column

_COLUMNS = ("label_column", "drop_column", "one_hot", "missing", "decimal")
# Each format, and the options that only some formats take.
FORMATS = {
    "libsvm": ("index_base",),
    "csv": (*_COLUMNS, "header", "delimiter"),
    "npz": (),
    "parquet": _COLUMNS,
    "arff": _COLUMNS,
}
_TAKEN = FORMATS | {"frame": _COLUMNS}
NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Reading:
    """The options of these names, as Config keeps them."""

    features: int | None = None
    format: str | None = None
    index_base: int | None = None
    header: str | None = None
    label_column: str | None = None
    drop_column: Sequence[str] | None = None
    one_hot: Sequence[str] | None = None
    missing: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    client_column: str | None = None  # from --partition
    is_test: bool = False

    @property
    def separator(self) -> str | None:
        return NAMED_DELIMITERS.get(self.delimiter or "", self.delimiter)

    @classmethod
    def of(cls, config: Any) -> Reading:
        columns = list(dict.fromkeys(filter(None, map(client_column, config.partition))))
        if len(columns) > 1:
            raise InputError("--partition takes one column:NAME, since it decides the features too")
        options = {name: getattr(config, name) for name in OPTIONS}
        return cls(**options, client_column=columns[0] if columns else None)

    def refuse_unused(self, name: str, *formats: str) -> None:
        """`formats` are those of the data called `name` and of its test data."""
        used = {option for kind in formats for option in _TAKEN.get(kind, ())}
        for option in dict.fromkeys(option for taken in FORMATS.values() for option in taken):
            if getattr(self, option) is not None and option not in used:
                takers = [kind for kind, taken in FORMATS.items() if option in taken]
                frames = " and data frames" * (option in _COLUMNS)
                advice = "; give it to `detmpi data prepare`" * (formats[0] == "prepared")
                raise InputError(
                    f"{flag(option)} is for {' or '.join(takers)} files{frames}, and {name} is "
                    f"read as {formats[0]} data{advice}"
                )


OPTIONS = [
    entry.name for entry in fields(Reading) if entry.name not in ("client_column", "is_test")
]
