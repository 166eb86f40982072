"""Build this rank's share of each objective of a job."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi import plugins
from detmpi.arrays import Array
from detmpi.comm.channel import Channel
from detmpi.comm.group import Group
from detmpi.errors import InputError
from detmpi.job import limits
from detmpi.job.distribute import Data, Split
from detmpi.options import Values
from detmpi.problems.base import Problem, Task
from detmpi.problems.catalogue import declaration
from detmpi.problems.user import DISAGREEMENT


@dataclass(frozen=True)
class Objective:
    """One f, shared by all the runs on it."""

    problem: Problem
    rows_per_client: Array


def objectives(
    config: Any, data: Data, settings: list[Values], channels: dict[int, Channel], group: Group
) -> dict[Values, Objective]:
    """A setting holds one value of each swept option that affects the objective."""
    kind = declaration(config.problem)
    splits = {setting: Split(*(setting[name] for name in Split._fields)) for setting in settings}
    dealt = data.deal(list(dict.fromkeys(splits.values()))) if kind.targets else {}
    built = {}
    with group.agreeing():
        for setting, split in splits.items():
            channel = channels[split.clients]
            own = range(channel.first_client, channel.first_client + channel.local_clients)
            limits.check_gather(split.clients, 0 if kind.targets else data.dimension)
            shards, sizes = dealt.get(split) or (None, np.zeros(split.clients, int))
            options = Values(vars(config) | dict(setting))
            built[setting] = Objective(
                kind.build(Task(options, own, shards, sizes, data.facts)), sizes
            )
    if plugins.is_reference(config.problem) or config.model:
        _check_agreement([objective.problem for objective in built.values()], group)
    return built


def _check_agreement(problems: list[Problem], group: Group) -> None:
    forms = {(problem.layers, problem.has_smoothness) for problem in problems}
    starts = [hashlib.sha256(problem.start().data).digest() for problem in problems]
    servers = group.share((forms, starts))
    with group.agreeing():
        if len(forms) > 1 or (forms, starts) != servers:
            raise InputError(DISAGREEMENT)
