"""The ranks that `detmpi study` launches: `detmpi study-ranks LABEL CONFIG.toml ...`.

Starting takes longer than a small job does, so they run these jobs one after another. They may
end early, and the study then launches new ranks for the rest.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from detmpi.cli import progress
from detmpi.cli.options import config_from
from detmpi.cli.run import exit_status
from detmpi.cli.together import on_all_ranks
from detmpi.core.errors import STOPPED
from detmpi.run.signals import StopRequest

if TYPE_CHECKING:
    from detmpi.comm.group import Group

# A job's peak memory is that of its processes, so one that took more than this is their last.
SMALL_BYTES = 256e6


def main(arguments: list[str]) -> int:
    stop = StopRequest()
    stop.listen()

    def run(group: Group) -> int:
        from detmpi.run import system
        from detmpi.run.job import Job
        from detmpi.run.progress import Progress
        from detmpi.run.setup.code import references
        from detmpi.run.stages import since_launch

        stop.listen()  # again, now that MPI has started
        for done, (label, path) in enumerate(zip(arguments[::2], arguments[1::2], strict=True)):
            peak, is_stopped = group.largest([system.peak_memory(), stop.made])
            if is_stopped:
                return STOPPED
            if done and peak > SMALL_BYTES:
                break
            stages, told = since_launch(), progress.for_standard_error()
            if group.is_server:
                told.say(label)
            config = group.on_server(partial(config_from, [path], {}))
            told = Progress() if config.quiet else told
            status = exit_status(Job(config, group, told, stop, stages).run(), group)
            if status or references(config):  # a user's code may have left anything behind
                return status
        return 0

    return on_all_ranks(run)
