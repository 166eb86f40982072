"""Observation, off the clock: true gradients and losses, reduced once for a block of rounds."""

from dataclasses import dataclass
from math import isfinite, isnan
from typing import Any

import numpy as np

from detmpi.comm.channel import Channel
from detmpi.comm.group import Group
from detmpi.core.arrays import Array, Floats
from detmpi.core.quality import has_risen
from detmpi.problems.base import Problem

BLOCK_BYTES = 2**21
MOST_ROUNDS_A_BLOCK = 1024


@dataclass(frozen=True)
class Block:
    """Consecutive rounds as the server sees them."""

    iterates: list[Floats]
    observed: Array  # the places of those iterates that have a loss and a gradient
    losses: Floats
    gradients: Floats
    tallies: Floats  # [rounds, 2]: a client's bytes, and the rows read
    costs: Floats  # [rounds, ranks, COSTS]
    stop_requested: bool


class Observer:
    sees_every_round = False  # or only those that are due

    def __init__(self, problem: Problem, channel: Channel, group: Group, clients: int) -> None:
        """`channel` has one client for each rank."""
        self._problem, self._channel, self._group, self._clients = problem, channel, group, clients
        round_bytes = 8 * max(problem.dimension + 1, group.size)
        self.capacity = max(1, min(MOST_ROUNDS_A_BLOCK, BLOCK_BYTES // round_bytes))
        self._sums = np.empty((self.capacity + self.sees_every_round, problem.dimension))
        self._ones = np.ones(problem.clients)
        self._tallies: list[tuple[float, int]] = []
        self._due: list[int] = []
        self._losses: list[float] = []
        self._iterates: list[Floats] = []

    def resume(self, stored_x: Floats | None) -> None:
        """The server has the x that the run had come to."""

    def record(self, x: Floats, tallies: tuple[float, int], is_due: bool) -> None:
        if is_due:
            self._due.append(len(self._iterates))
        self._tallies.append(tallies)
        self._iterates.append(x.copy())  # a method may change it in place

    def observe(self, x: Floats, gradients: Floats | None) -> None:
        """Of the iterate just recorded. `gradients` are the problem's last, if those were at x."""
        if gradients is None:
            gradients = self._problem.gradients(x)
        if len(gradients) == 1:
            self._sums[len(self._losses)] = gradients[0]
        else:
            self._ones.dot(gradients, self._sums[len(self._losses)])
        self._losses.append(self._problem.last_loss())

    def reduce(self, costs: Floats, stop_requested: bool) -> Block | None:
        totals = self._channel.reduce(np.array([*self._losses, stop_requested], dtype=float))
        iterates, due, tallies = self._iterates, np.array(self._due, int), np.array(self._tallies)
        self._iterates, self._due, self._tallies = [], [], []
        iterates, losses, gradients = self._reported(iterates, due, totals)
        all_costs = self._channel.gather(costs.reshape(1, -1))
        if not self._channel.is_server:
            return None
        by_round = all_costs.reshape(-1, *costs.shape).transpose(1, 0, 2)
        gradients /= self._clients
        losses = losses / self._clients
        return Block(iterates, due, losses, gradients, tallies, by_round, totals[-1] > 0)

    def _reported(self, iterates: list[Floats], due: Array, totals: Any) -> tuple[Any, Any, Any]:
        """On the server: the run's iterates, and the due ones' summed losses and gradients."""
        self._losses = []
        gradients = self._channel.reduce(self._sums[: len(due)])
        return iterates, totals[:-1] if self._channel.is_server else None, gradients


class BestPointObserver(Observer):
    """For a method that takes bad moves back. A round's iterate is the best point tried so far.

    So wherever the run is cut, it ends on no rejected trial. Place 0 of the losses and sums holds
    the best point of earlier blocks.
    """

    sees_every_round = True

    def __init__(self, problem: Problem, channel: Channel, group: Group, clients: int) -> None:
        super().__init__(problem, channel, group, clients)
        self._best_x, self._losses = np.empty(0), [np.nan]

    def resume(self, stored_x: Floats | None) -> None:
        self._best_x, self._losses = self._group.share(stored_x), []
        self.observe(self._best_x, None)

    def _reported(self, iterates: list[Floats], due: Array, totals: Any) -> tuple[Any, Any, Any]:
        points, is_server = [self._best_x, *iterates], self._channel.is_server
        best = self._group.share(_best_so_far(totals[:-1].tolist(), points) if is_server else None)
        gradients = self._channel.reduce(self._sums[best[due]])
        self._best_x, self._losses = points[best[-1]], [self._losses[best[-1]]]
        self._sums[0] = self._sums[best[-1]]
        return [points[k] for k in best], totals[best[due]] if is_server else None, gradients


def _best_so_far(losses: list[float], points: list[Floats]) -> Array:
    """For each place after the first, that of the best point up to it."""
    best, places = 0, []
    for place, loss in enumerate(losses[1:], 1):
        is_lower = not has_risen(loss, losses[best]) or isnan(losses[best])
        # No method comes back from a point that is not finite, so that one ends the run.
        if is_lower or not (isfinite(loss) or np.isfinite(points[place]).all()):
            best = place
        places.append(best)
    return np.array(places)
