"""Run a command on all ranks, with one message if it is refused."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from detmpi.cli.main import complain
from detmpi.comm import launch
from detmpi.errors import REFUSED

if TYPE_CHECKING:
    from detmpi.comm.group import Group


def on_all_ranks(command: Callable[[Group], int]) -> int:
    from detmpi.comm.group import AgreedError, Group
    from detmpi.comm.mpi import library

    group = Group()
    if note := launch.note_on_idle_tasks(group.size, library()):
        print(f"detmpi: note: {note}", file=sys.stderr)
    with group.ending_together():
        try:
            status = command(group)
        except AgreedError as error:
            if group.is_server:
                complain(error)
            status = REFUSED
        sys.stdout.flush()
        group.barrier()  # the first exit may make the launcher kill rank 0 while it prints
    return status
