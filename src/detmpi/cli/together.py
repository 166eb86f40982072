"""Run a command on all ranks, with one message if it is refused."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from detmpi.comm import launch
from detmpi.core.errors import INTERRUPTED, REFUSED, STOPPED, explanation
from detmpi.core.prose import say
from detmpi.run.signals import is_ctrl_c_held, release_ctrl_c

if TYPE_CHECKING:
    from detmpi.comm.group import Group

# How long a stopped job's ranks wait for each other: a client, for the server's report; the server.
PARTING_SECONDS = 120, 5


def on_all_ranks(command: Callable[[Group], int]) -> int:
    from detmpi.comm.group import AgreedError, Group
    from detmpi.comm.mpi import library

    group = Group()
    if note := launch.note_on_idle_tasks(group.size, library()):
        say(f"note: {note}")
    with group.ending_together():
        try:
            if any(group.largest([is_ctrl_c_held()])):
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # discards the pending signal
                status, message = INTERRUPTED, "detmpi: interrupted"
            else:
                release_ctrl_c()
                status, message = command(group), ""
        except AgreedError as error:
            status, message = explanation(error) or (REFUSED, "")
        if group.is_server and status:
            launch.leave_status(status)
            if message:
                print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
        # The signal may have ended a wrapper script, and then a launcher loses track of ranks.
        patience = threading.Timer(PARTING_SECONDS[group.is_server], os._exit, [status])
        patience.daemon = True
        if status == STOPPED:
            patience.start()
        group.barrier()  # let rank 0 print first: the launcher may kill it when any rank exits
        patience.cancel()
    return status
