"""What neural networks share: rows in one precision, the regulariser, cohorts and batches."""

from __future__ import annotations

import copy
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.randomness import Purpose, shuffled, stream
from detmpi.data.shards import Shards
from detmpi.problems.base import Problem, Task
from detmpi.problems.penalty import Penalty

DENSE_SHARE = 0.15  # products with matrices favour BLAS sooner than products with vectors


class NeuralNetwork(Problem):
    """f_i is the mean loss of client i's rows, its misfit, plus the regulariser.

    The misfit is computed in `precision`. x is in that or in float64, and its gradients are as x.
    """

    options: ClassVar[tuple[str, ...]] = ("reg", "penalty", "precision", "estimate_rows")
    defaults: ClassVar = {"reg": 0.0}
    may_have_layers = True
    has_smoothness = False
    takes_batches = True

    def __init__(self, task: Task) -> None:
        given, shards = task.options, task.shards
        self.penalty, self.precision = Penalty.of(given), np.dtype(given.precision)
        self.clients, self._estimate_rows = shards.clients, given.estimate_rows
        self._shards = task.once(
            lambda: [self._converted(shards.of(i)) for i in range(self.clients)]
        )
        self._test: tuple[Any, Array] | None = None

    @classmethod
    def build(cls, task: Task) -> Self:
        return cls(task)

    @abstractmethod
    def _load(self, x: Floats) -> None:
        """Make x the network's weights."""

    @abstractmethod
    def _misfit(self, inputs: Any, labels: Array, gradient: Floats) -> float:
        """The mean loss of these rows. Its gradient goes to `gradient`."""

    def _converted(self, shard: Shards) -> tuple[Any, Array]:
        inputs = shard.matrix.astype(self.precision, copy=False)
        if inputs.nnz >= DENSE_SHARE * np.prod(inputs.shape):
            inputs = inputs.toarray()
        return inputs, shard.labels.astype(
            np.int64 if self.targets == "classes" else self.precision
        )

    def _test_rows(self, test: Shards) -> tuple[Any, Array]:
        self._test = self._test or self._converted(test)
        return self._test

    def _evaluate(self, x: Floats, shards: list[tuple[Any, Array]]) -> tuple[Floats, Floats]:
        """Misfits and gradients, at one point or at a point for each shard."""
        misfits = np.empty(len(shards))
        precision = self.precision if x.dtype == self.precision else float
        gradients = np.empty((len(shards), self.dimension), precision)
        for i, shard in enumerate(shards):
            if i == 0 or x.ndim == 2:
                self._load(x[i] if x.ndim == 2 else x)
            misfits[i] = self._misfit(*shard, gradients[i])
        if self.penalty.weight:
            gradients += self.penalty.gradient(x)
        return misfits, gradients

    def gradients(self, x: Floats) -> Floats:
        self._x = x
        self._misfits, gradients = self._evaluate(x, self._shards)
        return gradients

    def last_values(self) -> Floats:
        return self._misfits + (self.penalty.value(self._x) if self.penalty.weight else 0)

    def sampled_gradients(self, x: Floats, clients: Array, rows: Array | None = None) -> Floats:
        shards = [self._shards[client] for client in clients]
        if rows is not None:
            pairs = zip(shards, rows, strict=True)
            shards = [(inputs[batch], labels[batch]) for (inputs, labels), batch in pairs]
        return self._evaluate(x, shards)[1]

    def of(self, client: int) -> Self:
        alone = copy.copy(self)
        alone.clients, alone._shards = 1, [self._shards[client]]
        return alone

    def thinned(self) -> Self:
        """On at most --estimate-rows rows of each client, drawn at random."""
        if self._estimate_rows is None:
            return self
        fewer, key = copy.copy(self), stream(0, Purpose.PROBE)
        fewer._shards = []
        for inputs, labels in self._shards:
            kept = np.sort(shuffled(key, len(labels), 0, min(len(labels), self._estimate_rows)))
            fewer._shards.append((inputs[kept], labels[kept]))
        return fewer
