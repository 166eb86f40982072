"""Take a common factor out of each row that is a multiple of whole numbers.

Word counts and one-hot rows are such rows after they are normalised. Without the factor they are
mostly ones, which the kernel need not store.
"""

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Floats

_ROUNDING = 2 * np.finfo(float).eps  # what normalising, and dividing again, can leave
_LARGEST_COUNT = 2**24  # float32 holds whole numbers up to this exactly


def factor(matrix: csr_array) -> tuple[Floats | None, csr_array]:
    """(scales, rest) with matrix = diag(scales)·rest, to rounding. None if all scales are 1.

    A row's scale is its entry nearest to zero, or 1. It depends on no other row.
    """
    values, lengths = matrix.data, np.diff(matrix.indptr)
    if (values == 1).all():
        return None, matrix
    filled = np.flatnonzero(lengths)
    starts, lengths = matrix.indptr[filled], lengths[filled]
    smallest = np.copysign(np.minimum.reduceat(np.abs(values), starts), values[starts])
    with np.errstate(all="ignore"):  # a row with a stored zero gets NaN, and keeps the scale 1
        ratios = values / np.repeat(smallest, lengths)
        counts = np.rint(ratios)
        fits = (np.abs(counts / ratios - 1) <= _ROUNDING) & (np.abs(counts) <= _LARGEST_COUNT)
    is_multiple = np.logical_and.reduceat(fits, starts)
    scales = np.ones(matrix.shape[0])
    scales[filled[is_multiple]] = smallest[is_multiple]
    rest = np.where(np.repeat(is_multiple, lengths), counts, values)
    return (
        None if (scales == 1).all() else scales,
        csr_array((rest, matrix.indices, matrix.indptr), matrix.shape),
    )
