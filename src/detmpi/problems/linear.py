"""f_i(x) = mean loss(⟨a, x⟩, b) + λ Σ x_t²/(1 + x_t²)."""

from __future__ import annotations

import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.operators import Operator
from detmpi.operators.gram import Gram
from detmpi.problems import kernels
from detmpi.problems.base import Problem, Task
from detmpi.problems.forms import quadratic_forms


class Linear(Problem):
    lower_bound = 0.0
    takes_batches = bounds_rows = True
    link: kernels.Link
    second_derivative: float  # a bound on the loss's

    def __init__(self, shards: Shards, reg: float) -> None:
        self.shards, self.reg = shards, reg
        self.dimension = shards.matrix.shape[1]
        self.clients = shards.clients
        self._kernel = kernels.fastest(shards, reg, self.link)

    @classmethod
    def build(cls, task: Task) -> Linear:
        return cls(task.shards, task.options.reg)

    def gradients(self, x: Floats) -> Floats:
        out = np.empty((self.clients, self.dimension))
        self._kernel.gradients(x, out)
        return out

    def last_loss(self) -> float:
        return self._kernel.loss()

    def last_values(self) -> Floats:
        out = np.empty(self.clients)
        self._kernel.values(out)
        return out

    def sampled_gradients(self, x: Floats, clients: Array, rows: Array | None = None) -> Floats:
        return kernels.sampled_gradients(self.shards, self.reg, self.link, x, clients, rows)

    def row_top(self, client: int, norm: Operator) -> float:
        forms = quadratic_forms(self.shards.of(client).matrix, norm)
        return self.second_derivative * float(forms.max())

    def smoothness(self, client: int) -> Operator:
        rows = self.shards.of(client).matrix
        return Gram(rows, self.second_derivative / rows.shape[0], 2 * self.reg)

    def of(self, client: int) -> Linear:
        return type(self)(self.shards.of(client), self.reg)


class Logistic(Linear):
    """log(1 + exp(−b⟨a, x⟩))."""

    targets = "signs"
    link = staticmethod(kernels.logistic_link)
    second_derivative = 0.25


class LeastSquares(Linear):
    """½(⟨a, x⟩ − b)²."""

    link = staticmethod(kernels.square_link)
    second_derivative = 1.0
