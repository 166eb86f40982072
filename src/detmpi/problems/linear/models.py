"""Linear models: f_i(x) = the mean over client i's rows a of loss(⟨a, x⟩, b), plus the penalty."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, hstack

from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Diagonal, LowRank, Operator
from detmpi.core.operators.base import Blend, Sum
from detmpi.core.operators.gram import Gram
from detmpi.core.operators.repeated import block_of, repeat
from detmpi.core.tensors import Layout, Tensor
from detmpi.data.shards import Shards
from detmpi.problems.base import Evaluation, Problem, ProblemSpec, Subset
from detmpi.problems.linear import links
from detmpi.problems.linear.blocks import FACTORED_ROWS, task_entries
from detmpi.problems.linear.gradients import Gradients
from detmpi.problems.linear.hessian import HessianRows, RowsHessian
from detmpi.problems.penalty import Penalty

DENSE_ENTRIES = 2**20  # of rows that are made dense at a time


class Linear(Problem):
    """x holds a vector of weights for each of `outputs`, one after another.

    With an intercept, the last column of `shards` holds ones. That weight has no penalty, but L
    keeps the penalty's 2λ there, which is still a bound.
    """

    lower_bound = 0.0
    takes_batches = bounds_rows = has_hessian = True
    link: links.Link
    second_derivative: float  # of the loss by ⟨a, x⟩, at most

    def __init__(
        self,
        shards: Shards,
        reg: float,
        is_l2: bool = False,
        outputs: int = 1,
        gradients: Gradients | None = None,
        has_intercept: bool = False,
    ) -> None:
        self.shards, self.penalty, self.outputs = shards, Penalty(reg, is_l2), outputs
        self.has_intercept, width = has_intercept, shards.matrix.shape[1]
        weights = Tensor((width,)) if outputs == 1 else Tensor((outputs, width), kind="linear")
        self.layout, self.clients = Layout((weights,)), shards.clients
        self._gradients = gradients or Gradients(shards, self.link, outputs, has_intercept)

    @classmethod
    def outputs_of(cls, spec: ProblemSpec) -> int:
        return 1

    @classmethod
    def dimension_of(cls, spec: ProblemSpec) -> int:
        return cls.outputs_of(spec) * (spec.shards.matrix.shape[1] + spec.options.intercept)

    @classmethod
    def build(cls, spec: ProblemSpec) -> Self:
        given, outputs = spec.options, cls.outputs_of(spec)

        def arrange() -> tuple[Shards, Gradients]:
            shards = _with_ones(spec.shards) if given.intercept else spec.shards
            return shards, Gradients(shards, cls.link, outputs, given.intercept, given.threads)

        shards, gradients = spec.once(arrange)
        return cls(shards, *Penalty.of(given), outputs, gradients, given.intercept)

    def evaluate(
        self, x: Floats, clients: Subset = None, rows: Subset = None, *, training: bool = False
    ) -> Evaluation:
        if clients is None and rows is None and x.ndim == 1:
            return self._gradients.of_all(self.penalty, np.ascontiguousarray(x, float))
        clients = np.arange(self.clients) if clients is None else _int64(clients)
        points = np.ascontiguousarray(x, float).reshape(1, -1)
        return None, self._gradients.of_some(self.penalty, points, clients, _int64(rows))[0]

    def sampled_pair(
        self, x: Floats, y: Floats, clients: Array, rows: Subset = None
    ) -> tuple[Floats, Floats]:
        if x.ndim > 1 or y.ndim > 1:
            return super().sampled_pair(x, y, clients, rows)
        points = np.array((x, y), float)
        out = self._gradients.of_some(self.penalty, points, _int64(clients), _int64(rows))
        return out[0], out[1]

    def prepare_samples(self) -> None:
        _ = self._gradients.of_picked

    def row_top(self, client: int, norm: Operator) -> float:
        forms = _quadratic_forms(self.shards.of(client).matrix, block_of(norm, self.outputs))
        return self.second_derivative * float(forms.max())

    def smoothness(self, client: int) -> Operator:
        rows = self.shards.of(client).matrix
        weight = self.second_derivative / rows.shape[0]
        block: Operator = Gram(rows, weight, 2 * self.penalty.weight)
        return repeat(block, self.outputs)

    def hessian(self, x: Floats) -> RowsHessian:
        weights = x.reshape(self.outputs, -1)
        penalty = self.penalty.curvature(weights)
        if self.has_intercept:
            penalty[:, -1] = 0
        return RowsHessian(self._hessian_rows, self.link, weights, penalty)

    @cached_property
    def _hessian_rows(self) -> HessianRows:
        return HessianRows(self.shards.matrix)

    def of(self, client: int) -> Self:
        own, gradients = self.shards.of(client), self._gradients
        if self.clients > 1:  # in the rank's own type, so that set-up has nothing to compile
            wide = gradients.is_wide
            gradients = Gradients(own, self.link, self.outputs, self.has_intercept, wide=wide)
        return type(self)(own, *self.penalty, self.outputs, gradients, self.has_intercept)

    def test_metrics(self, test: Shards | None, x: Floats) -> dict[str, float]:
        return {} if test is None else self._score(self._products(test, x), test.labels)

    def _score(self, products: Floats, labels: Floats) -> dict[str, float]:
        """A product of zero predicts −1."""
        return {"accuracy": float(np.mean((products[:, 0] > 0) == (labels > 0)))}

    def _products(self, test: Shards, x: Floats) -> Floats:
        """[rows, outputs]. Test rows have no column of ones."""
        weights = x.reshape(self.outputs, -1).T
        if self.has_intercept:
            return test.matrix @ weights[:-1] + weights[-1]
        return test.matrix @ weights


class Logistic(Linear):
    """log(1 + exp(−b⟨a, x⟩))."""

    link = links.LOGISTIC
    second_derivative = 0.25


class LeastSquares(Linear):
    """½(⟨a, x⟩ − b)²."""

    link = links.SQUARE
    second_derivative = 1.0
    classifies = False  # whether its targets are signs

    @classmethod
    def build(cls, spec: ProblemSpec) -> Self:
        problem = super().build(spec)
        problem.classifies = not spec.keeps_labels
        return problem

    def _score(self, products: Floats, labels: Floats) -> dict[str, float]:
        if self.classifies:
            return super()._score(products, labels)
        return {"loss": float(np.mean((products[:, 0] - labels) ** 2) / 2)}


class Softmax(Linear):
    """log Σ_c exp⟨a, x_c⟩ − ⟨a, x_b⟩. Its Hessian in the products is at most I/2 (Böhning)."""

    link = links.SOFTMAX
    second_derivative = 0.5

    @classmethod
    def outputs_of(cls, spec: ProblemSpec) -> int:
        return spec.classes

    @classmethod
    def working_bytes(cls, spec: ProblemSpec) -> int:
        """For each class: a thread's number for each row of a block, and a task's gradient."""
        matrix, threads = spec.shards.matrix, spec.options.threads
        tasks = matrix.nnz // task_entries(matrix.shape[1])
        rows = min(matrix.shape[0], FACTORED_ROWS)
        return 8 * spec.classes * (threads * (rows + matrix.shape[1]) + tasks * matrix.shape[1])

    def _score(self, products: Floats, labels: Floats) -> dict[str, float]:
        return {"accuracy": float(np.mean(products.argmax(axis=1) == labels))}


def _with_ones(shards: Shards) -> Shards:
    ones = csr_array(np.ones((len(shards.labels), 1)))
    return replace(shards, matrix=hstack([shards.matrix, ones], "csr"))


def _int64(numbers: Array | None) -> Any:
    return None if numbers is None else np.ascontiguousarray(numbers, np.int64)


def _quadratic_forms(rows: csr_array, norm: Operator) -> Floats:
    """aᵀNa for every row a, at a cost that follows the nonzeros where the norm N allows."""
    if isinstance(norm, Diagonal):
        return rows.power(2) @ norm.diagonal()
    if isinstance(norm, Blend):
        own, diagonal = norm.weights
        on_diagonal = rows.power(2) @ norm.inner.diagonal()
        return own * _quadratic_forms(rows, norm.inner) + diagonal * on_diagonal
    if isinstance(norm, Sum):
        return _quadratic_forms(rows, norm.first) + _quadratic_forms(rows, norm.second)
    if isinstance(norm, LowRank):
        low = (rows @ (norm.basis * norm.scales).T) ** 2 @ (norm.values - norm.rest)
        return low + norm.rest * (rows.power(2) @ norm.scales**2)
    step = max(1, DENSE_ENTRIES // norm.dimension)
    pieces = (rows[start : start + step].toarray() for start in range(0, rows.shape[0], step))
    return np.concatenate([np.vecdot(piece, norm.apply(piece)) for piece in pieces])
