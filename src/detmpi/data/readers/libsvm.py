"""LIBSVM and svmlight files: `label [qid:n] index:value …`."""

import re
import warnings
from array import array
from pathlib import Path
from typing import NoReturn

import numpy as np

from detmpi import native
from detmpi.core.arrays import Array
from detmpi.data import text
from detmpi.data.messages import LARGEST_VALUE, MOST_FEATURES, file_error, quoted, value_fault
from detmpi.data.rows import RowsInMemory, compact_csr

_PAIR = np.dtype([("index", np.int64), ("value", float)])
_COUNTS = re.compile(r"\d+( \d+){1,2}\s*")
_ZERO_BASED = "# Column indices are zero-based"  # scikit-learn's words


def read(path: Path, features: int | None = None, base: int | None = None) -> RowsInMemory:
    """Unless given, the index base is 0 if the file has an index 0 or says so, and else 1."""
    # These grow in place, so the data is never held twice. The codes are their C types.
    labels, indices, values, lengths, numbers = parts = [array(code) for code in "didqq"]
    said_zero_based = False
    for first, lines in text.batches(path):
        said_zero_based |= first == 1 and _ZERO_BASED in lines[:10]
        limits = MOST_FEATURES, LARGEST_VALUE
        # The compiled scanner takes only the usual form, and leaves any other batch to `_scan`.
        usual = native.kernels and native.kernels.scan_libsvm(lines, first, *limits)
        for collected, more in zip(parts, usual or _scan(path, first, lines), strict=True):
            collected.frombytes(more)
    if not labels:
        raise file_error(path, "the file is empty: it has no rows of data")
    if not indices:
        raise file_error(path, "no row has a feature")

    columns, pointers = np.asarray(indices), np.concatenate([[0], np.cumsum(lengths)])
    if base is None:
        base = 0 if said_zero_based or columns.min() == 0 else 1
    columns -= base

    def refuse(entry: np.intp, fault: str) -> NoReturn:
        number = numbers[int(np.searchsorted(pointers, entry, side="right")) - 1]
        raise file_error(path, f"index {columns[entry] + base} {fault}", line=number)

    if columns.min() < 0:
        refuse(columns.argmin(), "is below --index-base 1")
    if features is not None and columns.max() >= features:
        refuse(np.argmax(columns >= features), f"is past --features {features}")
    matrix = compact_csr(np.asarray(values), columns, pointers, int(columns.max()) + 1)
    return RowsInMemory(matrix, np.asarray(labels), np.asarray(numbers), base)


def _scan(path: Path, first: int, lines: list[str]) -> list[bytes]:
    """Labels, indices, values, row lengths and line numbers, of lines in any accepted form."""
    label_tokens: list[str] = []
    pair_tokens: list[str] = []
    lengths, numbers = array("q"), array("q")
    for number, line in enumerate(lines, first):
        if tokens := line.partition("#")[0].split():
            label_tokens.append(tokens[0])
            del tokens[: 2 if len(tokens) > 1 and tokens[1].startswith("qid:") else 1]
            pair_tokens += tokens
            lengths.append(len(tokens))
            numbers.append(number)
    try:
        parsed = _parse(label_tokens, pair_tokens, np.asarray(lengths))
    except ValueError:
        _explain(path, first, lines)
        raise
    return [*(part.tobytes() for part in parsed), lengths.tobytes(), numbers.tobytes()]


def _loaded(tokens: list[str], dtype: np.dtype) -> Array:
    """NumPy's compiled parser, with each token as a line."""
    if not tokens:
        return np.empty(0, dtype)
    with warnings.catch_warnings():
        # Before 2.3, NumPy cuts the index of 2.9:1 to 2 and only warns. This makes it a ValueError.
        warnings.simplefilter("error", DeprecationWarning)
        return np.loadtxt(tokens, dtype=dtype, delimiter=":", comments=None, ndmin=1)


def _parse(label_tokens: list[str], pair_tokens: list[str], lengths: Array) -> list[Array]:
    """Labels, indices and values, sorted within rows. Any fault is a ValueError."""
    labels = _loaded(label_tokens, np.dtype([("label", float)]))["label"]
    pairs = _loaded(pair_tokens, _PAIR)
    indices, values = pairs["index"], pairs["value"]
    in_range = (indices >= 0) & (indices <= MOST_FEATURES) & (np.abs(values) <= LARGEST_VALUE)
    if not (in_range.all() and np.all(np.abs(labels) <= LARGEST_VALUE)):
        raise ValueError("out of range")
    places = np.repeat(np.arange(len(lengths)), lengths) << 32 | indices  # by row, then index
    if np.any(np.diff(places) <= 0):
        order = np.argsort(places)
        if np.any(np.diff(places[order]) == 0):
            raise ValueError("duplicate index")
        indices, values = indices[order], values[order]
    return [labels, indices.astype(np.int32), values]


def _explain(path: Path, first: int, lines: list[str]) -> None:
    """The slow way, token by token, to name the first fault of a batch."""
    for number, line in enumerate(lines, first):
        if number == 1 and _COUNTS.fullmatch(line) and any(":" in row for row in lines[1:9]):
            raise file_error(
                path,
                "this counts rows, features and labels, as the Extreme Classification Repository's "
                "files do. With one label a row, the rest is LIBSVM: tail -n +2 FILE > rows.svm",
                line=1,
            ) from None
        tokens = line.partition("#")[0].split()
        if tokens and (cause := _label_fault(tokens[0]) or _pairs_fault(tokens[1:])):
            raise file_error(path, cause, line=number) from None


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
