"""One file, or what stands for one in memory, as a source of rows."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from detmpi.data import given, text
from detmpi.data.readers import arrays as memory
from detmpi.data.readers import formats, libsvm, npz, prepared
from detmpi.data.reading import Reading
from detmpi.data.rows import RowsInMemory
from detmpi.data.source import Source
from detmpi.data.table_layout import Layout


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
            rows, warnings = _read_table(path, kind, reading, like)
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
    if given.is_frame(contents) or given.is_frame(contents[0]):
        rows, warnings = _read_frame(path, contents, reading, like)
    else:
        rows, kind = memory.rows(path, *contents), "array"
    source = Source.of(name, path, kind, memory.sha256(rows), rows, reading.features)
    return replace(source, warnings=warnings)


def _read_table(
    path: Path, kind: str, reading: Reading, like: Layout | None
) -> tuple[RowsInMemory, list[str]]:
    from detmpi.data.tables import delimited, frames, roles  # these import pandas

    if kind == "csv":
        return roles.rows(delimited.Delimited(path, reading), reading, like)
    return roles.rows((frames.parquet if kind == "parquet" else frames.arff)(path), reading, like)


def _read_frame(
    path: Path, contents: Any, reading: Reading, like: Layout | None
) -> tuple[RowsInMemory, list[str]]:
    from detmpi.data.tables import frames, roles

    if given.is_frame(contents):
        return roles.rows(frames.Frame(path, contents), reading, like)
    like = like if like and like.names else None
    table = frames.with_labels(
        path, contents[0], contents[1], like.name(like.label) if like else None
    )
    if reading.label_column not in (None, table.names[-1]) and like is None:
        raise text.at(path, 0, "y holds the labels, so there is no --label-column to choose")
    return roles.rows(table, replace(reading, label_column=table.names[-1]), like)
