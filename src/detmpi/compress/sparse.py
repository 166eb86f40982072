"""The kernels of `rand` and `perm`, whose messages are values at indices that both ends draw.

`indices` has a row for each client, and may have more.
"""

import numpy as np

from detmpi.compress.additive import can_take, divide
from detmpi.jit.language import IntMatrix, Matrix, OutMatrix


def gather(d: int, indices: IntMatrix, vectors: Matrix, values: OutMatrix) -> None:
    clients, tau = values.shape
    assert vectors.shape == (clients, d) and len(indices) >= clients and indices.shape[1] == tau
    for client in range(clients):
        for t in range(tau):
            index = np.uint64(indices[client, t])
            assert index < np.uint64(d)
            values[client, t] = vectors[client, index]


def scatter(
    d: int, indices: IntMatrix, values: Matrix, weight: float, out: OutMatrix, divisor: int
) -> None:
    clients, tau = values.shape
    assert can_take(out, clients, d) and len(indices) >= clients and indices.shape[1] == tau
    for client in range(clients):
        row = out[min(client, len(out) - 1)]
        for t in range(tau):
            index = np.uint64(indices[client, t])
            assert index < np.uint64(d)
            row[index] += weight * values[client, t]
    divide(out, divisor)
