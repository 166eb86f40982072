"""What a compressor must offer."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from detmpi.core import randomness
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Diagonal, Operator
from detmpi.core.state import Stateful

MOST_DECODED = 2**26  # bytes of vectors that the server decodes at once


class Draw:
    """The randomness of one round's messages, the same for their senders and their receiver."""

    __slots__ = ("first_client", "key")

    def __init__(self, key: int, first_client: int) -> None:
        self.key, self.first_client = key, first_client

    def uniforms(self, clients: int, count: int) -> Floats:
        """[clients, count] numbers in [0, 1), independent across clients and rounds."""
        return randomness.uniforms(randomness.words(self.key, clients, self.first_client), count)


class Sketch(Stateful, ABC):
    """Works on a batch: row i of every array belongs to the i-th client in it.

    A user's may also define `variance(A)`, `diagonal_bound(W)` and `fit(L, W)` on plain arrays.
    user.py turns those into `variance_map`, `diagonal_variance` and `learn`.
    """

    omega: float  # E‖S(v) − v‖² ≤ ω‖v‖²
    unbiased = True
    independent = True  # whether each client's draw is, of the others'
    proven = True  # False if omega was only measured, or is only typical
    reads_curvature = False  # whether it must `learn` before a run
    leading_numbers = 0  # of the wire's type, at the start of a message of bytes

    def __init__(self, dimension: int, tau: int, clients: int = 1, **parameters: Any) -> None:
        self.dimension, self.tau, self.clients = dimension, tau, clients
        super().__init__(**parameters)

    @abstractmethod
    def encode(self, vectors: Floats, draw: Draw) -> Array:
        """The messages, exactly as they go to MPI."""

    @abstractmethod
    def decode(self, messages: Array, draw: Draw) -> Floats: ...

    def encode_in_norm(self, vector: Floats, draw: Draw, norm: Floats) -> Array:
        """A batch of one message, with a small error in that matrix's norm if it can choose."""
        return self.encode(vector[None], draw)

    def variance_map(self, norm: Operator) -> Operator:
        """V(A), with E‖S(v) − v‖²_A ≤ ‖v‖²_V(A)."""
        return Diagonal(self.omega and self.omega * norm.top(), self.dimension)

    def diagonal_variance(self, norm: Operator) -> Operator:
        """A diagonal Q ⪰ V(A) with V(Q) ⪯ ωQ."""
        return self.variance_map(norm)

    def keeps_omega_in(self, norm: Diagonal) -> bool:
        """Whether V(A) ⪯ ωA."""
        noise = self.variance_map(norm).diagonal()
        return bool(np.all(noise <= self.omega * norm.entries * (1 + 1e-12)))

    def learn(self, smoothness: Operator, shape: Operator) -> dict[str, Any]:
        """On the server: what it takes from L and W."""
        return {}

    def adopt(self, learnt: dict[str, Any]) -> None:
        """On every rank, before its first message."""
        vars(self).update(learnt)

    def add(self, messages: Array, draw: Draw, rows: Floats, weight: float = 1.0) -> None:
        rows += weight * self.decode(messages, draw)

    def mean(self, messages: Array, draw: Draw) -> Floats:
        """Summed in client order, so that the bits do not depend on the ranks."""
        if 8 * self.dimension * len(messages) <= MOST_DECODED:
            return np.add.reduce(self.decode(messages, draw)) / max(len(messages), 1)
        total = np.zeros(self.dimension)
        self.add_to_mean(messages, draw, total, len(messages))
        return total

    def add_to_mean(self, messages: Array, draw: Draw, total: Floats, senders: int) -> None:
        """Batch after batch, turn a `total` of zeros into the `mean` of that many senders."""
        step = max(1, MOST_DECODED // (8 * self.dimension))
        for start in range(0, len(messages), step):
            of_batch = Draw(draw.key, draw.first_client + start)
            for vector in self.decode(messages[start : start + step], of_batch):
                total += vector
        if draw.first_client + len(messages) >= senders:
            total /= senders


class Whole(Sketch):
    """No compression."""

    omega = 0.0

    def __init__(self, dimension: int) -> None:
        super().__init__(dimension, dimension)

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        return np.ascontiguousarray(vectors, float)

    def decode(self, messages: Array, draw: Draw) -> Floats:
        return np.asarray(messages, dtype=float)
