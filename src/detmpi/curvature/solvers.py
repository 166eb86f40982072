"""SciPy's iterative solvers, as set-up uses them: each product may be a round trip.

SciPy is imported inside the functions, since it takes a third of a second and most jobs need none.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import Explicit, LowRank, Operator, lanczos
from detmpi.core.operators.base import Map
from detmpi.curvature.errors import nonzero, singular

DEFAULT_RANK = 8
MOST_ITERATIONS = 2000


def minimise(evaluate: Callable[[Floats], tuple[float, Floats]], x: Floats) -> tuple[float, int]:
    """The lowest value found from x, and the iterations: over the limit if L-BFGS never stopped."""
    from scipy.optimize import minimize

    options = {"maxiter": MOST_ITERATIONS, "ftol": 1e-14, "gtol": 1e-9}
    found = minimize(evaluate, x, jac=True, method="L-BFGS-B", options=options)
    hit_limit = found.status == 1
    return float(found.fun), MOST_ITERATIONS + 1 if hit_limit else int(found.nit)


def _linear_operator(product: Map, dimension: int) -> Any:
    from scipy.sparse.linalg import LinearOperator

    return LinearOperator((dimension, dimension), lambda v: product(v.ravel()), dtype=float)


def low_rank_model(operator: Operator, rank: int) -> LowRank:
    """The top eigenpairs of the operator scaled to a unit diagonal, and the next eigenvalue."""
    from scipy.sparse.linalg import eigsh

    d, scales = operator.dimension, np.sqrt(nonzero(operator.diagonal()))
    if d == 1:
        return LowRank(scales, np.empty((0, 1)), np.empty(0), 1.0)
    scaled = _linear_operator(lambda v: operator.apply(v / scales) / scales, d)
    count = min(rank + 1, d - 1)
    # From SciPy 1.17 on, ARPACK's restarts are random unless they are seeded.
    seed = {"rng": 0} if "rng" in inspect.signature(eigsh).parameters else {}
    # Any model keeps the guarantee, so rough eigenpairs will do.
    values, vectors = eigsh(scaled, count, which="LA", v0=lanczos.start(d), tol=1e-2, **seed)
    if count == rank + 1:
        rest, values, vectors = values[0], values[1:], vectors[:, 1:]
    else:
        rest = min(d - values.sum(), values[0])  # the trace is d
    if rest <= 1e-12 * d:
        raise singular(f"its rank is at most {rank}")
    return LowRank(scales, np.ascontiguousarray(vectors.T), values, float(rest))


def relative_top(product: Map, mean: Operator, w: Explicit) -> tuple[float, float]:
    """top(L⁻¹A) from below, and its residual. W, which is near L⁻¹, is the preconditioner."""
    from scipy.sparse.linalg import cg, lobpcg

    # With W = FFᵀ, solve the generalised eigenproblem of FᵀAF and FᵀLF.
    (f_transposed, f), d = w.halves(), w.dimension
    a = _linear_operator(lambda v: f_transposed(product(f(v))), d)
    b = _linear_operator(lambda v: f_transposed(mean.apply(f(v))), d)
    [value], vectors = lobpcg(a, lanczos.start(d)[:, None], b, tol=lanczos.LOOSE / 4, maxiter=200)
    residual = a @ vectors[:, 0] - value * (b @ vectors[:, 0])
    solved = cg(b, residual, rtol=0.1, maxiter=100)[0]
    return float(value), float(2 * np.sqrt(abs(residual @ solved)))


def ignoring_warnings() -> warnings.catch_warnings[None]:
    """Hide LOBPCG's warning of an early stop. `relative_top` returns the residual instead."""
    return warnings.catch_warnings(action="ignore")


class _Cancelled(BaseException):
    """Ends a solver whose answer will never come."""


_CANCEL = object()  # in place of an answer


class SolverBatch:
    """Runs solvers side by side, so that their questions share round trips.

    SciPy's solvers call back for each product, and cannot be paused. So each gets a thread, but
    only one thread runs at any time, and only the caller's talks to MPI.
    """

    def __init__(self, answer_all: Callable[[list[Any]], list[Any]]) -> None:
        self._answer_all = answer_all
        self._to_caller: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self._running: SimpleQueue[Any] = SimpleQueue()  # the inbox of the solver whose turn it is

    def ask(self, question: Any) -> Any:
        """Within a solver: wait until all the others have asked too, and the answer is here."""
        inbox = self._running
        self._to_caller.put(("asks", question))
        if (answer := inbox.get()) is _CANCEL:
            raise _Cancelled
        return answer

    def run(self, solvers: Sequence[Callable[[], float]]) -> list[float]:
        inboxes: list[SimpleQueue[Any]] = [SimpleQueue() for _ in solvers]
        results = [0.0] * len(solvers)
        answers = dict.fromkeys(range(len(solvers)))  # by unfinished solver; None starts it
        try:
            for solver, inbox in zip(solvers, inboxes, strict=True):
                Thread(target=copy_context().run, args=(self._work, solver, inbox)).start()
            while answers:
                questions: dict[int, Any] = {}
                for index, answer in answers.items():
                    self._running = inboxes[index]
                    self._running.put(answer)
                    what, value = self._to_caller.get()
                    if what == "fails":
                        raise value
                    if what == "asks":
                        questions[index] = value
                    else:
                        results[index] = value
                answers = dict(zip(questions, self._answer_all([*questions.values()]), strict=True))
        finally:
            for inbox in inboxes:
                inbox.put(_CANCEL)
        return results

    def _work(self, solver: Callable[[], float], inbox: SimpleQueue[Any]) -> None:
        try:
            if inbox.get() is not _CANCEL:
                self._to_caller.put(("returns", solver()))
        except BaseException as error:
            self._to_caller.put(("fails", error))
