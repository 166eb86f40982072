"""LIBSVM and svmlight files: `label [qid:n] index:value …`."""

import re
import warnings
from pathlib import Path
from typing import Annotated, NoReturn

import numpy as np

from detmpi.core.arrays import Array
from detmpi.data import text
from detmpi.data.messages import LARGEST_VALUE, MOST_FEATURES, file_error, quoted, value_fault
from detmpi.data.readers.decimals import byte, integer, is_digit, number
from detmpi.data.rows import RowsInMemory, compact_csr
from detmpi.jit.language import ArrayType, ByteVector, OutIntMatrix, OutIntVector, OutVector
from detmpi.jit.load import compiled

_PAIR = np.dtype([("index", np.int64), ("value", float)])
_COUNTS = re.compile(r"\d+( \d+){1,2}\s*")
_ZERO_BASED = b"# Column indices are zero-based"  # scikit-learn's words
_ODD_BLANK = re.compile(r"[^\S \n]")
_NEWLINE, _SPACE, _HASH, _COLON, _ZERO = b"\n #:0"
_QID = tuple(b"qid:")
_LABEL, _VALUE = range(2)  # the kinds of number
_ROWS, _HARD, _UNSORTED = range(3)  # what `_scan` counts
_SHORTEST_PAIR = len("1:1 ")
_MOST_RESERVED = 2**27  # pairs
OutIndices = Annotated[Array, ArrayType("i4", 1, writable=True)]


