"""An objective that a user supplies, one client at a time, with its answers checked."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from detmpi import plugins
from detmpi.arrays import Floats
from detmpi.errors import InputError, PluginError
from detmpi.operators import Dense, Diagonal, Operator
from detmpi.problems.base import Problem, Task

RUNAWAY = 1e3  # times its first size: a loss beyond that is the step's fault, not the code's


@dataclass(frozen=True)
class Client:
    """What a factory is told: which client of how many it builds, and that client's shard."""

    index: int
    count: int
    rows: csr_array
    labels: Floats
    reg: float
    seed: int


class UserProblem(Problem):
    scores_classes = False

    def __init__(self, factory: Callable[[Client], Any], clients: list[Client]) -> None:
        self.clients = len(clients)
        self._objectives = [(client.index, factory(client)) for client in clients]
        described = [_describe(*pair) for pair in self._objectives]
        self._start, self._layers, _ = described[0]
        self._matrices = [matrix for _, _, matrix in described]
        self.dimension, self.has_smoothness = len(self._start), self._matrices[0] is not None
        self.lower_bound = float(getattr(self._objectives[0][1], "lower_bound", -np.inf))
        for (index, _), (start, layers, matrix) in zip(self._objectives, described, strict=True):
            if not np.array_equal(start, self._start) or (layers, matrix is not None) != (
                self._layers,
                self.has_smoothness,
            ):
                raise InputError(f"client {index}: {DISAGREEMENT}")
        self._ceiling = np.inf
        self._loss = 0.0

    @classmethod
    def build(cls, task: Task) -> UserProblem:
        given, shards = task.options, map(task.shards.of, range(len(task.own)))
        clients = [
            Client(i, given.clients, own.matrix.copy(), own.labels.copy(), given.reg, given.seed)
            for i, own in zip(task.own, shards, strict=True)
        ]
        return cls(plugins.load(given.problem), clients)

    @property
    def layers(self) -> tuple[int, ...]:
        return self._layers

    def start(self) -> Floats:
        self._ceiling, self._loss = np.inf, 0.0
        return self._start.copy()

    def gradients(self, x: Floats) -> Floats:
        out, view = np.full((self.clients, self.dimension), np.nan), x.view()
        view.flags.writeable = False
        # A run that has diverged goes on to its block's end; what it meets there is no error.
        ran_away = not (abs(self._loss) <= self._ceiling and np.abs(x).max() < 1e100)
        self._loss = np.nan
        with suppress(Exception) if ran_away else nullcontext():
            pairs = zip(self._objectives, out, strict=True) if np.isfinite(x).all() else []
            self._loss = sum([_evaluate(*pair, view, row) for pair, row in pairs] or [np.nan])
        if np.isinf(self._ceiling):
            self._ceiling = RUNAWAY * max(abs(self._loss), self.clients)
        return out

    def last_loss(self) -> float:
        return self._loss

    def smoothness(self, client: int) -> Operator:
        return self._matrices[client] or super().smoothness(client)

    def of(self, client: int) -> UserProblem:
        alone = copy.copy(self)
        alone.clients, alone._objectives = 1, [self._objectives[client]]
        alone.lower_bound = float(getattr(alone._objectives[0][1], "lower_bound", -np.inf))
        return alone


DISAGREEMENT = (
    "all clients must have the same dimension, start and layers, and all or none a smoothness"
)


def _evaluate(index: int, objective: Any, x: Floats, out: Floats) -> float:
    try:
        answer = objective.value_and_gradient(x)
    except Exception as error:
        error.add_note(f"in the objective of client {index}")
        raise
    where = f"client {index}: value_and_gradient returned"
    try:
        value, gradient = (np.asarray(part, dtype=float) for part in answer)
    except (TypeError, ValueError):
        raise PluginError(f"{where} {type(answer).__name__}, not a number and a vector") from None
    if value.ndim or gradient.shape != x.shape:
        raise PluginError(
            f"{where} the shapes {value.shape} and {gradient.shape}, not () and {x.shape}"
        )
    if np.isnan(value) or np.isnan(gradient).any():
        part = "value" if np.isnan(value) else "gradient"
        raise PluginError(
            f"{where} NaN in its {part}, at an x with entries up to {np.abs(x).max():.3g}"
        )
    out[:] = gradient
    return float(value)


def _describe(index: int, objective: Any) -> tuple[Floats, tuple[int, ...], Operator | None]:
    """Its start, layers and smoothness."""

    def require(condition: Any, need: str) -> None:
        if not condition:
            raise InputError(f"client {index}: the objective needs {need}")

    require(
        callable(getattr(objective, "value_and_gradient", None)), "a method value_and_gradient(x)"
    )
    d: Any = getattr(objective, "dimension", None)
    require(isinstance(d, int | np.integer) and d > 0, "a `dimension`, a whole number above 0")
    start = _numbers(getattr(objective, "start", np.zeros(d)))
    require(start.shape == (d,) and np.isfinite(start).all(), f"a finite `start` of shape ({d},)")
    layers = _numbers(getattr(objective, "layers", [d]))
    whole = layers.ndim == 1 and np.all((layers >= 1) & (layers % 1 == 0))
    require(whole and layers.sum() == d, f"`layers` that list sizes which add up to {d}")
    sizes = tuple(map(int, layers))
    if getattr(objective, "smoothness", None) is None:
        return start, sizes, None
    bound = _numbers(objective.smoothness)
    require(
        bound.shape in ((), (d,), (d, d)) and np.isfinite(bound).all(),
        f"a finite `smoothness` that is a number, or has the shape ({d},) or ({d}, {d})",
    )
    values = np.linalg.eigvalsh(bound) if bound.ndim == 2 else bound
    slack = 1e-10 * np.abs(values).max()
    require(
        values.min() >= -slack and np.abs(bound - bound.T).max() <= slack,
        "a symmetric positive semidefinite `smoothness`",
    )
    return start, sizes, Dense(bound) if bound.ndim == 2 else Diagonal(np.maximum(bound, 0), d)


def _numbers(given: Any) -> Floats:
    try:
        return np.array(given, dtype=float)
    except (TypeError, ValueError):
        return np.array(np.nan)
