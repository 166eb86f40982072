"""The job's result, from the file that it may continue to the one that it publishes."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from detmpi.arrays import Array
from detmpi.config import Config
from detmpi.data.shards import Shards
from detmpi.job import continuity
from detmpi.job.objectives import Objective
from detmpi.job.progress import Progress
from detmpi.job.record import RunRecord
from detmpi.job.steps import Steps
from detmpi.job.summary import Outcome, summarise
from detmpi.spec import RunSpec
from detmpi.store.layout import Node
from detmpi.store.output import Output


class Recorder:
    def __init__(self, config: Config, ranks: int, progress: Progress) -> None:
        self._output, self._ranks, self.progress = Output(config), ranks, progress
        self.runs: dict[str, Node] = self._output.runs
        earlier = self._output.earlier
        self.config = continuity.continued_config(config, earlier) if earlier else config
        self.stored_facts = earlier.data if earlier else None
        self.is_complete = earlier is not None and earlier.status == "finished"

    def take_over(self, facts: dict[str, Any]) -> set[str]:
        """Carry over an earlier file's runs, and name those that need no more work."""
        if earlier := self._output.earlier:
            continuity.check_same_data(facts, earlier)
            self._output.take_over(earlier, self._ranks)
        runs = self.runs.items()
        return {name for name, run in runs if run.attributes["status"] != "interrupted"}

    def begin(
        self,
        name: str,
        spec: RunSpec,
        objective: Objective,
        steps: Steps,
        test: Shards | None,
        marks: dict[str, Any],
    ) -> RunRecord:
        earlier = self.runs.get(name)
        series = earlier.series if earlier else None
        series = series or self._output.spool.series(self._ranks)
        return RunRecord(spec, objective, steps, test, marks, series, earlier)

    def keep(
        self, name: str, record: RunRecord, totals: Array, checkpoint: dict[str, Array]
    ) -> None:
        self.runs[name] = record.node(totals, checkpoint, len(self._output.allocations))

    def publish(self, config: Config, status: str, machine: Node, data: Node) -> None:
        root, aimed_at = {"config": json.dumps(asdict(config)), "status": status}, self._output.path
        if (path := self._output.publish(root, machine, data)) != aimed_at:
            self.progress.warn(f"another job wrote {aimed_at}; this one goes to {path}")

    def outcome(self, status: str, headline: str, planned: Mapping[str, RunSpec]) -> Outcome:
        runs = [
            summarise(name, run)
            for name, run in self.runs.items()
            if name in planned or run.attributes["status"] == "interrupted"
        ]
        return Outcome(self._output.path, status, headline, tuple(runs))
