"""A three-layer ReLU network with a softmax cross-entropy loss, and the usual regulariser."""

from __future__ import annotations

import copy
import json
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from detmpi.arrays import Floats
from detmpi.data.shards import Shards
from detmpi.problems.base import Problem, Task
from detmpi.problems.kernels import penalty, penalty_gradient
from detmpi.randomness import Purpose, stream, uniforms

DENSE_SHARE = 0.15  # products with matrices favour BLAS sooner than products with vectors


class Mlp(Problem):
    """x holds the layers in order, each as its [inputs, outputs] weights and then its biases."""

    options = ("reg", "widths")
    defaults: ClassVar = {"reg": 0.0}
    targets = "classes"
    lower_bound = 0.0
    has_smoothness = False

    def __init__(self, shards: Shards, reg: float, widths: list[int], seed: int) -> None:
        """`widths` are those of the hidden layers, and the number of classes."""
        self.reg, self.seed, self.clients = reg, seed, shards.clients
        self._shapes = list(pairwise([shards.matrix.shape[1], *widths]))
        self.dimension = sum(self.layers)
        self._shards = [_inputs_and_classes(shards.of(i)) for i in range(shards.clients)]
        self._test: tuple[Any, Any] | None = None

    @classmethod
    def build(cls, task: Task) -> Mlp:
        classes = 1 + max(json.loads(task.facts["label_mapping"]).values())
        return cls(
            task.shards, task.options.reg, [*task.options.widths, classes], task.options.seed
        )

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple((inputs + 1) * outputs for inputs, outputs in self._shapes)

    def _split(self, x: Floats) -> list[Floats]:
        """Views of each layer, with the biases as the last row."""
        parts = np.split(x, np.cumsum(self.layers[:-1]))
        return [
            part.reshape(-1, outputs)
            for part, (_, outputs) in zip(parts, self._shapes, strict=True)
        ]

    def start(self) -> Floats:
        """Uniform weights of variance 1/inputs, and no bias."""
        x = 2 * uniforms(stream(self.seed, Purpose.START), self.dimension) - 1
        for layer in self._split(x):
            layer *= np.sqrt(3 / (len(layer) - 1))
            layer[-1] = 0
        return x

    def _forward(self, inputs: Any, layers: list[Floats]) -> list[Any]:
        """The input of each layer, and then the logits."""
        values = [inputs]
        for layer in layers:
            output = values[-1] @ layer[:-1] + layer[-1]
            values.append(output if layer is layers[-1] else np.maximum(output, 0))
        return values

    def gradients(self, x: Floats) -> Floats:
        out, layers = np.empty((self.clients, self.dimension)), self._split(x)
        self._x, self._misfit = x, 0.0
        for (inputs, classes), gradient in zip(self._shards, out, strict=True):
            *values, logits = self._forward(inputs, layers)
            logits -= logits.max(axis=1, keepdims=True)
            slopes, right = np.exp(logits), (np.arange(len(classes)), classes)
            totals = slopes.sum(axis=1)
            self._misfit += np.mean(np.log(totals) - logits[right])
            slopes /= totals[:, None]
            slopes[right] -= 1
            slopes /= len(classes)
            for depth, part in reversed(list(enumerate(self._split(gradient)))):
                part[:-1], part[-1] = (slopes.T @ values[depth]).T, slopes.sum(axis=0)
                if depth:
                    slopes = slopes @ layers[depth][:-1].T * (values[depth] > 0)
        if self.reg:
            out += self.reg * penalty_gradient(x)
        return out

    def last_loss(self) -> float:
        return self._misfit + (self.clients * self.reg * penalty(self._x) if self.reg else 0)

    def of(self, client: int) -> Mlp:
        alone = copy.copy(self)
        alone.clients, alone._shards = 1, [self._shards[client]]
        return alone

    def accuracy(self, test: Shards, x: Floats) -> float:
        inputs, classes = self._test = self._test or _inputs_and_classes(test)
        return float(np.mean(self._forward(inputs, self._split(x))[-1].argmax(axis=1) == classes))


def _inputs_and_classes(shard: Shards) -> tuple[Any, Any]:
    matrix = shard.matrix
    dense = matrix.nnz >= DENSE_SHARE * np.prod(matrix.shape)
    return matrix.toarray() if dense else matrix, shard.labels.astype(np.intp)
