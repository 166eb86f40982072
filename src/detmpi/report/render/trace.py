"""Timelines in Chrome's trace event format: a process for each run, and a thread for each rank."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from detmpi.core.phases import PHASES
from detmpi.report.analysis.timelines import Trace, TracedRun

_NAMES = (*PHASES, "observation")


def text(trace: Trace) -> str:
    # Viewers need a thread's number to differ from that of every other thread and process.
    threads = count(len(trace.runs) + len(trace.left_out) + 1)
    events = [event for n, run in enumerate(trace.runs, 1) for event in _events(run, n, threads)]
    whole = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": contents(trace)}
    return json.dumps(whole, separators=(",", ":"))


def contents(trace: Trace) -> dict[str, Any]:
    """Which runs it shows, and which it leaves out."""
    return {
        "runs": [
            {
                "file": str(traced.run.path),
                "name": traced.run.name,
                "rounds": traced.rounds,
                "clock_error_seconds": traced.clock_error_seconds,
            }
            for traced in trace.runs
        ],
        "left_out": [
            {"file": str(run.path), "name": run.name, "why": why}
            for run, why in trace.left_out.items()
        ],
    }


def _events(traced: TracedRun, process: int, threads: Iterator[int]) -> Iterator[dict[str, Any]]:
    title = f"{traced.run.name} ({traced.run.path.name})"
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}}
    for rank, events in enumerate(traced.ranks):
        lane = {"pid": process, "tid": next(threads)}
        name = f"rank {rank} ({events.host})"
        yield {"ph": "M", "name": "thread_name", **lane, "args": {"name": name}}
        yield {"ph": "M", "name": "thread_sort_index", **lane, "args": {"sort_index": rank}}
        columns = events.nanoseconds, np.diff(events.nanoseconds), events.phases, events.rounds
        for start, length, phase, index in zip(*(c.tolist() for c in columns), strict=False):
            times = {"ts": start / 1e3, "dur": length / 1e3}
            yield {"ph": "X", "name": _NAMES[phase], **lane, **times, "args": {"round": index}}
