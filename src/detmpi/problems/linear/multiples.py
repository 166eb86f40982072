"""Take a common factor out of each row that is a multiple of whole numbers.

Word counts and one-hot rows are such rows after they are normalised. Without the factor they are
mostly ones, which the kernel need not store.
"""

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Floats

_ROUNDING = 2 * np.finfo(float).eps  # what normalising, and dividing again, can leave
_LARGEST_COUNT = 2**24  # float32 holds whole numbers up to this exactly
_ANY_SMALL_COUNT = 840  # which 1 to 8 divide


def factor(matrix: csr_array) -> tuple[Floats | None, csr_array]:
    """(scales, rest) with matrix = diag(scales)·rest, to rounding. None if all scales are 1.

    A row's scale is its entry nearest to zero, a part of that, or 1. It depends on no other row.
    """
    values, lengths = matrix.data, np.diff(matrix.indptr)
    if (values == 1).all():
        return None, matrix
    filled = np.flatnonzero(lengths)
    starts, lengths = matrix.indptr[filled], lengths[filled]
    smallest = np.copysign(np.minimum.reduceat(np.abs(values), starts), values[starts])
    scales, rest, is_left = np.ones(matrix.shape[0]), values, np.ones(len(filled), bool)
    # A few rows have no count of one, and would keep all values of the rank in float64.
    for unit in smallest, smallest / _ANY_SMALL_COUNT:
        with np.errstate(all="ignore"):  # a row with a stored zero gets NaN, and keeps the scale 1
            ratios = values / np.repeat(unit, lengths)
            counts = np.rint(ratios)
            fits = (np.abs(counts / ratios - 1) <= _ROUNDING) & (np.abs(counts) <= _LARGEST_COUNT)
        is_multiple = is_left & np.logical_and.reduceat(fits, starts)
        scales[filled[is_multiple]] = unit[is_multiple]
        rest = np.where(np.repeat(is_multiple, lengths), counts, rest)
        is_left &= ~is_multiple
        if not is_left.any():
            break
    return (
        None if (scales == 1).all() else scales,
        csr_array((rest, matrix.indices, matrix.indptr), matrix.shape),
    )
