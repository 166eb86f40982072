"""The job's result, from the file that it may continue to the one that it publishes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from detmpi.config import OPTIONS, Config
from detmpi.core.arrays import Array
from detmpi.core.options import Affects, Plugin
from detmpi.data.shards import Shards
from detmpi.run import growth, splices, tuning
from detmpi.run.plan import Plan
from detmpi.run.progress import Progress
from detmpi.run.record import SEARCHED_SHAPE, RunRecord
from detmpi.run.resume import checks as continuity
from detmpi.run.setup import code
from detmpi.run.setup.objectives import Objective
from detmpi.run.setup.runs import Preparation
from detmpi.run.setup.steps import Steps
from detmpi.run.spec import RunSpec
from detmpi.run.summary import Outcome, summarise
from detmpi.store.output import Output
from detmpi.store.schema import Node


class Recorder:
    def __init__(self, config: Config, ranks: int, progress: Progress) -> None:
        self.output, self._ranks, self.progress = Output(config, _inputs(config)), ranks, progress
        self.runs: dict[str, Node] = self.output.runs
        earlier = self.output.earlier
        self.config = continuity.continued_config(config, earlier) if earlier else config
        if earlier and (kept := continuity.inherited(config, self.config)):
            progress.say(f"{earlier.path} goes on with its own {kept}")
        elif config.resume and not earlier:
            progress.say(f"{self.output.path} does not exist yet, so the job starts anew")
        Plan(self.config, ranks, {}).refuse_unused()  # that need not wait for the data
        self.stored_facts = earlier.data if earlier else None
        stored = earlier.runs.items() if earlier else ()
        self.stored_models = {name: run.attributes.get("smoothness") for name, run in stored}
        self.is_complete = earlier is not None and earlier.status == "finished"
        self._summarises = False
        self._code: code.Code
        self._beside_x: dict[str, Array] = {}  # of the present run

    def plan(self, specs: Iterable[RunSpec]) -> None:
        """Choose how to keep the timings of these runs."""
        rounds = sum(spec.rounds for spec in specs) * (self.config.tune or 1)
        self._summarises = self.config.summarises(self._ranks, rounds)
        if self._summarises and not self.config.timings:
            self.progress.say(
                f"up to {rounds:,} rounds on {self._ranks:,} ranks: timings are kept as summaries "
                "over ranks; --timings full keeps every rank's series"
            )

    def take_over(self, job: Preparation) -> set[str]:
        """Carry over an earlier file's runs, and name those that need no more work."""
        self._code = job.code
        with job.code.excusing_if_refused():
            return self._take_over(job)

    def _take_over(self, job: Preparation) -> set[str]:
        if earlier := self.output.earlier:
            if not self.config.same_code:
                continuity.refuse(earlier, list(code.edits(earlier, job.code.fingerprint)))
            job.stored = splices.Stored(str(earlier.path), self.runs, self._restart)
            continuity.check_same_data(
                job.data.facts if earlier.data["sha256"] else job.facts, earlier
            )
            continuity.check_same_runs(job.specs, earlier)
            self.output.take_over(earlier, self._ranks)
            self.is_complete &= not continuity.grows(self.config, earlier)
            if continuity.has_new_rounds(self.config, earlier):
                for name in job.specs.keys() & self.runs.keys():
                    self.runs[name] = growth.reopened(name, self.runs[name], job.specs[name])
            self._drop_outdated()
        runs = self.runs.items()
        return {name for name, run in runs if run.attributes["status"] != "interrupted"}

    def _restart(self, name: str, reason: str) -> None:
        del self.runs[name]
        self.progress.warn(f"{name} starts again: {reason}")

    def _drop_outdated(self) -> None:
        """A method that has changed cannot go on from its old state, or with its old trials."""
        for name, run in list(self.runs.items()):
            facts = run.attributes
            is_open = (
                facts["status"] == "interrupted" or facts.get("tuned_run", name) not in self.runs
            )
            if is_open and "outdated" in facts:
                self._restart(name, f"as it was stored, {facts['outdated']}")

    def has_trial(self, name: str, spec: RunSpec) -> bool:
        """Whether it has ended. One that an earlier search made at another point is dropped."""
        if name in self.runs and tuning.as_tuned(spec, self.runs[name].attributes) != spec:
            del self.runs[name]
        return name in self.runs and self.runs[name].attributes["status"] != "interrupted"

    def earlier_step(self, name: str) -> tuple[float, Array | None] | None:
        """Of a run that goes on: gm(D), and W if it is stored."""
        run = self.runs.get(name)
        return (run.attributes["step_geomean"], run.arrays.get(SEARCHED_SHAPE)) if run else None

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
        if series := earlier.series if earlier else None:
            series.widen(self._ranks)
        series = series or self.output.spool.series(self._ranks, self._summarises, spec.rounds)
        of_model = objective.of_each_run
        marks = marks | of_model.attributes | self._code.attribute(code.OF_RUN, spec)
        self._beside_x = of_model.arrays
        return RunRecord(spec, objective, steps, test, marks, series, earlier)

    def keep(
        self, name: str, record: RunRecord, totals: Array, checkpoint: dict[str, Array]
    ) -> None:
        self.runs[name] = record.node(
            totals, checkpoint | self._beside_x, len(self.output.allocations)
        )

    def publish(self, config: Config, status: str, machine: Node, data: Node) -> None:
        self.output.publish(
            {"config": json.dumps(config.stored()), "status": status}, machine, data
        )
        for move in self.output.take_moves():
            self.progress.warn(move)

    def outcome(self, status: str, headline: str, planned: Mapping[str, RunSpec]) -> Outcome:
        self._code.excuse_changes()
        runs = [
            summarise(name, run)
            for name, run in self.runs.items()
            if name in planned or run.attributes["status"] == "interrupted"
        ]
        return Outcome(self.output.path, status, headline, tuple(runs))


def _inputs(config: Config) -> Iterator[str]:
    """What the options may name as files to read: data, and plug-ins in the working folder."""
    for name, declared in OPTIONS.items():
        given = getattr(config, name) or ()
        for value in given if isinstance(given, tuple) else [given]:
            if declared.affects is Affects.SOURCE:
                yield str(value)
            elif declared.kind is Plugin and ":" in value:
                yield value.partition(":")[0].replace(".", "/") + ".py"
