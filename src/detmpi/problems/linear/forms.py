"""aᵀNa for every row a of a sparse matrix, at a cost that follows the nonzeros where N allows."""

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Floats
from detmpi.core.operators import Diagonal, LowRank, Operator
from detmpi.core.operators.base import Blend, Sum

_PIECE = 2**20  # entries of rows that are made dense at a time


def quadratic_forms(rows: csr_array, norm: Operator) -> Floats:
    if isinstance(norm, Diagonal):
        return rows.power(2) @ norm.diagonal()
    if isinstance(norm, Blend):
        own, diagonal = norm.weights
        on_diagonal = rows.power(2) @ norm.inner.diagonal()
        return own * quadratic_forms(rows, norm.inner) + diagonal * on_diagonal
    if isinstance(norm, Sum):
        return quadratic_forms(rows, norm.first) + quadratic_forms(rows, norm.second)
    if isinstance(norm, LowRank):
        low = (rows @ (norm.basis * norm.scales).T) ** 2 @ (norm.values - norm.rest)
        return low + norm.rest * (rows.power(2) @ norm.scales**2)
    step = max(1, _PIECE // norm.dimension)
    pieces = (rows[start : start + step].toarray() for start in range(0, rows.shape[0], step))
    return np.concatenate([np.vecdot(piece, norm.apply(piece)) for piece in pieces])
