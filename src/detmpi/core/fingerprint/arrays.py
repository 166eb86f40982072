"""Digests of the contents of arrays, tensors, sparse matrices and data frames."""

import hashlib
import zlib
from typing import Any

MOST_ENTRIES = 2**24  # of a larger array, which may lie on disk, evenly spaced rows are read


def is_array(value: Any) -> bool:
    kind = type(value)
    is_lazy = kind.__name__.startswith("Uninitialized")  # PyTorch has yet to give it a shape
    return not is_lazy and any(hasattr(kind, mark) for mark in ("__dlpack__", "tocsr", "to_numpy"))


def digest(value: Any, local: bool = False) -> str:
    """A `local` one is quick and rounds nothing, for comparisons within one process."""
    import numpy as np  # importing detmpi must not start BLAS threads

    if hasattr(value, "tocsr"):
        rows = value.tocsr()
        parts = rows.data, rows.indices, rows.indptr
        return str(rows.shape) + "".join(digest(part, local) for part in parts)
    shape = tuple(value.shape)
    if hasattr(value, "detach"):
        value = value.detach().to_dense().cpu()
        if value.is_floating_point() and value.element_size() < 4:  # NumPy has no bfloat16
            value = value.float()
    array = np.atleast_1d(np.asarray(value))
    array = array[:: 1 + array.size // MOST_ENTRIES]
    if array.dtype.kind == "O":
        array = np.array([str(item) for item in array.flat if isinstance(item, str | float | int)])
    if local:
        return f"{shape}{zlib.crc32(np.ravel(array).view(np.uint8).data)}"
    # Single precision, since the last bits of what a module computes differ between machines.
    common = {"f": "f4", "c": "c8", "i": "i8"}.get(array.dtype.kind)
    with np.errstate(all="ignore"):
        array = np.ascontiguousarray(array, common)
    return f"{shape}{hashlib.sha256(np.ravel(array).view(np.uint8).data).hexdigest()}"
