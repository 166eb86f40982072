"""One file, or what stands for one in memory, as a source of rows."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from detmpi.data.messages import file_error, opening
from detmpi.data.options import ReadOptions, is_frame
from detmpi.data.readers import arrays, formats, libsvm, prepared
from detmpi.data.rows import RowsInMemory, Source
from detmpi.data.table_layout import TableLayout


def read(path: Path, options: ReadOptions, like: TableLayout | None) -> Source:
    """A table that belongs with an earlier one gets its columns' roles from `like`."""
    with opening(path):
        if prepared.is_prepared(path):
            stored = prepared.PreparedRows(path)
            return Source.of(stored.name, path, "prepared", stored.sha256, stored, options.features)
        kind = options.format or formats.identify(path)
        warnings: list[str] = []
        if kind == "libsvm":
            rows = libsvm.read(path, options.features, options.index_base)
        elif kind == "npz":
            rows = arrays.read_npz(path)
        else:
            rows, warnings = _read_table(path, kind, options, like)
    source = Source.of(path.name, path, kind, sha256(path), rows, options.features)
    return replace(source, warnings=warnings)


def sha256(path: Path) -> str:
    """The file's SHA-256. A prepared file gives that of the data it was made from."""
    with opening(path), path.open("rb") as file:
        if prepared.is_prepared(path):
            return prepared.PreparedRows(path).sha256
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_given(contents: Any, name: str, options: ReadOptions, like: TableLayout | None) -> Source:
    """Read a pair (X, y), or a data frame that holds its labels."""
    path, kind = Path(name), "frame"
    warnings: list[str] = []
    if is_frame(contents) or is_frame(contents[0]):
        rows, warnings = _read_frame(path, contents, options, like)
    else:
        rows, kind = arrays.from_pair(path, *contents), "array"
    source = Source.of(name, path, kind, arrays.content_sha256(rows), rows, options.features)
    return replace(source, warnings=warnings)


def _read_table(
    path: Path, kind: str, options: ReadOptions, like: TableLayout | None
) -> tuple[RowsInMemory, list[str]]:
    from detmpi.data.tables import delimited, frames, roles  # these import pandas

    if kind == "csv":
        return roles.rows(delimited.DelimitedTable(path, options), options, like)
    return roles.rows((frames.parquet if kind == "parquet" else frames.arff)(path), options, like)


def _read_frame(
    path: Path, contents: Any, options: ReadOptions, like: TableLayout | None
) -> tuple[RowsInMemory, list[str]]:
    from detmpi.data.tables import frames, roles

    if is_frame(contents):
        return roles.rows(frames.FrameTable(path, contents), options, like)
    frame, labels = contents
    try:
        labels = arrays.label_vector(labels, len(frame))
    except ValueError as error:
        raise file_error(path, str(error)) from None
    like = like if like and like.names else None
    table = frames.with_labels(path, frame, labels, like.name(like.label) if like else None)
    if options.label_column not in (None, table.names[-1]) and like is None:
        raise file_error(path, "y holds the labels, so there is no --label-column to choose")
    return roles.rows(table, replace(options, label_column=table.names[-1]), like)
