"""A job's data and objective, with only a few rows of one client."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, TypeVar, cast

import numpy as np

from detmpi.comm.group import Group
from detmpi.config import Config
from detmpi.core.options import Values
from detmpi.data import known
from detmpi.data.readers import prepared, synthetic
from detmpi.problems.base import Problem, ProblemSpec
from detmpi.run.setup.distribute import Data, Split

# What a login node can be asked to do in a few seconds:
MOST_BYTES, MOST_ROWS, MOST_DIMENSIONS = 20e6, 1e6, 2e6
_SAMPLED_ROWS = 16
T = TypeVar("T")


def too_large(config: Any) -> str | None:
    """The data set that is, if any. Of prepared or synthetic training data, little is read."""
    for data, is_test in (config.data, False), (config.test_data, True):
        if data is None:
            continue
        if rows := synthetic.requested_rows(data):
            if is_test and _is_slow_to_make(rows):
                return data
            continue
        path = known.locate(data)
        files = [file for file in path.iterdir() if file.is_file()] if path.is_dir() else [path]
        is_large = sum(file.stat().st_size for file in files) > MOST_BYTES
        if is_large and (is_test or path.is_dir() or not prepared.is_prepared(path)):
            return data
    return None


def _is_slow_to_make(rows: int) -> bool:
    """More synthetic rows than one process makes are refused at once."""
    return MOST_ROWS < rows <= synthetic.MOST_IN_ONE_PLACE


class _Alone:
    """What `Data` needs of a `Group` to read, for a process without MPI."""

    rank, size, is_server = 0, 1, True
    agreeing = nullcontext

    def on_server(self, compute: Callable[[], T]) -> T:
        return compute()

    def collect(self, value: T) -> list[T]:
        return [value]


class SampledData(Data):
    def __init__(self, config: Config) -> None:
        super().__init__(config, cast(Group, _Alone()))

    def check_splits(self, settings: Iterable[Values]) -> None:
        if not self._problem.targets:
            return
        rows, is_synthetic = self.facts["shape"][0], self.facts["source"] == "synthetic"
        has_many_labels = _is_slow_to_make(rows) if is_synthetic else rows > MOST_ROWS
        for clients, kind in dict.fromkeys((one.clients, one.partition) for one in settings):
            is_slow = has_many_labels and kind.startswith("dirichlet:")
            self._partition(Split(clients, "contiguous" if is_slow else kind, 0))

    def problem(self, setting: Values) -> Problem | None:
        """None if it is large, or if a user's code builds it, which may take any time or device."""
        shards = None
        if self._problem.targets:
            count = min(self.facts["shape"][0], _SAMPLED_ROWS)
            shards = self._dataset.shards(np.arange(count), np.array([0, count]))
        spec = ProblemSpec(Values(vars(self._config) | dict(setting)), range(1), shards, self.facts)
        problem_class = self._problem.load()
        dimension = problem_class.dimension_of(spec)
        return problem_class.build(spec) if dimension and dimension <= MOST_DIMENSIONS else None
