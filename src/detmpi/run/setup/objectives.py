"""Build this rank's share of each objective of a job."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import numpy as np

from detmpi.comm import launch
from detmpi.comm.group import Group
from detmpi.comm.transport import Transport
from detmpi.compress import catalogue as compressors
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.formatting import counted, size
from detmpi.core.options import Values
from detmpi.problems import catalogue
from detmpi.problems.base import DISAGREEMENT, Problem, ProblemSpec
from detmpi.problems.weighted import weighted
from detmpi.run.plan import Plan
from detmpi.run.rounds.observer import Score
from detmpi.run.setup import limits
from detmpi.run.setup.distribute import Data, Split
from detmpi.run.setup.held_out import Dealt, HeldOut, scorer

VERY_UNEQUAL = 10  # the rows of the largest client over those of the smallest


@dataclass(frozen=True)
class Objective:
    """One f, shared by all the runs on it."""

    problem: Problem
    rows_per_client: Array  # zeros if they are unknown, or if it has no rows
    score: Score  # only the server calls it
    warnings: tuple[str, ...] = ()  # complete on the server
    input_sizes: Floats | None = None  # on the server, if the data is badly scaled
    column_divisors: Floats | None = None  # on the server, if they are not those of /data


def objectives(
    config: Any, data: Data, plan: Plan, channels: dict[int, Transport], group: Group
) -> dict[Values, Objective]:
    """By setting, which holds one value of each swept option that affects the objective."""
    kind, memory = catalogue.declaration(config.problem), limits.memory_per_rank(group)
    splits = {
        setting: Split(*(setting[name] for name in Split._fields)) for setting in plan.settings
    }
    dealt = data.deal(list(dict.fromkeys(splits.values()))) if kind.targets else {}
    caches: dict[Split, list[Any]] = {split: [] for split in splits.values()}
    problems, sizes, held, specs = {}, {}, {}, {}
    if group.rank == 1:  # a first job compiles these while another rank compiles the gradient
        for name in filterfalse(compressors.is_users, plan.compressors()):
            compressors.build(name, dimension=2, tau=1, clients=1)
    with group.agreeing():
        problem_class = kind.load()
        for setting, split in splits.items():
            channel = channels[split.clients]
            own = range(channel.first_client, channel.first_client + channel.local_clients)
            generated = Dealt(None, np.zeros(split.clients, int), HeldOut())
            shards, sizes[setting], held[setting] = dealt.get(split, generated)
            options = Values(vars(config) | dict(setting))
            specs[setting] = spec = ProblemSpec(
                options, own, shards, data.facts, caches[split], data.torch_data
            )
            _check_fit(problem_class, spec, memory)
            problems[setting] = problem_class.build(spec)
    if problem_class.dimension_of(spec) is None:  # a user's code built it, so ranks may disagree
        _check_agreement(list(problems.values()), group)
        sizes = {key: _counted_rows(problems[key], rows, group) for key, rows in sizes.items()}

    common = tuple(_idle_threads(config.threads, group))
    built = {}
    with group.agreeing():
        for setting, problem in problems.items():
            rows, first = sizes[setting], channels[setting.clients].first_client
            held_out = held[setting]
            score = scorer(problem, specs[setting], held_out)
            if config.weights == "rows":
                problem = weighted(problem, _row_factors(rows)[first : first + problem.clients])
            warnings = *common, *_unequal_shards(config.weights, rows)
            peaks, divisors = held_out.uneven_peaks, held_out.column_divisors
            inputs = None if peaks is None else problem.input_sizes(peaks)
            built[setting] = Objective(problem, rows, score, warnings, inputs, divisors)
    return built


def _check_fit(problem_class: type[Problem], spec: ProblemSpec, memory: int) -> None:
    is_network = "precision" in catalogue.declaration(spec.options.problem).options
    precision = spec.options.precision if is_network else "float64"
    limits.check_state(len(spec.own), problem_class.dimension_of(spec) or 0, precision, memory)
    if (needed := problem_class.working_bytes(spec)) > memory:
        raise InputError(
            f"a gradient of {spec.options.problem} would not fit: it needs {size(needed)} of "
            f"memory a rank for its rows, with {size(memory)} at hand. Use a smaller model, or "
            "more clients on more nodes"
        )


def _check_agreement(problems: list[Problem], group: Group) -> None:
    forms = {
        (each.layers, each.has_smoothness, each.client_state() is None, each.why_not_fixed)
        for each in problems
    }
    starts = [
        (
            hashlib.sha256(problem.start_in(problem.layout.precision).data).digest(),
            problem.run_attributes,
        )
        for problem in problems
    ]
    servers = group.share((forms, starts))
    with group.agreeing():
        if len(forms) > 1 or (forms, starts) != servers:
            raise InputError(DISAGREEMENT)


def _counted_rows(problem: Problem, of_shards: Array, group: Group) -> Array:
    """Users' objectives may count their rows themselves, or hold data of an unknown size."""
    told = group.share(group.collect((problem.row_counts, problem.reads_data)))
    if len(counted := [counts for counts, _ in told if counts is not None]) == len(told):
        return np.concatenate(counted)
    return of_shards if any(reads for _, reads in told) else np.zeros_like(of_shards)


def _row_factors(rows: Array) -> Array:
    if not rows.all():
        raise InputError(
            "--weights rows needs the `row_count` of objectives with data of their own"
        )
    return len(rows) * rows / rows.sum()


def _unequal_shards(weights: str, rows: Array) -> Iterator[str]:
    if weights == "equal" and rows.max() >= VERY_UNEQUAL * rows.min() > 0:
        yield (
            f"the {len(rows):,} clients have from {rows.min():,} to {rows.max():,} rows but weigh "
            "alike, so f is not the mean loss of all rows. --weights rows makes it that"
        )


def _idle_threads(threads: int, group: Group) -> Iterator[str]:
    if threads == 1:
        return
    cores = min(group.collect(len(launch.cpus())), default=threads)
    if cores < threads:
        yield (
            f"--threads {threads} exceeds the {counted(cores, 'core')} that a rank may use. "
            "Give it more, as with `mpirun --bind-to none` or "
            f"`srun --cpus-per-task {threads}`"
        )
