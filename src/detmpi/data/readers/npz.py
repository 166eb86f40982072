"""NumPy archives: a matrix X and labels y."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, load_npz

from detmpi.core.arrays import Array
from detmpi.data import text
from detmpi.data.readers import arrays as memory
from detmpi.data.readers import formats
from detmpi.data.rows import RowsInMemory

_MATRIX_NAMES = ("X", "x", "A", "features", "data", "arr_0")
_LABEL_NAMES = ("y", "Y", "b", "labels", "target", "arr_1")


def read(path: Path) -> RowsInMemory:
    if not zipfile.is_zipfile(path):
        raise text.at(
            path, 0, "not a whole .npz archive: it is empty, truncated or of another kind"
        )
    try:
        with np.load(path, allow_pickle=False) as archive:
            if not (foreign := _foreign(set(archive))):
                labels = _named(archive, _LABEL_NAMES, "labels")
                matrix = _matrix(path, archive)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise text.at(path, 0, str(error)) from None
    if foreign:
        raise formats.conversion(path, *foreign)
    return memory.rows(path, matrix, labels)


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
