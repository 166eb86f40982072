"""From a name or path to a data set."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from detmpi.data import cifar, formats, known, libsvm, npz, prepared, synthetic, text
from detmpi.data.reading import Reading
from detmpi.data.rows import Rows, RowsInMemory
from detmpi.data.source import Source
from detmpi.data.tables import cells, roles
from detmpi.data.tables.base import Table
from detmpi.data.tables.delimited import Delimited
from detmpi.data.tables.layout import Layout


def read(data: str, **reading: Any) -> Source:
    """Every row as the file has it. The width is settled here, once for the whole file."""
    return read_with_test(data, None, Reading(**reading))


def read_with_test(data: str, test_data: str | None, reading: Reading) -> Source:
    source = _read(data, reading, None)
    if test_data is not None:
        test = _read(test_data, replace(reading, features=None), source.rows.layout)
        source = replace(source, test=test)
    reading.refuse_unused(source.name, source.format, (source.test or source).format)
    return source


def _read(data: str, reading: Reading, like: Layout | None) -> Source:
    if count := synthetic.requested_rows(data):
        matrix, labels = synthetic.generate(count)
        digest = hashlib.sha256(matrix.indices.tobytes() + labels.tobytes()).hexdigest()
        rows = RowsInMemory(matrix, labels)
        return _source(data, Path("synthetic"), "synthetic", digest, rows, reading)
    try:
        path = known.locate(data)
        if cifar.is_cifar(path):
            images, test = cifar.read(path)
            source = _source("cifar10", path, "CIFAR-10", images.sha256, images, reading)
            held_out = replace(source, sha256=test.sha256, rows=test) if test else None
            return replace(source, test=held_out)
        source = read_file(path, reading, like)
    except OSError as error:
        raise text.at(Path(error.filename or data), 0, error.strerror or str(error)) from None
    if data in known.KNOWN and source.format != "prepared":
        width = reading.features or max(known.KNOWN[data].features, source.width)
        return replace(source, name=data, width=width)
    return source


def read_file(path: Path, reading: Reading, like: Layout | None) -> Source:
    """A table that belongs with an earlier one gets its columns' roles from `like`."""
    if prepared.is_prepared(path):
        stored = prepared.PreparedRows(path)
        return _source(stored.name, path, "prepared", stored.sha256, stored, reading)
    kind = reading.format or formats.identify(path)
    warnings: list[str] = []
    if kind == "libsvm":
        rows = libsvm.read(path, reading.features, reading.index_base)
    elif kind == "npz":
        rows = npz.read(path)
    else:
        rows, warnings = _table_rows(_open_table(path, kind, reading), reading, like)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return replace(_source(path.name, path, kind, digest, rows, reading), warnings=warnings)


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
    if rows.classes.dtype.kind == "U":
        gaps = map(text.quoted, filter(cells.is_gap, rows.classes.tolist()))
        warnings += [f"the label {gap} counts as a class, not as a missing value" for gap in gaps]
    return rows, [f"{table.path.name}: {warning}" for warning in warnings]


def _source(name: str, path: Path, kind: str, sha256: str, rows: Rows, reading: Reading) -> Source:
    width = reading.features or rows.shape[1]
    if width < rows.shape[1]:
        raise text.at(path, 0, f"it has {rows.shape[1]:,} columns, past --features {width}")
    return Source(text.storable(name), path, kind, sha256, rows, width)