def read(path: Path, features: int | None = None, base: int | None = None) -> RowsInMemory:
    """Unless given, the index base is 0 if the file has an index 0 or says so, and else 1."""
    # Memory costs nothing until it is written, and NumPy gets a large block in huge pages, which
    # saves a third of the time. If need be the two grow in place, so as not to hold the data twice.
    room = min(path.stat().st_size // _SHORTEST_PAIR + 1, _MOST_RESERVED)
    columns, values = np.empty(room, np.int32), np.empty(room)
    parts, pairs, said_zero_based = [], 0, False
    for numbers, batch in text.batches(path):
        said_zero_based |= numbers.start == 1 and _ZERO_BASED in batch.split(b"\n", 10)[:10]
        if (room := pairs + len(batch) // _SHORTEST_PAIR) > len(values):
            _resize(room, columns, values)
        parsed = _parse(batch, len(numbers), columns[pairs:], values[pairs:])
        labels, ends, lines = parsed or _explain(path, numbers.start, batch.decode().split("\n"))
        if len(labels):
            parts.append((labels, pairs + ends, numbers.start + lines))
            pairs += ends[-1]
    if not parts:
        raise file_error(path, "the file is empty: it has no rows of data")
    if not pairs:
        raise file_error(path, "no row has a feature")

    _resize(pairs, columns, values)
    labels, ends, lines = map(np.concatenate, zip(*parts, strict=True))
    pointers = np.concatenate([[0], ends])
    del parts, ends
    if base is None:
        base = 0 if said_zero_based or columns.min() == 0 else 1
    columns -= base

    def refuse(entry: np.intp, fault: str) -> NoReturn:
        line = lines[int(np.searchsorted(pointers, entry, side="right")) - 1]
        raise file_error(path, f"index {columns[entry] + base} {fault}", line=line)

    if columns.min() < 0:
        refuse(columns.argmin(), "is below --index-base 1")
    if features is not None and columns.max() >= features:
        refuse(np.argmax(columns >= features), f"is past --features {features}")
    matrix = compact_csr(values, columns, pointers, int(columns.max()) + 1)
    return RowsInMemory(matrix, labels, lines, base)


def _resize(length: int, *vectors: Array) -> None:
    """In place, so no view of them may be used afterwards."""
    for vector in vectors:
        vector.resize(length, refcheck=False)


def _parse(batch: bytes, line_count: int, indices: Array, values: Array) -> list[Array] | None:
    """Write the pairs, sorted within rows. Give each row's label, end and line, or None."""
    content = batch if batch.isascii() else _ODD_BLANK.sub(" ", batch.decode()).encode()
    labels, lines = np.empty(line_count), np.empty(line_count, np.int64)
    pointers, counts = np.zeros(line_count + 1, np.int64), np.zeros(3, np.int64)
    hard = np.empty((line_count + len(content) // _SHORTEST_PAIR, 4), np.int64)
    outputs = labels, lines, pointers, indices, values, hard, counts
    if not compiled(_scan)(np.frombuffer(content, np.uint8), *outputs):
        return None
    rows, pairs = counts[_ROWS], pointers[counts[_ROWS]]
    for kind, place, start, stop in hard[: counts[_HARD]].tolist():
        if value_fault(value := float(content[start:stop])):
            return None
        (labels if kind == _LABEL else values)[place] = value
    if counts[_UNSORTED]:
        matrix = compact_csr(
            values[:pairs], indices[:pairs], pointers[: rows + 1], MOST_FEATURES + 1
        )
        matrix.sort_indices()
        if not matrix.has_canonical_format:  # an index is there twice
            return None
        indices[:pairs], values[:pairs] = matrix.indices, matrix.data
    return [labels[:rows], pointers[1 : rows + 1], lines[:rows]]


def _scan(
    content: ByteVector,
    labels: OutVector,
    lines: OutIntVector,
    pointers: OutIntVector,
    indices: OutIndices,
    values: OutVector,
    hard: OutIntMatrix,
    counts: OutIntVector,
) -> bool:
    """Whether the lines are well formed. If so, the arrays hold them as the rows of a CSR matrix.

    For a number that is hard to round or too large, `hard` gets its kind, its place, and its start
    and stop in `content`. `counts` gets how many rows, hard numbers and unsorted indices there are.
    """
    assert content[-1] == _NEWLINE  # it ends every loop
    assert len(labels) == len(lines) == len(pointers) - 1
    assert min(len(indices), len(values), len(hard) - len(lines)) >= len(content) // _SHORTEST_PAIR
    at = rows = pairs = unsorted = 0
    for line in range(len(lines)):
        assert at < len(content)
        at = _past_blanks(content, at)
        if not _ends_row(byte(content, at)):
            at = _store_number(content, at, labels, _LABEL, rows, hard, counts)
            if at < 0:
                return False
            at, previous = _past_qid(content, at), -1
            while not _ends_row(byte(content, at)):
                index, colon = integer(content, at)
                if colon == at or byte(content, colon) != _COLON or not 0 <= index <= MOST_FEATURES:
                    return False
                at = _store_number(content, colon + 1, values, _VALUE, pairs, hard, counts)
                if at < 0:
                    return False
                unsorted += index <= previous
                indices[pairs] = previous = index
                pairs += 1
            lines[rows], pointers[rows + 1] = line, pairs
            rows += 1
        while byte(content, at) != _NEWLINE:  # a comment
            at += 1
        at += 1
    counts[_ROWS], counts[_UNSORTED] = rows, unsorted
    return True


def _store_number(
    content: Array, start: int, out: Array, kind: int, place: int, hard: Array, counts: Array
) -> int:
    """Where the next token starts; -1 if the rest of this one is not a number."""
    if is_digit(byte(content, start)) and byte(content, start + 1) == _SPACE:
        out[place] = byte(content, start) - _ZERO  # most values are a lone 1
        return _past_blanks(content, start + 2)
    value, stop = number(content, start)
    following = _past_blanks(content, stop)
    if stop == start or (following == stop and not _ends_row(byte(content, stop))):
        return -1
    out[place] = value
    if not abs(value) <= LARGEST_VALUE:
        entry = hard[counts[_HARD]]
        entry[0], entry[1], entry[2], entry[3] = kind, place, start, stop
        counts[_HARD] += 1
    return following


def _past_qid(content: Array, at: int) -> int:
    for offset in range(len(_QID)):
        if byte(content, at + offset) != _QID[offset]:
            return at
    while not (_is_blank(byte(content, at)) or _ends_row(byte(content, at))):
        at += 1
    return _past_blanks(content, at)


def _past_blanks(content: Array, at: int) -> int:
    while _is_blank(byte(content, at)):
        at += 1
    return at


def _is_blank(code: int) -> bool:
    """As for `str.split`, within a line."""
    return code <= _SPACE and (code >= 0x1C or (0x09 <= code <= 0x0D and code != _NEWLINE))


def _ends_row(code: int) -> bool:
    return code in (_NEWLINE, _HASH)


def _explain(path: Path, first: int, lines: list[str]) -> NoReturn:
    """The slow way, token by token, to name the first fault of a batch."""
    for line_number, line in enumerate(lines, first):
        if line_number == 1 and _COUNTS.fullmatch(line) and any(":" in row for row in lines[1:9]):
            raise file_error(
                path,
                "this counts rows, features and labels, as the Extreme Classification Repository's "
                "files do. With one label a row, the rest is LIBSVM: tail -n +2 FILE > rows.svm",
                line=1,
            )
        tokens = line.partition("#")[0].split()
        if tokens and (cause := _label_fault(tokens[0]) or _pairs_fault(tokens[1:])):
            raise file_error(path, cause, line=line_number)
    raise AssertionError(f"{path}: the parser refused sound lines from line {first} on")


def _label_fault(token: str) -> str | None:
    try:
        fault = value_fault(_loaded([token], np.dtype([("label", float)]))["label"][0])
    except ValueError:
        fault = "is not a number"
        if ":" in token:
            fault += "; each row must start with its label"
        else:
            if "," in token or ";" in token:
                fault += "; a row has one label"
            fault += ". If this is a table, pass --format csv"
    return fault and f"the label {quoted(token)} {fault}"


def _pairs_fault(tokens: list[str]) -> str | None:
    seen = set()
    for token in tokens[1:] if tokens and tokens[0].startswith("qid:") else tokens:
        written = token.partition(":")[0]
        if written.isdecimal() and (len(written) > 20 or int(written) > MOST_FEATURES):
            return f"index {quoted(written)} is past the limit, {MOST_FEATURES:,}"
        try:
            index, value = _loaded([token], _PAIR)[0]
        except ValueError:
            hint = "" if ":" in token else ". If this is a table, pass --format csv"
            return f"broken token {quoted(token)}: expected index:value, as in 3:0.5{hint}"
        if not 0 <= index <= MOST_FEATURES:
            return f"index {index} is not between 0 and the limit, {MOST_FEATURES:,}"
        if index in seen:
            return f"duplicate index {index}"
        if fault := value_fault(value):
            return f"the value in {quoted(token)} {fault}"
        seen.add(index)
    return None


def _loaded(tokens: list[str], dtype: np.dtype) -> Array:
    """NumPy's compiled parser, with each token as a line."""
    with warnings.catch_warnings():
        # Before 2.3, NumPy cuts the index of 2.9:1 to 2 and only warns. This makes it a ValueError.
        warnings.simplefilter("error", DeprecationWarning)
        return np.loadtxt(tokens, dtype=dtype, delimiter=":", comments=None, ndmin=1)
