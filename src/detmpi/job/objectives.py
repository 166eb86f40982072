"""The objectives of a job on this rank, one for each partition and λ."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi import plugins
from detmpi.arrays import Array
from detmpi.comm.channel import Channel
from detmpi.comm.group import Group
from detmpi.data.shards import Shards
from detmpi.errors import InputError
from detmpi.job import limits
from detmpi.job.distribute import Data
from detmpi.job.plan import Setting
from detmpi.problems.base import Problem
from detmpi.problems.linear import LeastSquares, Logistic
from detmpi.problems.mlp import Mlp
from detmpi.problems.quadratic import Quadratic
from detmpi.problems.user import DISAGREEMENT, Client, UserProblem


@dataclass(frozen=True)
class Arena:
    """One objective, shared by all the runs on it."""

    problem: Problem
    rows_per_client: Array


def arenas(
    config: Any, data: Data, settings: list[Setting], channels: dict[int, Channel], group: Group
) -> dict[Setting, Arena]:
    generated = config.problem == "quadratic"
    dealt = {} if generated else data.deal(list(dict.fromkeys(split for split, _ in settings)))
    built = {}
    with group.agreeing():
        for split, reg in settings:
            channel = channels[split.clients]
            own = range(channel.first_client, channel.first_client + channel.local_clients)
            if generated:
                limits.check_gather(split.clients, data.dimension)
                details = config.condition, config.heterogeneity, own, split.clients
                arena = Arena(Quadratic(data.dimension, *details), np.zeros(split.clients, int))
            else:
                shards, sizes = dealt[split]
                arena = Arena(_on_rows(config, data, shards, (split, reg), own), sizes)
            built[split, reg] = arena
    if plugins.is_reference(config.problem):
        _check_agreement([arena.problem for arena in built.values()], group)
    return built


def _on_rows(config: Any, data: Data, shards: Shards, setting: Setting, own: range) -> Problem:
    split, reg = setting
    if config.problem == "logistic":
        return Logistic(shards, reg)
    if config.problem == "least-squares":
        return LeastSquares(shards, reg)
    if config.problem == "mlp":
        classes = 1 + max(json.loads(data.facts["label_mapping"]).values())
        return Mlp(shards, reg, [*config.widths, classes], split.seed)
    clients = [
        Client(index, split.clients, shard.matrix.copy(), shard.labels.copy(), reg, split.seed)
        for index, shard in zip(own, map(shards.of, range(len(own))), strict=True)
    ]
    return UserProblem(plugins.load(config.problem), clients)


def _check_agreement(problems: list[Problem], group: Group) -> None:
    forms = {(problem.layers, problem.has_smoothness) for problem in problems}
    starts = [hashlib.sha256(problem.start().data).digest() for problem in problems]
    servers = group.share((forms, starts))
    with group.agreeing():
        if len(forms) > 1 or (forms, starts) != servers:
            raise InputError(DISAGREEMENT)
