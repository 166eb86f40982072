"""A three-layer ReLU network with a softmax cross-entropy loss."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.randomness import Purpose, stream, uniforms
from detmpi.data.shards import Shards
from detmpi.problems.base import Task
from detmpi.problems.neural.base import NeuralNetwork


class Mlp(NeuralNetwork):
    """x holds the layers in order, each as its [inputs, outputs] weights and then its biases."""

    options = (*NeuralNetwork.options, "widths")
    targets = "classes"
    lower_bound = 0.0

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.seed, self._shapes = task.options.seed, _shapes(task)
        self.dimension = sum(self.layers)

    @classmethod
    def dimension_of(cls, task: Task) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in _shapes(task))

    @classmethod
    def working_bytes(cls, task: Task) -> int:
        """Each unit's value and slope, and a temporary, for the rows of the largest client."""
        units = sum(outputs for _, outputs in _shapes(task))
        return (
            3
            * np.dtype(task.options.precision).itemsize
            * units
            * int(np.diff(task.shards.offsets).max())
        )

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple((inputs + 1) * outputs for inputs, outputs in self._shapes)

    def _split(self, x: Array) -> list[Array]:
        """Views of each layer, with the biases as the last row."""
        parts = np.split(x, np.cumsum(self.layers[:-1]))
        return [
            part.reshape(-1, outputs)
            for part, (_, outputs) in zip(parts, self._shapes, strict=True)
        ]

    def input_sizes(self, peaks: Floats) -> Floats:
        sizes = np.ones(self.dimension)
        self._split(sizes)[0][:-1] = peaks[:, None]
        return sizes

    def start(self) -> Floats:
        """Uniform weights of variance 1/inputs, and no bias."""
        x = 2 * uniforms(stream(self.seed, Purpose.START), self.dimension) - 1
        for layer in self._split(x):
            layer *= np.sqrt(3 / (len(layer) - 1))
            layer[-1] = 0
        return x

    def _load(self, x: Floats) -> None:
        self._weights = self._split(x.astype(self.precision, copy=False))

    def _forward(self, inputs: Any) -> list[Any]:
        """The input of each layer, and then the logits."""
        values = [inputs]
        for layer in self._weights:
            output = values[-1] @ layer[:-1] + layer[-1]
            values.append(output if layer is self._weights[-1] else np.maximum(output, 0))
        return values

    def _misfit(self, inputs: Any, labels: Array, gradient: Floats) -> float:
        *values, logits = self._forward(inputs)
        logits -= logits.max(axis=1, keepdims=True)
        slopes, right = np.exp(logits), (np.arange(len(labels)), labels)
        totals = slopes.sum(axis=1)
        misfit = np.mean(np.log(totals) - logits[right], dtype=float)
        slopes /= totals[:, None]
        slopes[right] -= 1
        slopes /= len(labels)
        for depth, part in reversed(list(enumerate(self._split(gradient)))):
            part[:-1], part[-1] = (slopes.T @ values[depth]).T, slopes.sum(axis=0)
            if depth:
                slopes = slopes @ self._weights[depth][:-1].T * (values[depth] > 0)
        return float(misfit)

    def accuracy(self, test: Shards, x: Floats) -> float:
        inputs, classes = self._test_rows(test)
        self._load(x)
        return float(np.mean(self._forward(inputs)[-1].argmax(axis=1) == classes))


def _shapes(task: Task) -> list[tuple[int, int]]:
    """The inputs and outputs of each layer."""
    return list(pairwise([task.shards.matrix.shape[1], *task.options.widths, task.classes]))
