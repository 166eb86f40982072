"""Linear models: f_i(x) = the mean over client i's rows a of loss(⟨a, x⟩, b), plus the penalty."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Operator
from detmpi.core.operators.gram import Gram
from detmpi.core.operators.repeated import block_of, repeat
from detmpi.core.tensors import Layout, Tensor
from detmpi.data.shards import Shards
from detmpi.problems.base import Evaluation, Problem, Task
from detmpi.problems.linear import kernels, links
from detmpi.problems.linear.forms import quadratic_forms
from detmpi.problems.linear.intercept import FreeIntercepts, with_ones
from detmpi.problems.penalty import Penalty


class Linear(Problem):
    """x holds a vector of weights for each of `outputs`, one after another.

    With an intercept, the last column of `shards` holds ones. L keeps the penalty's bound there.
    """

    options: ClassVar[tuple[str, ...]] = (*Problem.options, "penalty", "intercept", "threads")
    lower_bound = 0.0
    takes_batches = bounds_rows = True
    link: links.Link
    second_derivative: float  # a bound on the loss's

    def __init__(
        self,
        shards: Shards,
        reg: float,
        is_l2: bool = False,
        outputs: int = 1,
        kernel: kernels.Kernel | None = None,
        has_intercept: bool = False,
    ) -> None:
        self.shards, self.penalty, self.outputs = shards, Penalty(reg, is_l2), outputs
        self.has_intercept, width = has_intercept, shards.matrix.shape[1]
        weights = Tensor((width,)) if outputs == 1 else Tensor((outputs, width), kind="linear")
        self.layout, self.clients = Layout((weights,)), shards.clients
        self._plain_kernel = kernel = kernel or kernels.fastest(shards, self.link, outputs)
        self._kernel = FreeIntercepts(kernel, width) if has_intercept else kernel

    @classmethod
    def outputs_of(cls, task: Task) -> int:
        return 1

    @classmethod
    def dimension_of(cls, task: Task) -> int:
        return cls.outputs_of(task) * (task.shards.matrix.shape[1] + task.options.intercept)

    @classmethod
    def build(cls, task: Task) -> Self:
        given, outputs = task.options, cls.outputs_of(task)

        def arrange() -> tuple[Shards, kernels.Kernel]:
            shards = with_ones(task.shards) if given.intercept else task.shards
            return shards, kernels.fastest(shards, cls.link, outputs, given.threads)

        shards, kernel = task.once(arrange)
        return cls(shards, *Penalty.of(given), outputs, kernel, given.intercept)

    def evaluate(
        self,
        x: Floats,
        clients: Array | None = None,
        rows: Array | None = None,
        *,
        training: bool = False,
    ) -> Evaluation:
        if clients is None and rows is None and x.ndim == 1:
            values, gradients = np.empty(self.clients), np.empty((self.clients, self.dimension))
            self._kernel.gradients(self.penalty, x, gradients, values)
            return values, gradients
        clients = np.arange(self.clients) if clients is None else clients
        x, gradients = np.ascontiguousarray(x, float), np.empty((len(clients), self.dimension))
        self._kernel.sample(self.penalty, x, _int64(clients), _int64(rows), gradients)
        return None, gradients

    def sampled_pair(
        self, x: Floats, y: Floats, clients: Array, rows: Array | None = None
    ) -> tuple[Floats, Floats]:
        if x.ndim > 1 or y.ndim > 1:
            return super().sampled_pair(x, y, clients, rows)
        points, out = np.array((x, y), float), np.empty((2, len(clients), self.dimension))
        self._kernel.sample_pair(self.penalty, points, _int64(clients), _int64(rows), out)
        return out[0], out[1]

    def row_top(self, client: int, norm: Operator) -> float:
        forms = quadratic_forms(self.shards.of(client).matrix, block_of(norm, self.outputs))
        return self.second_derivative * float(forms.max())

    def smoothness(self, client: int) -> Operator:
        rows = self.shards.of(client).matrix
        weight = self.second_derivative / rows.shape[0]
        block: Operator = Gram(rows, weight, 2 * self.penalty.weight)
        return repeat(block, self.outputs)

    def of(self, client: int) -> Self:
        kernel = self._plain_kernel if self.clients == 1 else None
        own = self.shards.of(client)
        return type(self)(own, *self.penalty, self.outputs, kernel, self.has_intercept)

    def accuracy(self, test: Shards, x: Floats) -> float:
        """A margin of zero counts as −1."""
        return float(np.mean((self._products(test, x)[:, 0] > 0) == (test.labels > 0)))

    def _products(self, test: Shards, x: Floats) -> Floats:
        """[rows, outputs]. Test rows have no column of ones."""
        weights = x.reshape(self.outputs, -1).T
        if self.has_intercept:
            return test.matrix @ weights[:-1] + weights[-1]
        return test.matrix @ weights


def _int64(numbers: Array | None) -> Any:
    return None if numbers is None else np.ascontiguousarray(numbers, np.int64)


class Logistic(Linear):
    """log(1 + exp(−b⟨a, x⟩))."""

    targets = "signs"
    link = staticmethod(links.logistic)
    second_derivative = 0.25


class LeastSquares(Linear):
    """½(⟨a, x⟩ − b)²."""

    targets = "numbers"
    link = staticmethod(links.square)
    second_derivative = 1.0
    classifies = False  # whether its targets are signs

    @classmethod
    def build(cls, task: Task) -> Self:
        problem = super().build(task)
        problem.classifies = not task.keeps_labels
        return problem

    def test_metrics(self, test: Shards | None, x: Floats) -> dict[str, float]:
        if test is None or self.classifies:
            return super().test_metrics(test, x)
        _, losses = self.link(self._products(test, x), test.labels)
        return {"loss": float(losses.mean())}


class Softmax(Linear):
    """log Σ_c exp⟨a, x_c⟩ − ⟨a, x_b⟩. Its Hessian in the products is at most I/2 (Böhning)."""

    options = (*Problem.options, "penalty", "intercept")
    targets = "classes"
    link = staticmethod(links.softmax)
    second_derivative = 0.5

    @classmethod
    def outputs_of(cls, task: Task) -> int:
        return task.classes

    @classmethod
    def working_bytes(cls, task: Task) -> int:
        """Four arrays with a number for each row and class."""
        return 4 * 8 * task.classes * len(task.shards.labels)

    def accuracy(self, test: Shards, x: Floats) -> float:
        return float(np.mean(self._products(test, x).argmax(axis=1) == test.labels))
