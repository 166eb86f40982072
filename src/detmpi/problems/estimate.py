"""L_i from gradients alone: the size of the Hessian at x⁰, which bounds nothing elsewhere."""

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import Dense, Diagonal, LowRank, Operator, lanczos
from detmpi.core.randomness import Purpose, stream, uniforms
from detmpi.problems.base import Problem

POWER_STEPS = 12  # for each layer
RANK = 24  # of the estimate, where the whole matrix costs too much
# The whole matrix takes a gradient for each dimension, and d² entries for each client.
MOST_PROBED, MOST_ENTRIES = 2000, 5e7
_FLOOR = 1e-8  # of the diagonal, so that a flat direction at x⁰ gets no endless step


def smoothness(client: Problem, clients: int) -> Operator:
    hessian, d = Hessian(client.thinned()), client.dimension
    if len(client.layers) > 1:
        return _by_layer(hessian, client.layers)
    if d <= 2 * RANK or (d <= MOST_PROBED and clients * d**2 <= MOST_ENTRIES):
        return _in_full(hessian, d)
    return _in_low_rank(hessian, d)


class Hessian:
    """Its products with unit vectors, from differences of one client's gradients."""

    def __init__(self, client: Problem) -> None:
        self._client, self._x = client, client.start()
        self._gradient = self._gradient_at(self._x)
        self._stride = 1e-3 * max(1.0, float(np.linalg.norm(self._x)))

    def _gradient_at(self, x: Floats) -> Floats:
        _, gradients = self._client.evaluate(x)
        return gradients[0]

    def secant(self, direction: Floats) -> Floats:
        """A central difference, over a step long enough to average over the kinks of a ReLU."""
        move = 5 * self._stride * direction
        ahead, behind = (self._gradient_at(self._x + sign * move) for sign in (1, -1))
        return (ahead - behind) / (10 * self._stride)

    def tangent(self, direction: Floats) -> Floats:
        """A forward difference, over a step so short that unscaled features saturate no loss."""
        stride, allowed = self._stride, 1e-2 * np.linalg.norm(self._gradient)
        while True:
            moved = self._gradient_at(self._x + stride * direction)
            product = (moved - self._gradient) / stride
            is_too_long = 0 < allowed < stride * np.linalg.norm(product)
            if not is_too_long or stride < 1e-8 * self._stride:
                return product
            stride /= 30


def _by_layer(hessian: Hessian, layers: tuple[int, ...]) -> Diagonal:
    """A positive semidefinite matrix with k blocks is at most k times its block diagonal."""
    dimension, tops = sum(layers), []
    for stop, size in zip(np.cumsum(layers), layers, strict=True):
        own, direction = slice(stop - size, stop), np.zeros(dimension)
        product = lanczos.start(size)
        for _ in range(POWER_STEPS):
            direction[own] = product / (np.linalg.norm(product) or 1)
            product = hessian.secant(direction)[own]
        tops.append(np.linalg.norm(product))
    bounds = len(layers) * np.maximum(tops, 1e-4 * max(tops))
    return Diagonal(np.repeat(bounds, layers), dimension)


def _in_full(hessian: Hessian, dimension: int) -> Dense:
    columns = np.array([hessian.tangent(axis) for axis in np.eye(dimension)])
    # Scaled first, so that the errors of large entries do not swamp the small ones.
    scales = np.sqrt(np.abs(columns.diagonal()))
    scales[scales == 0] = scales[scales > 0].min(initial=1.0)
    values, vectors = np.linalg.eigh((columns + columns.T) / 2 / scales / scales[:, None])
    half = scales[:, None] * vectors * np.sqrt(np.abs(values) + _FLOOR)
    return Dense(half @ half.T)


def _in_low_rank(hessian: Hessian, dimension: int) -> LowRank:
    """The RANK largest eigenvalues by subspace iteration. The next one stands for all the rest."""
    products = (
        uniforms(stream(0, Purpose.PROBE), (RANK + 1) * dimension).reshape(RANK + 1, -1) - 0.5
    )
    for _ in range(4):
        basis = np.linalg.qr(products.T)[0].T
        products = np.array([hessian.tangent(direction) for direction in basis])
    _, values, basis = np.linalg.svd(products, full_matrices=False)
    values = np.maximum(values, _FLOOR * values[0])
    return LowRank(np.ones(dimension), basis[:-1], values[:-1], values[-1])
