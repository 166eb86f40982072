"""Importing this module starts MPI."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import mpi4py

from detmpi.comm import launch
from detmpi.core.errors import InputError

__all__ = ["MPI", "library"]


@contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C kill this process while MPI starts.

    The same Ctrl-C may have killed a rank that was still loading, and MPI would wait for it for
    ever. A command blocks the signal while it starts. Only an extra thread unblocks it here, so
    that the threads which MPI creates inherit the block.
    """
    is_blocked = signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])
    is_handled = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (is_blocked and is_handled and launch.launched()[0] > 1):
        yield
        return
    if signal.SIGINT in signal.sigpending():
        signal.sigwait([signal.SIGINT])
        raise KeyboardInterrupt
    listens, started = threading.Event(), threading.Event()

    def receive() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        listens.set()
        started.wait()

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no Python handler runs while MPI starts
    receiver = threading.Thread(target=receive)
    receiver.start()
    listens.wait()
    try:
        yield
    finally:
        started.set()
        receiver.join()
        signal.signal(signal.SIGINT, signal.default_int_handler)


launch.yield_if_oversubscribed()
# One thread at a time calls MPI. mpi4py's default, "multiple", can cost Open MPI its UCX transport.
# But where ranks share cores, MPICH's rounds take over twice as long without it.
if "thread_level" not in vars(mpi4py.rc) and not launch.is_oversubscribed():
    mpi4py.rc.thread_level = "serialized"
try:
    with _ended_by_ctrl_c():
        from mpi4py import MPI
except (ImportError, RuntimeError) as error:
    raise InputError(
        f"no MPI library could be loaded ({str(error).splitlines()[0]}). Load your cluster's MPI "
        "module (on a Cray, cray-mpich-abi), or install one with `pip install mpich`."
    ) from error


def library() -> str:
    # Cray's library also answers to the name of MPICH, from which it derives.
    if cray := re.search(r"CRAY MPICH version (\S+)", MPI.Get_library_version()):
        return f"Cray MPICH {cray[1]}"
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"
