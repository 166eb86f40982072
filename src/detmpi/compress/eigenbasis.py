"""Coordinates in which each layer's smoothness matrix is diagonal."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np

from detmpi.core.arrays import Array
from detmpi.core.tensors import Factors, Layout

DAMPING, POWER = 0.01, 0.35
CLASSES, EVEN_SHARE = 16, 0.3
WHITENING_DAMPING = 0.1

Turns = list[tuple[slice, Array]]  # the eigenvectors of each block of a factor


class Eigenbasis:
    """A matrix Δ has the coordinates UᵀΔV, and an error in one of them weighs w_jk.

    With the factors' eigenvalues, w_jk = ((b_j + 0.01·mean b)(a_k + 0.01·mean a))^0.35. A tensor
    without factors is not turned, and has for w the root mean square of all the others.
    """

    def __init__(self, layout: Layout, factors: Sequence[Factors], dtype: np.dtype) -> None:
        self._layout = layout
        self._turns: dict[int, tuple[Turns, Turns]] = {}
        self._eigenvalues: dict[int, tuple[Array, Array]] = {}
        self.weights = np.ones(layout.size, dtype)
        views = self._matrices(self.weights)
        for i, own in enumerate(factors):
            if own and all(map(_is_usable, own)):
                (b, left), (a, right) = (_spectrum(blocks, dtype) for blocks in own)
                np.outer(_damped(b, DAMPING) ** POWER, _damped(a, DAMPING) ** POWER, out=views[i])
                self._turns[i], self._eigenvalues[i] = (left, right), (b, a)
        if known := [views[i] for i in self._turns]:
            usual = np.sqrt(sum(w.size * _mean_square(w) for w in known) / sum(map(np.size, known)))
            for w in known:
                w /= dtype.type(usual)

    def classes(self, past: Array) -> Array:
        """For the entropy coder: how many halvings below the largest each (w·coordinate)² may lie.

        Rows and columns that were large in `past` are taken to be so again.
        """
        expected, squares = np.square(self.weights, dtype=float), self.into(past).astype(float) ** 2
        if 0 < (mean := squares.mean()) < np.inf:
            squares = squares / mean + EVEN_SHARE
            for own, seen in zip(self._matrices(expected), self._matrices(squares), strict=True):
                if own.size:
                    own *= np.outer(seen.mean(axis=1), seen.mean(axis=0) / seen.mean())
        return np.floor(np.log2(expected.max() / expected)).clip(0, CLASSES - 1).astype(np.uint8)

    def whitener(self, power: float) -> Callable[[Array], None]:
        """It multiplies gradients, a row for each client, by (A + 0.1·mean a)^−power, in place.

        That is on the side of a layer's inputs, and scaled to a mean square eigenvalue of 1.
        """
        blocks = []
        for i, turns in self._turns.items():
            tensor = self._layout.tensors[i]
            if tensor.kind == "embedding" or not power:
                continue
            side = 0 if tensor.outputs_last else 1
            gains = _damped(self._eigenvalues[i][side], WHITENING_DAMPING) ** -power
            gains = (gains / np.sqrt(_mean_square(gains))).astype(self.weights.dtype)
            blocks += [(i, inputs, (v * gains[inputs]) @ v.T) for inputs, v in turns[side]]

        def whiten(gradients: Array) -> None:
            matrices = self._layout.matrices(gradients)
            for i, inputs, block in blocks:
                matrices[i][..., inputs] = matrices[i][..., inputs] @ block

        return whiten

    def _matrices(self, flat: Array) -> list[Array]:
        views = self._layout.views(flat)
        return [view.reshape(len(view) if view.ndim and view.size else 1, -1) for view in views]

    def checksum(self, classes: Array) -> int:
        """Of every bit that the two ends of a message must share."""
        total = zlib.crc32(classes.data, zlib.crc32(self.weights.data))
        for left, right in self._turns.values():
            for _, vectors in left + right:
                total = zlib.crc32(vectors.data, total)
        return total

    def into(self, flat: Array) -> Array:
        """UᵀΔV of each matrix, as a new vector."""
        return self._turned(flat, back=False)

    def out_of(self, coordinates: Array) -> Array:
        return self._turned(coordinates, back=True)

    def _turned(self, flat: Array, back: bool) -> Array:
        turned = flat.astype(self.weights.dtype)
        matrices = self._matrices(turned)
        for i, (left, right) in self._turns.items():
            matrix = matrices[i]
            for rows, u in left:
                matrix[rows] = (u if back else u.T) @ matrix[rows]
            for columns, v in right:
                matrix[:, columns] = matrix[:, columns] @ (v.T if back else v)
        return turned

    def flat_part(self, flat: Array) -> Array:
        """Each coordinate times 2/(1 + (w/2w̄)²), where w̄ is its layer's root mean square of w.

        A tensor without factors stays as it is.
        """
        coordinates = self.into(flat)
        matrices, weights = self._matrices(coordinates), self._matrices(self.weights)
        for i in self._turns:
            matrices[i] *= 2 / (1 + np.square(weights[i]) / (4 * _mean_square(weights[i])))
        return self.out_of(coordinates)


def _mean_square(values: Array) -> float:
    return float(np.square(values).mean(dtype=float))


def _is_usable(blocks: list[Array]) -> bool:
    """A factor is zero behind a layer that starts at zero, and not finite once a run diverges."""
    return all(np.isfinite(block).all() for block in blocks) and any(map(np.any, blocks))


def _spectrum(blocks: list[Array], dtype: np.dtype) -> tuple[Array, Turns]:
    """A factor's eigenvalues and eigenvectors."""
    from scipy.linalg import eigh  # here, so that other jobs start without it

    values, turns, start = [], [], 0
    for block in blocks:
        own = block
        if block.ndim == 2:
            own, vectors = eigh(block, driver="evd", check_finite=False)
            turns.append((slice(start, start + len(block)), np.ascontiguousarray(vectors, dtype)))
        values.append(own)
        start += len(block)
    return np.concatenate(values, dtype=float).clip(0), turns


def _damped(eigenvalues: Array, share: float) -> Array:
    return eigenvalues + share * eigenvalues.mean()
