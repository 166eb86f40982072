"""Run iterative solvers side by side, so that their questions share round trips.

SciPy's solvers call back for each product, and cannot be paused. So each gets a thread, but only
one thread runs at any time, and only the caller's talks to MPI.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any

_ABANDONED = object()


class _Abandoned(BaseException):
    """Ends a solver whose answer will never come."""


class Lockstep:
    def __init__(self, answer_all: Callable[[list[Any]], list[Any]]) -> None:
        self._answer_all = answer_all
        self._to_caller: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self._running: SimpleQueue[Any] = SimpleQueue()  # the inbox of the solver whose turn it is

    def ask(self, question: Any) -> Any:
        """Within a solver: wait until all the others have asked too, and the answer is here."""
        inbox = self._running
        self._to_caller.put(("asks", question))
        if (answer := inbox.get()) is _ABANDONED:
            raise _Abandoned
        return answer

    def run(self, solvers: Sequence[Callable[[], float]]) -> list[float]:
        inboxes: list[SimpleQueue[Any]] = [SimpleQueue() for _ in solvers]
        results, answers = [0.0] * len(solvers), dict.fromkeys(range(len(solvers)))
        try:
            for solver, inbox in zip(solvers, inboxes, strict=True):
                Thread(target=copy_context().run, args=(self._work, solver, inbox)).start()
            while answers:
                questions: dict[int, Any] = {}
                for index, answer in answers.items():
                    self._running = inboxes[index]
                    self._running.put(answer)
                    what, value = self._to_caller.get()
                    if what == "fails":
                        raise value
                    (questions if what == "asks" else results)[index] = value
                answers = dict(zip(questions, self._answer_all([*questions.values()]), strict=True))
        finally:
            for inbox in inboxes:
                inbox.put(_ABANDONED)
        return results

    def _work(self, solver: Callable[[], float], inbox: SimpleQueue[Any]) -> None:
        try:
            if inbox.get() is not _ABANDONED:
                self._to_caller.put(("returns", solver()))
        except BaseException as error:
            self._to_caller.put(("fails", error))
