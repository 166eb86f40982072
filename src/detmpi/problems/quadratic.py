"""Generated quadratics with a known minimiser, in O(d) memory a client.

f_i(x) = ½⟨δ, A_i δ⟩ + ⟨b_i, δ⟩ with δ = x − x*. The mean of the A_i has eigenvalues spread
geometrically from 1/condition to 1, and the b_i add up to zero, so f(x*) = 0 is the minimum.
"""

from __future__ import annotations

import copy
import hashlib
from typing import Any

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import Operator
from detmpi.core.randomness import Purpose, child, stream, uniforms
from detmpi.core.tensors import Layout
from detmpi.problems.base import Evaluation, Problem, ProblemSpec, Subset


def _rotate(vectors: Floats) -> Floats:
    """The Hartley transform: dense, orthogonal and its own inverse."""
    spectrum = np.fft.fft(vectors, norm="ortho")
    return spectrum.real - spectrum.imag


class Rotated(Operator):
    """A matrix with these eigenvalues in the Hartley basis."""

    def __init__(self, values: Floats) -> None:
        self._values, self.dimension = values, len(values)

    def apply(self, vectors: Floats) -> Floats:
        return _rotate(self._values * _rotate(vectors))

    def diagonal(self) -> Floats:
        # A squared entry of the transform is (1 + sin(4πkt/d))/d.
        d = self.dimension
        return self._values.mean() - np.fft.fft(self._values).imag[2 * np.arange(d) % d] / d


def generated_facts(config: Any) -> dict[str, Any]:
    """What stands in the result's /data, in place of a file's facts."""
    dimension = config.features or 100
    settings = f"condition {config.condition:g}, heterogeneity {config.heterogeneity:g}"
    digest = hashlib.sha256(f"{dimension} {config.condition} {config.heterogeneity}".encode())
    return {
        "name": f"synthetic quadratic ({settings})",
        "source": "synthetic",
        "sha256": digest.hexdigest(),
        "shape": (0, dimension),
    }


class Quadratic(Problem):
    def __init__(
        self, dimension: int, condition: float, heterogeneity: float, own: range, clients: int
    ) -> None:
        self.layout, self.clients = Layout.of_shapes((dimension,)), len(own)
        self._minimiser = 2 * uniforms(child(stream(0, Purpose.DATA), 100), dimension) - 1
        self.data_arrays = {"minimiser": self._minimiser}
        order, *phases = uniforms(child(stream(0, Purpose.DATA), 101), 3 * dimension).reshape(3, -1)
        values = np.geomspace(1, 1 / condition, dimension)[order.argsort()]
        # Clients differ from the mean by cosines of evenly spaced angles. Those add up to zero,
        # so no rank needs to know another's clients.
        turns, spread = np.array(own)[:, None] / clients, heterogeneity if clients > 1 else 0.0
        self._values = values * (1 + spread * np.cos(2 * np.pi * (turns + phases[0])))
        self._slopes = values * spread * np.cos(2 * np.pi * (turns + phases[1]))

    @classmethod
    def dimension_of(cls, spec: ProblemSpec) -> int:
        return spec.facts["shape"][1]

    @classmethod
    def build(cls, spec: ProblemSpec) -> Quadratic:
        given, dimension = spec.options, cls.dimension_of(spec)
        return cls(dimension, given.condition, given.heterogeneity, spec.own, given.clients)

    def evaluate(
        self, x: Floats, clients: Subset = None, rows: Subset = None, *, training: bool = False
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
