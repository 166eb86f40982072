"""A compass search over powers of two. It depends on its trials alone, so a resume replays it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.run.judging import Trial

FIRST_STRIDE, LEAST_STRIDE = 2.0, 1e-6  # in powers of two
Point = tuple[float, ...]  # log₂ of each layer's multiplier, then of each parameter's
Run = Callable[[int, Point, float], Trial]  # from its number, its point, and the cost to beat


class Winner(NamedTuple):
    trial: int
    point: Point
    counted: list[int]  # the trials' numbers; fewer than the budget, if no points were left
    at_edge: bool  # whether it is the furthest that was tried along an axis that goes on


def search(
    run: Run,
    layers: int,
    budget: int,
    parameters: int = 0,
    setting: Callable[[Point], Hashable] = tuple,
    first_stride: float = FIRST_STRIDE,
) -> Winner:
    """The step and each parameter take turns, a trial at a time, from all ones.

    Points with the same `setting` are one trial.
    """
    state = _Search(run, setting, first_stride)
    axes = np.eye(layers + parameters)
    state.visit((0.0,) * len(axes))
    of_step = [axes[:layers].sum(axis=0), *axes[: layers if layers > 1 else 0]]
    turns = deque([state.moves(of_step, True), *(state.moves([a], False) for a in axes[layers:])])
    while turns and len(state.tried) < budget:
        if next(moves := turns.popleft(), False):
            turns.append(moves)
    best = state.best()
    at_edge = any(state.is_edge(sign * axis) for axis in axes for sign in (1, -1))
    return Winner(state.numbers[best], best, [*state.numbers.values()], at_edge)


class _Search:
    def __init__(self, run: Run, setting: Callable[[Point], Hashable], stride: float) -> None:
        self._run, self._setting, self._first_stride = run, setting, stride
        self.tried: dict[Point, Trial] = {}
        self.numbers: dict[Point, int] = {}
        self._settings: set[Hashable] = set()
        self._idle: set[Point] = set()  # the directions in which a move changed nothing

    def _least_loss(self) -> float:
        return min(trial.least_loss for trial in self.tried.values())

    def best(self) -> Point:
        least = self._least_loss()
        return min(self.tried, key=lambda point: self.tried[point].rank(sum(point), least))

    def _cost_to_beat(self) -> float:
        """Infinite behind a stalled trial, which only a longer one can expose."""
        best = self.tried[self.best()] if self.tried else None
        is_sound = best and best.has_won(self._least_loss()) and not best.has_stalled
        return best.cost if best and is_sound else inf

    def visit(self, point: Point) -> bool:
        """Run a trial, and tell whether it counts. One that only repeats the best is free."""
        trial = self._run(len(self._settings), point, self._cost_to_beat())
        self._settings.add(self._setting(point))
        if self.tried and trial.ending and trial.ending == self.tried[self.best()].ending:
            return False
        self.tried[point], self.numbers[point] = trial, len(self._settings) - 1
        return True

    def moves(self, directions: list[Floats], is_step: bool) -> Iterator[bool]:
        """Go each way as far as that helps, then halve the stride. Yields after each trial."""
        stride = self._first_stride
        while stride > LEAST_STRIDE:
            for direction in directions:
                for sign in self.tried[self.best()].signs:
                    has_moved = False
                    while point := self._ahead(sign * direction, stride):
                        if not self.visit(point):
                            # A parameter may matter only below some value; a step always or never.
                            ways = (1, -1) if is_step else (sign,)
                            self._idle |= {tuple(way * direction) for way in ways}
                            break
                        is_better = self.best() == point
                        yield True
                        if not is_better:
                            break
                        has_moved = True
                    if has_moved:
                        break
            stride /= 2

    def _ahead(self, direction: Floats, stride: float) -> Point | None:
        """So far from the best point, if there is anything new to try."""
        point = tuple((self.best() + stride * direction).tolist())
        is_known = tuple(direction) in self._idle or self._setting(point) in self._settings
        return None if is_known else point

    def is_edge(self, direction: Floats) -> bool:
        is_furthest = max(np.array([*self.tried]) @ direction) == self.best() @ direction
        return bool(is_furthest and self._ahead(direction, self._first_stride))
