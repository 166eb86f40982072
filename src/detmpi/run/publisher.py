"""When a job writes its result file: at checkpoints, between runs, and at its end."""

from __future__ import annotations

import threading
from time import monotonic
from typing import TYPE_CHECKING

from detmpi.comm.group import Group
from detmpi.run import system
from detmpi.run.progress import Progress
from detmpi.run.setup.runs import Setup
from detmpi.run.signals import StopRequest
from detmpi.run.stages import Stages
from detmpi.store.run_result import RunResult

if TYPE_CHECKING:
    from detmpi.store.output import Output

# The least pauses after a publication, in multiples of the time that it took. So checkpoints take
# at most a fifth of a job's time, whatever was asked, and publications between runs 2%.
PAUSE_BEFORE_CHECKPOINT, PAUSE_BETWEEN_RUNS = 4, 50
LEAST_SECONDS_BETWEEN_RUNS = 10


class Publisher:
    """All ranks call its methods together, but for `publish_alone`. The server has the `output`."""

    def __init__(
        self,
        output: Output | None,
        setup: Setup,
        group: Group,
        stop: StopRequest,
        progress: Progress,
        stages: Stages,
    ) -> None:
        self.output, self._setup, self._stages = output, setup, stages
        self._group, self._stop, self._progress = group, stop, progress
        self.has_unpublished_runs = False  # ones that have ended
        self._lock = threading.RLock()  # after an error, another thread may publish
        self._has_described = False
        self._schedule(0)

    def _schedule(self, last_took: float) -> None:
        now, every = monotonic(), self._setup.config.checkpoint_every
        self.checkpoint_time = now + max(every, PAUSE_BEFORE_CHECKPOINT * last_took)
        self._time_between_runs = now + max(
            LEAST_SECONDS_BETWEEN_RUNS, PAUSE_BETWEEN_RUNS * last_took
        )

    def _describe_system(self) -> None:
        self._system, self._has_described = system.describe(self._group), True

    def keep(self, name: str, result: RunResult | None, has_ended: bool) -> None:
        """Add a run to the next publication. Only the server has its `result`."""
        if not self._has_described:  # now, since `publish_alone` cannot ask the other ranks
            self._describe_system()
        with self._lock:
            if self.output and result:
                self.output.keep(name, result)
            self.has_unpublished_runs |= has_ended

    def between_runs(self) -> None:
        """A rank that is killed gives no warning, so finished runs do not wait for a checkpoint."""
        is_due = self.has_unpublished_runs and monotonic() >= self._time_between_runs
        if self._group.share(is_due):
            self.publish("interrupted")

    def publish(self, status: str) -> None:
        started = monotonic()
        with self._stages.during("write"):
            self._describe_system()  # anew, for the peak memory
            with self._stop.without_interrupts():
                self._write(status)
                self._group.barrier()
        self._schedule(monotonic() - started)

    def publish_alone(self, has_failed: bool) -> None:
        """Publish the runs that have ended, if any are new. It needs no MPI, so any thread may."""
        with self._lock:
            if self.output and self.has_unpublished_runs:
                if has_failed:  # the last run may have filled the disk
                    self.output.free_unkept_rounds()
                self._write("interrupted")

    def _write(self, status: str) -> None:
        with self._lock:
            if self.output and self._system:
                stages, config = self._stages.while_writing(), self._setup.config.stored()
                self.output.publish(status, config, self._system, self._setup.data_node(), stages)
                for move in self.output.take_moves():
                    self._progress.warn(move)
            self.has_unpublished_runs = False
