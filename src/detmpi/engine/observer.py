"""Observation, off the clock: true gradients and losses, reduced once for a block of rounds."""

from dataclasses import dataclass

import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.comm.channel import Channel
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
    def __init__(self, problem: Problem, channel: Channel, ranks: int, clients: int) -> None:
        """`channel` has one client for each rank."""
        self._problem, self._channel, self._clients = problem, channel, clients
        round_bytes = 8 * max(problem.dimension + 1, ranks)
        self.capacity = max(1, min(MOST_ROUNDS_A_BLOCK, BLOCK_BYTES // round_bytes))
        self._sums = np.empty((self.capacity, problem.dimension))
        self._ones = np.ones(problem.clients)
        self._tallies: list[tuple[float, int]] = []
        self._observed: list[int] = []
        self._losses: list[float] = []
        self._iterates: list[Floats] = []

    def record(self, x: Floats, tallies: tuple[float, int]) -> None:
        self._tallies.append(tallies)
        self._iterates.append(x.copy())  # a method may change it in place

    def observe(self, x: Floats, gradients: Floats | None) -> None:
        """Of the iterate just recorded. `gradients` are the problem's last, if those were at x."""
        if gradients is None:
            gradients = self._problem.gradients(x)
        self._observed.append(len(self._iterates) - 1)
        if len(gradients) == 1:
            self._sums[len(self._losses)] = gradients[0]
        else:
            self._ones.dot(gradients, self._sums[len(self._losses)])
        self._losses.append(self._problem.last_loss())

    def reduce(self, costs: Floats, stop_requested: bool) -> Block | None:
        count = len(self._losses)
        gradients = self._channel.reduce(self._sums[:count])
        totals = self._channel.reduce(np.array([*self._losses, stop_requested], dtype=float))
        all_costs = self._channel.gather(costs.reshape(1, -1))
        iterates, self._iterates, self._losses = self._iterates, [], []
        observed, self._observed = np.array(self._observed, int), []
        tallies, self._tallies = np.array(self._tallies), []
        if not self._channel.is_server:
            return None
        by_round = all_costs.reshape(-1, *costs.shape).transpose(1, 0, 2)
        gradients /= self._clients
        return Block(
            iterates,
            observed,
            totals[:-1] / self._clients,
            gradients,
            tallies,
            by_round,
            totals[-1] > 0,
        )
