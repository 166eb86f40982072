"""What the clients of one rank answer during set-up."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from detmpi.core import operators
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Dense, Diagonal, Operator, lanczos
from detmpi.curvature import rounded
from detmpi.curvature.minima import Minimum, local_minimum
from detmpi.curvature.overflow import NUMERICAL_ERRORS
from detmpi.problems import estimate
from detmpi.problems.base import Problem
from detmpi.problems.weighted import Weighted

if TYPE_CHECKING:
    from detmpi.comm.channel import Channel

QUESTIONS = (
    *("estimate", "hold", "mean_matrix", "mean_diagonal", "mean_product", "own_product"),
    *("layer_bounds", "coarseness", "rounded", "tops", "held_tops", "row_tops"),
    *("local_minima", "ranges_of_minima", "value_and_gradient", "factors"),
)


@dataclass(frozen=True)
class Question:
    argument: Any  # an operator, or a vector in each row
    weights: Floats  # w_i of this rank's clients
    numbers: Array  # one for each row


def copies_of(problem: Problem) -> int:
    """How often each L_i repeats one block. Set-up speaks of that block alone."""
    return operators.copies_in(problem.smoothness(0)) if problem.has_smoothness else 1


class Answers:
    """A method for each of `QUESTIONS`, which all ranks call. Its value counts on the server."""

    def __init__(self, problem: Problem, channel: Channel, estimated: bool, dense: bool) -> None:
        self.problem, self.channel, self.estimated = problem, channel, estimated
        self.copies = 1 if estimated else copies_of(problem)
        self.side = problem.dimension // self.copies  # of the block
        self.held: dict[int, Any] = {}  # operators that every rank keeps, by account
        self._blocks: list[Operator] = []
        self._minima: list[Minimum] = []
        self._tolerance = 0.0 if dense else lanczos.LOOSE

    def smoothness(self, client: int) -> Operator:
        """L_i of one of this rank's clients, or its estimate."""
        if not self.estimated:
            return self.problem.smoothness(client)
        try:
            return estimate.smoothness(self.problem.of(client), self.channel.clients)
        except NUMERICAL_ERRORS:
            return Diagonal(np.nan, self.side)

    def release(self) -> None:
        """A sweep keeps its shapes, and must not keep every client's matrix too."""
        self._blocks = []

    @property
    def _own(self) -> list[Operator]:
        """The block of each L_i."""
        if not self._blocks:
            self.estimate()
        return self._blocks

    def _gather(
        self, answer: Callable[[Any], Any], about: Iterable[Any], failed: Any = np.nan
    ) -> Any:
        """Where arithmetic fails, answer `failed`: an error would leave the others waiting."""
        answers = []
        for each in about:
            try:
                answers.append(answer(each))
            except NUMERICAL_ERRORS:
                answers.append(failed)
        rows = self.channel.gather(np.array(answers).reshape(len(answers), -1))
        return None if rows is None else rows.reshape(-1, *np.shape(answers[0])).copy()

    def _mean(self, answer: Callable[[Operator], Floats], weights: Floats) -> Floats:
        pairs = zip(weights, self._own, strict=True)
        return self.channel.mean_over_clients(w * answer(own) for w, own in pairs)

    def estimate(self, _: Question | None = None) -> None:
        matrices = map(self.smoothness, range(self.problem.clients))
        self._blocks = [operators.block_of(matrix, self.copies) for matrix in matrices]

    def hold(self, asked: Question) -> None:
        self.held[int(asked.numbers[0])] = operators.repeat(asked.argument, self.copies)

    def mean_matrix(self, asked: Question) -> Floats:
        """One triangle of mean w_i L_i."""
        return self._mean(lambda own: Dense(own.dense()).pack(), asked.weights)

    def mean_diagonal(self, asked: Question) -> Floats:
        return self._mean(lambda own: own.diagonal(), asked.weights)

    def mean_product(self, asked: Question) -> Floats:
        """mean w_i L_i v, for each row v."""
        rows = asked.argument
        products = self._mean(lambda own: np.concatenate([*map(own.apply, rows)]), asked.weights)
        return np.reshape(products, (-1, self.side)) if self.channel.is_server else rows

    def own_product(self, asked: Question) -> Floats:
        """L_i v, for each row v and the client i that its number names."""
        own = self._own
        return self.channel.consult(asked.numbers, asked.argument, lambda i, v: own[i].apply(v))

    def layer_bounds(self, _: Question) -> Floats:
        starts = np.cumsum([0, *self.problem.layers[:-1]])
        return self._gather(lambda own: own.diagonal()[starts], self._own)

    def coarseness(self, _: Question) -> Floats:
        return self._gather(lambda own: rounded.Factor(own.dense()).coarseness(), self._own)

    def rounded(self, asked: Question) -> Array:
        """Each L_i, rounded upwards to that many bits. Bytes of all ones are read as NaN."""
        bits = int(asked.numbers[0])
        failed = np.full(rounded.message_bytes(self.side, bits), 255, np.uint8)
        return self._gather(
            lambda own: rounded.Factor(own.dense()).message(bits), self._own, failed
        )

    def _tops(self, norm: Operator) -> Floats:
        return self._gather(
            lambda own: operators.top_of_product(norm, own, self._tolerance), self._own
        )

    def tops(self, asked: Question) -> Floats:
        """top(L_i^½ A L_i^½) of each client."""
        return self._tops(asked.argument)

    def held_tops(self, asked: Question) -> Floats:
        return self._tops(operators.block_of(self.held[int(asked.numbers[0])], self.copies))

    def row_tops(self, asked: Question) -> Floats:
        norm = operators.repeat(asked.argument, self.copies)
        return self._gather(lambda i: self.problem.row_top(i, norm), range(self.problem.clients))

    def factors(self, _: Question) -> Floats:
        """n·w_i of each client, under --weights rows."""
        return self._gather(float, cast(Weighted, self.problem).factors)

    def local_minima(self, _: Question) -> Floats:
        self._minima = [local_minimum(self.problem.of(i)) for i in range(self.problem.clients)]
        return self._gather(lambda minimum: minimum.value, self._minima)

    def ranges_of_minima(self, _: Question) -> Floats:
        return self._gather(lambda minimum: (minimum.lowest, minimum.highest), self._minima)

    def value_and_gradient(self, asked: Question) -> Floats:
        gradients = self.problem.gradients(asked.argument[0])
        return self.channel.mean_of_rows(np.column_stack([self.problem.last_values(), gradients]))
