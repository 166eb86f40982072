"""What the job ran on."""

import json
import os
import platform
import resource
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from typing import Any

from threadpoolctl import threadpool_info, threadpool_limits

from detmpi import native
from detmpi.comm import launch, mpi
from detmpi.comm.group import Group
from detmpi.store.layout import Node


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Unless the user chose otherwise. For callers who loaded NumPy before us."""
    ours = launch.default_to_one_thread()
    try:
        with threadpool_limits(1) if ours else nullcontext():
            yield
    finally:
        for name in ours:
            del os.environ[name]


def peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def describe(group: Group) -> Node | None:
    """The /system group, on the server."""
    threads = [pool["num_threads"] for pool in threadpool_info()]
    ranks: list[dict[str, Any]] = group.collect(
        {
            "host": group.host,
            "affinity": launch.cpus(),
            "threads": max(threads, default=1),
            "peak_memory": peak_memory(),
            "kernel": native.describe(),
        }
    )
    if not group.is_server:
        return None
    ranks_on = Counter(rank["host"] for rank in ranks)
    cpus_on: dict[str, set[int]] = defaultdict(set)
    for rank in ranks:
        cpus_on[rank["host"]].update(rank["affinity"])
        rank["affinity"] = ",".join(map(str, rank["affinity"]))
    packages = {name: version(name) for name in ("numpy", "scipy", "mpi4py", "h5py")}
    return Node(
        {
            "ranks": group.size,
            "oversubscribed": any(ranks_on[host] > len(cpus_on[host]) for host in ranks_on),
            "mpi_library": mpi.library(),
            "kernel": ", ".join(sorted({rank["kernel"] for rank in ranks})),
            "platform": platform.platform(),
            "versions": json.dumps({"python": platform.python_version(), **packages}),
            "slurm_job": os.environ.get("SLURM_JOB_ID", ""),
        },
        {name: [rank[name] for rank in ranks] for name in ranks[0]},
    )
