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
        self.hint: str | None = None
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
        from detmpi.data.load import read  # the other ranks need no parsers

        source = read(config.data, config.features, config.label_column)
        self._dataset = Dataset.for_problem(problem.targets, source, config.positive, config.scale)
        self.hint = self._dataset.scaling_hint()
        facts = self._dataset.facts()
        classifies = problem.scores_classes and not self._dataset.keeps_labels
        test = source.test if classifies else None
        if config.test_data is not None:
            if not classifies:
                raise InputError(
                    "--test-data scores accuracy, so it needs a built-in problem on classes"
                )
            test = read(config.test_data, None, config.label_column)
        if test:
            self.test = self._dataset.held_out(test)
            facts |= {"test_source": str(test.path.absolute()), "test_sha256": test.sha256}
        return facts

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
