"""Finished runs, set aside in the folder NAME.runs so that a checkpoint need only link to them."""

from __future__ import annotations

import contextlib
import secrets
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detmpi.core.errors import InputError, WriteError
from detmpi.store.destination import Destination, short_name
from detmpi.store.schema import Node

# Below this, a checkpoint is written in a moment, and is better off as one file.
SHELVED_FROM, RUN_OVERHEAD = 2**24, 2**16


@dataclass(frozen=True)
class _Place:
    part: Path
    run: Node
    attributes: str  # their repr when written, since a trial that wins gains more later


def folder_of(result: Path) -> Path:
    return result.with_name(f"{short_name(result)}.runs")


def how_to_continue(result: Path) -> str:
    advice = f"continue with --resume --out {result}"
    if (folder := folder_of(result.resolve())).is_dir():
        advice += f". Its finished runs are in {folder}, so move or rename the two together"
    return advice


def _bytes_of(run: Node) -> int:
    arrays = sum(getattr(array, "nbytes", 0) for array in run.arrays.values())
    return arrays + (run.series.nbytes if run.series else 0)


class Shelf:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._places: dict[str, _Place] = {}
        self._first_folder = self._folder
        self._inherited = set(self._folder.glob("[0-9a-f]" * 16 + ".h5"))
        self._written: set[Path] = set()

    @property
    def _folder(self) -> Path:
        return folder_of(self._destination.target)

    def note(self, name: str, run: Node, part: Path) -> None:
        """Remember that the file `part` holds the run in its present state."""
        self._places[name] = _Place(part, run, repr(run.attributes))

    def set_aside(self, finished: dict[str, Node]) -> dict[str, str]:
        """Write the runs not yet set aside. Returns each run's file, relative to the result."""
        from detmpi.store.writer import write_result

        if sum(RUN_OVERHEAD + _bytes_of(run) for run in finished.values()) < SHELVED_FROM:
            return {}
        if fresh := {name: run for name, run in finished.items() if not self._holds(name, run)}:
            part = self._folder / f"{secrets.token_hex(8)}.h5"
            try:
                write = partial(write_result, {}, {}, fresh)
                Destination(part, replace=False).publish(write, like=self._destination.target)
            except (InputError, WriteError):
                return {}  # then the checkpoint holds them, or says what is wrong
            self._written.add(part)
            for name, run in fresh.items():
                self.note(name, run, part)
        return {name: f"{self._folder.name}/{self._places[name].part.name}" for name in finished}

    def _holds(self, name: str, run: Node) -> bool:
        place = self._places.get(name)
        return (
            place is not None
            and place.run is run
            and place.attributes == repr(run.attributes)
            and place.part.parent == self._folder
            and place.part.exists()
        )

    def keep_only(self, linked: dict[str, str]) -> None:
        """Remove the files that the publication no longer needs."""
        needed = {self._folder.parent / name for name in linked.values()}
        # After a move, the files that were there at the start may be another job's.
        ours = self._written | (self._inherited if self._folder == self._first_folder else set())
        for part in ours - needed:
            with contextlib.suppress(OSError):
                part.unlink()
                part.parent.rmdir()
        self._written &= needed
        self._inherited &= needed
