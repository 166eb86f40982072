"""One client's objective, as a user wrote it, with each member and each answer checked."""

from __future__ import annotations

import inspect
import numbers
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError, PluginError
from detmpi.core.operators import Dense, Diagonal, Operator
from detmpi.data.shards import Shards
from detmpi.problems.client_state import ClientState

ROUNDING = 1e-5  # by which two answers may differ: a GPU sums float32 in any order


class CheckedObjective:
    def __init__(self, index: int, given: Any) -> None:
        self.index = index
        self.use(given)
        self._require(self._has("value_and_gradient"), "a method value_and_gradient(x)")
        d: Any = getattr(given, "dimension", None)
        self._require(_is_count(d), "a `dimension`, a whole number above 0")
        self.start = start = _numbers(getattr(given, "start", np.zeros(d)))
        self._require(
            start.shape == (d,) and np.isfinite(start).all(), f"a finite `start` of shape ({d},)"
        )
        layers = getattr(given, "layers", [d])
        shapes = [_numbers(layer).ravel() for layer in (layers if np.iterable(layers) else [0])]
        whole = all(len(shape) and np.all((shape >= 1) & (shape % 1 == 0)) for shape in shapes)
        self._require(
            whole and sum(map(np.prod, shapes)) == d,
            f"`layers` that list sizes which add up to {d}, or shapes of those sizes",
        )
        self.layers = tuple(tuple(map(int, shape)) for shape in shapes)
        self.smoothness = self._checked_smoothness(d)
        self.lower_bound = float(getattr(given, "lower_bound", -np.inf))
        self.takes_batches = self._has("batch_gradient")
        self.row_count = getattr(given, "row_count", None) if self.takes_batches else None
        self._require(self.row_count is None or _is_count(self.row_count), "a `row_count` above 0")
        self.scores_rows = (
            self._has("test_metrics") and len(inspect.signature(given.test_metrics).parameters) > 1
        )
        self.metric_names: tuple[str, ...] | None = None
        self._first_answers = np.empty(0)

    def use(self, given: Any) -> None:
        """What the factory made for this client, the first time or anew."""
        self.given, self.state = given, ClientState(given)

    def _has(self, method: str) -> bool:
        return callable(getattr(self.given, method, None))

    def _require(self, condition: Any, need: str) -> None:
        if not condition:
            raise InputError(f"client {self.index}: the objective needs {need}")

    def _checked_smoothness(self, d: int) -> Operator | None:
        if (stated := getattr(self.given, "smoothness", None)) is None:
            return None
        bound = _numbers(stated)
        self._require(
            bound.shape in ((), (d,), (d, d)) and np.isfinite(bound).all(),
            f"a finite `smoothness` that is a number, or has the shape ({d},) or ({d}, {d})",
        )
        values = np.linalg.eigvalsh(bound) if bound.ndim == 2 else bound
        slack = 1e-10 * np.abs(values).max()
        self._require(
            values.min() >= -slack and np.abs(bound - bound.T).max() <= slack,
            "a symmetric positive semidefinite `smoothness`",
        )
        return Dense(bound) if bound.ndim == 2 else Diagonal(np.maximum(bound, 0), d)

    def agrees_with(self, other: CheckedObjective) -> bool:
        return (
            np.array_equal(self.start, other.start)
            and self.layers == other.layers
            and (self.smoothness is None) == (other.smoothness is None)
            and bool(self.state.names) == bool(other.state.names)
        )

    def refuse_if_random(self) -> None:
        """Ask twice at x⁰, and twice a short step on, since noise may vanish at x⁰ = 0."""
        x = self.start
        for _ in range(2):
            first, again = self.answers(x), self.answers(x)
            if x is self.start:
                self._first_answers = _in_brief(first)
            if not (len(first) and len(again)):
                return
            with np.errstate(all="ignore"):
                x = x - 1e-3 * first[1:] / (np.abs(first[1:]).max() or 1)
            if _differ(first, again):
                raise InputError(
                    f"client {self.index}: value_and_gradient gave two different answers at one "
                    "x, so neither is the true loss and gradient. Make it use all rows. For "
                    "minibatches, add a method batch_gradient(x, rows) and run with --batch"
                )

    def answers(self, x: Floats, test: Shards | None = None) -> Floats:
        """Its value, gradient and metrics in one vector. Empty if it fails, as a run will tell."""
        try:
            with self.state.preserved():
                metrics = self.test_metrics(x, test).values() if test else ()
                return np.hstack([*self.value_and_gradient(x), *metrics])
        except Exception:
            return np.empty(0)

    def starts_as_at_first(self) -> bool:
        return not _differ(self._first_answers, _in_brief(self.answers(self.start)))

    def remembers(self, rows: Shards) -> bool:
        """Whether its answers at x⁰ change once it has been asked elsewhere."""
        before = self.answers(self.start, rows)
        with suppress(Exception), self.state.preserved():
            for step in 0.1, 0.2, 0.3:
                x = self.start + step * (1 + np.abs(self.start))
                self.value_and_gradient(x)
                if self.takes_batches:
                    self.batch_gradient(x, np.arange(min(self.row_count or len(rows.labels), 8)))
        return _differ(before, self.answers(self.start, rows))

    def _call(self, method: str, x: Floats, *more: Any) -> Any:
        view = x.view()
        view.flags.writeable = False
        try:
            return getattr(self.given, method)(view, *more)
        except Exception as error:
            error.add_note(f"in the objective of client {self.index}")
            raise

    def _fault(self, method: str, returned: str) -> PluginError:
        return PluginError(f"client {self.index}: {method} returned {returned}")

    def _refuse_nan(self, method: str, part: str, answer: Floats, x: Floats) -> None:
        if np.isnan(answer).any():
            where = f"at an x with entries up to {np.abs(x).max():.3g}"
            raise self._fault(method, f"NaN in its {part}, {where}")

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        method = "value_and_gradient"
        answer = self._call(method, x)
        try:
            value, gradient = (np.asarray(part, dtype=float) for part in answer)
        except (TypeError, ValueError):
            returned = f"{type(answer).__name__}, not a number and a vector"
            raise self._fault(method, returned) from None
        if value.ndim or gradient.shape != x.shape:
            returned = f"the shapes {value.shape} and {gradient.shape}, not () and {x.shape}"
            raise self._fault(method, returned)
        self._refuse_nan(method, "value", value, x)
        self._refuse_nan(method, "gradient", gradient, x)
        return float(value), gradient

    def batch_gradient(self, x: Floats, rows: Array) -> Floats:
        method = "batch_gradient"
        answer = self._call(method, x, rows.copy())  # a method may use the batch again
        gradient = _numbers(answer)
        if gradient.shape != x.shape:
            raise self._fault(method, f"{type(answer).__name__}, not a vector of shape {x.shape}")
        self._refuse_nan(method, "gradient", gradient, x)
        return gradient

    def test_metrics(self, x: Floats, test: Shards | None) -> dict[str, float]:
        method = "test_metrics"
        if not self._has(method) or (self.scores_rows and test is None):
            return {}
        held_out = (test.matrix.copy(), test.labels.copy()) if test and self.scores_rows else ()
        answer = self._call(method, x, *held_out)
        if not isinstance(answer, Mapping) or not all(map(_is_metric, answer, answer.values())):
            raise self._fault(
                method,
                f"{answer!r:.200}, not a dict of numbers whose keys are names of letters, digits "
                "and _, other than 'round'",
            )
        self.metric_names = tuple(answer) if self.metric_names is None else self.metric_names
        if set(answer) != set(self.metric_names):
            raise self._fault(method, f"the keys {list(answer)}, after {list(self.metric_names)}")
        return {name: float(answer[name]) for name in self.metric_names}


def _in_brief(answers: Floats) -> Floats:
    """The value, and a few numbers that stand for the gradient."""
    return np.append(answers[:8], np.abs(answers[1:]).sum()) if len(answers) else answers


def _differ(first: Floats, second: Floats) -> bool:
    """Whether two `answers` differ by more than rounding."""
    if len(first) != len(second) or not len(first):
        return len(first) != len(second)
    with np.errstate(all="ignore"):
        gap = np.abs(first - second)
        of_value, of_rest = ROUNDING * max(abs(first[0]), 1), ROUNDING * np.abs(first[1:]).max()
    return bool(gap[0] > of_value or gap[1:].max() > of_rest)


def _is_count(given: Any) -> bool:
    return isinstance(given, int | np.integer) and bool(given > 0)


def _is_metric(name: Any, value: Any) -> bool:
    is_name = isinstance(name, str) and re.fullmatch(r"\w{1,64}", name) and name != "round"
    return bool(is_name) and (isinstance(value, numbers.Real) or getattr(value, "ndim", 1) == 0)


def _numbers(given: Any) -> Floats:
    """A single NaN if they are no numbers, which then fails any check of a shape."""
    try:
        return np.array(given, dtype=float)
    except (TypeError, ValueError):
        return np.array(np.nan)
