"""Whether a user's objective still gives a stored job's losses. This finds what no hash sees."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from detmpi.comm.group import Group
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.problems.base import Problem
from detmpi.store.schema import Node

ROUNDING = 1e-4  # of a loss: the objective may compute in float32, and on another machine


class Stored(NamedTuple):
    """The result that a job continues. On the server."""

    path: str
    runs: dict[str, Node]
    restart: Callable[[str, str], None]  # drops the run of that name, for that reason


class _Ends(NamedTuple):
    name: str
    first: float
    last: float  # infinite if the run diverged, or its last round was not observed
    x: Floats


def check(
    stored: Stored | None, names: set[str], problem: Problem, clients: int, group: Group
) -> None:
    """Of the runs with these names, and their trials. Call it on all ranks."""
    runs = {
        name: run
        for name, run in (stored.runs.items() if stored else ())
        if run.attributes.get("tuned_run", name) in names
    }
    # The run that got lowest is taken, since rounding grows where one diverges.
    lowest = min(map(_ends, runs, runs.values()), key=lambda ends: ends.last, default=None)
    if (ends := group.share(lowest)) is None:
        return

    def refuse_other(which: str, x: Floats, was: float) -> None:
        own = problem.evaluate(x)[0].sum() if x.shape == (problem.dimension,) else np.nan
        now = sum(group.collect(own)) / clients
        slack = ROUNDING * max(abs(was), abs(ends.first) / 100) + 1e-12
        with group.agreeing():
            if stored and not abs(now - was) <= slack:
                raise InputError(
                    f"cannot resume {stored.path}: the objective has changed. The {which} loss of "
                    f"{ends.name} was {was:.6g}, and is now {now:.6g} at the same point. Restore "
                    "its code and the files that it reads, or choose another --out"
                )

    is_repeatable = problem.client_state() is None  # or a loss depends on the state at its round
    if is_repeatable and np.isfinite(ends.first):
        refuse_other("first", problem.start(), ends.first)
    if group.share(any(group.collect(problem.remembers()))):
        for name, run in runs.items():
            if stored and run.attributes["status"] == "interrupted":
                stored.restart(name, "no checkpoint holds what its objective remembers")
    elif is_repeatable and np.isfinite(ends.last):
        refuse_other("last", ends.x, ends.last)


def _ends(name: str, run: Node) -> _Ends:
    series: Any = run.series
    first, last = series.first_values[0], series.last_values[0]
    is_known = np.isfinite(last) and run.attributes["status"] != "diverged"
    return _Ends(name, first, last if is_known else np.inf, run.arrays["x"])
