"""A binary copy of a data set, from which each rank reads only its own rows.

docs/data.md has the layout.
"""

import json
import zlib
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Array, Floats
from detmpi.data.messages import LARGEST_VALUE, file_error
from detmpi.data.rows import Rows, RowsInMemory, compact_csr
from detmpi.data.table_layout import Parsing, TableLayout

MAGIC = b"detmpi data\0"
VERSION = 2  # 1 had no checksums
_TYPES = {"pointers": "<i8", "peaks": "<f8", "values": "<f8", "indices": "<i4", "codes": "<i4"}
_BLOCK = 2**11  # entries of an array that share a checksum; part of the format
_WINDOW = 2**13  # rows or entries of the file that are read at a time


def is_prepared(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(MAGIC) + 4)
    # Text has no zero byte; the header's length has.
    return start.startswith(MAGIC) or (path.suffix == ".detmpi" and b"\0" in start)


def write(file: BinaryIO, rows: RowsInMemory, width: int, name: str, sha256: str) -> None:
    layout = asdict(rows.layout) if rows.layout else {}
    header = {
        "version": VERSION,
        "name": name,
        "sha256": sha256,
        "shape": [rows.shape[0], width],
        "nonzeros": rows.nonzeros,
        "index_base": rows.index_base,
        "column_names": rows.column_names,
        "classes": rows.classes.tolist(),
        "class_sizes": rows.class_sizes.tolist(),
        "parsing": layout.pop("parsing", {}),  # beside the layout, as the format has it
        "layout": layout or None,
    }
    encoded = json.dumps(header).encode()
    header_crc = zlib.crc32(encoded)
    file.write(
        MAGIC + len(encoded).to_bytes(4, "little") + encoded + header_crc.to_bytes(4, "little")
    )
    peaks, matrix = np.pad(rows.peaks(), (0, width - rows.shape[1])), rows.matrix
    arrays = matrix.indptr, peaks, matrix.data, matrix.indices, rows.codes(slice(None))
    for values, dtype in zip(arrays, _TYPES.values(), strict=True):
        stored = np.ascontiguousarray(values, dtype)
        file.write(stored.data)
        file.write(_checksums(stored, header_crc).data)


def _checksums(items: Array, header_crc: int) -> Array:
    """Each block's CRC-32, seeded with the header's so that another file's blocks fail too."""
    blocks = (items[start : start + _BLOCK] for start in range(0, len(items), _BLOCK))
    return np.array([zlib.crc32(block.data, header_crc) for block in blocks], "<u4")


