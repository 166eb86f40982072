"""The `local` shape: a matrix near L that the server has for nothing, since it hosts client 0."""

import numpy as np

from detmpi import operators
from detmpi.curvature.eigenpairs import DEFAULT_RANK, low_rank_model
from detmpi.errors import InputError
from detmpi.operators import Dense, Explicit, Operator
from detmpi.operators.algebra import MOST_SPELLED_OUT
from detmpi.operators.gram import Gram
from detmpi.operators.woodbury import Woodbury

_ALWAYS_DENSE = 512  # features
_FLOOR = 1e-8  # of the diagonal, so that a direction in which client 0 is flat gets a finite step


def local_shape(own: Operator) -> Explicit:
    """W = (L_0 + μI)⁻¹. If L_0 = c·AᵀA/m + 2λI for m rows A, then μ = trace(L_0 − 2λI)/(4m).

    μ keeps a small shard from trusting directions that it has hardly seen.
    """
    copies = operators.copies_in(own)
    block = operators.fold(own, copies)
    if not block.diagonal().any():
        raise InputError(
            "the local shape is made from client 0's smoothness, and that is zero. Use --reg above "
            "0, or another --shape"
        )
    model = _of_rows(block) if isinstance(block, Gram) else _of_matrix(block)
    return operators.repeat(model.inverse(), copies)


def _of_rows(own: Gram) -> Explicit:
    rows, weight, d = own.rows, own.weight, own.dimension
    if min(rows.shape) > MOST_SPELLED_OUT:  # too large both ways: take evenly spaced rows
        weight *= rows.shape[0] / MOST_SPELLED_OUT
        rows = rows[np.linspace(0, rows.shape[0] - 1, MOST_SPELLED_OUT).astype(int)]
    shift = own.shift + weight * np.sum(rows.data**2) / (4 * rows.shape[0])
    if d <= max(rows.shape[0], _ALWAYS_DENSE):
        return Dense(Gram(rows, weight, shift).dense())
    return Woodbury.of(rows, shift / weight, weight)


def _of_matrix(own: Operator) -> Explicit:
    diagonal = own.diagonal()
    if not isinstance(own, Explicit):
        small = own.dimension <= MOST_SPELLED_OUT
        own = Dense(own.dense()) if small else low_rank_model(own, DEFAULT_RANK)
    return own.shifted(np.where(diagonal > 0, _FLOOR * diagonal, diagonal.max()))
