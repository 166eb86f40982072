"""Import what a command needs, quickly."""

import atexit
import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from detmpi.comm import launch
from detmpi.core.postponed import postpone_unused_numpy

# The modules that a job starts with. The server reads them once and broadcasts them.
_ON_EVERY_RANK = (
    "scipy.sparse",
    "detmpi.cli.run",
    "detmpi.run.job",
    "detmpi.problems.linear.models",
    "detmpi.jit.cache",
)
_ON_THE_SERVER = "detmpi.data.load", "detmpi.store.output", "detmpi.report.closing"


@contextmanager
def _kept_from_the_collector() -> Iterator[None]:
    """Modules live until the end, and looking for garbage in them slows the start and the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_kept_from_the_collector()
def load_command(name: str, runs_jobs: bool) -> ModuleType:
    atexit.register(gc.freeze)  # for the modules that the command imports later
    if runs_jobs and launch.launched()[0] > 1:
        from detmpi.comm.imports import start_together

        start_together(_ON_EVERY_RANK, _ON_THE_SERVER)
    postpone_unused_numpy()
    return importlib.import_module(f"detmpi.cli.{name.replace('-', '_')}")


@_kept_from_the_collector()
def load_job_if_alone() -> None:
    """A single process imports these only now, since --help and a bad flag do without it."""
    if launch.launched()[0] == 1:
        for name in _ON_EVERY_RANK + _ON_THE_SERVER:
            importlib.import_module(name)
