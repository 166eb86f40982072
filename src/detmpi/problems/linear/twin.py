"""The kernel in SciPy and BLAS: the twin of the compiled one, for any link."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.problems.linear.blocks import as_dense, dense_clients
from detmpi.problems.linear.links import Link
from detmpi.problems.linear.patterns import positions
from detmpi.problems.penalty import Penalty

DENSE_SHARE = 0.65
DENSE_SHARE_FOR_CLASSES = 0.15  # products with matrices favour BLAS sooner than those with vectors
FEWEST_DENSE_PRODUCTS = 150_000  # of one client; for fewer, the calls cost more than BLAS saves


class _Piece:
    """Rows that one product serves: those of one dense client, or of all the sparse ones."""

    def __init__(self, places: Array, rows: Any, labels: Floats, sizes: Array):
        self.places, self.rows, self.labels = places, rows, labels
        self.starts, self.weights = np.cumsum(sizes) - sizes, np.repeat(1 / sizes, sizes)
        # With each client's rows in columns of its own, one product gives every gradient.
        self.apart = rows
        if len(places) > 1:
            count, width = len(places), rows.shape[1]
            entries = np.diff(rows.indptr[np.append(self.starts, len(labels))])
            columns = rows.indices + np.repeat(np.arange(count) * width, entries)
            self.apart = csr_array((rows.data, columns, rows.indptr), (len(labels), count * width))
        self.transposed = self.apart.T

    def add_gradients(self, link: Link, x: Floats, out: Floats) -> Floats:
        """Add these clients' gradients to their rows of `out`, and give their mean losses."""
        count, width = len(self.places), self.rows.shape[1]
        if x.ndim == 1:
            products = self.rows @ x.reshape(-1, width).T
        else:
            points = x[self.places].reshape(count, -1, width).transpose(0, 2, 1)
            products = self.apart @ points.reshape(count * width, -1)
        slopes, losses = link(products, self.labels)
        sums = self.transposed @ (self.weights[:, None] * slopes)
        own = slice(None) if count == len(out) else self.places
        out.reshape(len(out), -1, width)[own] += sums.reshape(count, width, -1).transpose(0, 2, 1)
        return np.add.reduceat(self.weights * losses, self.starts)


class Twin:
    def __init__(self, shards: Shards, link: Link, outputs: int = 1) -> None:
        self._shards, self._link = shards, link
        share = DENSE_SHARE if outputs == 1 else DENSE_SHARE_FOR_CLASSES
        self._is_dense = dense_clients(shards, share, FEWEST_DENSE_PRODUCTS // outputs)
        self._dense = {
            i: as_dense(shards.of(i).matrix) for i in np.flatnonzero(self._is_dense).tolist()
        }

    def gradients(self, penalty: Penalty, x: Floats, out: Floats, values: Floats) -> float:
        out[:], values[:] = penalty.gradient(x), penalty.value(x)
        for piece in self._whole:
            values[piece.places] += piece.add_gradients(self._link, x, out)
        return float(values.sum())

    def sample(
        self, penalty: Penalty, x: Floats, clients: Array, rows: Array | None, out: Floats
    ) -> None:
        self.sample_pair(penalty, x[None], clients, rows, out[None])

    def sample_pair(
        self, penalty: Penalty, points: Floats, clients: Array, rows: Array | None, out: Floats
    ) -> None:
        everything = rows is None and len(clients) == self._shards.clients
        pieces = self._whole if everything else list(self._pieces(clients, rows))
        for x, gradients in zip(points, out, strict=True):
            gradients[:] = penalty.gradient(x)
            for piece in pieces:
                piece.add_gradients(self._link, x, gradients)

    @cached_property
    def _whole(self) -> list[_Piece]:
        return list(self._pieces(np.arange(self._shards.clients), None))

    def _pieces(self, clients: Array, rows: Array | None) -> Iterator[_Piece]:
        shards, is_dense = self._shards, self._is_dense[clients]
        firsts, sizes = shards.offsets[clients], np.diff(shards.offsets)[clients]
        if rows is not None:
            sizes = np.full(len(rows), rows.shape[1])
        for places in [*np.flatnonzero(is_dense)[:, None], np.flatnonzero(~is_dense)]:
            if not len(places):
                continue
            within = positions(sizes[places]) if rows is None else rows[places].ravel()
            picked = np.repeat(firsts[places], sizes[places]) + within
            if is_dense[places[0]]:
                matrix = self._dense[clients[places[0]]][slice(None) if rows is None else within]
            else:
                whole = rows is None and len(places) == shards.clients
                matrix = shards.matrix if whole else shards.matrix[picked]
            yield _Piece(places, matrix, shards.labels[picked], sizes[places])
