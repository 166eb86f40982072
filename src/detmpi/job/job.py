"""A whole job: load, set up, run, publish."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from time import monotonic
from typing import Any

from detmpi import native
from detmpi.comm.channel import Channel
from detmpi.comm.group import Group
from detmpi.comm.rounds import Collectives
from detmpi.config import Config
from detmpi.curvature import smoothness
from detmpi.engine.observer import Block
from detmpi.engine.runner import Runner
from detmpi.engine.signals import StopRequest
from detmpi.job import advice, continuity, limits, system, tuning
from detmpi.job.distribute import Data
from detmpi.job.objectives import objectives
from detmpi.job.plan import RunSpec, plan, settings
from detmpi.job.progress import Progress
from detmpi.job.steps import Steps
from detmpi.job.summary import Outcome, summarise
from detmpi.options import Values
from detmpi.store.layout import Node, layer_multipliers, multipliers
from detmpi.store.output import Output

PAUSES_A_PUBLICATION = 4  # checkpoints take at most a fifth of the time, whatever was asked


def train(config: Config, comm: Any = None) -> Outcome:
    """Do what `detmpi run` does, on all ranks of the mpi4py communicator `comm` (default: world).

    Bad input raises InputError on every rank. Any other error on one of several ranks aborts
    the MPI job, since the rest would wait for ever.
    """
    group, stop = Group(comm), StopRequest()
    with group.ending_together(), system.one_blas_thread(), stop.listening():
        return Job(config, group, Progress(), stop).run()


class _Stopped(Exception):
    """Raised on all ranks at the same round."""


class Job:
    def __init__(self, config: Config, group: Group, progress: Progress, stop: StopRequest) -> None:
        self.group, self.progress, self.stop = group, progress, stop
        self.config = group.on_server(lambda: self._open_output(config))
        with group.agreeing():
            wanted = settings(self.config, group.size)
        self.data = Data(self.config, group)
        self.done: set[str] = group.on_server(self._take_over)
        counts = sorted({setting.clients for setting in wanted})
        self.channels = {count: Channel(group, "setup", count) for count in counts}
        self.collectives = Collectives(group)
        self.observation = Channel(group, "observation", group.size)
        self.objectives = objectives(self.config, self.data, wanted, self.channels, group)
        problem, memory = self.objectives[wanted[0]].problem, limits.memory_per_rank(group)
        with group.agreeing():
            limits.check_gather(max(counts), problem.dimension)
            limits.check_state(-(-max(counts) // group.size), problem.dimension, memory)
            self.specs = plan(self.config, problem.layers, group.size)
            self.smoothness = smoothness.choose(
                self.config.smoothness, problem, max(counts), memory
            )
        self.pending = {name: spec for name, spec in self.specs.items() if name not in self.done}
        self.steps = self._find_steps(self.channels)
        self._stopping, self._due = False, monotonic() + self.config.checkpoint_every
        if group.is_server:
            self._introduce()

    def _open_output(self, config: Config) -> Config:
        self.output = Output(config)
        earlier = self.output.earlier
        return continuity.continued_config(config, earlier) if earlier else config

    def _take_over(self) -> set[str]:
        """The names of the runs that need no more work."""
        if earlier := self.output.earlier:
            continuity.check_same_data(self.data.facts, earlier)
            self.output.take_over(earlier, self.group.size)
        runs = self.output.runs
        return {name for name, run in runs.items() if run.attributes["status"] != "interrupted"}

    def _find_steps(self, channels: dict[int, Channel]) -> dict[Values, Steps]:
        found = {}
        for setting, objective in self.objectives.items():
            if specs := [spec for spec in self.pending.values() if spec.setting == setting]:
                channel = channels[setting.clients]
                curvature = smoothness.curvature_for(self.smoothness, objective.problem, channel)
                found[setting] = Steps(curvature, self.group)
                found[setting].find(specs)
        return found

    def _introduce(self) -> None:
        done = len(self.specs) - len(self.pending)
        self.progress.say(
            f"{self.data.headline}; {len(self.specs)} runs{f' ({done} done)' if done else ''} on "
            f"{self.group.size} ranks; smoothness: {self.smoothness}; kernel: {native.describe()}"
        )
        tuned = self.config.tune is not None
        warnings = [self.data.hint, *advice.on_job(self.smoothness, tuned)]
        for name, spec in self.pending.items():
            if spec.repeat == 0:
                step, problem = (
                    self.steps[spec.setting].of(spec),
                    self.objectives[spec.setting].problem,
                )
                warnings += advice.on_run(name, spec, step, problem.dimension, tuned)
        for warning in filter(None, dict.fromkeys(warnings)):
            self.progress.warn(warning)

    def run(self) -> Outcome:
        if native.kernels:
            native.kernels.keep_freed_memory()
        status, first_repeat = "finished", ""
        try:
            for position, (name, spec) in enumerate(self.specs.items(), 1):
                self._position = position
                first_repeat = first_repeat if spec.repeat else name
                if name in self.done:
                    continue
                if self.config.tune is None:
                    self._run_one(name, spec, {})
                elif spec.repeat == 0:
                    self._tune(name, spec, self.config.tune)
                else:
                    self._repeat_winner(name, spec, first_repeat)
        except _Stopped:
            status = "interrupted"
        unfinished = self.group.on_server(self._was_left_unfinished)
        if unfinished:
            self._publish(status)
        return self.group.on_server(lambda: self._outcome(status))

    def _was_left_unfinished(self) -> bool:
        return not self.output.earlier or self.output.earlier.status != "finished"

    def _run_one(self, name: str, spec: RunSpec, marks: dict[str, Any]) -> None:
        if self._stopping:
            raise _Stopped
        group, channels = self.group, (self.collectives, self.observation)
        runner = Runner(
            spec,
            self.objectives[spec.setting],
            self.steps[spec.setting],
            channels,
            group,
            self.stop,
        )
        if group.is_server:
            self.progress.begin_run(f"[{self._position}/{len(self.specs)}] {name}", spec.rounds)
            earlier = self.output.runs.get(name)
            series = (
                earlier.series
                if earlier and earlier.series
                else self.output.spool.series(group.size)
            )
            runner.open_history(series, earlier, self.data.test, marks.get("tuning") == "trial")
        runner.take_up_checkpoint()

        def pauses(block: Block) -> bool:
            self.progress.advance(len(series) - 1, series.last_values[1])
            self._stopping = block.stop_requested
            return self._stopping or monotonic() >= self._due

        ended = False
        while not (ended or self._stopping):
            ended = runner.advance(pauses)
            if node := runner.record(len(self.output.allocations) if group.is_server else 0):
                node.attributes.update(marks)
                self.output.runs[name] = node
            self._stopping, due = group.share((self._stopping, monotonic() >= self._due))
            if due and not self._stopping:
                self._publish("interrupted")
        if group.is_server:
            self.progress.end_run()
        if not ended:
            raise _Stopped

    def _tune(self, name: str, spec: RunSpec, budget: int) -> None:
        """Each trial is a run of its own, and the winner then takes the name."""
        layers = (
            len(self.objectives[spec.setting].problem.layers) if spec.shape == "layerwise" else 1
        )

        def score(trial: int, point: tuning.Point) -> tuning.Score:
            trial_name = f"{name},trial={trial}"
            if trial_name not in self.done:
                marks = {"tuning": "trial", "tuned_run": name, "trial": trial}
                self._run_one(trial_name, tuning.scaled(spec, point), marks)
            return self.group.on_server(
                lambda: tuning.score_of(self.output.runs[trial_name], point)
            )

        winner = tuning.search(score, layers, budget)
        if self.group.is_server:
            run = self.output.runs[name] = self.output.runs.pop(f"{name},trial={winner.trial}")
            run.attributes.update(tuning="winner", tuning_at_edge=winner.at_edge)
            self.progress.say(
                f"{name}: the best of {budget} trials scales the step by "
                f"{multipliers(run.attributes)}"
            )
            if winner.at_edge:
                self.progress.warn(
                    f"{name}: the winner lies at the edge of what was tried; raise --tune"
                )

    def _repeat_winner(self, name: str, spec: RunSpec, winner: str) -> None:
        won = self.group.on_server(lambda: self.output.runs[winner].attributes)
        layers = layer_multipliers(won)
        spec = replace(spec, step_multiplier=won["step_multiplier"], layer_multipliers=layers)
        self._run_one(name, spec, {"tuning": "repeat"})

    def _publish(self, status: str) -> None:
        started = monotonic()
        if machine := system.describe(self.group):
            clients = self.config.clients or self.group.size
            config = replace(self.config, clients=clients, smoothness=self.smoothness)
            first = next(iter(self.objectives.values()))
            arrays = {"rows_per_client": first.rows_per_client, **first.problem.known_arrays()}
            root, aimed_at = (
                {"config": json.dumps(asdict(config)), "status": status},
                self.output.path,
            )
            if self.output.publish(root, machine, Node(self.data.facts, arrays)) != aimed_at:
                self.progress.warn(
                    f"another job wrote {aimed_at}; this one goes to {self.output.path}"
                )
        self.group.barrier()
        pause = PAUSES_A_PUBLICATION * (monotonic() - started)
        self._due = monotonic() + max(self.config.checkpoint_every, pause)

    def _outcome(self, status: str) -> Outcome:
        runs = [
            summarise(name, run)
            for name, run in self.output.runs.items()
            if name in self.specs or run.attributes["status"] == "interrupted"
        ]
        return Outcome(self.output.path, status, self.data.headline, tuple(runs))
