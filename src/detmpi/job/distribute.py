"""The server reads the data once and deals it out; each rank keeps only its clients' rows."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detmpi.arrays import Array
from detmpi.comm.channel import clients_per_rank
from detmpi.comm.group import Group
from detmpi.config import Config
from detmpi.data.dataset import Dataset
from detmpi.data.partition import VERSION, Partition, is_random, partition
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

    def plain(self) -> "Split":
        """One split for all that give the same shards."""
        return self if is_random(self.partition) else self._replace(seed=0)


class Data:
    """Only the server has the `test` rows, and the `notes` and `warnings` to print."""

    def __init__(
        self, config: Config, group: Group, stored: Mapping[str, Any] | None = None
    ) -> None:
        """`stored` is the /data of the result that the job continues, on the server."""
        self._group = group
        self._dataset: Dataset
        self._last: dict[Split, tuple[Shards, Array]] = {}
        self._version = VERSION if stored is None else stored.get("partition_version", 1)
        self.test: Shards | None = None
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.clients: int | None = None  # these two if the data decides them
        self.partition: str | None = None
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
        facts = self._dataset.facts() | {"partition_version": self._version}
        classifies = problem.scores_classes and not self._dataset.keeps_labels
        scores = classifies or problem.scores_itself
        if config.test_data is not None and not scores:
            raise InputError(
                "--test-data scores accuracy, so it needs a built-in problem on classes"
            )
        self.notes += source.notes
        self.warnings += [*source.warnings, *filter(None, [self._dataset.scaling_hint()])]
        if scores and (test := source.test):
            self.test = self._dataset.held_out(test, config.index_base is not None)
            facts |= {"test_source": test.origin, "test_sha256": test.sha256}
            self.notes += test.notes
            self.warnings += test.warnings
        return facts

    def deal(self, splits: list[Split]) -> dict[Split, tuple[Shards, Array]]:
        dealt = {split: self.shards(split) for split in splits}
        self.release()
        return dealt

    def shards(self, split: Split) -> tuple[Shards, Array]:
        """This rank's shards, and every client's size. Collective; only the last are kept."""
        split = split.plain()
        if split not in self._last:
            self._last.clear()
            self._last[split] = self._deal(split)
        return self._last[split]

    def release(self) -> None:
        """Drop the whole set, once no other split will be asked for."""
        vars(self).pop("_dataset", None)

    def _deal(self, split: Split) -> tuple[Shards, Array]:
        group = self._group
        with group.agreeing():
            if group.is_server:
                dataset = self._dataset
                dealt = self._partition(split)
        bounds = np.cumsum([0, *clients_per_rank(split.clients, group.size)])

        def parcel(rank: int) -> tuple[Any, Array]:
            """The shards, or, if the file is a prepared one, the call that reads them."""
            take = partial(dataset.shards, *dealt.of(bounds[rank], bounds[rank + 1]))
            return take if isinstance(dataset.source.rows, PreparedRows) else take(), dealt.sizes

        contents, sizes = group.deal(parcel)
        with group.agreeing():
            return contents if isinstance(contents, Shards) else contents(), sizes

    def _partition(self, split: Split) -> Partition:
        dataset = self._dataset
        dealt = partition(
            dataset.shape[0],
            dataset.labels,
            *split,
            labels_are_real=dataset.keeps_labels,
            version=self._version,
        )
        if dealt.note and dealt.note not in self.notes:
            self.notes.append(dealt.note)
        return dealt
