"""One file, or what stands for one in memory, as a source of rows."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from detmpi.data import formats, given, libsvm, memory, npz, prepared, text
from detmpi.data.reading import Reading
from detmpi.data.rows import RowsInMemory
from detmpi.data.source import Source
from detmpi.data.tables import roles
from detmpi.data.tables.base import Table
from detmpi.data.tables.delimited import Delimited
from detmpi.data.tables.layout import Layout


def read(path: Path, reading: Reading, like: Layout | None) -> Source:
    """A table that belongs with an earlier one gets its columns' roles from `like`."""
    with text.opening(path):
        if prepared.is_prepared(path):
            stored = prepared.PreparedRows(path)
            return Source.of(stored.name, path, "prepared", stored.sha256, stored, reading.features)
        kind = reading.format or formats.identify(path)
        warnings: list[str] = []
        if kind == "libsvm":
            rows = libsvm.read(path, reading.features, reading.index_base)
        elif kind == "npz":
            rows = npz.read(path)
        else:
            rows, warnings = _table_rows(_open_table(path, kind, reading), reading, like)
    source = Source.of(path.name, path, kind, sha256(path), rows, reading.features)
    return replace(source, warnings=warnings)


def sha256(path: Path) -> str:
    """The file's SHA-256. A prepared file gives that of the data it was made from."""
    with text.opening(path), path.open("rb") as file:
        if prepared.is_prepared(path):
            return prepared.PreparedRows(path).sha256
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_given(contents: Any, name: str, reading: Reading, like: Layout | None) -> Source:
    """Read a pair (X, y), or a data frame that holds its labels."""
    path, kind = Path(name), "frame"
    warnings: list[str] = []
    if given.is_frame(contents):
        from detmpi.data.tables.frames import Frame

        rows, warnings = _table_rows(Frame(path, contents), reading, like)
    elif given.is_frame(contents[0]):
        from detmpi.data.tables.frames import with_labels

        if reading.label_column is not None and like is None:
            raise text.at(path, 0, "y holds the labels, so there is no --label-column to choose")
        like = like if like and like.names else None
        table = with_labels(path, contents[0], contents[1], like.name(like.label) if like else None)
        rows, warnings = _table_rows(table, replace(reading, label_column=table.names[-1]), like)
    else:
        rows, kind = memory.rows(path, *contents), "array"
    source = Source.of(name, path, kind, memory.sha256(rows), rows, reading.features)
    return replace(source, warnings=warnings)


def _open_table(path: Path, kind: str, reading: Reading) -> Table:
    if kind == "csv":
        return Delimited(path, reading.header)
    from detmpi.data.tables import frames  # imports pandas

    return frames.parquet(path) if kind == "parquet" else frames.arff(path)


def _table_rows(
    table: Table, reading: Reading, like: Layout | None
) -> tuple[RowsInMemory, list[str]]:
    layout, warnings = roles.follow(table, like) if like else roles.choose(table, reading)
    rows = table.rows(layout)
    return rows, [f"{table.path.name}: {warning}" for warning in [*warnings, *table.warnings]]
