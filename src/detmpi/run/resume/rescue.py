"""Publish the runs that have finished before an error ends the job, whichever rank has it.

The server may then be stuck in a collective with the rank that has failed. So that rank rings an
alarm, and a second thread of the server publishes and aborts the job.
"""

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from detmpi.comm.alarm import Alarm
from detmpi.comm.group import AgreedError, Group
from detmpi.core.errors import INTERRUPTED
from detmpi.core.prose import wrapped
from detmpi.run.publisher import Publisher
from detmpi.run.signals import StopRequest
from detmpi.store.destination import how_to_continue

WATCH_SECONDS = 0.5  # seldom, since the watching thread takes the core from timed rounds
# How long a rank that has failed waits for the server: to publish, or only to say its last line.
PUBLISHING_SECONDS, SPEAKING_SECONDS = 120, 2


@contextmanager
def publishing_on_error(publisher: Publisher, group: Group, stop: StopRequest) -> Iterator[None]:
    """On all ranks. An error leaves this with a note on where the runs are, or aborts the job."""
    alarm = group.alarm()

    def wait_for_server(status: int) -> None:
        if not group.is_server:
            has_work = publisher.has_unpublished_runs
            alarm.ring(status, PUBLISHING_SECONDS if has_work else SPEAKING_SECONDS)

    group.before_abort = wait_for_server
    raised_by_all = None
    try:
        with _watching(alarm, publisher, group, stop):
            yield
    except BaseException as error:
        if isinstance(error, MemoryError):
            traceback.clear_frames(error.__traceback__)  # they hold what filled the memory
        if note := _rescue(publisher, stop):
            error.add_note(note)
        if not isinstance(error, AgreedError) and group.size > 1:
            raise
        raised_by_all = error
    group.before_abort = None
    alarm.close()
    if raised_by_all:
        group.barrier()  # a rank that exits may have the launcher kill the server
        raise raised_by_all


@contextmanager
def _watching(
    alarm: Alarm, publisher: Publisher, group: Group, stop: StopRequest
) -> Iterator[None]:
    if not group.is_server or group.size == 1:
        yield
        return
    over = threading.Event()

    def watch() -> None:
        was_asked_to_stop = False
        while not over.wait(WATCH_SECONDS):
            if status := alarm.status:
                # For any other cause, the rank that failed has printed a message.
                cause = "detmpi: interrupted\n" if status == INTERRUPTED else ""
                group.abort(status, wrapped((cause + _rescue(publisher, stop)).strip(), 2))
            if was_asked_to_stop:  # a job that is slow to stop may be killed by its launcher
                with suppress(Exception):  # the checkpoint will say what is wrong
                    publisher.publish_alone(has_failed=False)
            was_asked_to_stop = stop.made

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        with stop.without_interrupts():
            over.set()
            watcher.join()


def _rescue(publisher: Publisher, stop: StopRequest) -> str:
    """Publish for the last time. Returns what to tell the user about the file, if anything."""
    if not (output := publisher.output):
        return ""
    try:
        with stop.without_interrupts():
            publisher.publish_alone(has_failed=True)
    except Exception as error:  # it must not hide the one that ends the job
        lost = f"detmpi: runs that finished could not be published ({error})"
        return f"{lost}; {output.path} is as it was last published" if output.has_file else lost
    if not output.has_file:
        return ""
    return (
        f"detmpi: {output.path} is intact, and holds every run that finished; "
        + how_to_continue(output.path)
    )
