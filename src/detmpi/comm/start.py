"""Ctrl-C while MPI starts."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from detmpi.comm import launch


@contextmanager
def ended_by_ctrl_c() -> Iterator[None]:
    """It may have killed a rank that Python was still loading, for which MPI would wait for ever.

    A command holds Ctrl-C back while it starts. Here a thread of its own receives it, so that
    the threads which MPI makes go on holding it.
    """
    is_held = signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])
    is_heeded = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (is_held and is_heeded and launch.launched()[0] > 1):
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
