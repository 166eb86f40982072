"""Generated quadratics with a known minimiser, in O(d) memory a client.

f_i(x) = ½⟨δ, A_i δ⟩ + ⟨b_i, δ⟩ with δ = x − x*. The mean of the A_i has eigenvalues spread
geometrically from 1/condition to 1, and the b_i add up to zero, so f(x*) = 0 is the minimum.
"""

from __future__ import annotations

import copy
import hashlib
from typing import Any, ClassVar

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Operator
from detmpi.core.randomness import Purpose, child, stream, uniforms
from detmpi.core.tensors import Layout
from detmpi.problems.base import Evaluation, Problem, Task


def _rotate(vectors: Floats) -> Floats:
    """The Hartley transform: dense, orthogonal and its own inverse."""
    spectrum = np.fft.fft(vectors, norm="ortho")
    return spectrum.real - spectrum.imag


class Rotated(Operator):
    def __init__(self, values: Floats) -> None:
        self._values, self.dimension = values, len(values)

    def apply(self, vectors: Floats) -> Floats:
        return _rotate(self._values * _rotate(vectors))

    def diagonal(self) -> Floats:
        # A squared entry of the transform is (1 + sin(4πkt/d))/d.
        d = self.dimension
        return self._values.mean() - np.fft.fft(self._values).imag[2 * np.arange(d) % d] / d


def minimiser(dimension: int) -> Floats:
    return 2 * uniforms(child(stream(0, Purpose.DATA), 100), dimension) - 1


class Quadratic(Problem):
    options = ("condition", "heterogeneity")
    fixed: ClassVar = {"reg": 0.0, "partition": "none"}
    targets = None
    least_loss = 0.0

    def __init__(
        self, dimension: int, condition: float, heterogeneity: float, own: range, clients: int
    ) -> None:
        self.layout, self.clients = Layout.of_vectors(dimension), len(own)
        self._minimiser = minimiser(dimension)
        order, *phases = uniforms(child(stream(0, Purpose.DATA), 101), 3 * dimension).reshape(3, -1)
        values = np.geomspace(1, 1 / condition, dimension)[order.argsort()]
        # Points evenly round a circle add up to zero, so no rank needs another's clients.
        turns, spread = np.array(own)[:, None] / clients, heterogeneity * (clients > 1)
        self._values = values * (1 + spread * np.cos(2 * np.pi * (turns + phases[0])))
        self._slopes = values * spread * np.cos(2 * np.pi * (turns + phases[1]))

    @classmethod
    def generated_facts(cls, config: Any) -> dict[str, Any]:
        dimension = config.features or 100
        settings = f"condition {config.condition:g}, heterogeneity {config.heterogeneity:g}"
        digest = hashlib.sha256(f"{dimension} {config.condition} {config.heterogeneity}".encode())
        return {
            "name": f"synthetic quadratic ({settings})",
            "source": "synthetic",
            "sha256": digest.hexdigest(),
            "shape": (0, dimension),
        }

    @classmethod
    def dimension_of(cls, task: Task) -> int:
        return task.facts["shape"][1]

    @classmethod
    def build(cls, task: Task) -> Quadratic:
        given, dimension = task.options, cls.dimension_of(task)
        return cls(dimension, given.condition, given.heterogeneity, task.own, given.clients)

    def known_arrays(self) -> dict[str, Array]:
        return {"minimiser": self._minimiser}

    def evaluate(
        self,
        x: Floats,
        clients: Array | None = None,
        rows: Array | None = None,
        *,
        training: bool = False,
    ) -> Evaluation:
        offset = _rotate(x - self._minimiser)
        if clients is not None:
            return None, _rotate(self._values[clients] * offset + self._slopes[clients])
        stretched = self._values * offset
        values = ((stretched / 2 + self._slopes) * offset).sum(axis=1)
        return values, _rotate(stretched + self._slopes)

    def smoothness(self, client: int) -> Operator:
        return Rotated(self._values[client])

    def local_minimum(self) -> float:
        return float(-np.sum(self._slopes**2 / self._values) / 2)

    def of(self, client: int) -> Quadratic:
        alone, own = copy.copy(self), slice(client, client + 1)
        alone.clients, alone._values, alone._slopes = 1, self._values[own], self._slopes[own]
        return alone
