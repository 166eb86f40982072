"""Plan the runs, build the objectives and find the steps, so that bad input is refused early."""

from collections import defaultdict
from typing import Any

from detmpi.comm.group import Group
from detmpi.comm.transport import Transport
from detmpi.config import Config
from detmpi.core.options import Values
from detmpi.curvature import smoothness
from detmpi.curvature.answers import copies_of
from detmpi.run import splices
from detmpi.run.plan import Plan
from detmpi.run.rounds.loop import renew
from detmpi.run.setup import limits
from detmpi.run.setup.code import OF_OBJECTIVE, Code, names_plugin
from detmpi.run.setup.distribute import Data
from detmpi.run.setup.objectives import Objective, objectives
from detmpi.run.setup.steps import Steps, needs_setup
from detmpi.run.spec import RunSpec
from detmpi.store.schema import Node


class Preparation:
    """The objectives and the runs of a job, and then their steps. On all ranks."""

    def __init__(self, config: Config, data: Data, group: Group, models: dict[str, Any]) -> None:
        """`models` holds the --smoothness of each run that a resumed file has already."""
        self.data, self._group = data, group
        self.code = Code(config, group)
        self.stored: splices.Stored | None = None  # the server sets it, if the job is resumed
        with self.code.excusing_if_refused():
            self._prepare(config, data, group, models)

    def _prepare(self, config: Config, data: Data, group: Group, models: dict[str, Any]) -> None:
        decided = {"clients": data.clients, "partition": data.partition}
        with group.agreeing():
            self.plan = Plan(
                config, group.size, {n: value for n, value in decided.items() if value}
            )
        settings = self.plan.settings
        counts = sorted({setting.clients for setting in settings})
        self._channels = {count: Transport(group, "setup", count) for count in counts}
        self._objectives = objectives(config, data, settings, self._channels, group)
        self.first = self._objectives[settings[0]]
        self.facts, self.headline = data.facts, data.headline
        # A user's objective may ignore its shards. Then the result must not name them.
        if not group.share(any(group.collect(self.first.problem.reads_data))):
            name, dimension = "the objective's own data", self.first.problem.dimension
            self.facts = {"name": name, "source": "", "sha256": "", "shape": (0, dimension)}
            self.headline = f"data: {name}, {dimension:,} dimensions"
        problem, memory = self.first.problem, limits.memory_per_rank(group)

        def model_of_l(given: str | None, is_needed: bool, both_ways: bool = False) -> str:
            if given and not is_needed:  # a resumed run has one, which need not fit any more
                return given
            return smoothness.choose(given, problem, counts[-1], memory, both_ways)

        with group.agreeing():
            most_clients = -(-counts[-1] // group.size)
            limits.check_state(most_clients, problem.dimension, problem.layout.precision, memory)
            planned = self.plan.runs(problem, int(self.first.rows_per_client.sum()))
            self.specs = {
                name: spec.replace(
                    smoothness=model_of_l(
                        spec.smoothness or models.get(name), needs_setup(spec), _is_frugal(spec)
                    )
                )
                for name, spec in planned.items()
            }
            limits.check_steps(self.specs.values(), problem.dimension // copies_of(problem), memory)
            for spec in self.specs.values():
                limits.check_messages(spec, problem.dimension)
            # Store the defaults that depend on ranks and memory, so that a resume keeps them.
            by_run = not config.smoothness and any(map(_is_frugal, planned.values()))
            self.config = config.with_defaults(
                clients=config.clients or data.clients or group.size,
                smoothness=None if by_run else model_of_l(config.smoothness, is_needed=False),
            )
        with group.agreeing():  # now, since a model's files may be replaced while the job runs
            self._code_facts = (
                self.code.attribute(OF_OBJECTIVE, vars(config)) if group.is_server else {}
            )
        self._steps: dict[tuple[Values, str], Steps] = {}

    def find_steps(self, specs: list[RunSpec]) -> None:
        """Of the runs that are still to do, once it is known that they continue the stored ones."""
        with self.code.excusing_if_refused():
            if names_plugin(OF_OBJECTIVE, vars(self.config)):
                self._check_stored_runs()
            self._find_steps(specs)

    def _check_stored_runs(self) -> None:
        for setting, objective in self._objectives.items():
            names = {name for name, spec in self.specs.items() if spec.setting == setting}
            splices.check(self.stored, names, objective.problem, setting.clients, self._group)

    def _find_steps(self, specs: list[RunSpec]) -> None:
        alike: dict[tuple[Values, str], list[RunSpec]] = defaultdict(list)
        for spec in specs:
            alike[spec.setting, spec.smoothness].append(spec)
        for (setting, model), runs in alike.items():
            problem, channel = self._objectives[setting].problem, self._channels[setting.clients]
            renew(problem, self._group)
            steps = Steps(model, problem, channel, self._group)
            steps.find(runs)
            self._steps[setting, model] = steps

    def objective(self, spec: RunSpec) -> Objective:
        return self._objectives[spec.setting]

    def steps(self, spec: RunSpec) -> Steps:
        return self._steps[spec.setting, spec.smoothness]

    def data_node(self) -> Node:
        """The result's /data."""
        arrays: dict[str, Any] = {"rows_per_client": self.first.rows_per_client}
        return Node(self.facts | self._code_facts, arrays | self.first.problem.known_arrays())


def _is_frugal(spec: RunSpec) -> bool:
    """With a compressed downlink, exact matrices would be most of a run's bytes."""
    return spec.downlink != "none" and spec.algorithm.traits.smoothness
