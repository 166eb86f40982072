"""Shapes that cost no traffic: the server hosts client 0, so it has L_0, which is near L."""

import numpy as np
from scipy.sparse import csr_array

from detmpi.core import operators
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.operators import Dense, Explicit, Operator
from detmpi.core.operators.algebra import LARGEST_DENSE
from detmpi.core.operators.gram import Gram, Woodbury
from detmpi.curvature.eigenpairs import DEFAULT_RANK, low_rank_model

_ALWAYS_DENSE = 512  # features
_FLOOR = 1e-8  # of the diagonal, so that a direction in which client 0 is flat gets a finite step


def local_shape(own: Operator) -> Explicit:
    """W = (L_0 + μI)⁻¹. If L_0 = c·AᵀA/m + 2λI for m rows A, then μ = trace(L_0 − 2λI)/(4m).

    μ keeps a small shard from trusting directions that it has hardly seen.
    """
    copies = operators.copies_in(own)
    block = operators.block_of(own, copies)
    if not block.diagonal().any():
        raise InputError(
            "the local shape is made from client 0's smoothness, and that is zero. Use --reg above "
            "0, or another --shape"
        )
    ones = np.ones(block.dimension)
    model = _of_rows(block, ones, 1 / 4) if isinstance(block, Gram) else _of_matrix(block)
    return operators.repeat(model.inverse(), copies)


def scaled_local_shape(own: Operator) -> Explicit:
    """As `local_shape`, with 4μI taken in each column's own unit. Without rows, W = I.

    It is the start for quasi-Newton steps, which are updated later and gain from more caution.
    """
    copies = operators.copies_in(own)
    block = operators.block_of(own, copies)
    if not isinstance(block, Gram) or not block.rows.data.any():
        return operators.identity(own.dimension)
    return operators.repeat(_of_rows(block, _squared_units(block.rows), 1).inverse(), copies)


def _squared_units(rows: csr_array) -> Floats:
    """The mean square of each column's non-zeros; the median column's if it has too few."""
    squares, d = rows.data**2, rows.shape[1]
    counts = np.bincount(rows.indices, squares > 0, d)
    units = np.bincount(rows.indices, squares, d) / np.maximum(counts, 1)
    return np.where(counts >= min(30, rows.shape[0] / 2), units, np.median(units[counts > 0]))


def _of_rows(own: Gram, squared_units: Floats, caution: float) -> Explicit:
    """L_0 + μ·diag(squared_units), where μ = caution·(the trace of the data's part)/m."""
    rows, weight, count = own.rows, own.weight, own.rows.shape[0]
    trace = weight * np.sum(rows.data**2 / squared_units[rows.indices])
    if min(rows.shape) > LARGEST_DENSE:  # too large both ways: take evenly spaced rows
        rows = rows[np.linspace(0, count - 1, LARGEST_DENSE).astype(int)]
        weight, count = weight * count / LARGEST_DENSE, LARGEST_DENSE
    diagonal = own.shift + caution * trace / count * squared_units
    if own.dimension <= max(count, _ALWAYS_DENSE):
        return Dense(Gram(rows, weight, 0).dense()).shifted(diagonal)
    return Woodbury.of(np.sqrt(weight) * rows, diagonal)


def _of_matrix(own: Operator) -> Explicit:
    diagonal = own.diagonal()
    if not isinstance(own, Explicit):
        small = own.dimension <= LARGEST_DENSE
        own = Dense(own.dense()) if small else low_rank_model(own, DEFAULT_RANK)
    return own.shifted(np.where(diagonal > 0, _FLOOR * diagonal, diagonal.max()))
