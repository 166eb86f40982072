"""The recorded timelines in Chrome's trace event format: a process a run, and a thread a rank."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from detmpi.core.errors import InputError
from detmpi.core.phases import PHASES
from detmpi.report.analysis.curves import Track

MOST_EVENTS = 400_000  # about 50 MB, which a browser still opens
_NAMES = (*PHASES, "observation")


def trace(tracks: Sequence[Track]) -> tuple[str, dict[str, Any]]:
    """The file's text, and which runs it shows and leaves out."""
    events: list[dict[str, Any]] = []
    shown: list[dict[str, Any]] = []
    left_out, lanes = [], len(tracks) + 1
    for track in tracks:
        run = track.result.runs[track.name]
        facts = {"file": str(track.result.path), "name": track.name}
        if "trace/events" not in run:
            left_out.append(facts | {"why": "its file was written without timelines"})
        elif events and len(events) + run["trace/events"].sum() > MOST_EVENTS:
            left_out.append(facts | {"why": "the trace is full, and --only chooses runs"})
        else:
            events += _events(track, len(shown) + 1, lanes)
            lanes += len(run["trace/events"])
            rounds, error = run["trace/round"], float(run["trace/clock_error_seconds"].max())
            window = [int(rounds.min()), int(rounds.max())]
            shown.append(facts | {"rounds": window, "clock_error_seconds": error})
    if not shown:
        raise InputError("--trace: these results were written without timelines; run them again")
    contents = {"runs": shown, "left_out": left_out}
    whole = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": contents}
    return json.dumps(whole, separators=(",", ":")), contents


def _events(track: Track, process: int, first_lane: int) -> Iterator[dict[str, Any]]:
    """Viewers take a thread's number to be unique in the whole trace."""
    run = track.result.runs[track.name]
    hosts = track.result.machine(run.spans()[-1][0])["host"]
    cuts = np.cumsum(run["trace/events"])[:-1]
    nanoseconds = np.rint(1e9 * run["trace/seconds"]).astype(np.int64)
    columns = (np.split(c, cuts) for c in (nanoseconds, run["trace/phase"], run["trace/round"]))
    title = f"{track.name} ({track.result.path.name})"
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}}
    for rank, (starts, phases, rounds) in enumerate(zip(*columns, strict=True)):
        lane = {"pid": process, "tid": first_lane + rank}
        name = f"rank {rank} ({hosts[rank]})"
        yield {"ph": "M", "name": "thread_name", **lane, "args": {"name": name}}
        yield {"ph": "M", "name": "thread_sort_index", **lane, "args": {"sort_index": rank}}
        # A phase lasts until the next begins, and the last event only ends the window.
        listed = (column.tolist() for column in (starts, np.diff(starts), phases, rounds))
        for start, length, phase, index in zip(*listed, strict=False):
            times = {"ts": start / 1e3, "dur": length / 1e3}
            yield {"ph": "X", "name": _NAMES[phase], **lane, **times, "args": {"round": index}}
