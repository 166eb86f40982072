"""Publish the runs that have finished before an error ends the job, whichever rank has it."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from detmpi.comm.group import AgreedError, Group
from detmpi.core.errors import INTERRUPTED
from detmpi.run.signals import StopRequest
from detmpi.store.linked import how_to_continue
from detmpi.store.schema import Node

if TYPE_CHECKING:
    from detmpi.comm.alarm import Alarm
    from detmpi.store.output import Output

WATCH_SECONDS = 0.5  # seldom, since the watching thread takes the core from timed rounds
# How long a rank that has failed waits for the server: to publish, or only to say its last line.
PUBLISHING_SECONDS, SPEAKING_SECONDS = 120, 2


class Rescue:
    """On all ranks. The server alone has an `output`. `write` publishes it, and needs no MPI."""

    def __init__(
        self, group: Group, stop: StopRequest, output: Output | None, write: Callable[[str], None]
    ) -> None:
        self._group, self._stop, self._output, self._write = group, stop, output, write
        self.is_needed = False  # whether a run has finished since the last publication
        self._lock = threading.RLock()
        self._as_stored: dict[str, Node] = {}
        self._spooled = 0

    def before_run(self, name: str) -> None:
        """A resumed run's series will outgrow its checkpoint, so keep the two as they are."""
        if self._output and (run := self._output.runs.get(name)) and run.series:
            self._as_stored = {name: replace(run, series=run.series.copy())}

    @contextmanager
    def keeping(self, ended: bool) -> Iterator[None]:
        """Around the storing of a run, after which the output's runs are fit to publish."""
        with self._lock:
            yield
            self.is_needed |= ended
            self._as_stored = {}
            self._spooled = self._output.spool.size if self._output else 0

    def publish(self, status: str) -> None:
        """On all ranks, while the job is sound."""
        with self._stop.without_interrupts():
            with self._lock:
                self._write(status)
                self.is_needed = False
            self._group.barrier()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """An error leaves this with a note on where the runs are, or aborts after saying so."""
        group, alarm = self._group, self._group.alarm()
        group.before_abort = lambda status: self._wait_for_server(alarm, status)
        agreed = None
        try:
            with self._watching(alarm):
                yield
        except BaseException as error:
            if isinstance(error, MemoryError):
                traceback.clear_frames(error.__traceback__)  # they hold what filled the memory
            if note := self._save_at_the_end():
                error.add_note(note)
            if not isinstance(error, AgreedError) and group.size > 1:
                raise
            agreed = error
        group.before_abort = None
        alarm.close()
        if agreed:
            group.barrier()  # a rank that exits may have the launcher kill the server
            raise agreed

    def _wait_for_server(self, alarm: Alarm, status: int) -> None:
        if not self._group.is_server:
            alarm.ring(status, PUBLISHING_SECONDS if self.is_needed else SPEAKING_SECONDS)

    @contextmanager
    def _watching(self, alarm: Alarm) -> Iterator[None]:
        if not self._group.is_server or self._group.size == 1:
            yield
            return
        over = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(alarm, over), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            with self._stop.without_interrupts():
                over.set()
                watcher.join()

    def _watch(self, alarm: Alarm, over: threading.Event) -> None:
        was_asked_to_stop = False
        while not over.wait(WATCH_SECONDS):
            if status := alarm.status:
                cause = "detmpi: interrupted\n" * (status == INTERRUPTED)  # else its rank has told
                self._group.abort(status, (cause + self._save_at_the_end()).strip())
            if was_asked_to_stop:  # a job that is slow to stop may be killed by its launcher
                with suppress(Exception):  # the checkpoint will say what is wrong
                    self._save()
            was_asked_to_stop = self._stop.made

    def _save(self) -> None:
        with self._lock:
            if self._output and self.is_needed:
                self._output.runs.update(self._as_stored)
                self._write("interrupted")
                self.is_needed = False

    def _save_at_the_end(self) -> str:
        """Tells the user what there is now."""
        if not (output := self._output):
            return ""
        try:
            with self._lock, self._stop.without_interrupts():
                if self.is_needed:
                    output.spool.truncate(self._spooled)  # the last run may have filled the disk
                    self._save()
        except Exception as error:  # it must not hide the one that ends the job
            lost = f"detmpi: runs that finished could not be published ({error})"
            return lost + f"; {output.path} is as it was last published" * output.has_file
        if not output.has_file:
            return ""
        return (
            f"detmpi: {output.path} is intact, and holds every run that finished; "
            + how_to_continue(output.path)
        )
