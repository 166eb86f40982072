"""The server reads the data once and deals it out; each rank keeps only its clients' rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detmpi.arrays import Array
from detmpi.comm.channel import clients_per_rank
from detmpi.comm.group import Group
from detmpi.config import Config
from detmpi.data.dataset import Dataset
from detmpi.data.partition import partition
from detmpi.data.prepared import PreparedRows
from detmpi.data.reading import Reading
from detmpi.data.shards import Shards
from detmpi.errors import InputError
from detmpi.problems.catalogue import declaration


class Split(NamedTuple):
    """What decides the shards."""

    clients: int
    partition: str
    seed: int


class Data:
    def __init__(self, config: Config, group: Group) -> None:
        self._group = group
        self._dataset: Dataset
        self.test: Shards | None = None
        self.notes: list[str] = []  # these two on the server alone
        self.warnings: list[str] = []
        self.facts: dict[str, Any] = group.on_server(partial(self._load, config))
        rows, self.dimension = self.facts["shape"]
        self.headline = (
            f"data: {self.facts['name']}, "
            + (f"{rows:,} rows, " if rows else "")
            + f"{self.dimension:,} features"
        )

    def _load(self, config: Any) -> dict[str, Any]:
        problem = declaration(config.problem)
        if not problem.targets:
            return problem.generated_facts(config)
        from detmpi.data.load import read_with_test  # the other ranks need no parsers

        source = read_with_test(config.data, config.test_data, Reading.of(config))
        self._dataset = Dataset.for_problem(problem.targets, source, config.positive, config.scale)
        facts = self._dataset.facts()
        classifies = problem.scores_classes and not self._dataset.keeps_labels
        if config.test_data is not None and not classifies:
            raise InputError(
                "--test-data scores accuracy, so it needs a built-in problem on classes"
            )
        self.notes += source.notes
        self.warnings += [*source.warnings, *filter(None, [self._dataset.scaling_hint()])]
        if classifies and (test := source.test):
            self.test = self._dataset.held_out(test, config.index_base is not None)
            facts |= {"test_source": test.origin, "test_sha256": test.sha256}
            self.notes += test.notes
            self.warnings += test.warnings
        return facts

    @property
    def hint(self) -> str | None:
        return "\n".join([*self.notes, *self.warnings]) or None

    def deal(self, splits: list[Split]) -> dict[Split, tuple[Shards, Array]]:
        """This rank's shards and every client's size, for each split. The whole set is dropped."""
        dealt = {split: self._deal(split) for split in splits}
        if self._group.is_server:
            del self._dataset
        return dealt

    def _deal(self, split: Split) -> tuple[Shards, Array]:
        group = self._group
        with group.agreeing():
            if group.is_server:
                dataset = self._dataset
                dealt = partition(dataset.shape[0], dataset.labels, *split)
        bounds = np.cumsum([0, *clients_per_rank(split.clients, group.size)])

        def parcel(rank: int) -> tuple[Any, Array]:
            """The shards, or, if the file is a prepared one, the call that reads them."""
            take = partial(dataset.shards, *dealt.of(bounds[rank], bounds[rank + 1]))
            return take if isinstance(dataset.source.rows, PreparedRows) else take(), dealt.sizes

        contents, sizes = group.deal(parcel)
        with group.agreeing():
            return contents if isinstance(contents, Shards) else contents(), sizes