def _blocks(items: int) -> int:
    return -(-items // _BLOCK)


class PreparedRows(Rows):
    """Holds only the header, so it is cheap to send to another rank."""

    is_portable = True

    def __init__(self, path: Path) -> None:
        self.path, size = path.resolve(), path.stat().st_size
        with path.open("rb") as file:
            magic, length = file.read(len(MAGIC)), int.from_bytes(file.read(4), "little")
            encoded = file.read(min(length, size))
            header_crc = int.from_bytes(file.read(4), "little")
        self._header_crc = header_crc if header_crc == zlib.crc32(encoded) else None
        # Without a checksum that fits, the file is of version 1, or else damaged.
        try:
            header = json.loads(encoded)
            is_newer = self._header_crc is not None and header["version"] > VERSION
            is_sound = is_newer or (
                magic == MAGIC
                and header["version"] == (1 if self._header_crc is None else VERSION)
                and self._load_header(header)
                and self._locate_arrays(len(MAGIC) + 4 + length) == size
            )
        except (ValueError, LookupError, TypeError, OverflowError):
            is_sound = False
        if not is_sound:
            raise self._damaged()
        if is_newer:
            raise file_error(path, f"format {header['version']} needs a newer detmpi")

    def _load_header(self, header: dict[str, Any]) -> bool:
        """Take over the header's fields, and tell if they are consistent: format 1 has no CRC."""
        self.name, self.sha256 = str(header["name"]), str(header["sha256"])
        count, width = self.shape = tuple(header["shape"])
        self.nonzeros, self.index_base = header["nonzeros"], header["index_base"]
        self.column_names = tuple(map(str, header["column_names"]))
        self.classes = np.array(header["classes"])
        self.class_sizes = np.array(header["class_sizes"], np.int64)
        self.first_lines = np.zeros_like(self.class_sizes)
        if header.get("layout"):
            self.layout = TableLayout(
                **header["layout"], parsing=Parsing(**header.get("parsing", {}))
            )
        return (
            all(type(number) is int for number in (count, width, self.nonzeros))
            and min(count, width, self.nonzeros + 1) > 0
            and self.index_base in (None, 0, 1)
            and self.classes.dtype.kind in "fU"
            and np.array_equal(self.classes, np.unique(self.classes))
            and self.classes.shape == self.class_sizes.shape
            and self.class_sizes.sum() == count
        )

    def _locate_arrays(self, offset: int) -> int:
        """Find the arrays behind a header that ends here. Returns the size of the whole file."""
        count, width = self.shape
        checksum_bytes = 0 if self._header_crc is None else 4
        lengths = count + 1, width, self.nonzeros, self.nonzeros, count
        offset += checksum_bytes
        self._places: dict[str, tuple[int, int]] = {}
        for (name, dtype), length in zip(_TYPES.items(), lengths, strict=True):
            self._places[name] = offset, length
            offset += length * np.dtype(dtype).itemsize + _blocks(length) * checksum_bytes
        return offset

    def _damaged(self) -> Exception:
        return file_error(self.path, "the prepared file is truncated or damaged; prepare it again")

    def _read(self, name: str, start: int, stop: int) -> Array:
        """Reads the whole blocks that hold these items, to check them."""
        (offset, length), dtype = self._places[name], np.dtype(_TYPES[name])
        blocks = range(int(start) // _BLOCK, _blocks(int(stop)))
        first, end = blocks.start * _BLOCK, min(blocks.stop * _BLOCK, length)
        try:
            with self.path.open("rb") as file:
                file.seek(offset + first * dtype.itemsize)
                items = np.fromfile(file, dtype, end - first)
                file.seek(offset + length * dtype.itemsize + 4 * blocks.start)
                checksums = file.read(4 * len(blocks))
        except OSError as error:
            cause = f"{error.strerror}; every node must see a prepared file"
            raise file_error(self.path, cause) from None
        if len(items) != end - first or (
            self._header_crc is not None
            and checksums != _checksums(items, self._header_crc).tobytes()
        ):
            raise self._damaged()
        return items[start - first : stop - first]

    def _items(self, name: str, places: Array) -> Array:
        """An array's items at `places`, which must lie close together: their range is read."""
        first = places.min()
        return self._read(name, first, places.max() + 1)[places - first]

    def _pick(self, name: str, rows: Array) -> Array:
        picked = np.empty(len(rows), _TYPES[name])
        for window in _windows(rows):
            picked[window] = self._items(name, rows[window])
        return picked

    def take(self, rows: Array) -> csr_array:
        starts = self._pick("pointers", rows)
        stops = self._pick("pointers", rows + 1)
        if starts.min() < 0 or np.any(stops < starts) or stops.max() > self.nonzeros:
            raise self._damaged()
        lengths = stops - starts
        pointers = np.concatenate([[0], np.cumsum(lengths)])
        values, indices = np.empty(pointers[-1]), np.empty(pointers[-1], np.int32)
        for window in _windows(starts):
            # Each entry's place within its row, and from that its places in the file and here.
            places = np.arange(lengths[window].sum())
            places -= np.repeat(np.cumsum(lengths[window]) - lengths[window], lengths[window])
            source = np.repeat(starts[window], lengths[window]) + places
            target = np.repeat(pointers[window], lengths[window]) + places
            if len(source):
                values[target] = self._items("values", source)
                indices[target] = self._items("indices", source)
        # The compiled kernel trusts its indices.
        if len(values) and not (
            0 <= indices.min() <= indices.max() < self.shape[1]
            and -LARGEST_VALUE <= values.min() <= values.max() <= LARGEST_VALUE
        ):
            raise self._damaged()
        return compact_csr(values, indices, pointers, self.shape[1])

    def codes(self, rows: Array | slice) -> Array:
        codes = (
            self._read("codes", 0, self.shape[0])[rows]
            if isinstance(rows, slice)
            else self._pick("codes", rows)
        )
        if not 0 <= codes.min() <= codes.max() < len(self.classes):
            raise self._damaged()
        return codes

    def peaks(self) -> Floats:
        peaks = self._read("peaks", 0, self.shape[1])
        if not 0 <= peaks.min() <= peaks.max() <= LARGEST_VALUE:
            raise self._damaged()
        return peaks


def _windows(positions: Array) -> list[Array]:
    """The places in `positions`, grouped by the stretch of the file that they point into."""
    order = np.argsort(positions, kind="stable")
    stretches = np.arange(0, positions.max() + 2 * _WINDOW, _WINDOW)
    bounds = np.unique(np.searchsorted(positions, stretches, sorter=order))
    return [order[start:stop] for start, stop in pairwise(bounds)]
