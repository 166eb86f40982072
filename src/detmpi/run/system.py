"""What the job ran on."""

import ctypes
import json
import os
import platform
import re
import resource
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from detmpi.comm import launch, mpi
from detmpi.comm.group import Group
from detmpi.jit import load
from detmpi.store.schema import Node

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of malloc.h
_TUNING = re.compile(
    "MPIR_CVAR_|MPICH_|OMPI_MCA_|PRTE_MCA_|I_MPI_|MV2_|MVP_|UCX_|UCC_|HCOLL_|FI_|PSM[23]_|OMP_"
    "|SLURM_(CPU_BIND|MPI_TYPE|DISTRIBUTION)$"
)
# Results get shared. Launchers keep job keys and addresses here, and whole command lines.
_PRIVATE = re.compile(
    "key|token|secret|passw|passphrase|auth|cred|uuid|ur[il]|_(orte|ess|pmix)(_|$)"
    "|precondition|env|args|agent",
    re.IGNORECASE,
)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit a BLAS that is loaded already to one thread, unless the user has set a number."""
    ours = launch.default_to_one_thread()
    try:
        with threadpool_limits(1) if ours else nullcontext():
            yield
    finally:
        for name in ours:
            del os.environ[name]


def keep_freed_memory() -> None:
    """Else glibc hands a round's large temporaries back, and must then fault them in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def cpu_model() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def mpi_variables() -> dict[str, str]:
    """The environment variables that tune MPI, its transports and binding."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if _TUNING.match(name) and not _PRIVATE.search(name)
    }


@cache
def _versions() -> str:
    names = "numpy", "scipy", "mpi4py", "h5py"
    packages = {name: import_module(name).__version__ for name in names}
    return json.dumps({"python": platform.python_version(), **packages})


def describe(group: Group) -> Node | None:
    """The /system group, on the server."""
    ranks: list[dict[str, Any]] = group.collect(
        {
            "host": group.host,
            "affinity": launch.cpus(),
            "threads": launch.blas_threads(),
            "peak_memory": peak_memory(),
            "kernel": load.describe(),
            "cpu_model": cpu_model(),
        }
    )
    if not group.is_server:
        return None
    ranks_on = Counter(rank["host"] for rank in ranks)
    cpus_on: dict[str, set[int]] = defaultdict(set)
    for rank in ranks:
        cpus_on[rank["host"]].update(rank["affinity"])
        rank["affinity"] = ",".join(map(str, rank["affinity"]))
    return Node(
        {
            "ranks": group.size,
            "oversubscribed": any(ranks_on[host] > len(cpus_on[host]) for host in ranks_on),
            "mpi_library": mpi.library(),
            "kernel": ", ".join(sorted({rank["kernel"] for rank in ranks})),
            "cpu_model": ", ".join(sorted({rank["cpu_model"] for rank in ranks})),
            "mpi_variables": json.dumps(mpi_variables()),
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "platform": platform.platform(),
            "versions": _versions(),
            "slurm_job": os.environ.get("SLURM_JOB_ID", ""),
        },
        {name: [rank[name] for rank in ranks] for name in ranks[0] if name != "cpu_model"},
    )
