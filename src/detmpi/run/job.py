"""A whole job: load, set up, run, publish."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, TypeVar, cast

import numpy as np

from detmpi import native
from detmpi.comm.group import Group
from detmpi.config import Config, name_plugins_as
from detmpi.run import growth, system, tuning
from detmpi.run.progress import Progress
from detmpi.run.record import RunRecord
from detmpi.run.recorder import Recorder
from detmpi.run.resume.rescue import Rescue
from detmpi.run.rounds.loop import Loop
from detmpi.run.rounds.observer import Block
from detmpi.run.setup import advice
from detmpi.run.setup.distribute import Data
from detmpi.run.setup.runs import Preparation
from detmpi.run.signals import StopRequest
from detmpi.run.spec import RunSpec, entries
from detmpi.run.summary import Outcome
from detmpi.store.schema import Node

T = TypeVar("T")
PAUSES_A_PUBLICATION = 4  # checkpoints take at most a fifth of the time, whatever was asked
# A rank that is killed gives no warning, so finished runs are also published between runs.
PAUSES_BETWEEN_RUNS, LEAST_PAUSE_SECONDS = 50, 10


def train(config: Config, comm: Any = None) -> Outcome:
    """Do what `detmpi run` does, on all ranks of the mpi4py communicator `comm` (default: world).

    Bad input raises InputError on every rank. Any other error on one of several ranks aborts
    the MPI job, since the rest would wait for ever. The runs that finished are published first.
    """
    group, stop = Group(comm), StopRequest()
    with group.ending_together(), system.one_blas_thread(), stop.listening():
        return Job(config, group, Progress(), stop).run()


class _Stopped(Exception):
    """Raised on all ranks at the same round."""


class Job:
    """The same on all ranks, but for the recorder, which rank 0 alone has."""

    def __init__(self, config: Config, group: Group, progress: Progress, stop: StopRequest) -> None:
        self._group = group
        with group.agreeing():
            entries(config)  # a mistake in --method need not wait for the data
            self._recorder = Recorder(config, group.size, progress) if group.is_server else None
        agreed = self._ask(lambda recorder: recorder.config)
        name_plugins_as(agreed, config)
        data = Data(agreed, group, self._recorder.stored_facts if self._recorder else None)
        models = self._ask(lambda recorder: recorder.stored_models)
        self._prepared = prepared = Preparation(agreed, data, group, models)
        self._done = self._ask(lambda recorder: recorder.take_over(prepared))
        pending = {name: spec for name, spec in prepared.specs.items() if name not in self._done}
        prepared.find_steps(list(pending.values()))
        self._stop = stop
        self._stopping, self._due = False, monotonic() + agreed.checkpoint_every
        self._due_between_runs = monotonic() + LEAST_PAUSE_SECONDS
        self._label, self._dropped = "", growth.Dropped()
        self._machine: Node | None = None
        output = self._recorder.output if self._recorder else None
        self._rescue = Rescue(group, stop, output, self._write)
        if self._recorder:
            advice.introduce(prepared, pending, group.size, progress)
            self._recorder.plan(prepared.specs.values())

    def _ask(self, question: Callable[[Recorder], T]) -> T:
        """The recorder's answer, on every rank."""
        return self._group.on_server(lambda: question(cast(Recorder, self._recorder)))

    def run(self) -> Outcome:
        if native.kernels:
            native.kernels.keep_freed_memory()
        with self._rescue.guarding():
            status = self._run_all()
        headline, specs = self._prepared.headline, self._prepared.specs
        outcome = self._ask(lambda recorder: recorder.outcome(status, headline, specs))
        if self._recorder:
            self._dropped.tell(self._recorder.progress)
            advice.conclude(outcome, self._recorder.progress)
        return outcome

    def _run_all(self) -> str:
        status, specs = "finished", self._prepared.specs
        try:
            first_repeat = ""
            for position, (name, spec) in enumerate(specs.items(), 1):
                self._label = f"[{position}/{len(specs)}]"
                first_repeat = first_repeat if spec.repeat else name
                if name not in self._done:
                    self._complete(name, spec, first_repeat)
        except _Stopped:
            status = "interrupted"
        if not self._ask(lambda recorder: recorder.is_complete):
            self._publish(status)
        return status

    def _complete(self, name: str, spec: RunSpec, first_repeat: str) -> None:
        budget = self._prepared.config.tune
        if budget is None:
            self._run_one(name, spec, {})
        elif spec.repeat == 0:
            self._tune(name, spec, budget)
        else:
            won = self._ask(lambda recorder: recorder.runs[first_repeat].attributes)
            self._run_one(name, tuning.as_tuned(spec, won), {"tuning": "repeat"})

    def _tune(self, name: str, spec: RunSpec, budget: int) -> None:
        """Each trial is a run of its own, and the winner then takes the name."""
        layers = len(self._prepared.first.problem.layers) if spec.shape == "layerwise" else 1

        def run(trial: int, point: tuning.Point) -> tuning.Trial:
            trial_name, tried = f"{name},trial={trial}", tuning.scaled(spec, point)
            if not self._ask(lambda recorder: recorder.has_trial(trial_name, tried)):
                marks = {"tuning": "trial", "tuned_run": name, "trial": trial}
                self._run_one(trial_name, tried, marks)
            return self._ask(lambda recorder: tuning.Trial.of(recorder.runs[trial_name]))

        winner = tuning.search(run, layers, budget, len(spec.tuned.split()))
        if self._recorder:
            tuning.crown(winner, name, self._recorder.runs, self._recorder.progress)

    def _run_one(self, name: str, spec: RunSpec, marks: dict[str, Any]) -> None:
        if self._stopping:
            raise _Stopped
        group, recorder, prepared = self._group, self._recorder, self._prepared
        if group.share(self._rescue.is_needed and monotonic() >= self._due_between_runs):
            self._publish("interrupted")
        self._rescue.before_run(name)
        objective, steps = prepared.objective(spec), prepared.steps(spec)
        steps.find([spec])  # a trial's parameters may call for a step of their own
        if earlier := group.share(recorder.earlier_step(name) if recorder else None):
            steps.keep(spec, *earlier)
        transforms, setup = steps.install(spec)
        rows, constants = objective.rows_per_client, steps.of(spec).constants
        score = partial(objective.problem.test_metrics, prepared.data.test)
        runner = Loop(
            spec, objective.problem, rows, transforms, constants, score, group, self._stop
        )
        record = recorder and recorder.begin(
            name, spec, objective, steps, prepared.data.test, marks
        )
        if first := group.share(record and record.first):
            runner.resume(first, record.stored if record else {})
        if recorder:
            recorder.progress.begin_run(f"{self._label} {name}", spec.rounds)

        ended = False
        while not (ended or self._stopping):
            runner.run(lambda block: self._goes_on(cast(RunRecord, record), block))
            here = record and record.history.status, self._stopping, monotonic() >= self._due
            status, self._stopping, due = group.share(here)
            ended = status != "interrupted"
            totals = np.array(group.collect([*setup, *runner.spent()]))
            checkpoint = {}
            if not ended:
                checkpoint = runner.state.collect(
                    recorder.output.checkpoint_spool() if recorder else None
                )
            elif status == "finished" and growth.can_grow(spec, marks):
                size = group.share(runner.state.size())
                if size <= 1e6 * prepared.config.keep_state:
                    checkpoint = runner.state.collect(recorder.output.spool if recorder else None)
                else:
                    self._dropped.add(name, size)
            timeline = runner.timeline(len(record.history.series) if record else None)
            if not group.share(self._machine is not None):
                self._machine = system.describe(group)  # a rescue cannot ask the other ranks
            with self._rescue.keeping(ended):
                if recorder and record:
                    recorder.keep(name, record, totals, checkpoint | timeline)
            if due and not self._stopping:
                self._publish("interrupted")
        if recorder:
            recorder.progress.end_run()
        if not ended:
            raise _Stopped

    def _goes_on(self, record: RunRecord, block: Block) -> bool:
        """On the server: record a block of rounds, and tell whether to run the next one."""
        history = record.history
        history.add(block)
        progress = cast(Recorder, self._recorder).progress
        progress.advance(len(history.series) - 1, history.series.last_observed[1])
        self._stopping = block.stop_requested
        return not (history.ended or self._stopping or monotonic() >= self._due)

    def _publish(self, status: str) -> None:
        started = monotonic()
        self._machine = system.describe(self._group)
        self._rescue.publish(status)
        now = monotonic()
        spent, every = now - started, self._prepared.config.checkpoint_every
        self._due = now + max(every, PAUSES_A_PUBLICATION * spent)
        self._due_between_runs = now + max(LEAST_PAUSE_SECONDS, PAUSES_BETWEEN_RUNS * spent)

    def _write(self, status: str) -> None:
        if self._recorder and self._machine:
            prepared = self._prepared
            self._recorder.publish(prepared.config, status, self._machine, prepared.data_node())
