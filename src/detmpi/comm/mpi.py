"""Start MPI."""

import re

import mpi4py

from detmpi.comm import launch
from detmpi.comm.start import ended_by_ctrl_c
from detmpi.core.errors import InputError

launch.yield_if_oversubscribed()
# One thread at a time calls MPI. mpi4py's default, "multiple", can cost Open MPI its UCX transport.
# But where ranks share cores, MPICH's rounds take over twice as long without it.
if "thread_level" not in vars(mpi4py.rc) and not launch.is_oversubscribed():
    mpi4py.rc.thread_level = "serialized"
try:
    with ended_by_ctrl_c():
        from mpi4py import MPI
except (ImportError, RuntimeError) as error:
    raise InputError(
        f"no MPI library could be loaded ({str(error).splitlines()[0]}). Load your cluster's MPI "
        "module (on a Cray, cray-mpich-abi), or install one with `pip install mpich`."
    ) from error

__all__ = ["MPI", "library"]


def library() -> str:
    # Cray's library also answers to the name of MPICH, from which it derives.
    if cray := re.search(r"CRAY MPICH version (\S+)", MPI.Get_library_version()):
        return f"Cray MPICH {cray[1]}"
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"
