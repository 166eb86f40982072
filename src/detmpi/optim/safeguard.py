"""Gives any planner of moves gradient descent's rate. docs/quasi-newton.md has the proof."""

from math import isfinite

import numpy as np
from numpy.linalg import norm

from detmpi.core.arrays import Floats
from detmpi.core.state import State, Stateful

PATIENCE = 8  # points without a mark, after which safe steps begin
_ROUNDING = 1e-13  # of a loss, for each point: ten times the rise that a search lets pass
_TINY = np.finfo(float).tiny


class Safeguard(Stateful):
    """It watches the anchor, which is the last accepted point.

    A gradient g comes with a bound e on its error, so ‖∇f‖ ≤ ‖g‖ + e. A *mark* is set once the
    loss has fallen by u²/(8λ) since the last, where u is the least such bound since then.
    """

    ell = State(vectors=0)  # λ, an estimate of the smoothness
    least = State(vectors=0)  # u
    error = State(vectors=0)  # e at the anchor
    f_mark = marks = State(vectors=0)  # the loss at the last, and their number
    idle = State(vectors=0)  # points since then
    is_acting = has_stepped = State(vectors=0)

    def start(self) -> None:
        self.ell, self.marks, self.idle, self.is_acting, self.has_stepped = 0.0, 0, 0, False, False

    def compare(self, s: Floats, y: Floats, error: float) -> None:
        """A point that lies s from the anchor has a gradient that differs by y, with that error."""
        if length := float(norm(s)):
            bend = (float(norm(y)) - error - self.error) / length
            self.ell = max(self.ell, bend) if isfinite(bend) else self.ell

    def see(self, f: float, g: Floats, error: float | None) -> None:
        """The anchor's loss and gradient after each point, with its `error` if it was accepted."""
        self.error = self.error if error is None else error
        bound = float(norm(g)) + self.error
        if not self.ell:
            self.ell = max(bound * bound / (2 * max(abs(f), 1)), _TINY)
            self.least, self.f_mark = bound, f
            return
        self.least = min(self.least, bound)
        if self.f_mark - f >= self._wanted_fall():
            self.least, self.f_mark, self.marks, self.idle = bound, f, self.marks + 1, 0
        else:
            self.idle += 1
            self.ell *= 2 if self.has_stepped else 1
        is_visible = self._wanted_fall() > self.idle * _ROUNDING * abs(f)
        self.is_acting = self.idle >= PATIENCE and is_visible
        self.has_stepped = False

    def _wanted_fall(self) -> float:
        return float(self.least * self.least / (8 * self.ell))

    def safe_move(self, g: Floats, is_precise: bool) -> Floats:
        """While it acts: none, until the gradient is good and a move would arrive as it is."""
        self.has_stepped = bool(is_precise and self.error <= norm(g) / 4)
        return -g / self.ell if self.has_stepped else np.zeros(len(g))
