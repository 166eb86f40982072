"""The kernels for a loss of ⟨a, x⟩ plus the regulariser: compiled, SciPy and BLAS."""

from collections.abc import Callable
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy.sparse import csc_array, csr_array

from detmpi import native
from detmpi.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.problems import layout
from detmpi.problems.patterns import positions

# From ⟨a, x⟩ and the labels: each row's derivative, and a call that gives each row's loss.
Link = Callable[[Floats, Floats], tuple[Floats, Callable[[], Floats]]]
DENSE_SHARE = 0.65
FEWEST_DENSE_ENTRIES = 150_000  # a client; below that, the calls cost more than BLAS saves


class Kernel(Protocol):
    def gradients(self, x: Floats, out: Floats) -> None: ...

    def values(self, out: Floats) -> None: ...

    def loss(self) -> float: ...


def logistic_link(products: Floats, labels: Floats) -> tuple[Floats, Callable[[], Floats]]:
    margins = labels * products
    tails = np.exp(-np.abs(margins))
    slopes = np.where(margins > 0, tails, 1) / (1 + tails)
    return -labels * slopes, lambda: np.maximum(-margins, 0) + np.log1p(tails)


def square_link(products: Floats, labels: Floats) -> tuple[Floats, Callable[[], Floats]]:
    residuals = products - labels
    return residuals, lambda: residuals**2 / 2


def fastest(shards: Shards, reg: float, link: Link) -> Kernel:
    matrix, can_compile = shards.matrix, native.kernels and link is logistic_link
    least = max(DENSE_SHARE * np.prod(matrix.shape), FEWEST_DENSE_ENTRIES * shards.clients)
    if matrix.nnz >= least and not (can_compile and matrix.data.min() == matrix.data.max()):
        return BlasKernel(shards, reg, link)
    return compiled(shards, reg) if can_compile else ScipyKernel(shards, reg, link)


def compiled(shards: Shards, reg: float, *instruction_set: int) -> Kernel:
    kernel = native.kernels.Gradient(shards.matrix.shape[1], shards.clients, reg, *instruction_set)
    for block in layout.blocks(shards):
        kernel.add_block(*block)
    return kernel


def penalty(x: Floats) -> float:
    """Σ x_t²/(1 + x_t²)."""
    squares = np.minimum(np.abs(x), 1e150) ** 2
    return float(np.sum(squares / (1 + squares)))


def penalty_gradient(x: Floats) -> Floats:
    spread = 1 + np.minimum(np.abs(x), 1e150) ** 2
    return x / spread / spread * 2


def sampled_gradients(
    shards: Shards, reg: float, link: Link, x: Floats, clients: Array, rows: Array | None
) -> Floats:
    sizes = np.diff(shards.offsets)[clients] if rows is None else np.full(len(rows), rows.shape[1])
    owners, dimension = np.repeat(np.arange(len(clients)), sizes), shards.matrix.shape[1]
    picked = shards.offsets[clients][owners] + (positions(sizes) if rows is None else rows.ravel())
    matrix = shards.matrix[picked]
    # Each client's rows in columns of its own: one product serves all points and all gradients.
    columns = np.repeat(owners, np.diff(matrix.indptr)) * dimension + matrix.indices
    apart = csr_array(
        (matrix.data, columns, matrix.indptr), shape=(len(picked), len(clients) * dimension)
    )
    slopes, _ = link(matrix @ x if x.ndim == 1 else apart @ x.ravel(), shards.labels[picked])
    return (apart.T @ (slopes / sizes[owners])).reshape(-1, dimension) + reg * penalty_gradient(x)


class ScipyKernel:
    """The twin of the compiled kernel."""

    def __init__(self, shards: Shards, reg: float, link: Link = logistic_link) -> None:
        self.shards, self.reg, self.link = shards, reg, link
        owners = shards.owners(0, len(shards.labels))
        self.weights = 1 / np.diff(shards.offsets)[owners]
        self._arrange(owners)

    def _arrange(self, owners: Floats) -> None:
        self.rows = matrix = self.shards.matrix
        rows, dimension = matrix.shape
        # The clients' transposes on one diagonal: a single product gives every gradient.
        outputs = np.repeat(owners, np.diff(matrix.indptr)) * dimension + matrix.indices
        self.transposes = csc_array(
            (matrix.data, outputs, matrix.indptr), shape=(self.shards.clients * dimension, rows)
        )

    def _combine(self, slopes: Floats, out: Floats) -> None:
        out[:] = (self.transposes @ slopes).reshape(out.shape)

    def gradients(self, x: Floats, out: Floats) -> None:
        self.x = x
        slopes, self.losses = self.link(self.rows @ x, self.shards.labels)
        self._combine(self.weights * slopes, out)
        out += self.reg * penalty_gradient(x)

    def values(self, out: Floats) -> None:
        misfits = np.add.reduceat(self.weights * self.losses(), self.shards.offsets[:-1])
        out[:] = misfits + self.reg * penalty(self.x)

    def loss(self) -> float:
        misfit = self.weights @ self.losses()
        return float(misfit + self.shards.clients * self.reg * penalty(self.x))


class BlasKernel(ScipyKernel):
    def _arrange(self, owners: Floats) -> None:
        self.rows = self.shards.matrix.toarray()
        self.ranges = [slice(*bounds) for bounds in pairwise(self.shards.offsets)]

    def _combine(self, slopes: Floats, out: Floats) -> None:
        for own, gradient in zip(self.ranges, out, strict=True):
            slopes[own].dot(self.rows[own], gradient)
