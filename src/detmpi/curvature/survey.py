"""Questions that the server puts to all clients during set-up. `answers` says what each means."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from detmpi.core import operators
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Operator
from detmpi.curvature import wire
from detmpi.curvature.answers import QUESTIONS, Answers, Question
from detmpi.curvature.ledger import Ledger
from detmpi.problems.base import Problem

if TYPE_CHECKING:
    from detmpi.comm.channel import Channel

# A header holds the question, the account, the kind of argument, its length, what follows, and a
# number. What follows is 1 for weights, plus 2 for each further vector, which has its own header.
_HEADER = 6
_DISMISSED = _VECTORS = -1


class Survey:
    """Only the server decides what to ask, so ranks cannot disagree and wait for each other."""

    def __init__(
        self, problem: Problem, channel: Channel, estimated: bool = False, dense: bool = True
    ) -> None:
        self.problem, self.channel, self.ledger = problem, channel, Ledger()
        self.answers = Answers(problem, channel, estimated, dense)
        self.held, self.side = self.answers.held, self.answers.side

    def ask(
        self,
        question: str,
        argument: Operator | Floats | None = None,
        weights: Floats | None = None,
        number: int | Sequence[int] = 0,
    ) -> Any:
        """On the server: one round trip, with an argument for all and a weight for each client.

        Several vectors may share the trip, as rows. Each then has a number of its own.
        """
        if isinstance(argument, Operator):
            kind, floats = wire.pack(operators.block_of(argument, self.answers.copies))
            rows = floats[None]
        else:
            kind, rows = (
                _VECTORS,
                np.array([] if argument is None else argument, ndmin=2, order="C"),
            )
        follows = (weights is not None) + 2 * (len(rows) - 1)
        headers = np.empty((len(rows), _HEADER), np.int32)
        headers[:, :-1] = (
            QUESTIONS.index(question),
            self.ledger.account,
            kind,
            rows.shape[1],
            follows,
        )
        headers[:, -1] = number
        before = self.channel.client_bytes
        self.channel.broadcast(headers[0])
        answer = self._answer(headers, rows, weights)
        self.ledger.charge_trip(self.channel.client_bytes - before)
        return answer

    def dismiss(self) -> None:
        self.channel.broadcast(np.full(_HEADER, _DISMISSED, dtype=np.int32))
        self.answers.release()

    def serve(self) -> None:
        """On the other ranks: answer until dismissed."""
        header = np.empty(_HEADER, dtype=np.int32)
        while True:
            self.channel.broadcast(header)
            code, account, _, length, follows, _ = header.tolist()
            if code == _DISMISSED:
                return self.answers.release()
            started, count = perf_counter(), 1 + follows // 2
            self._answer(np.tile(header, (count, 1)), np.empty((count, length)), None)
            self.ledger.charge(account, perf_counter() - started)

    def _answer(self, headers: Array, rows: Floats, weights: Floats | None) -> Any:
        """On every rank, once the first header is there."""
        code, account, kind, _, follows, _ = headers[0].tolist()
        question, channel = QUESTIONS[code], self.channel
        uplink, downlink = channel.uplink, channel.downlink - headers[0].nbytes
        if len(headers) > 1:
            channel.broadcast(headers[1:])
        if rows.size and question != "own_product":  # whose rows go to one client each
            channel.broadcast(rows)
        own_weights = channel.scatter(weights) if follows % 2 else np.ones(self.problem.clients)
        with np.errstate(all="ignore"):  # the server refuses an answer that is not finite
            argument = rows if kind == _VECTORS else wire.unpack(kind, rows[0], self.side)
            answer = getattr(self.answers, question)(
                Question(argument, own_weights, headers[:, -1])
            )
        self.ledger.charge(account, 0, channel.uplink - uplink, channel.downlink - downlink)
        return answer
