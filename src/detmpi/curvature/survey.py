"""Questions that the server puts to all clients during set-up."""

from __future__ import annotations

from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from detmpi import operators
from detmpi.arrays import Array, Floats
from detmpi.curvature.ledger import Ledger
from detmpi.curvature.minima import local_minimum
from detmpi.operators import Dense, Operator, lanczos
from detmpi.problems import estimate
from detmpi.problems.base import Problem

if TYPE_CHECKING:
    from detmpi.comm.channel import Channel

_QUESTIONS = (
    *("estimate", "hold", "mean_matrix", "mean_diagonal", "mean_product", "own_product"),
    *("layer_bounds", "tops", "held_tops", "local_minima", "value_and_gradient"),
)
_HEADER = 6  # question, account, kind of argument, its length, whether weights follow, a number
_DISMISSED = _VECTOR = -1


class Survey:
    """Only the server decides what to ask, so ranks cannot disagree and wait for each other."""

    def __init__(self, problem: Problem, channel: Channel, dense: bool = True) -> None:
        self.problem, self.channel, self.dimension = problem, channel, problem.dimension
        self.ledger = Ledger()
        self.held: dict[int, Any] = {}  # operators that every rank keeps, by account
        self._tolerance = 0.0 if dense else lanczos.LOOSE

    def ask(
        self,
        question: str,
        argument: Operator | Floats | None = None,
        weights: Floats | None = None,
        number: int = 0,
    ) -> Any:
        """On the server: put a question, with an argument for all and a weight for each client."""
        sendable = operators.kind_of(argument) if isinstance(argument, Operator) else None
        kind, packed = sendable or (_VECTOR, np.array([] if argument is None else argument))
        fields = _QUESTIONS.index(question), self.ledger.account, kind, len(packed)
        header = np.array([*fields, weights is not None, number], dtype=np.int32)
        self.channel.broadcast(header)
        return self._answer(header, packed, weights)

    def dismiss(self) -> None:
        self.channel.broadcast(np.full(_HEADER, _DISMISSED, dtype=np.int32))

    def serve(self) -> None:
        """On the other ranks: answer until dismissed."""
        header = np.empty(_HEADER, dtype=np.int32)
        while True:
            self.channel.broadcast(header)
            if header[0] == _DISMISSED:
                return
            started = perf_counter()
            self._answer(header, np.empty(header[3]), None)
            self.ledger.charge(int(header[1]), perf_counter() - started)

    def _answer(self, header: Array, packed: Floats, weights: Floats | None) -> Any:
        code, account, kind, _, weighted, number = header.tolist()
        question, channel = _QUESTIONS[code], self.channel
        uplink, downlink = channel.uplink, channel.downlink - header.nbytes
        if len(packed) and question != "own_product":
            channel.broadcast(packed)
        argument = packed if kind == _VECTOR else operators.unpack(kind, packed, self.dimension)
        self._weights = channel.scatter(weights) if weighted else np.ones(self.problem.clients)
        self._number = number
        answer = getattr(self, f"_{question}")(argument)
        self.ledger.charge(account, 0, channel.uplink - uplink, channel.downlink - downlink)
        return answer

    @cached_property
    def _own(self) -> list[Operator]:
        """L_i of this rank's clients."""
        return [self.problem.smoothness(client) for client in range(self.problem.clients)]

    def _gather(self, numbers: list[Any]) -> Floats | None:
        rows = self.channel.gather(np.array(numbers).reshape(len(numbers), -1))
        return None if rows is None else rows.reshape(-1, *np.shape(numbers)[1:]).copy()

    def _estimate(self, _: Floats) -> None:
        clients = map(self.problem.of, range(self.problem.clients))
        self._own = [estimate.smoothness(client, self.channel.clients) for client in clients]

    def _hold(self, operator: Operator) -> None:
        self.held[self._number] = operator

    def _mean_matrix(self, _: Floats) -> Floats:
        """One triangle of L."""
        return self.channel.mean_over_clients(Dense(own.dense()).pack() for own in self._own)

    def _mean_diagonal(self, _: Floats) -> Floats:
        pairs = zip(self._weights, self._own, strict=True)
        return self.channel.mean_over_clients(w * own.diagonal() for w, own in pairs)

    def _mean_product(self, vector: Floats) -> Floats:
        """mean w_i L_i v."""
        pairs = zip(self._weights, self._own, strict=True)
        return self.channel.mean_over_clients(w * own.apply(vector) for w, own in pairs)

    def _own_product(self, vector: Floats) -> Floats:
        return self.channel.consult(self._number, vector, lambda i, v: self._own[i].apply(v))

    def _layer_bounds(self, _: Floats) -> Floats | None:
        starts = np.cumsum([0, *self.problem.layers[:-1]])
        return self._gather([own.diagonal()[starts] for own in self._own])

    def _tops(self, norm: Operator) -> Floats | None:
        """top(L_i^½ A L_i^½) of each client."""
        return self._gather([operators.top_of_product(norm, o, self._tolerance) for o in self._own])

    def _held_tops(self, _: Floats) -> Floats | None:
        return self._tops(self.held[self._number])

    def _local_minima(self, _: Floats) -> Floats | None:
        clients = map(self.problem.of, range(self.problem.clients))
        return self._gather([local_minimum(client) for client in clients])

    def _value_and_gradient(self, x: Floats) -> Floats:
        gradients = self.problem.gradients(x)
        # Only the sum of the values is known here, and only their mean is asked for.
        share = self.problem.last_loss() / self.problem.clients
        return self.channel.mean_over_clients(np.append(share, row) for row in gradients)
