"""The ranks of a job: housekeeping messages, and failing together."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

from detmpi.comm import launch, pieces
from detmpi.comm.alarm import Alarm
from detmpi.comm.mpi import MPI, library
from detmpi.core.errors import FAILED, INTERRUPTED, InputError, PluginError, explanation

T = TypeVar("T")
# MPI spins while it waits, so a rank that may have to wait long sleeps between looks.
SPIN_SECONDS = 1e-3  # before the first sleep, if the rank has a core to itself
PAUSE_PER_SHARER = 25e-6  # the least sleep, for each rank on its core: what a look costs
LONGEST_PAUSE = 0.02


class AgreedError(InputError):
    """Raised on every rank at once, so the job can end without an abort."""


class Group:
    """Rank 0 is the server. Nothing sent through this class counts as a method's traffic."""

    def __init__(self, comm: Any = None) -> None:
        from mpi4py.util import pkl5  # splits messages over 2 GiB

        launch.refuse_singletons(MPI.COMM_WORLD.size, library())
        self._parent = MPI.COMM_WORLD if comm is None else comm
        self._owned: dict[str, Any] = {}
        self.rank: int = self._parent.rank
        self.size: int = self._parent.size
        self.is_server = self.rank == 0
        self.host = MPI.Get_processor_name()
        self._host_numbers: list[int] = []
        self.before_abort: Callable[[int], None] | None = None  # is given the exit status
        self._ranks_per_core = launch.ranks_per_core()
        self._comm = self.communicator("housekeeping")
        self._large = pkl5.Intracomm(self._comm)
        self._shares_cores = self.largest([self._ranks_per_core])[0] > 1  # on any host

    def communicator(self, name: str, part: int = 0) -> Any:
        """A private communicator of the ranks that give this `part`, named for profiling tools."""
        if name not in self._owned:  # one for each name, since MPI has only a few thousand
            self._owned[name] = self._parent.Split(part, self.rank)
            self._owned[name].Set_name(f"detmpi-{name}")
        return self._owned[name]

    def host_numbers(self) -> list[int]:
        """Each rank's host, numbered in the order of their first ranks. Call it on all ranks."""
        if not self._host_numbers:
            numbers: dict[str, int] = {}
            self._host_numbers = self.share(
                [numbers.setdefault(host, len(numbers)) for host in self.collect(self.host)]
            )
        return self._host_numbers

    def alarm(self) -> Alarm:
        return Alarm(self._comm)

    def alone(self) -> Group:
        return Group(MPI.COMM_SELF)

    def close(self) -> None:
        while self._owned:
            self._owned.popitem()[1].Free()

    def share(self, value: T | None) -> T:
        """The server's value, on every rank. Those with a core to themselves leave promptly."""
        return self._broadcast(value, may_be_long=False)

    def _broadcast(self, value: Any, may_be_long: bool) -> Any:
        message = MPI.pickle.dumps(value) if self.is_server else b""
        length = array("q", [len(message)])
        request = self._comm.Ibcast(length)
        if may_be_long or self._ranks_per_core > 1:
            self._sleep_until(request.Test)
        else:
            request.Wait()
        received = memoryview(message or bytearray(length[0]))
        for part in pieces.slices(len(received), 1):
            self._comm.Bcast(received[part])
        return MPI.pickle.loads(received)

    def yield_to_server(self) -> None:
        """Where ranks share cores, the others sleep until the server has come here too."""
        if self._shares_cores:
            self._sleep_until(self._comm.Ibcast(bytearray(1)).Test)

    def collect(self, value: T) -> list[T]:
        """Every rank's value on the server; an empty list elsewhere."""
        return self._large.gather(value) or []

    def deal(self, value_for: Callable[[int], T]) -> T:
        """Give each rank its value, which the server makes one at a time."""
        if not self.is_server:
            return self._large.recv(source=0)
        for rank in range(1, self.size):
            self._large.send(value_for(rank), dest=rank)
        return value_for(0)

    def barrier(self) -> None:
        self._sleep_until(self._comm.Ibarrier().Test)
        self._comm.Barrier()  # since sleepers wake at different times

    @property
    def bare_barrier(self) -> Callable[[], None]:
        """MPI's own, which spins as the collectives of a round do."""
        return self._comm.Barrier

    def bare_share(self, value: T | None) -> T:
        """As `share`, but no rank sleeps, so all leave as they would a collective of a round."""
        return self._comm.bcast(value)

    def largest(self, values: list[float]) -> list[float]:
        """Of each entry over all ranks, on every rank."""
        buffer = array("d", values)
        self._comm.Allreduce(MPI.IN_PLACE, buffer, MPI.MAX)
        return buffer.tolist()

    def _sleep_until(self, is_done: Callable[[], bool]) -> None:
        """Where ranks share a core, each that spins takes as much of it as the one that works."""
        started, least = time.monotonic(), PAUSE_PER_SHARER * self._ranks_per_core
        while not is_done():
            waited = time.monotonic() - started
            if waited > SPIN_SECONDS or self._ranks_per_core > 1:
                time.sleep(min(max(waited / 20, least), LONGEST_PAUSE))

    @contextmanager
    def agreeing(self) -> Iterator[None]:
        """Local checks: if any rank refuses its input, all raise the lowest one's message."""
        message = None
        try:
            yield
        except PluginError:
            raise  # the other ranks may never get here
        except InputError as error:
            message = str(error)
        refusing = array("q", [self.size if message is None else self.rank])
        self._sleep_until(self._comm.Iallreduce(MPI.IN_PLACE, refusing, MPI.MIN).Test)
        if (first := refusing[0]) < self.size:
            message = self._comm.bcast(message, root=first)
            raise AgreedError(message if first == 0 else f"rank {first}: {message}")

    def on_server(self, compute: Callable[[], T]) -> T:
        """Compute on the server alone, and share the value or the refusal."""
        value = refusal = None
        try:
            value = compute() if self.is_server else None
        except PluginError:
            raise
        except InputError as error:
            refusal = str(error)
        shared, refusal = self._broadcast((value, refusal), may_be_long=True)
        if refusal is not None:
            raise AgreedError(refusal)
        return shared

    @contextmanager
    def ending_together(self) -> Iterator[None]:
        """Abort the job on an error that only this rank has, since the others would hang."""
        try:
            yield
        except BaseException as error:
            if self.size == 1 or isinstance(error, AgreedError):
                self.close()
                raise
            self._fail(error)
        self.close()

    def _fail(self, error: BaseException) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # one more must not skip the abort
        where = f" on rank {self.rank} ({self.host})"
        status, message = explanation(error, where) or (
            FAILED,
            f"detmpi: error{where}:\n{traceback.format_exc().rstrip()}",
        )
        if status != INTERRUPTED:
            _say(message)
            message = ""
        elif not self.is_server:  # every rank gets Ctrl-C, and the first one's line is enough
            time.sleep(min(self.rank, 2))
        if self.before_abort:
            self.before_abort(status)
        self.abort(status, message)

    def abort(self, status: int, message: str) -> NoReturn:
        _say(message)
        launch.leave_status(status)
        time.sleep(0.2)  # launchers drop output that is still on its way
        self._parent.Abort(status)
        os._exit(status)  # MPICH's Abort may return before the launcher acts


def _say(message: str) -> None:
    if message:
        with suppress(OSError):  # the log may be on the disk that is full
            sys.stderr.write(message + "\n")
            sys.stderr.flush()
