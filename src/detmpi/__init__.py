"""MPI benchmarks of communication-compressed optimisation. docs/python.md lists the public API."""

import importlib
from typing import TYPE_CHECKING, Any

from detmpi.errors import InputError
from detmpi.version import __version__

if TYPE_CHECKING:
    from detmpi.config import Config
    from detmpi.job.job import train
    from detmpi.job.summary import Outcome, RunSummary
    from detmpi.methods.base import Method, Parameter, State
    from detmpi.methods.network import Network
    from detmpi.problems.user import Client
    from detmpi.report.plot import plot
    from detmpi.sketches.base import Draw, Sketch
    from detmpi.store.reader import Result, Run, read
    from detmpi.tools.conformance import conform
    from detmpi.tools.prepare import prepare
    from detmpi.tools.trained import trained_module

__all__ = [
    "Client", "Config", "Draw", "InputError", "Method", "Network", "Outcome", "Parameter", "Result",
    "Run", "RunSummary", "Sketch", "State", "__version__", "conform", "plot", "prepare", "read",
    "train", "trained_module",
]  # fmt: skip

# Loaded on first use: importing detmpi must start neither MPI nor BLAS threads.
_HOMES = {
    "Client": "problems.user",
    "Config": "config",
    "conform": "tools.conformance",
    "plot": "report.plot",
    "prepare": "tools.prepare",
    "train": "job.job",
    "trained_module": "tools.trained",
    **dict.fromkeys(["Draw", "Sketch"], "sketches.base"),
    **dict.fromkeys(["Method", "Parameter", "State"], "methods.base"),
    "Network": "methods.network",
    **dict.fromkeys(["Outcome", "RunSummary"], "job.summary"),
    **dict.fromkeys(["Result", "Run", "read"], "store.reader"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'detmpi' has no attribute {name!r}")
    return getattr(importlib.import_module(f"detmpi.{_HOMES[name]}"), name)
