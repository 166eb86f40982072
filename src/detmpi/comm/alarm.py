"""A message from a rank that has failed to a server that may be waiting for it in a collective."""

import time
from typing import Any

from detmpi.comm.mpi import MPI

_TAG = 1  # other housekeeping messages have 0


class Alarm:
    """The server posts its receive beforehand, and any later call of MPI fills the buffer.

    So another thread can watch the buffer without calling MPI, which only one thread at a time may.
    """

    def __init__(self, comm: Any) -> None:
        self._comm, self._buffer = comm, bytearray(1)
        self._receive = comm.Irecv(self._buffer, MPI.ANY_SOURCE, _TAG) if comm.rank == 0 else None

    @property
    def status(self) -> int:
        """On the server: the exit status of a rank that has failed, or 0."""
        return self._buffer[0]

    def ring(self, status: int, seconds: float) -> None:
        """Tell the server, and give it this long to end the job."""
        send, deadline = self._comm.Isend(bytes([status]), 0, _TAG), time.monotonic() + seconds
        while time.monotonic() < deadline:
            send.Test()
            time.sleep(0.05)

    def close(self) -> None:
        if self._receive:
            self._comm.Send(bytes(1), 0, _TAG)  # not every transport can cancel a receive
            self._receive.Wait()
