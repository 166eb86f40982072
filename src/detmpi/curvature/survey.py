"""Questions that the server puts to all clients during set-up."""

from __future__ import annotations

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
    *("layer_bounds", "tops", "held_tops", "row_tops", "local_minima", "value_and_gradient"),
)
_HEADER = 6  # question, account, kind of argument, its length, whether weights follow, a number
_DISMISSED = _VECTOR = -1


def copies_of(problem: Problem) -> int:
    """How often each L_i repeats one block. Set-up speaks of that block alone."""
    return operators.copies_in(problem.smoothness(0))


class Survey:
    """Only the server decides what to ask, so ranks cannot disagree and wait for each other."""

    def __init__(
        self, problem: Problem, channel: Channel, estimated: bool = False, dense: bool = True
    ) -> None:
        self.problem, self.channel, self.estimated = problem, channel, estimated
        self.copies = 1 if estimated else copies_of(problem)
        self.side = problem.dimension // self.copies  # of the block
        self.ledger = Ledger()
        self.held: dict[int, Any] = {}  # operators that every rank keeps, by account
        self._blocks: list[Operator] = []
        self._tolerance = 0.0 if dense else lanczos.LOOSE

    def ask(
        self,
        question: str,
        argument: Operator | Floats | None = None,
        weights: Floats | None = None,
        number: int = 0,
    ) -> Any:
        """On the server: put a question, with an argument for all and a weight for each client."""
        if isinstance(argument, Operator):
            block = operators.fold(argument, self.copies)
            kind, packed = operators.kind_of(block) or _spelled_out(block)
        else:
            kind, packed = _VECTOR, np.array([] if argument is None else argument)
        fields = _QUESTIONS.index(question), self.ledger.account, kind, len(packed)
        header = np.array([*fields, weights is not None, number], dtype=np.int32)
        before = self.channel.client_bytes
        self.channel.broadcast(header)
        answer = self._answer(header, packed, weights)
        self.ledger.charge_trip(self.channel.client_bytes - before)
        return answer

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
        argument = packed if kind == _VECTOR else operators.unpack(kind, packed, self.side)
        self._weights = channel.scatter(weights) if weighted else np.ones(self.problem.clients)
        self._number = number
        answer = getattr(self, f"_{question}")(argument)
        self.ledger.charge(account, 0, channel.uplink - uplink, channel.downlink - downlink)
        return answer

    def smoothness(self, client: int) -> Operator:
        """L_i of one of this rank's clients, or its estimate."""
        if self.estimated:
            return estimate.smoothness(self.problem.of(client), self.channel.clients)
        return self.problem.smoothness(client)

    @property
    def _own(self) -> list[Operator]:
        """The blocks of L_i of this rank's clients."""
        if not self._blocks:
            self._estimate(None)
        return self._blocks

    def _gather(self, numbers: list[Any]) -> Floats | None:
        rows = self.channel.gather(np.array(numbers).reshape(len(numbers), -1))
        return None if rows is None else rows.reshape(-1, *np.shape(numbers)[1:]).copy()

    def _estimate(self, _: Floats | None) -> None:
        own = map(self.smoothness, range(self.problem.clients))
        self._blocks = [operators.fold(matrix, self.copies) for matrix in own]

    def _hold(self, block: Operator) -> None:
        self.held[self._number] = operators.repeat(block, self.copies)

    def _mean_matrix(self, _: Floats) -> Floats:
        """One triangle of mean w_i L_i."""
        pairs = zip(self._weights, self._own, strict=True)
        return self.channel.mean_over_clients(w * Dense(own.dense()).pack() for w, own in pairs)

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
        return self._tops(operators.fold(self.held[self._number], self.copies))

    def _row_tops(self, block: Operator) -> Floats | None:
        norm, problem = operators.repeat(block, self.copies), self.problem
        return self._gather([problem.row_top(client, norm) for client in range(problem.clients)])

    def _local_minima(self, _: Floats) -> Floats | None:
        clients = map(self.problem.of, range(self.problem.clients))
        return self._gather([local_minimum(client) for client in clients])

    def _value_and_gradient(self, x: Floats) -> Floats:
        gradients = self.problem.gradients(x)
        # Only the sum of the values is known here, and only their mean is asked for.
        share = self.problem.last_loss() / self.problem.clients
        return self.channel.mean_over_clients(np.append(share, row) for row in gradients)


def _spelled_out(operator: Operator) -> tuple[int, Floats]:
    sent = operators.kind_of(Dense(operator.dense()))
    assert sent
    return sent
