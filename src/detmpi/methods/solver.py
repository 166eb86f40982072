"""Newton's method on one client's own function."""

from collections.abc import Callable
from math import inf, isfinite, sqrt

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Floats
from detmpi.curvature.shapes import column_mean_squares
from detmpi.optim.acceptance import TriedMove
from detmpi.problems.base import LocalHessian, Problem

LARGEST_DIRECT = 512  # weights. Beyond, systems are solved by conjugate gradients
_RIDGE = 1e-12  # of the diagonal, for a Hessian that is singular
_LOOSEST = 0.1  # the residual of an inner system, over its right-hand side
_BLIND_DAMPING = 0.01  # of the curvature along the gradient
_LEEWAY = 64
_MOST_STEPS_BACK = 30
_SMALLEST_FALL = 1e-15  # of a loss, that its rounding does not hide
Product = Callable[[Floats], Floats]


def is_direct(problem: Problem) -> bool:
    """Whether its Hessian is formed as a matrix."""
    return problem.has_hessian and problem.dimension <= LARGEST_DIRECT


class LocalSolver:
    """For the f_i of a problem with one client, without any weight by rows.

    A *pass* over the client's rows gives a gradient, a Hessian, or a product with one. A solve
    gives what it has once `passes` reaches `limit`.
    """

    def __init__(self, alone: Problem, rows: int, keeps_last: bool = False) -> None:
        self._keeps_last = keeps_last  # Hessian. One for every client would be too large
        self.problem, self.rows, self.passes, self.limit = alone, rows, 0, inf
        self._factor = 1.0 if alone.factors is None else float(alone.factors[0])
        self._squares: Floats | None = None  # of the column that each weight multiplies
        self._last: tuple[Floats, LocalHessian] | None = None  # x and its Hessian
        self._matrix: Floats | None = None  # of that
        self._nudge = sqrt(np.finfo(getattr(alone, "precision", float)).eps)

    def prepare(self) -> None:
        """Off the clock."""
        if is_direct(self.problem):
            self.problem.hessian(np.zeros(self.problem.dimension)).prepare_dense()

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        self.passes += 1
        values, gradients = self.problem.evaluate(x)
        return float(values[0]) / self._factor, gradients[0].astype(float) / self._factor

    def product(self, x: Floats, v: Floats) -> Floats:
        """∇²f_i(x)·v."""
        if self.problem.has_hessian:
            return self._hessian(x).times(v)
        return self._by_differences(x, self.evaluate(x)[1], v)

    def diagonal(self, x: Floats) -> Floats:
        if self.problem.has_hessian:
            return self._hessian(x).diagonal()
        gradient = self.evaluate(x)[1]
        curvature = abs(gradient.dot(self._by_differences(x, gradient, gradient)))
        return np.full(len(x), curvature / gradient.dot(gradient) if curvature > 0 else 0.0)

    def usual_damping(self, x: Floats) -> Floats:
        """Half of one row's share of the Hessian's trace, with each column in its own unit."""
        if not self.problem.has_hessian:
            return _positive(_BLIND_DAMPING * self.diagonal(x))
        hessian = self._hessian(x)
        if not hessian.rows.data.any():
            return np.ones(len(x))
        if self._squares is None:
            self._squares = np.resize(_column_units(hessian.rows), len(x))
        squares = self._squares
        return _positive(np.sum(hessian.of_loss / squares) / (2 * self.rows) * squares)

    def balanced_diagonal(self, x: Floats) -> Floats:
        """The geometric mean of the columns' units and the damped Hessian's diagonal."""
        damping = self.usual_damping(x)
        own = self._hessian(x).diagonal() if self.problem.has_hessian else 0.0
        return np.sqrt(damping) * np.sqrt(damping + own)

    def norm(self, x: Floats) -> Floats:
        """The Hessian with the usual damping, as a matrix."""
        return np.diag(self.usual_damping(x)) + self._dense(self._hessian(x))

    def newton_step(
        self, x: Floats, b: Floats, damping: Floats, tolerance: float, at_x: Floats | None = None
    ) -> Floats:
        """(∇²f_i(x) + diag(damping))⁻¹b. `at_x` is ∇f_i(x), if that is known."""
        if not b.any():
            return b
        if not self.problem.has_hessian:
            gradient = self.evaluate(x)[1] if at_x is None else at_x
            return self._conjugate_gradients(
                lambda v: self._by_differences(x, gradient, v) + damping * v, b, 1.0, tolerance
            )
        hessian = self._hessian(x)
        if is_direct(self.problem):
            return _solve(self._dense(hessian) + np.diag(damping), b)

        def times(v: Floats) -> Floats:
            self.passes += 1
            return hessian.times(v) + damping * v

        diagonal = _positive(hessian.diagonal() + damping)
        return self._conjugate_gradients(times, b, diagonal, tolerance)

    def minimiser(self, x: Floats, linear: Floats, damping: Floats, tolerance: float) -> Floats:
        """Of f_i(z) + ⟨linear, z⟩ + ½Σ damping·(z − x)², from x.

        It stops after a step whose length, in the Hessian's norm, shows that the next would be
        within `tolerance` of the first. That does not depend on the units of the columns.
        """
        z, (value, own), first = x, self.evaluate(x), 0.0
        while self.passes < self.limit:
            gradient = own + linear + damping * (z - x)
            step = -self.newton_step(z, gradient, damping, max(tolerance, _LOOSEST), own)
            if not (fall := -gradient.dot(step)) > 0:
                break
            first = first or fall
            if fall <= max(tolerance**2 * first, _SMALLEST_FALL * abs(value)):
                return z + step
            for _ in range(_MOST_STEPS_BACK):
                tried, at_tried = self.evaluate(z + step)
                added = step.dot(linear + damping * (z - x + step / 2))
                move = TriedMove(value, tried + added, gradient.dot(step))
                if isfinite(tried) and move.is_acceptable():
                    break
                if self.passes >= self.limit:
                    return z
                step = step * move.share_to_keep()
            else:
                break
            z, value, own = z + step, tried, at_tried
        return z

    def _hessian(self, x: Floats) -> LocalHessian:
        """One that was kept counts as a pass all the same, as it would after a resume."""
        self.passes += 1
        if not self._keeps_last:
            return self.problem.hessian(x)
        if not (self._last and np.array_equal(self._last[0], x)):
            x = x.copy()
            self._last, self._matrix = (x, self.problem.hessian(x)), None
        return self._last[1]

    def _dense(self, last: LocalHessian) -> Floats:
        matrix = last.dense() if self._matrix is None else self._matrix
        self._matrix = matrix if self._keeps_last else None
        return matrix

    def _by_differences(self, x: Floats, at_x: Floats, v: Floats) -> Floats:
        if not (size := np.abs(v).max()) > 0:
            return v
        length = self._nudge * (1 + np.abs(x).max()) / size
        return (self.evaluate(x + length * v)[1] - at_x) / length

    def _conjugate_gradients(
        self, times: Product, b: Floats, diagonal: Floats | float, tolerance: float
    ) -> Floats:
        """It stops where the function is not convex, with a solution that still points along b."""
        solution, residual, direction = np.zeros(len(b)), b, b / diagonal
        size = first = residual.dot(direction)
        while size > tolerance**2 * first and self.passes < self.limit:
            image = times(direction)
            if not (curvature := direction.dot(image)) > 0:
                if not solution.any():
                    solution = direction * (size / -curvature if curvature < 0 else 1.0)
                break
            solution += size / curvature * direction
            residual = residual - size / curvature * image
            scaled = residual / diagonal
            size, before = residual.dot(scaled), size
            direction = scaled + size / before * direction
        return solution


def _column_units(rows: csr_array) -> Floats:
    """Squared. A rare column is like the median one, as far as its few entries allow."""
    usual, peaks = column_mean_squares(rows), np.zeros(rows.shape[1])
    np.maximum.at(peaks, rows.indices, rows.data**2)
    return np.where(peaks > 0, usual.clip(peaks / _LEEWAY, peaks * _LEEWAY), usual)


def _positive(diagonal: Floats) -> Floats:
    """A weight on which nothing depends takes a plain gradient step."""
    return np.where(diagonal > 0, diagonal, 1.0)


def _solve(matrix: Floats, b: Floats) -> Floats:
    """With a unit diagonal, so that columns of any size keep their digits."""
    if not np.isfinite(matrix).all():
        return np.full(len(b), np.nan)
    units = 1 / np.sqrt(_positive(matrix.diagonal()))
    matrix = matrix * units * units[:, None]
    np.fill_diagonal(matrix, 1 + _RIDGE)
    return units * np.linalg.solve(matrix, units * b)
