"""The Hessian of a linear model on one client's rows."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array

from detmpi.core.arrays import Floats
from detmpi.jit.language import IntVector, OutMatrix, Vector
from detmpi.jit.load import compiled
from detmpi.problems.linear import links

_DENSE_ENTRIES = 2**18  # of rows that are made dense at a time
_DENSE_SHARE = 0.25  # of nonzeros, from which BLAS is faster than a sparse product


class HessianRows:
    """What a client's Hessians share at all points."""

    def __init__(self, rows: csr_array) -> None:
        self.rows, self.columns = rows, rows.T

    @cached_property
    def squared_columns(self) -> csc_array:
        are_ones = self.rows.has_canonical_format and (self.rows.data == 1).all()
        return self.columns if are_ones else self.columns.power(2)


class RowsHessian:
    """The mean over rows a of B ⊗ aaᵀ, plus diag(penalty). B is the loss's Hessian in the scores.

    B = diag(b) − ppᵀ, where only softmax has a p.
    """

    def __init__(self, data: HessianRows, link: links.Link, x: Floats, penalty: Floats) -> None:
        """`x` and `penalty` have a row for each output."""
        rows = self.rows = data.rows
        self._data, self._penalty = data, penalty
        self._count, self._p = rows.shape[0], None
        if link == links.SQUARE:
            self._b = np.ones((self._count, 1))
        elif link == links.LOGISTIC:
            odds = np.exp(-np.abs(rows @ x.T))
            self._b = odds / (1 + odds) ** 2
        else:
            scores = rows @ x.T
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            self._b = self._p = odds / odds.sum(axis=1, keepdims=True)
        self._own = self._b if self._p is None else self._p * (1 - self._p)  # B's diagonal

    def times(self, v: Floats) -> Floats:
        v = v.reshape(self._penalty.shape)
        changes = self._b * (self.rows @ v.T)
        if self._p is not None:
            changes -= self._p * changes.sum(axis=1, keepdims=True)
        return ((self._data.columns @ changes).T / self._count + self._penalty * v).ravel()

    @cached_property
    def of_loss(self) -> Floats:
        """The diagonal without the penalty."""
        return (self._data.squared_columns @ self._own).T.ravel() / self._count

    def diagonal(self) -> Floats:
        return self.of_loss + self._penalty.ravel()

    @property
    def _is_sparse(self) -> bool:
        return bool(self.rows.nnz < _DENSE_SHARE * self._count * self.rows.shape[1])

    def prepare_dense(self) -> None:
        if self._is_sparse:
            _kernel()

    def dense(self) -> Floats:
        outputs, width = self._penalty.shape
        blocks = np.zeros((outputs, width, outputs, width))
        for c in range(outputs):
            for k in range(c):
                blocks[c, :, k] = blocks[k, :, c] = -self._gram(self._b[:, c] * self._b[:, k])
        for c in range(outputs):
            if self._p is None:
                blocks[c, :, c] = self._gram(self._own[:, c])
            else:  # each row of B adds up to 0
                blocks[c, :, c] = -blocks[c].sum(axis=1)
        return blocks.reshape(outputs * width, -1) + np.diag(self._penalty.ravel())

    def _gram(self, weights: Floats) -> Floats:
        """The mean of weight·aaᵀ, for weights from 0 up."""
        rows, width, weights = self.rows, self.rows.shape[1], weights / self._count
        total, step = np.zeros((width, width)), max(1, _DENSE_ENTRIES // width)
        if self._is_sparse:
            places = (np.asarray(own, np.int64) for own in (rows.indptr, rows.indices))
            _kernel()(*places, np.asarray(rows.data, float), weights, total)
            return total + total.T
        for first in range(0, self._count, step):
            part = (rows if step >= self._count else rows[first : first + step]).toarray()
            part *= np.sqrt(weights[first : first + step, None])
            total += part.T @ part  # BLAS makes one triangle
        return total


def add_half_gram(
    starts: IntVector, columns: IntVector, values: Vector, weights: Vector, total: OutMatrix
) -> None:
    """Of compressed rows: each pair of a row's entries once, and half of each square."""
    assert len(starts) == len(weights) + 1 and len(columns) == len(values) >= starts[-1]
    for row in range(len(weights)):
        for p in range(starts[row], starts[row + 1]):
            sums, weighted = total[columns[p]], weights[row] * values[p]
            sums[columns[p]] += weighted * values[p] / 2
            for q in range(p + 1, starts[row + 1]):
                sums[np.uint64(columns[q])] += weighted * values[q]


@cache
def _kernel() -> Callable[..., None]:
    return compiled(add_half_gram)
