"""How the server's questions reach the clients during set-up. answers.py says what each means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from detmpi.core import operators
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Operator
from detmpi.curvature import serialise
from detmpi.curvature.answers import QUESTIONS, Answers, Question
from detmpi.curvature.costs import CostCache

# A question's argument is sent as rows of floats, and each row has a header of 24 bytes.
_HEADER = np.dtype(
    [
        ("question", np.int8),  # its position in QUESTIONS, or _FINISHED
        ("has_weights", np.bool_),  # whether a weight for each client follows
        ("kind", np.int16),  # of the operator that the one row holds, or _VECTORS
        ("quantity", np.int32),  # the id in the cost cache that is charged
        ("rows", np.int32),
        ("row_length", np.int64),
        ("number", np.int32),  # the only field that differs between rows
    ]
)
_FINISHED = _VECTORS = -1


class Questions:
    """Only the server decides what to ask, so ranks cannot disagree and wait for each other."""

    def __init__(self, answers: Answers, cache: CostCache) -> None:
        self._answers, self._cache, self._transport = answers, cache, answers.transport
        self.before_each: Callable[[], None] = lambda: None  # all ranks call it, and may rest in it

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
            kind, floats = serialise.pack(operators.block_of(argument, self._answers.copies))
            rows = floats[None]
        else:
            kind = _VECTORS
            rows = np.array([] if argument is None else argument, ndmin=2, order="C")
        headers = np.empty(len(rows), _HEADER)
        headers["question"] = QUESTIONS.index(question)
        headers["has_weights"] = weights is not None
        headers["kind"] = kind
        headers["quantity"] = self._cache.current
        headers["rows"], headers["row_length"] = rows.shape
        headers["number"] = number

        cost, before = self._cache.costs[self._cache.current], self._transport.client_bytes
        self._begin(headers[:1])
        answer = self._answer(headers, rows, weights)
        cost.client_bytes += self._transport.client_bytes - before
        cost.round_trips += 1
        return answer

    def finish(self) -> None:
        """On the server: end the other ranks' `serve`."""
        header = np.zeros(1, _HEADER)
        header["question"] = _FINISHED
        self._begin(header)
        self._answers.release()

    def serve(self) -> None:
        """On the other ranks: answer until the server has finished."""
        received = np.empty(1, _HEADER)
        while True:
            self._begin(received)
            [header] = received
            if header["question"] == _FINISHED:
                return self._answers.release()
            started = perf_counter()
            rows = np.empty((header["rows"], header["row_length"]))
            self._answer(received.repeat(len(rows)), rows, None)
            self._cache.costs[int(header["quantity"])].seconds += perf_counter() - started

    def _begin(self, header: Array) -> None:
        self.before_each()
        self._broadcast(header)

    def _broadcast(self, headers: Array) -> None:
        self._transport.broadcast(headers.view(np.uint8))

    def _answer(self, headers: Array, rows: Floats, weights: Floats | None) -> Any:
        """On all ranks, once the first header is there: pass on the rest, answer, and bill it."""
        header, transport, answers = headers[0], self._transport, self._answers
        question = QUESTIONS[header["question"]]
        uplink, downlink = transport.uplink, transport.downlink - _HEADER.itemsize
        if len(headers) > 1:
            self._broadcast(headers[1:])
        if rows.size and question != "own_product":  # its rows go to one client each
            transport.broadcast(rows)
        if header["has_weights"]:
            own_weights = transport.scatter(weights)
        else:
            own_weights = np.ones(answers.problem.clients)
        with np.errstate(all="ignore"):  # the server refuses an answer that is not finite
            argument: Operator | Floats = rows
            if header["kind"] != _VECTORS:
                argument = serialise.unpack(int(header["kind"]), rows[0], answers.block_dimension)
            answer = getattr(answers, question)(Question(argument, own_weights, headers["number"]))
        cost = self._cache.costs[int(header["quantity"])]
        cost.uplink += transport.uplink - uplink
        cost.downlink += transport.downlink - downlink
        return answer
