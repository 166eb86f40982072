"""More rounds for a finished run, from the state that it ended in."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from detmpi.core.errors import InputError
from detmpi.run.progress import Progress
from detmpi.run.spec import RunSpec
from detmpi.store.schema import Node

_CHECKPOINT, _END = "checkpoint/", "end/"


def can_grow(spec: RunSpec, marks: Mapping[str, Any]) -> bool:
    return not spec.step_rule.needs_horizon and "tuning" not in marks


class Dropped:
    """The finished runs whose state was larger than --keep-state."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}

    def add(self, name: str, state_bytes: int) -> None:
        if ",rounds=" not in name:  # with more rounds it would be another run
            self._sizes[name] = state_bytes

    def tell(self, progress: Progress) -> None:
        if not self._sizes:
            return
        first, *more = self._sizes
        runs = f"{len(self._sizes):,} runs, such as {first}" if more else first
        progress.warn(
            f"--resume cannot add rounds to {runs}: the state at the end was too large to keep. "
            f"--keep-state {ceil(max(self._sizes.values()) / 1e6)} would have kept it"
        )


def as_ended(arrays: dict[str, Any]) -> dict[str, Any]:
    """Only an interrupted run has a `checkpoint`; a finished one keeps it as `end`."""
    return _renamed(arrays, _CHECKPOINT, _END)


def reopened(name: str, run: Node, spec: RunSpec) -> Node:
    """A stored run as an interrupted one, if it now has rounds left; otherwise as it is."""
    before = run.attributes["max_rounds"]
    if spec.rounds == before:
        return run
    if spec.step_rule.needs_horizon:
        raise InputError(
            f"cannot extend {name}: its step was made for {before:,} rounds, and would be another "
            f"for {spec.rounds:,}. Choose another --out"
        )
    if run.attributes["status"] != "finished":
        return run
    if not any(path.startswith(_END) for path in run.arrays):
        raise InputError(
            f"cannot extend {name}: the file has not kept the state that it ended in, which was "
            "larger than --keep-state or comes from an older detmpi. Choose another --out"
        )
    if run.series and before % spec.observe_every:  # that round was observed only for being last
        run.series.forget_last_observation()
    attributes = run.attributes | {"status": "interrupted"}
    return Node(attributes, _renamed(run.arrays, _END, _CHECKPOINT), run.series)


def _renamed(arrays: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {
        new + path.removeprefix(old) if path.startswith(old) else path: array
        for path, array in arrays.items()
    }
