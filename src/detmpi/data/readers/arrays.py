"""A matrix X and labels y, in memory or in a NumPy archive."""

import hashlib
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, load_npz

from detmpi.core.arrays import Array
from detmpi.data.messages import LARGEST_VALUE, MOST_FEATURES, file_error, value_fault
from detmpi.data.readers import formats
from detmpi.data.rows import RowsInMemory, compact_csr

_MATRIX_NAMES = ("X", "x", "A", "features", "data", "arr_0")
_LABEL_NAMES = ("y", "Y", "b", "labels", "target", "arr_1")


def from_pair(path: Path, matrix: Any, labels: Any) -> RowsInMemory:
    """Checked copies: the arrays that were given stay as they are. `path` is for messages."""
    try:
        matrix = _sparse(matrix)
        labels = label_vector(labels, matrix.shape[0])
    except (ValueError, TypeError) as error:
        raise file_error(path, str(error)) from None
    count, width = matrix.shape
    if not count or not 0 < width <= MOST_FEATURES:
        raise file_error(path, f"the matrix is empty, or past {MOST_FEATURES:,} columns")
    if labels.dtype.kind == "f":
        _check_values(path, "label", labels, np.arange(count + 1))
    _check_values(path, "value", matrix.data, matrix.indptr)
    return RowsInMemory(compact_csr(matrix.data, matrix.indices, matrix.indptr, width), labels)


def content_sha256(rows: RowsInMemory) -> str:
    """A hash of the values, which is the same for dense and sparse arrays."""
    digest, matrix = hashlib.sha256(repr(rows.classes.tolist()).encode()), rows.matrix
    for part in rows.shape, matrix.indptr, matrix.indices, rows.codes(slice(None)):
        digest.update(np.ascontiguousarray(part, "<i8").data)
    if rows.clients:
        digest.update(
            np.concatenate(rows.clients.of(0, len(rows.clients.sizes))).astype("<i8").data
        )
    digest.update(np.ascontiguousarray(matrix.data, "<f8").data)
    return digest.hexdigest()


def label_vector(given: Any, count: int) -> Array:
    """Numbers or text, one for each of that many rows."""
    labels = _unmasked(given)
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(f"{count:,} rows, but labels of shape {labels.shape}")
    labels = labels.ravel()
    if labels.dtype.kind in "OT":  # as pandas keeps text, with None or NaN for a gap
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError("the labels mix text with numbers or missing values")
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biufSU":
        raise ValueError(f"the labels are {labels.dtype}, not real numbers or text")
    return labels.astype(str if labels.dtype.kind in "SU" else float)


def _unmasked(given: Any) -> Array:
    if np.ma.is_masked(given) and isinstance(given, np.ma.MaskedArray):
        raise ValueError("some values are masked; fill them in, or leave their rows out")
    return np.asarray(given)


def _sparse(given: Any) -> csr_array:
    matrix = given if issparse(given) else _unmasked(given)
    if matrix.ndim != 2:
        raise ValueError(f"the matrix has shape {matrix.shape}; it needs one row a sample")
    if matrix.dtype.kind not in "biufSUO":
        raise ValueError(f"the matrix holds {matrix.dtype}, not real numbers")
    if not issparse(matrix):
        return csr_array(matrix.astype(float, copy=False))
    matrix = given.astype(float, copy=True)
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    matrix = csr_array(matrix)
    matrix.sum_duplicates()
    return matrix


def _check_values(path: Path, what: str, values: Array, pointers: Array) -> None:
    if len(bad := np.flatnonzero(~(np.abs(values) <= LARGEST_VALUE))):
        row = np.searchsorted(pointers, bad[0], side="right")
        raise file_error(path, f"a {what} in row {row} {value_fault(values[bad[0]])}")


def read_npz(path: Path) -> RowsInMemory:
    if not zipfile.is_zipfile(path):
        raise file_error(
            path, "not a whole .npz archive: it is empty, truncated or of another kind"
        )
    try:
        with np.load(path, allow_pickle=False) as archive:
            if not (foreign := _foreign(set(archive))):
                labels = _named(archive, _LABEL_NAMES, "labels")
                matrix = _matrix(path, archive)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise file_error(path, str(error)) from None
    if foreign:
        raise formats.conversion_advice(path, *foreign)
    return from_pair(path, matrix, labels)


def _foreign(names: set[str]) -> tuple[str, str, str] | None:
    """What another program's archive is, and the modules and lines that convert it."""
    if names & set(_LABEL_NAMES):
        return None
    if "format" in names:
        lines = "data = scipy.sparse.load_npz(FILE), numpy.load('y.npy')"
        return "a SciPy sparse matrix without labels", "numpy, scipy.sparse", lines
    if {"x_train", "y_train"} <= names:
        lines = "arrays = numpy.load(FILE)\nX, y = arrays['x_train'], arrays['y_train']\n"
        return "an archive in Keras's layout", "numpy", lines + "data = X.reshape(len(y), -1), y"
    return None


def _named(archive: np.lib.npyio.NpzFile, names: tuple[str, ...], what: str) -> Array:
    present = [name for name in names if name in archive]
    if len(present) != 1:
        raise ValueError(
            f"expected the {what} in one array named {names[0]}, as from "
            f"numpy.savez(file, X=X, y=y); it holds {', '.join(archive) or 'nothing'}"
        )
    return archive[present[0]]


def _matrix(path: Path, archive: np.lib.npyio.NpzFile) -> Any:
    if "format" in archive:
        return load_npz(path)
    if "indptr" in archive:
        parts = archive["data"], archive["indices"], archive["indptr"]
        return csr_array(parts, shape=tuple(archive["shape"]) if "shape" in archive else None)
    return _named(archive, _MATRIX_NAMES, "matrix")
