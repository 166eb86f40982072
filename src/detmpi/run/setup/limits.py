"""Refuse at once a job that would later run out of memory."""

import os
import resource
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from detmpi.comm import pieces
from detmpi.comm.exchanges import EXCHANGES
from detmpi.comm.group import Group
from detmpi.core.errors import InputError
from detmpi.core.formatting import counted, size
from detmpi.core.state import vectors_of
from detmpi.curvature.answers import copies_of
from detmpi.curvature.smoothness import low_rank_vectors
from detmpi.methods.links import LinkState, is_whole
from detmpi.problems.base import Problem
from detmpi.run.spec import RunSpec

PROCESS, CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
_MATRICES_A_MODEL = 4  # L, W and their factors, which set-up keeps for each objective
_VECTORS_A_MODEL = 10  # in each of those matrices, unless it is dense
# Vectors of x's length, beside a method's declared state:
_VECTORS_A_CLIENT = 2  # its gradient, and what a round makes of it
_VECTORS_A_RANK = 6  # the iterate, a move, and the work space of observation and the kernel
_VECTORS_OF_SERVER = 8  # the mean, W's diagonal, the record's iterates and observation's sums
_UNDECLARED_A_CLIENT = 2  # for a plug-in that declares no state


def memory_per_rank(group: Group) -> int:
    """The smallest even share of a host's memory, or of what SLURM or a cgroup grants there."""
    ranks = group.collect((group.host, _memory_of_host(), _rlimit()))
    sharing = Counter(host for host, _, _ in ranks)
    shares = (min(whole // sharing[host], own) for host, whole, own in ranks)
    return group.share(min(shares, default=0))


def _memory_of_host() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    per_cpu, cpus, per_node = (
        int(os.environ.get(name, 0))
        for name in ("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE")
    )
    granted = (per_cpu * cpus or per_node) * 2**20
    return min(total, granted or total, *_cgroup_limits())


def memory_in_use() -> int:
    """What this process alone holds already: Python and the data. Only Linux tells."""
    with suppress(OSError):
        _, resident, shared, *_ = map(int, (PROCESS / "statm").read_text().split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's cgroup and its ancestors, under cgroup v2 or v1."""
    with suppress(OSError):
        for line in os.fsdecode((PROCESS / "cgroup").read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            file = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
            for folder in (Path(name), *Path(name).parents) if file else ():
                with suppress(OSError, ValueError):  # none there, or "max"
                    yield int(Path(f"{CGROUPS}/{controllers}{folder}/{file}").read_text())


def _rlimit() -> int:
    """What `ulimit -v` and `-d` leave to this process."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit >= 0), default=sys.maxsize)


def _vector_bytes(dimension: int, precision: str) -> int:
    return dimension * np.dtype(precision).itemsize


def check_state(clients_a_rank: int, dimension: int, precision: str, memory: int) -> None:
    """The least that any method needs, before an objective is built."""
    vectors = _VECTORS_A_CLIENT * clients_a_rank + _VECTORS_A_RANK
    if (needed := vectors * _vector_bytes(dimension, precision)) > memory:
        raise InputError(
            f"{clients_a_rank:,} clients in {dimension:,} dimensions would not fit: they need "
            f"{size(needed)} of memory a rank, with {size(memory)} at hand. Use more nodes"
        )


def check_runs(specs: Iterable[RunSpec], problem: Problem, in_use: int, group: Group) -> None:
    """On all ranks, before set-up. The server may take more than an even share of its host."""
    hosts = group.host_numbers()
    leads = hosts.index(hosts[group.rank]) == group.rank and len(set(hosts)) > 1
    with group.agreeing():
        needs = {spec: _run_bytes(spec, problem, group.is_server, leads) for spec in specs}
    spec = max(needs, key=needs.__getitem__)
    ranks = group.collect((group.host, in_use + needs[spec], _memory_of_host(), _rlimit()))
    of_hosts: Counter[str] = Counter()
    for host, needed, _, _ in ranks:
        of_hosts[host] += needed
    with group.agreeing():
        for host, needed, whole, limit in ranks:
            for place, wanted, memory in ("rank", needed, limit), ("host", of_hosts[host], whole):
                if wanted > memory:
                    raise InputError(
                        f"{spec.method} with {counted(spec.clients, 'client')} in "
                        f"{problem.dimension:,} dimensions would not fit: it needs {size(wanted)} "
                        f"of memory on one {place}, with {size(memory)} at hand. Use more memory "
                        "or nodes, or a method with less state"
                    )


def _run_bytes(spec: RunSpec, problem: Problem, is_server: bool, leads_a_host: bool) -> int:
    """The peak of one rank, in set-up or in the rounds."""
    exchange, algorithm = EXCHANGES[spec.exchange], spec.algorithm
    state = algorithm.vectors(spec.parameters)
    if "sketch" in algorithm.traits.on_request and is_whole(spec, spec.sketch):
        state = vectors_of(algorithm.create(spec.parameters), without=(LinkState,))
    a_client = _VECTORS_A_CLIENT + (state["client"] if algorithm.owners else _UNDECLARED_A_CLIENT)
    vectors = _VECTORS_A_RANK + state["shared"] + a_client * problem.clients
    vector, inboxes = _vector_bytes(problem.dimension, spec.x_precision), 0
    if is_server or exchange.every_rank_serves:
        vectors += _VECTORS_OF_SERVER + state["server"]
        inboxes += 1
    if leads_a_host and exchange.by_hosts:
        inboxes += 1 + is_server  # its host's messages, and all in the order of their arrival
    # An inbox holds a piece or one message, which is taken to be no longer than a vector.
    needed = vectors * vector + inboxes * vector * pieces.slices(spec.clients, vector)[0].stop
    while_found, kept = low_rank_vectors(spec.smoothness)
    if kept and is_server and spec.shape in ("inverse", "optimal"):
        of_model = _vector_bytes(problem.dimension // copies_of(problem), "float64")
        needed = max(while_found * of_model, kept * of_model + needed)
    return int(needed)


def check_steps(specs: Iterable[RunSpec], dimension: int, memory: int) -> None:
    """Every step is found before the first run, so a sweep holds them all."""
    shapes = {(spec.setting, spec.smoothness) for spec in specs if spec.shape != "identity"}
    vectors = sum(dimension if model == "dense" else _VECTORS_A_MODEL for _, model in shapes)
    if len(shapes) > 1 and (needed := 8 * _MATRICES_A_MODEL * vectors * dimension) > memory:
        raise InputError(
            f"the steps of {len(shapes):,} objectives would not fit: they need {size(needed)} of "
            f"memory, with {size(memory)} at hand. Split the sweep into several jobs"
        )
